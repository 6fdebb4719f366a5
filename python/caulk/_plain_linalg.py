"""Products and factorisations of NumPy and CuPy arrays."""

import math
from collections.abc import Callable

from . import _core
from ._folding import COLUMNS, ROWS, Along, Folding, folded_product
from ._plain_arrays import Array, PlainLibrary, library_of, refuse_masks
from ._shapes import (
    ACTIVATIONS,
    CHOLESKY_TYPES,
    DENSITY_TYPES,
    REAL_PART,
    REAL_TYPES,
    Activation,
    broadcast,
    cholesky_batch,
    density_batch,
    gemm_scalars,
    gemm_shape,
    triangular_batch,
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

        def product(a: Array, b: Array) -> Array:
            return _core.gemm(library.native, (a, b, c, bias), alpha, beta, ACTIVATIONS[activation], False)

        if c is not None or (bias is not None and bias.ndim > 1):
            return product(a, b)
        d = folded_product(library.module, product, a, b, bias is not None)
        return library.module.ascontiguousarray(d)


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
        lower = factor.swapaxes(-1, -2).conj() if upper else factor
        x = _shared(library, factor, b, lambda b: _core.cholesky_solve(library.native, (lower, b), ""))
        return x[..., 0] if is_vector else x


def solve_triangular(
    a: Array, b: Array, /, *, upper: bool, left: bool = True, unit_diagonal: bool = False
) -> Array:
    """Solves a x = b, or x a = b if not `left`, from one triangle of a. b is matrices, or one vector [n]."""
    with library_of({"a": a, "b": b}) as library:
        dtype = library.common_type(CHOLESKY_TYPES, a=a, b=b)
        a, (b, is_vector) = library.usable(a, dtype), _as_columns(library, b, dtype)
        b, along = (b, COLUMNS) if left else (b.T if is_vector else b, ROWS)
        triangular_batch(ValueError, a.shape, b.shape, left)
        options = bool(upper), bool(left), bool(unit_diagonal)
        x = _shared(library, a, b, lambda b: _core.solve_triangular(library.native, (a, b), *options), along)
        return x.squeeze(along) if is_vector else x


def cholesky_inverse(factor: Array, /, upper: bool = False) -> Array:
    """The inverse of A, given its factor [..., n, n]."""
    with library_of({"factor": factor}) as library:
        factor = library.usable(factor, library.common_type(CHOLESKY_TYPES, factor=factor))
        cholesky_batch(ValueError, "factor", factor.shape)
        return _core.cholesky_inverse(library.native, (factor.swapaxes(-1, -2).conj() if upper else factor,))


def spd_solve(a: Array, b: Array, *, jitter: Array = 0) -> tuple[Array, Array, Array]:
    """With A = (a + a^H) / 2 + jitter I, gives the solution of A x = b, log det A, and a status, in one pass.

    b is [..., n, k], or one vector [n], and jitter is a number or [...]. A status is 0, or the order of the
    first leading minor that is not positive definite, and then that matrix's other results are NaN.
    """
    refuse_masks({"jitter": jitter})
    with library_of({"a": a, "b": b}) as library:
        dtype = library.common_type(CHOLESKY_TYPES, a=a, b=b)
        a, (b, is_vector) = library.usable(a, dtype), _as_columns(library, b, dtype)
        jitter = _as_jitter(library, jitter, dtype)
        cholesky_batch(_linalg_error(), "a", a.shape, b.shape, jitter.shape)
        x, log_determinant, status = _factor_and_solve(library, a, jitter, b)
        return x[..., 0] if is_vector else x, log_determinant, status


def gaussian_log_density(covariance: Array, residual: Array, *, jitter: Array = 0) -> tuple[Array, Array]:
    """A centred Gaussian's log density at residual [..., n], and a status. The rest is as in `spd_solve`."""
    refuse_masks({"jitter": jitter})
    with library_of({"covariance": covariance, "residual": residual}) as library:
        dtype = library.common_type(DENSITY_TYPES, covariance=covariance, residual=residual)
        a, residual = library.usable(covariance, dtype), library.usable(residual, dtype)
        jitter = _as_jitter(library, jitter, dtype)
        density_batch(ValueError, a.shape, residual.shape, jitter.shape)
        b = residual[..., None]
        if not _folding(library, a, jitter, b):
            _, _, density, status = _core.cholesky(
                library.native, (a, jitter, b), True, False, "", gives_density=True
            )
            return density[..., 0], status
        x, log_determinant, status = _factor_and_solve(library, a, jitter, b)
        return -((b * x).sum((-2, -1)) + log_determinant + a.shape[-1] * math.log(math.tau)) / 2, status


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


def _shared(
    library: PlainLibrary, a: Array, b: Array, solve: Callable[[Array], Array], along: Along = COLUMNS
) -> Array:
    if a.shape[:-2] != b.shape[:-2] and (folding := Folding(library.module, a.shape[:-2], b.shape, along)):
        return library.module.ascontiguousarray(folding.unfold(solve(folding.fold(b))))
    return solve(b)


def _folding(library: PlainLibrary, a: Array, jitter: Array, b: Array) -> Folding | None:
    if a.shape[:-2] == b.shape[:-2]:
        return None
    return Folding(library.module, broadcast(ValueError, a=a.shape[:-2], jitter=jitter.shape), b.shape)


def _factor_and_solve(library: PlainLibrary, a: Array, jitter: Array, b: Array) -> tuple[Array, ...]:
    """Gives x, the log determinant and the status."""
    if not (folding := _folding(library, a, jitter, b)):
        return _core.cholesky(library.native, (a, jitter, b), True, False, "")[1:]
    _, x, *each = _core.cholesky(library.native, (a, jitter, folding.fold(b)), True, False, "")
    x = folding.unfold(x).copy()
    return x, *(library.module.broadcast_to(result, x.shape[:-2]).copy() for result in each)


def _as_jitter(library: PlainLibrary, jitter: Array, dtype: str) -> Array:
    library.common_type(REAL_TYPES, jitter=jitter)
    return library.usable(jitter, REAL_PART[dtype])


def _as_columns(library: PlainLibrary, b: Array, dtype: str) -> tuple[Array, bool]:
    b = library.usable(b, dtype)
    return (b[:, None], True) if b.ndim == 1 else (b, False)


def _linalg_error() -> type[Exception]:
    from numpy.linalg import LinAlgError

    return LinAlgError
