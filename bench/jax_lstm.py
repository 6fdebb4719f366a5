"""caulk.jax.lstm beside jax.experimental.rnn.lstm on a GPU, under jit, in fp32 with TF32 allowed."""

import argparse
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import rnn
from suites import Row, Shape, microseconds, run_suite

import caulk.jax


def measure(shape: Shape, mode: str) -> Row:
    hidden, batch, steps = shape
    random, bound = np.random.default_rng(0), hidden**-0.5
    x, dy = random.random((2, batch, steps, hidden), np.float32) * 2 - 1
    h, c = random.random((2, 1, batch, hidden), np.float32) * 2 - 1
    weights = (
        random.random(caulk.jax.get_num_params_in_lstm(hidden, hidden, 1, False), np.float32) * 2 - 1
    ) * bound
    arrays = jax.device_put((x, h, c, weights, np.full(batch, steps, np.int32), dy))

    def compiled(lstm: Callable[..., Any]) -> Any:
        def step(x: Any, h: Any, c: Any, weights: Any, lengths: Any, dy: Any) -> Any:
            def run(*given: Any) -> Any:
                return lstm(*given, lengths, hidden, hidden, 1, 0.0, False)[0]

            return [run(x, h, c, weights)] if mode == "inference" else jax.vjp(run, x, h, c, weights)[1](dy)

        return jax.jit(step)

    ours, theirs = compiled(caulk.jax.lstm), compiled(rnn.lstm)
    for got, expected in zip(*jax.device_get((ours(*arrays), theirs(*arrays))), strict=True):
        if not np.linalg.norm(got - expected) <= 4e-3 * np.linalg.norm(expected):
            raise RuntimeError(f"the two disagree at {shape}")
    return {
        "caulk_us": microseconds(lambda: ours(*arrays), jax.block_until_ready),
        "peer_us": microseconds(lambda: theirs(*arrays), jax.block_until_ready),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    print(f"JAX {jax.__version__}, {jax.devices('cuda')[0].device_kind}")
    rows = run_suite("fp32", measure)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
