"""What more threads give on the CPU, in fp32 through caulk.torch."""

import argparse
import statistics
from collections.abc import Sequence
from functools import partial

import torch
from cpu_timing import Rounds, Work, keep_freed_memory, show
from suites import MODES, SHAPES, Shape
from torch import Tensor

import caulk.torch


def network(cell: str, shape: Shape, mode: str) -> Work:
    hidden, batch, steps = shape
    module = getattr(caulk.torch, cell)(hidden, hidden)
    x, dy = torch.randn(steps, batch, hidden, requires_grad=True), torch.randn(steps, batch, hidden)

    def work() -> Sequence[Tensor]:
        with torch.inference_mode(mode == "inference"):
            y = module(x)[0]
        return [y] if mode == "inference" else torch.autograd.grad(y, [x, *module.parameters()], dy)

    return work


def cholesky(n: int, batch: int) -> Work:
    root = torch.randn(batch, n, n)
    return partial(caulk.torch.cholesky_ex, root @ root.mT / n + torch.eye(n))


def gemm(size: int) -> Work:
    a, b = torch.randn(2, size, size)
    return lambda: [caulk.torch.gemm(a, b)]


def on_threads(count: int, work: Work) -> Sequence[Tensor]:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    return work()


def measure(label: str, work: Work, options: argparse.Namespace) -> float:
    works: dict[str, Work] = {
        "one": partial(on_threads, 1, work),
        "many": partial(on_threads, options.threads, work),
    }
    for many, one in zip(works["many"](), works["one"](), strict=True):
        if not (many - one).double().norm() <= 1e-5 * one.double().norm():
            raise RuntimeError(f"{label} differs on {options.threads} threads")
    rounds = Rounds(works, options.seconds)
    speedup = rounds.ratio("one", "many")
    show(label, rounds.microseconds(*works) | {"x one thread": speedup})
    return speedup


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--mode", choices=MODES, nargs="+", default=MODES)
    # A virtual machine's two processors can share one core for a second or more.
    parser.add_argument("--seconds", type=float, default=15, help="to spend on each row")
    options = parser.parse_args()
    torch.manual_seed(0)
    keep_freed_memory()

    print(f"One thread and {options.threads}; H, B, T; microseconds")
    for cell in ("LSTM", "GRU"):
        for mode in options.mode:
            speedups = [
                measure(f"{cell} {mode} {shape}", network(cell, shape, mode), options)
                for shape in SHAPES["cpu"]
                if shape[1] > 1
            ]
            show(f"{cell} {mode} mean", {"x one thread": statistics.geometric_mean(speedups)})
    measure("Cholesky, n = 64, batch 512", cholesky(64, 512), options)
    measure("GEMM, 1024 cubed", gemm(1024), options)


if __name__ == "__main__":
    main()
