"""caulk.torch.LSTM beside torch.nn.LSTM, called eagerly: what a PyTorch user gets, host time included."""

import argparse
import copy
import json
import statistics
import time
from collections.abc import Callable
from pathlib import Path

import torch

import caulk.torch

# H, B, T
SHAPES = {
    "cuda": [
        *[(64, 1, 1000), (64, 64, 256), (128, 1, 1000), (128, 32, 256), (128, 1024, 128), (256, 16, 150)],
        *[(256, 64, 150), (256, 256, 365), (384, 512, 500), (512, 1, 256), (512, 32, 256), (512, 128, 25)],
        *[(768, 16, 1024), (1024, 32, 256), (1024, 128, 25), (2048, 32, 25)],
    ],
    "cpu": [
        *[(128, 1, 1), (32, 1, 2000), (64, 1, 1000), (128, 1, 1000), (256, 1, 150)],
        *[(64, 32, 100), (128, 32, 100), (256, 64, 50), (512, 16, 25)],
    ],
}
TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
MODES = ("inference", "training")


def microseconds(work: Callable[[], object], device: str) -> float:
    """The median of several samples of some 10 ms each."""

    def sample(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats):
            work()
        if device == "cuda":
            torch.cuda.synchronize()
        return 1e6 * (time.perf_counter() - start) / repeats

    sample(2)
    repeats = max(int(10_000 / sample(1)), 1)
    return statistics.median(sample(repeats) for _ in range(7))


def run(module: torch.nn.Module, x: torch.Tensor, dy: torch.Tensor, mode: str) -> torch.Tensor:
    """y in inference; in training, the gradient of x."""
    with torch.set_grad_enabled(mode == "training"):
        y: torch.Tensor = module(x)[0]
        return y if mode == "inference" else torch.autograd.grad(y, [x, *module.parameters()], dy)[0]


def measure(device: str, dtype: torch.dtype, shape: tuple[int, int, int], mode: str) -> dict[str, float]:
    hidden, batch, steps = shape
    theirs = torch.nn.LSTM(hidden, hidden).to(device, dtype)
    ours = caulk.torch.LSTM(hidden, hidden).to(device, dtype)
    ours.load_state_dict(theirs.state_dict())
    x, dy = torch.randn(2, steps, batch, hidden, device=device, dtype=dtype)
    x.requires_grad_()
    expected = run(copy.deepcopy(theirs).double(), x.double(), dy.double(), mode)

    def figures(name: str, module: torch.nn.Module) -> dict[str, float]:
        error = float((run(module, x, dy, mode) - expected).norm() / expected.norm())
        if not error < max(8 * torch.finfo(dtype).eps, 4e-3 if device == "cuda" else 1e-5):
            raise RuntimeError(f"{name} is wrong by {error:.1e} at {shape}")
        return {f"{name}_us": microseconds(lambda: run(module, x, dy, mode), device), f"{name}_error": error}

    return figures("caulk", ours) | figures("torch", theirs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=SHAPES, default="cuda", help="the CPU is timed on one thread")
    parser.add_argument(
        "--type", choices=TYPES, nargs="+", help="by default all on a GPU, and fp32 on the CPU"
    )
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    rows = []
    print(f"PyTorch {torch.__version__}\n   H     B     T  type mode       caulk us  torch us speedup")
    for name in options.type or (TYPES if options.device == "cuda" else ["fp32"]):
        for mode in MODES:
            speedups = []
            for shape in SHAPES[options.device]:
                row = measure(options.device, TYPES[name], shape, mode)
                rows.append({"shape": shape, "type": name, "mode": mode, **row})
                speedups.append(row["torch_us"] / row["caulk_us"])
                sizes = f"{shape[0]:4} {shape[1]:5} {shape[2]:5}"
                times = f"{row['caulk_us']:9.0f} {row['torch_us']:9.0f}"
                print(f"{sizes}  {name} {mode:9} {times} {speedups[-1]:6.2f}x", flush=True)
            print(f"geometric mean, {name} {mode}: {statistics.geometric_mean(speedups):.2f}x")
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
