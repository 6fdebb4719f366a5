"""Forecasts sunspots with a Flax model, on Flax's RNN and then on caulk's. Only the import differs."""

import argparse
import time
from typing import Any

import jax
import numpy as np
import optax
from flax import linen
from statsmodels.datasets import sunspots

from caulk.flax.linen import RNN

YEARS = 64


class Forecaster(linen.Module):
    layer: Any

    @linen.compact
    def __call__(self, history: jax.Array) -> jax.Array:
        features = self.layer(linen.OptimizedLSTMCell(64))(history[..., None])
        return linen.Dense(1)(features)[..., 0]


def train(model: Forecaster, windows: Any, updates: int) -> str:
    optimizer = optax.adam(0.01)
    parameters = model.init(jax.random.key(0), windows[:1])

    def loss_of(parameters: Any, batch: jax.Array) -> Any:
        return optax.squared_error(model.apply(parameters, batch[:, :-1]), batch[:, 1:]).mean()

    @jax.jit
    def update(parameters: Any, state: Any, batch: jax.Array) -> Any:
        loss, gradients = jax.value_and_grad(loss_of)(parameters, batch)
        changes, state = optimizer.update(gradients, state)
        return optax.apply_updates(parameters, changes), state, loss

    random, state, losses, seconds = np.random.default_rng(0), optimizer.init(parameters), [], []
    for _ in range(updates):
        batch, start = random.choice(windows, 32), time.perf_counter()
        parameters, state, loss = update(parameters, state, batch)
        losses.append(float(loss))
        seconds.append(time.perf_counter() - start)
    return f"loss from {losses[0]:.4f} to {losses[-1]:.4f}, {1000 * np.median(seconds):.2f} ms an update"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=200)
    updates = parser.parse_args().updates
    counts = sunspots.load_pandas().data["SUNACTIVITY"].to_numpy("float32")
    windows = np.lib.stride_tricks.sliding_window_view((counts - counts.mean()) / counts.std(), YEARS + 1)
    for name, layer in (("flax.linen", linen.RNN), ("caulk.flax", RNN)):
        print(f"{name}: {train(Forecaster(layer), windows, updates)}")


if __name__ == "__main__":
    main()
