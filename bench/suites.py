"""The shapes and the checks that the networks' benchmarks share."""

from collections.abc import Iterable
from typing import Any

Shape = tuple[int, int, int]  # H, B, T

SHAPES: dict[str, list[Shape]] = {
    "cuda": [
        *[(64, 1, 1000), (64, 64, 256), (128, 1, 1000), (128, 32, 256), (128, 1024, 128), (256, 16, 150)],
        *[(256, 64, 150), (256, 256, 365), (384, 512, 500), (512, 1, 256), (512, 32, 256), (512, 128, 25)],
        *[(768, 16, 1024), (1024, 32, 256), (1024, 128, 25), (2048, 32, 25)],
    ],
    "cpu": [
        *[(32, 1, 2000), (64, 1, 1000), (128, 1, 1000), (256, 1, 150)],
        *[(64, 32, 100), (128, 32, 100), (256, 64, 50), (512, 16, 25)],
    ],
}
MODES = ("inference", "training")


def check(subject: object, results: Iterable[Any], expected: Iterable[Any], tolerance: float) -> None:
    """Compares arrays of any library, normwise. Some results fade out of fp32 altogether."""
    for got, exact in zip(results, expected, strict=True):
        error, size = (float((abs(array) ** 2).sum()) ** 0.5 for array in (got - exact, exact))
        if not error <= tolerance * size + 1e-30:
            raise RuntimeError(f"{subject} is wrong by {error:.1e} in {size:.1e}")
