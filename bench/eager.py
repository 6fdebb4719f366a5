"""caulk.torch.LSTM beside torch.nn.LSTM on a GPU, called eagerly: what a user gets, host time included."""

import argparse
import copy
import json
from functools import partial
from pathlib import Path

import torch
from suites import Row, Shape, microseconds, run_suite

import caulk.torch

TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}


def run(module: torch.nn.Module, x: torch.Tensor, dy: torch.Tensor, mode: str) -> torch.Tensor:
    """y in inference; in training, the gradient of x."""
    with torch.set_grad_enabled(mode == "training"):
        y: torch.Tensor = module(x)[0]
        return y if mode == "inference" else torch.autograd.grad(y, [x, *module.parameters()], dy)[0]


def measure(dtype: torch.dtype, shape: Shape, mode: str) -> Row:
    hidden, batch, steps = shape
    theirs = torch.nn.LSTM(hidden, hidden, device="cuda", dtype=dtype)
    ours = caulk.torch.LSTM(hidden, hidden, device="cuda", dtype=dtype)
    ours.load_state_dict(theirs.state_dict())
    x, dy = torch.randn(2, steps, batch, hidden, device="cuda", dtype=dtype)
    x.requires_grad_()
    expected = run(copy.deepcopy(theirs).double(), x.double(), dy.double(), mode)

    def figures(name: str, module: torch.nn.Module) -> Row:
        error = float((run(module, x, dy, mode) - expected).norm() / expected.norm())
        if not error < max(8 * torch.finfo(dtype).eps, 4e-3):
            raise RuntimeError(f"{name} is wrong by {error:.1e} at {shape}")
        time = microseconds(lambda: run(module, x, dy, mode), lambda _: torch.cuda.synchronize())
        return {f"{name}_us": time, f"{name}_error": error}

    return figures("caulk", ours) | figures("peer", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--type", choices=TYPES, nargs="+", default=list(TYPES), help="by default all")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    rows = []
    print(f"PyTorch {torch.__version__}")
    for name in options.type:
        rows += run_suite(name, partial(measure, TYPES[name]))
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
