"""Which factorisations and solves `enable()` leaves to the framework. bench/linalg.py times the result."""

from typing import Literal, TypeAlias

from ._sites import BACKEND_CPU, BACKEND_HIP

Job: TypeAlias = Literal["factor", "gradient", "triangular", "solve", "inverse"]


def reason_to_leave(job: Job, backend: int, dtype: str | None, n: int, batch: int, sides: int) -> str | None:
    """`sides` counts a solve's right-hand sides, and is otherwise n."""
    if dtype not in ("float32", "float64"):
        return "caulk's kernels are not tuned for its type"
    if n * batch * sides == 0:
        return "it is empty"
    if backend == BACKEND_HIP:
        return "caulk has not been timed against rocSOLVER"
    if backend == BACKEND_CPU:
        return None if n <= 128 else "LAPACK is as fast with matrices that are so large"
    return (
        None if n <= 32 or (n <= 256 and batch >= 256) else "the vendor is as fast with so few large matrices"
    )
