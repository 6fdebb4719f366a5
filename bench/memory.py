"""Peak memory of one training step through PyTorch: caulk's LSTM, in both its modes, beside torch.nn.LSTM.

The peak is counted from what the parameters, x and dy already take.
"""

import argparse
import json
from pathlib import Path

import torch
from eager import TYPES, run
from suites import SHAPES, Row, Shape

import caulk.torch


def peak_megabytes(module: torch.nn.Module, x: torch.Tensor, dy: torch.Tensor) -> float:
    run(module, x, dy, "training")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    run(module, x, dy, "training")
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def measure(dtype: torch.dtype, shape: Shape) -> Row:
    hidden, batch, steps = shape
    x, dy = torch.randn(2, steps, batch, hidden, device="cuda", dtype=dtype)
    x.requires_grad_()
    modules = {
        "peer_mb": torch.nn.LSTM(hidden, hidden, device="cuda", dtype=dtype),
        "fast_mb": caulk.torch.LSTM(hidden, hidden, device="cuda", dtype=dtype),
        "lean_mb": caulk.torch.LSTM(hidden, hidden, device="cuda", dtype=dtype, memory="lean"),
    }
    return {name: peak_megabytes(module, x, dy) for name, module in modules.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()

    rows = []
    print("   H     B     T  type   cuDNN MB    fast MB    lean MB")
    for name in ("fp16", "fp32"):
        for shape in SHAPES["cuda"]:
            row = measure(TYPES[name], shape)
            rows.append({"shape": shape, "type": name, **row})
            sizes = " ".join(f"{value:10.1f}" for value in row.values())
            shares = " ".join(f"{row[key] / row['peer_mb']:5.0%}" for key in ("fast_mb", "lean_mb"))
            print(f"{shape[0]:4} {shape[1]:5} {shape[2]:5}  {name} {sizes} {shares}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
