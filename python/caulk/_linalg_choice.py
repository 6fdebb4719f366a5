"""Which factorisations and solves `enable()` leaves to the framework. bench/linalg.py times the result."""

from ._sites import BACKEND_CPU, BACKEND_HIP


def reason_to_leave(backend: int, dtype: str | None, n: int, batch: int, sides: int) -> str | None:
    """`sides` counts a solve's right-hand sides, and is otherwise n."""
    if dtype not in ("float32", "float64"):
        return "caulk's kernels are not tuned for its type"
    if n * batch * sides == 0:
        return "it is empty"
    if backend == BACKEND_HIP:
        return "caulk has not been timed against rocSOLVER"
    if backend != BACKEND_CPU:
        is_large = n > (512 if batch == 1 else 2048)
        return "the vendor can be as fast with matrices so large" if is_large else None
    if n > 256:
        return "LAPACK's threads are as fast with matrices so large"
    return "LAPACK's threads are as fast with so few wide solves" if batch < 4 and sides > 256 else None
