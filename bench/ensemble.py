"""A training step of many networks under `vmap`, beside one network with all their rows, in fp32."""

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Work = Callable[[], Any]


def jax_steps(members: int, hidden: int, rows: int, steps: int) -> list[Work]:
    """The ensemble's step, the one network's, and that of the members in a loop."""
    import jax

    import caulk.jax

    sizes = hidden, hidden, 1

    def step(weights: Any, x: Any, dy: Any) -> Any:
        return jax.vjp(lambda w, x: caulk.jax.gru(x, None, w, None, *sizes, 0, False)[0], weights, x)[1](dy)

    keys = jax.random.split(jax.random.key(0), members)
    weights = jax.vmap(lambda key: caulk.jax.init_gru_weight(key, *sizes, False))(keys)
    x, dy = jax.random.normal(keys[0], (2, members, rows, steps, hidden))
    whole = weights[0], *(array.reshape(-1, steps, hidden) for array in (x, dy))
    mapped, alone = jax.jit(jax.vmap(step)), jax.jit(step)
    looped = jax.jit(lambda *arrays: jax.lax.map(lambda own: step(*own), arrays))
    for got, expected in zip(mapped(weights, x, dy), looped(weights, x, dy), strict=True):
        if not np.linalg.norm(got - expected) <= 2e-3 * np.linalg.norm(expected):
            raise RuntimeError("the ensemble and the loop disagree")
    return [
        lambda: jax.block_until_ready(mapped(weights, x, dy)),
        lambda: jax.block_until_ready(alone(*whole)),
        lambda: jax.block_until_ready(looped(weights, x, dy)),
    ]


def torch_steps(members: int, hidden: int, rows: int, steps: int) -> list[Work]:
    """The same three. On a GPU each is replayed as a graph, which leaves out the host's time for `vmap`."""
    import torch

    from caulk.torch import GRU

    device = "cuda" if torch.cuda.is_available() else "cpu"
    models = [GRU(hidden, hidden, batch_first=True, device=device) for _ in range(members)]
    stacked, _ = torch.func.stack_module_state(models)
    x, dy = torch.randn(2, members, rows, steps, hidden, device=device)

    def mapped() -> Any:
        given = x.detach().requires_grad_()
        y = torch.vmap(lambda own, x: torch.func.functional_call(models[0], own, x)[0])(stacked, given)
        return torch.autograd.grad(y, [given, *stacked.values()], dy)

    def step(model: Any, x: Any, dy: Any) -> Any:
        given = x.detach().requires_grad_()
        return torch.autograd.grad(model(given)[0], [given, *model.parameters()], dy)

    def replayed(work: Work) -> Work:
        work()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()

        def replay() -> None:
            graph.replay()
            torch.cuda.synchronize()

        return replay

    works: list[Work] = [
        mapped,
        lambda: step(models[0], x.flatten(0, 1), dy.flatten(0, 1)),
        lambda: [step(*own) for own in zip(models, x, dy, strict=True)],
    ]
    for got, expected in zip(mapped(), zip(*works[2](), strict=True), strict=True):
        if not (got - torch.stack(expected)).norm() <= 2e-3 * got.norm():
            raise RuntimeError("the ensemble and the loop disagree")
    return [replayed(work) for work in works] if device == "cuda" else works


def microseconds(works: list[Work], rounds: int) -> list[float]:
    times: list[list[float]] = [[] for _ in works]
    for _ in range(rounds):
        for work, own in zip(works, times, strict=True):
            start = time.perf_counter()
            work()
            own.append(1e6 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def main() -> None:
    frameworks = {"jax": jax_steps, "torch": torch_steps}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("framework", choices=frameworks)
    parser.add_argument("--shape", type=int, nargs=4, action="append", metavar=("MEMBERS", "H", "B", "T"))
    parser.add_argument("--rounds", type=int, default=25)
    options = parser.parse_args()
    print("GRU; members, H, B, T; microseconds mapped / as one network / in a loop")
    for shape in options.shape or [[32, 128, 16, 128], [8, 256, 32, 64], [128, 64, 4, 64]]:
        mapped, alone, looped = microseconds(frameworks[options.framework](*shape), options.rounds)
        print(
            f"{shape!s:22}{mapped:8.0f} /{alone:8.0f} /{looped:8.0f}   {mapped / alone:.2f} times the one's,"
            f" {looped / mapped:.1f}x the loop",
            flush=True,
        )


if __name__ == "__main__":
    main()
