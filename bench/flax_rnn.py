"""caulk.flax.linen.RNN beside Flax's, under jit, in fp32. For one CPU core, run it under `taskset -c 0`."""

import argparse
import statistics
import time
from typing import Any

import jax
import numpy as np
from flax import linen
from suites import SHAPES, Shape

from caulk.flax.linen import RNN

CELLS = {"lstm": linen.OptimizedLSTMCell, "gru": linen.GRUCell}


def training_step(model: Any) -> Any:
    return jax.jit(lambda parameters, x, dy: jax.vjp(model.apply, parameters, x)[1](dy))


def microseconds(cell: str, shape: Shape, rounds: int) -> list[float]:
    """Of ours and of Flax's, which take turns."""
    hidden, batch, steps = shape
    x, dy = jax.device_put(
        tuple(np.random.default_rng(0).random((2, batch, steps, hidden), np.float32) - 0.5)
    )
    models = [
        layer(CELLS[cell](hidden, recurrent_kernel_init=linen.initializers.lecun_normal()))
        for layer in (RNN, linen.RNN)
    ]
    parameters = jax.jit(models[1].init)(jax.random.key(0), x[:1, :1])
    works = [training_step(model) for model in models]
    for got, expected in zip(
        *(jax.tree.leaves(jax.device_get(work(parameters, x, dy))) for work in works), strict=True
    ):
        if not np.linalg.norm(got - expected) <= 5e-3 * np.linalg.norm(expected):
            raise RuntimeError(f"the two disagree at {shape}")
    times: list[list[float]] = [[], []]
    for _ in range(rounds):
        for work, own in zip(works, times, strict=True):
            start = time.perf_counter()
            jax.block_until_ready(work(parameters, x, dy))
            own.append(1e6 * (time.perf_counter() - start))
    return [statistics.median(own) for own in times]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cell", choices=CELLS, nargs="+", default=list(CELLS))
    parser.add_argument("--rounds", type=int, default=9)
    options = parser.parse_args()
    print(f"JAX {jax.__version__}, {jax.devices()[0].device_kind}; training; H, B, T; microseconds")
    for cell in options.cell:
        ratios = []
        for shape in SHAPES["cpu" if jax.default_backend() == "cpu" else "cuda"]:
            ours, theirs = microseconds(cell, shape, options.rounds)
            ratios.append(theirs / ours)
            print(f"{cell:5}{shape!s:20}{ours:9.0f} /{theirs:9.0f}{ratios[-1]:7.2f}x", flush=True)
        print(f"{cell} geometric mean {statistics.geometric_mean(ratios):.2f}x, least {min(ratios):.2f}x")


if __name__ == "__main__":
    main()
