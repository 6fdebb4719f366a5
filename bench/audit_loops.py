"""Loops for `caulk audit` to watch. Each prints the median seconds of a step, as JSON."""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from typing import Any

Step = Callable[[int], object]


def torch_training(model: Any, loss_of: Callable[[int], Any]) -> Step:
    import torch

    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step(number: int) -> object:
        optimiser.zero_grad()
        loss = loss_of(number)
        loss.backward()
        optimiser.step()
        return loss.item()

    return step


def torch_mixed() -> Step:
    """Convolutions, an LSTM with dropout and a Cholesky, on pinned batches of changing length."""
    import torch
    from torch import nn

    convolve = nn.Sequential(nn.Conv1d(64, 256, 3), nn.BatchNorm1d(256), nn.ReLU(), nn.Conv1d(256, 256, 3))
    lstm, head = nn.LSTM(256, 256, num_layers=3, dropout=0.2), nn.Linear(256, 32)

    def loss_of(number: int) -> torch.Tensor:
        batch = torch.randn(32, 64, 200 + number * 7 % 10 * 10).pin_memory().cuda(non_blocking=True)
        y = head(lstm(convolve(batch).permute(2, 0, 1))[0]).transpose(0, 1)
        loss: torch.Tensor = torch.linalg.cholesky(y.mT @ y + torch.eye(32, device="cuda")).square().mean()
        return loss

    return torch_training(nn.ModuleList([convolve, lstm, head]).cuda(), loss_of)


def torch_transformer() -> Step:
    """So small that the host sets the pace, and with descriptors made at each product: the worst case."""
    import torch
    from torch import nn

    layers = [nn.TransformerEncoderLayer(128, 4, 256, batch_first=True) for _ in range(8)]
    model, batch = nn.Sequential(*layers).cuda(), torch.randn(8, 64, 128, device="cuda")
    return torch_training(model, lambda _: model(batch).square().mean())


def jax_mixed() -> Step:
    """A convolution, cuDNN's LSTM and a Cholesky."""
    import jax
    import jax.numpy as jnp
    from jax.experimental import rnn

    key, state = jax.random.key(0), jnp.zeros((2, 32, 256))
    batch, lengths = jax.random.normal(key, (32, 256, 200)), jnp.full(32, 200)
    weights = [jax.random.normal(key, (256, 256, 3)) / 30, rnn.init_lstm_weight(key, 256, 256, 2, False)]

    def loss_of(weights: list[jax.Array]) -> jax.Array:
        x = jax.lax.conv(batch, weights[0], (1,), "SAME").mT
        y = rnn.lstm(x, state, state, weights[1], lengths, 256, 256, 2, 0.0, False)[0][..., :32]
        return jnp.square(jnp.linalg.cholesky(y.mT @ y + jnp.eye(32))).mean()

    update = jax.jit(lambda old: [w - 1e-3 * g for w, g in zip(old, jax.grad(loss_of)(old), strict=True)])

    def step(_: int) -> object:
        weights[:] = update(weights)
        return jax.block_until_ready(weights)

    return step


LOOPS = {loop.__name__: loop for loop in (torch_mixed, torch_transformer, jax_mixed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("loop", choices=LOOPS)
    parser.add_argument("--steps", type=int, default=150)
    arguments = parser.parse_args()
    step, seconds = LOOPS[arguments.loop](), []
    for number in range(arguments.steps):
        start = time.perf_counter()
        step(number)
        seconds.append(time.perf_counter() - start)
    print(json.dumps(statistics.median(seconds[len(seconds) // 4 :])))


if __name__ == "__main__":
    main()
