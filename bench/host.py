"""Calls so small that the host's time is all of theirs, queued back to back, beside PyTorch's own."""

import argparse
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from suites import microseconds

import caulk.torch

Work = Callable[[], object]
# The sizes I, H and L, whether it has both directions, and then T and B.
NETWORKS = {
    "one layer": (32, 32, 1, False, 2, 1),
    "three layers, both ways": (32, 32, 3, True, 2, 1),
    "LSTM(8, 50, 2), T 60, B 32": (8, 50, 2, False, 60, 32),
}


def inference(module: torch.nn.Module, x: torch.Tensor) -> Work:
    return partial(module, x)


def training(module: torch.nn.Module, x: torch.Tensor) -> Work:
    """Forward, and the gradients of x and of every parameter."""

    def output() -> Any:
        return module(x) if isinstance(module, torch.nn.Linear) else module(x)[0]

    inputs, dy = [x, *module.parameters()], torch.randn_like(output())
    return lambda: torch.autograd.grad(output(), inputs, dy)


def compare(label: str, device: torch.device, rounds: int, **works: Work) -> None:
    """The first is caulk's. They take turns, and each counts by its median."""

    def wait(_: object) -> None:
        if device.type == "cuda":
            torch.cuda.synchronize()

    table = torch.tensor([[microseconds(work, wait) for work in works.values()] for _ in range(rounds)])
    ours, *peers = table.median(0).values.tolist()
    figures = (
        f"{name} {time:7.1f} {time / ours:5.2f}x" for name, time in zip([*works][1:], peers, strict=True)
    )
    print(f"{label:40} caulk {ours:7.1f}  ", "  ".join(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=torch.device, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    device, show = options.device, partial(compare, device=options.device, rounds=options.rounds)
    torch.manual_seed(0)
    torch.set_num_threads(1)

    print(f"PyTorch {torch.__version__} on {device}, in microseconds")
    for label, (inputs, hidden, layers, both_ways, steps, rows) in NETWORKS.items():
        ours, theirs = (
            kind(inputs, hidden, layers, bidirectional=both_ways, device=device)
            for kind in (caulk.torch.LSTM, torch.nn.LSTM)
        )
        ours.load_state_dict(theirs.state_dict())
        x = torch.randn(steps, rows, inputs, device=device, requires_grad=True)
        torch.testing.assert_close(ours(x), theirs(x), atol=2e-3, rtol=0)
        with torch.no_grad():
            show(f"{label}, inference", caulk=inference(ours, x), nn=inference(theirs, x))
        linear = training(torch.nn.Linear(inputs, hidden, device=device), x)
        show(f"{label}, training", caulk=training(ours, x), nn=training(theirs, x), linear=linear)

    a = torch.randn(4, 8, 8, device=device)
    a = a @ a.mT + torch.eye(8, device=device)
    show("gemm of four 8 x 8", caulk=partial(caulk.torch.gemm, a, a), torch=partial(torch.matmul, a, a))
    show(
        "cholesky_ex of the same",
        caulk=partial(caulk.torch.cholesky_ex, a),
        torch=partial(torch.linalg.cholesky_ex, a),
    )


if __name__ == "__main__":
    main()
