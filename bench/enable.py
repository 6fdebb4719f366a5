"""`torch.nn`'s modules with and without `caulk.torch.enable()`, on calls that it takes and leaves."""

import argparse
import itertools
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
from torch.profiler import ProfilerActivity

import caulk.torch

# H, B, T
SHAPES = {
    "cpu": [
        *[(32, 1, 2), (32, 32, 50), (128, 1, 1), (128, 4, 4), (128, 1, 200), (128, 16, 50), (128, 128, 20)],
        *[(256, 1, 1), (256, 8, 1), (256, 1, 100), (256, 8, 32), (256, 64, 20), (512, 4, 2), (512, 16, 16)],
        *[(512, 128, 4), (1024, 1, 256), (1024, 64, 4)],
    ],
    "cuda": [(32, 1, 2), (128, 32, 100), (512, 256, 1), (512, 512, 100), (1024, 128, 25), (1024, 1024, 25)],
}
KINDS = {"lstm": torch.nn.LSTM, "gru": torch.nn.GRU, "rnn": torch.nn.RNN}


def best_times(work: Callable[[], object], is_gpu: bool, seconds: float) -> list[float]:
    """In microseconds, without and with caulk. They take turns."""
    best = [float("inf")] * 2
    for _, is_on in itertools.product(range(3), (False, True)):
        with caulk.torch.enable() if is_on else nullcontext():
            end = time.perf_counter() + seconds / 6
            while True:
                start = time.perf_counter()
                work()
                if is_gpu:
                    torch.cuda.synchronize()
                best[is_on] = min(best[is_on], 1e6 * (time.perf_counter() - start))
                if start > end:
                    break
    return best


def compare(module: Any, x: torch.Tensor, trains: bool, seconds: float) -> str:
    def work() -> object:
        with torch.set_grad_enabled(trains):
            y = module(x)[0]
        return torch.autograd.grad(y, [*module.parameters()], y.detach()) if trains else y

    with (
        caulk.torch.enable(),
        torch.profiler.profile(activities=[ProfilerActivity.CPU], acc_events=True) as profile,
    ):
        work()
    is_taken = any(event.name == "caulk::rnn" for event in profile.events())
    theirs, ours = best_times(work, x.is_cuda, seconds)
    return f"{'taken' if is_taken else 'left ':5} {theirs:8.0f} us {theirs / ours:5.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SHAPES, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--cell", choices=KINDS, nargs="+", default=["lstm", "gru"])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.3, help="for each figure")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)

    print("cell    H     B     T  inference: without caulk, and the gain      training")
    for cell, (hidden, rows, steps) in itertools.product(options.cell, SHAPES[options.device]):
        module = KINDS[cell](hidden, hidden, device=options.device)
        x = torch.randn(steps, rows, hidden, device=options.device)
        figures = (compare(module, x, trains, options.seconds) for trains in (False, True))
        print(f"{cell:4} {hidden:4} {rows:5} {steps:5} ", "    ".join(figures), flush=True)

    dtype = torch.bfloat16 if options.device == "cpu" else torch.float64
    tiny = torch.nn.LSTM(32, 32, device=options.device, dtype=dtype)
    x = torch.randn(2, 1, 32, device=options.device, dtype=dtype)
    print(f"a tiny LSTM in {dtype}:", compare(tiny, x, False, 4 * options.seconds))


if __name__ == "__main__":
    main()
