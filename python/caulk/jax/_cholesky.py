"""Factorisations and solves, with JAX's signatures."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from .._shapes import (
    CHOLESKY_TYPES,
    DENSITY_TYPES,
    REAL_PART,
    REAL_TYPES,
    check_square,
    cholesky_batch,
    density_batch,
)
from ._batches import promoted
from ._factors import Factor
from ._matrices import adjoint
from ._signature import absent
from ._solves import Solve, Triangular


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """As `jax.numpy.linalg.cholesky`: a matrix that fails gets NaN in its triangle."""
    (matrices,) = promoted(CHOLESKY_TYPES, a=a)
    check_square(ValueError, "a", matrices.shape)
    factor: Array = Factor(bool(symmetrize_input))(matrices, absent(), absent())[0]
    return factor.mT.conj() if upper else factor


def cho_factor(
    a: ArrayLike, lower: bool = False, overwrite_a: bool = False, check_finite: bool = True
) -> tuple[Array, bool]:
    """As `jax.scipy.linalg.cho_factor`, which also ignores the last two arguments."""
    (matrices,) = promoted(CHOLESKY_TYPES, a=a)
    check_square(ValueError, "a", matrices.shape)
    return cholesky(matrices if lower else adjoint(matrices), upper=not lower, symmetrize_input=False), lower


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """As `jax.scipy.linalg.cho_solve`, which also ignores the last two arguments."""
    c, lower = c_and_lower
    factor, sides = promoted(CHOLESKY_TYPES, c=c, b=b)
    check_square(ValueError, "c", factor.shape)
    has_vectors = _has_vectors(factor, sides)
    sides = sides[..., None] if has_vectors else sides
    cholesky_batch(ValueError, "c", factor.shape, sides.shape)
    x: Array = Solve().sharing(factor if lower else adjoint(factor), sides)
    return x[..., 0] if has_vectors else x


def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    overwrite_b: bool = False,
    debug: Any = None,
    check_finite: bool = True,
) -> Array:
    """As `jax.scipy.linalg.solve_triangular`, which also ignores the last three arguments."""
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ValueError(f"trans must be 0, 1, 2, 'N', 'T' or 'C', got {trans!r}")
    matrices, sides = promoted(CHOLESKY_TYPES, a=a, b=b)
    check_square(ValueError, "a", matrices.shape)
    has_vectors = _has_vectors(matrices, sides)
    sides = sides[..., None] if has_vectors else sides
    cholesky_batch(ValueError, "a", matrices.shape, sides.shape)
    operation = Triangular(True, bool(lower), trans not in (0, "N"), trans in (2, "C"), bool(unit_diagonal))
    x: Array = operation.sharing(matrices, sides)
    return x[..., 0] if has_vectors else x


def spd_solve(a: ArrayLike, b: ArrayLike, *, jitter: ArrayLike = 0) -> tuple[Array, Array, Array]:
    """With A = (a + a^H) / 2 + jitter I, gives the solution of A x = b, log det A, and a status, in one pass.

    b is [..., n, k], or one vector [n], and jitter is a number or [...]. A status is 0, or the order of the
    first leading minor that is not positive definite, and then that matrix's other results are NaN.
    """
    matrices, sides = promoted(CHOLESKY_TYPES, a=a, b=b)
    columns = sides[:, None] if sides.ndim == 1 else sides
    cholesky_batch(ValueError, "a", matrices.shape, columns.shape, jnp.asarray(jitter).shape)
    _, x, log_determinant, status = _factored(Factor(True), matrices, jitter, columns)
    return x[..., 0] if sides.ndim == 1 else x, log_determinant, status


def gaussian_log_density(
    covariance: ArrayLike, residual: ArrayLike, *, jitter: ArrayLike = 0
) -> tuple[Array, Array]:
    """A centred Gaussian's log density at residual [..., n], and a status. The rest is as in `spd_solve`."""
    a, b = promoted(DENSITY_TYPES, covariance=covariance, residual=residual)
    density_batch(ValueError, a.shape, b.shape, jnp.asarray(jitter).shape)
    _, _, density, status = _factored(Factor(True, gives_density=True), a, jitter, b[..., None])
    return density[..., 0], status


def _factored(operation: Factor, a: Any, jitter: ArrayLike, b: Any) -> list[Any]:
    jitters = promoted(REAL_TYPES, jitter=jitter)[0].astype(REAL_PART[a.dtype.name])
    with jax.numpy_rank_promotion("allow"):
        return operation.sharing(a, jitters, b)


def _has_vectors(a: Any, b: Any) -> bool:
    """A shape that could also be one matrix for a whole batch is vectors, as in JAX."""
    return bool(b.ndim == 1 or (b.ndim == a.ndim - 1 and b.shape[-1] == a.shape[-1]))
