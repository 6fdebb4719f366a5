"""Products and factorisations of NumPy and CuPy arrays."""

from . import _core
from ._plain_arrays import Array, PlainLibrary, library_of, refuse_masks
from ._shapes import (
    ACTIVATIONS,
    CHOLESKY_TYPES,
    REAL_PART,
    REAL_TYPES,
    Activation,
    cholesky_batch,
    gemm_scalars,
    gemm_shape,
)
from ._sites import BACKEND_CUDA, BACKEND_HIP, Site
from ._warm_up import load_kernels


def gemm(
    a: Array,
    b: Array,
    c: Array = None,
    *,
    alpha: float = 1,
    beta: float | None = None,
    bias: Array = None,
    activation: Activation = None,
) -> Array:
    """activation(alpha a @ b + beta c + bias), where beta is 1 if c is given.

    a is [..., m, k], b is [..., k, n], c broadcasts to [..., m, n], and bias is [..., n].
    """
    alpha, beta = gemm_scalars(c is not None, alpha, beta, activation)
    with library_of({"a": a, "b": b, "c": c, "bias": bias}, optional=("c", "bias")) as library:
        dtype = library.common_type(REAL_TYPES, a=a, b=b, c=c, bias=bias)
        if dtype == "float64":
            _check_integers(library, a, b, c, bias)
        a, b, c, bias = (library.usable(array, dtype) for array in (a, b, c, bias))
        gemm_shape(ValueError, a.shape, b.shape, *(None if x is None else x.shape for x in (c, bias)))
        return _core.gemm(library.native, (a, b, c, bias), alpha, beta, ACTIVATIONS[activation], False)


def cholesky(a: Array, /, *, upper: bool = False) -> Array:
    """As `numpy.linalg.cholesky`. To raise `LinAlgError`, it waits for a GPU."""
    with library_of({"a": a}) as library:
        dtype = library.common_type(CHOLESKY_TYPES, a=a)
        a = library.usable(a, dtype)
        batch = cholesky_batch(_linalg_error(), "a", a.shape)
        factor, _, _, status = _core.cholesky(library.native, (a, None, None), False, bool(upper), "")
        if status.any():
            first = int(library.module.flatnonzero(status)[0])
            which = f"matrix {first} of a" if batch else "a"
            raise _linalg_error()(
                f"{which} is not positive definite: its leading minor of order {status.ravel()[first]} is not"
            )
        return factor


def cholesky_solve(b: Array, factor: Array, /, upper: bool = False) -> Array:
    """Solves A x = b, given A's factor [..., n, n]. b is [..., n, k], or one vector [n]."""
    with library_of({"b": b, "factor": factor}) as library:
        dtype = library.common_type(CHOLESKY_TYPES, b=b, factor=factor)
        factor, (b, is_vector) = library.usable(factor, dtype), _as_columns(library, b, dtype)
        cholesky_batch(ValueError, "factor", factor.shape, b.shape)
        x = _core.cholesky_solve(library.native, (factor.swapaxes(-1, -2).conj() if upper else factor, b), "")
        return x[..., 0] if is_vector else x


def spd_solve(a: Array, b: Array, *, jitter: Array = 0) -> tuple[Array, Array, Array]:
    """With A = (a + a^H) / 2 + jitter I, gives the solution of A x = b, log det A, and a status, in one pass.

    b is [..., n, k], or one vector [n], and jitter is a number or [...]. A status is 0, or the order of the
    first leading minor that is not positive definite, and then that matrix's other results are NaN.
    """
    refuse_masks({"jitter": jitter})
    with library_of({"a": a, "b": b}) as library:
        dtype = library.common_type(CHOLESKY_TYPES, a=a, b=b)
        a, (b, is_vector) = library.usable(a, dtype), _as_columns(library, b, dtype)
        library.common_type(REAL_TYPES, jitter=jitter)
        jitter = library.usable(jitter, REAL_PART[dtype])
        cholesky_batch(_linalg_error(), "a", a.shape, b.shape, jitter.shape)
        _, x, log_determinant, status = _core.cholesky(library.native, (a, jitter, b), True, False, "")
        return x[..., 0] if is_vector else x, log_determinant, status


def warm_up(device: int = 0) -> None:
    """Makes the vendor's handle and loads caulk's kernels on a GPU. Does nothing where there is no GPU."""
    for backend in (BACKEND_CUDA, BACKEND_HIP):
        if _core.device_count(backend) > 0:
            load_kernels(Site(backend, device))


def _check_integers(library: PlainLibrary, *given: Array) -> None:
    """NumPy's product of integers is exact, so one in fp64 must be too. On a GPU, finding out waits."""
    a, b, *addends = arrays = [library.module.asarray(array) for array in given if array is not None]
    if a.dtype.kind == b.dtype.kind == "b":
        raise TypeError("a and b are bool, whose product is not a sum: convert them to a floating type")
    if a.dtype.kind == "f" or b.dtype.kind == "f" or a.ndim == 0 or any(array.size == 0 for array in arrays):
        return

    def largest(array: Array) -> int:
        return max(int(array.max()), -int(array.min())) if array.dtype.kind != "f" else 0

    if largest(a) * largest(b) * a.shape[-1] + sum(map(largest, addends)) > 2**53:
        raise ValueError(
            "a and b are integers whose product may pass 2**53, where float64 would round it:"
            " convert them to a floating type to accept that"
        )


def _as_columns(library: PlainLibrary, b: Array, dtype: str) -> tuple[Array, bool]:
    b = library.usable(b, dtype)
    return (b[:, None], True) if b.ndim == 1 else (b, False)


def _linalg_error() -> type[Exception]:
    from numpy.linalg import LinAlgError

    return LinAlgError
