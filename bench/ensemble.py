"""A training step of many GRUs under `vmap`, beside one network with all their rows, in fp32."""

from collections.abc import Iterator
from typing import Any

import jax
import torch
from suites import check
from tables import Options, Table, ratio
from timing import Rounds, Work, as_graph

import caulk.jax
from caulk.torch import GRU


def jax_steps(members: int, hidden: int, rows: int, steps: int) -> list[Work]:
    """The ensemble's step, the one network's, and that of the members in a loop."""
    sizes = hidden, hidden, 1

    def step(weights: Any, x: Any, dy: Any) -> Any:
        return jax.vjp(lambda w, x: caulk.jax.gru(x, None, w, None, *sizes, 0, False)[0], weights, x)[1](dy)

    keys = jax.random.split(jax.random.key(0), members)
    weights = jax.vmap(lambda key: caulk.jax.init_gru_weight(key, *sizes, False))(keys)
    x, dy = jax.random.normal(keys[0], (2, members, rows, steps, hidden))
    whole = weights[0], *(array.reshape(-1, steps, hidden) for array in (x, dy))
    mapped, alone = jax.jit(jax.vmap(step)), jax.jit(step)
    looped = jax.jit(lambda *arrays: jax.lax.map(lambda own: step(*own), arrays))
    check("the ensemble", mapped(weights, x, dy), looped(weights, x, dy), 2e-3)
    return [
        lambda: jax.block_until_ready(mapped(weights, x, dy)),
        lambda: jax.block_until_ready(alone(*whole)),
        lambda: jax.block_until_ready(looped(weights, x, dy)),
    ]


def torch_steps(members: int, hidden: int, rows: int, steps: int) -> list[Work]:
    """The same three. Each is replayed as a graph, which leaves out the host's time for `vmap`."""
    models = [GRU(hidden, hidden, batch_first=True, device="cuda") for _ in range(members)]
    stacked, _ = torch.func.stack_module_state(models)
    x, dy = torch.randn(2, members, rows, steps, hidden, device="cuda")

    def mapped() -> Any:
        given = x.detach().requires_grad_()
        y = torch.vmap(lambda own, x: torch.func.functional_call(models[0], own, x)[0])(stacked, given)
        return torch.autograd.grad(y, [given, *stacked.values()], dy)

    def step(model: Any, x: Any, dy: Any) -> Any:
        given = x.detach().requires_grad_()
        return torch.autograd.grad(model(given)[0], [given, *model.parameters()], dy)

    works: list[Work] = [
        mapped,
        lambda: step(models[0], x.flatten(0, 1), dy.flatten(0, 1)),
        lambda: [step(*own) for own in zip(models, x, dy, strict=True)],
    ]
    check("the ensemble", mapped(), map(torch.stack, zip(*works[2](), strict=True)), 2e-3)
    return [as_graph(work) for work in works]


def mapped(options: Options) -> Iterator[Table]:
    table = Table(
        "ensembles",
        ["members, H, B, T", "JAX, against one", "against a loop", "PyTorch, against one", "against a loop"],
    )
    for shape in ((32, 128, 16, 128), (8, 256, 32, 64), (128, 64, 4, 64)):
        cells = []
        for steps in (jax_steps, torch_steps):
            rounds = Rounds(dict(zip(("caulk", "one", "loop"), steps(*shape), strict=True)), options.seconds)
            cells += [ratio(rounds.gain("one")), ratio(rounds.gain("loop"))]
        table.add(", ".join(map(str, shape)), *cells)
    yield table
