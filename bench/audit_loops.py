"""Training loops for `caulk audit` to watch on a GPU, and what the watching costs them."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from tables import Options, Table

Step = Callable[[int, bool], object]  # It takes its number, and whether it trains or evaluates.


def torch_training(model: Any, loss_of: Callable[[int], Any]) -> Step:
    import torch

    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step(number: int, trains: bool) -> object:
        if model.training != trains:
            model.train(trains)
        if not trains:
            with torch.no_grad():
                return loss_of(number).item()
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

    evaluate = jax.jit(loss_of)

    def step(_: int, trains: bool) -> object:
        if not trains:
            return float(evaluate(weights))
        weights[:] = update(weights)
        return jax.block_until_ready(weights)

    return step


LOOPS = {loop.__name__: loop for loop in (torch_mixed, torch_transformer, jax_mixed)}


def serve(loop: str) -> None:
    """For each count on standard input, takes so many steps and prints their seconds. -N evaluates."""
    step, number = LOOPS[loop](), 0
    for count in sys.stdin:
        seconds = []
        for _ in range(abs(int(count))):
            start = time.perf_counter()
            step(number, int(count) > 0)
            seconds.append(time.perf_counter() - start)
            number += 1
        print(*seconds, flush=True)


class Trainer:
    """A process that serves one loop."""

    def __init__(self, prefix: list[str], loop: str) -> None:
        self.process = subprocess.Popen(
            [*prefix, sys.executable, __file__, loop],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "XLA_PYTHON_CLIENT_MEM_FRACTION": "0.03"},  # they share the GPU
        )
        self.seconds: list[float] = []

    def ask(self, steps: int) -> None:
        print(steps, file=self.process.stdin, flush=True)

    def finish(self) -> None:
        if self.process.stdin is not None:
            self.process.stdin.close()

    def answer(self) -> list[float]:
        if self.process.stdout is None or not (line := self.process.stdout.readline()):
            raise RuntimeError(f"{self.process.args!r} has failed")
        return [float(word) for word in line.split()]


def overhead(options: Options) -> Iterator[Table]:
    """The processes take turns of ten steps, so that a drift in the machine's speed touches all alike.

    Each side has several, since one can be faster than its twin for as long as it lives.
    """
    rounds, processes = 4, 4
    prefixes: list[list[str]] = [[], [str(options.build / "tools/bin/caulk"), "audit", "--"]]
    pairs = {
        loop: [[Trainer(prefix, loop) for prefix in prefixes] for _ in range(processes)] for loop in LOOPS
    }
    trainers = [trainer for group in pairs.values() for pair in group for trainer in pair]
    for trainer in trainers:
        trainer.ask(20)
    for trainer in trainers:
        trainer.answer()
    for trainer in rounds * trainers:
        trainer.ask(10)
        trainer.seconds += trainer.answer()

    table = Table("audit", ["loop", "ms a step, alone", "audited", "overhead", "of a single pair"])
    for loop, group in pairs.items():
        medians = [[1000 * statistics.median(trainer.seconds) for trainer in pair] for pair in group]
        alone, audited = map(statistics.mean, zip(*medians, strict=True))
        each = [second / first - 1 for first, second in medians]
        table.add(
            f"`{loop}`",
            f"{alone:.1f}",
            f"{audited:.1f}",
            f"{audited / alone - 1:.0%}",
            f"{min(each):.0%} to {max(each):.0%}",
        )
    for trainer in trainers:
        trainer.finish()
    if codes := [code for trainer in trainers if (code := trainer.process.wait())]:
        raise RuntimeError(f"the loops ended with the exit codes {codes}")
    yield table


if __name__ == "__main__":
    serve(sys.argv[1])
