"""Factorisations and solves. The primitives know only the lower triangle."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.interpreters import ad
from jax.typing import ArrayLike

from .. import _core
from .._shapes import CHOLESKY_TYPES, REAL_PART, REAL_TYPES, check_square, cholesky_batch
from .._sites import Site
from ._batches import (
    axes_of,
    batch_axes,
    promoted,
    shared_or_whole,
    spread,
    summed_to,
    with_leading_batch,
)
from ._primitive import Dims, Operation
from ._signature import Arrays, Signature, absent, is_absent
from ._zeros import finite_part, scaled, spoiled


def _plan(operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
    batch = max((operand.shape[:-2] for operand in operands), key=len)
    dtype, n = CHOLESKY_TYPES[operands[0].dtype.name], operands[0].shape[-1]
    attributes = {"dtype": dtype, "n": n, "max_batch": math.prod(batch)}
    return attributes, 0 if site is None else _core.plan("cholesky", site, attributes)[1]


def _adjoint(a: Any) -> Any:
    return a.mT.conj()


def _product(a: Any, b: Any) -> Any:
    return jnp.matmul(a, b, precision="highest")


def _identity(like: Any) -> Any:
    return jnp.eye(like.shape[-1], dtype=like.dtype)


def _from_lower(a: Any) -> Any:
    """The Hermitian matrix that a kernel reads in the lower triangle."""
    below = jnp.tril(a, -1)
    return jnp.where(_identity(a) == 1, a.real.astype(a.dtype), below + _adjoint(below))


def _times_solution(change: Callable[[Any], Any], x: Any) -> Any:
    """`change(x)`, for a linear function. A column of x that is not finite spoils only what uses it."""
    return scaled(change(finite_part(x)), jnp.where(jnp.isfinite(x).all(-2, keepdims=True), 1, jnp.nan))


@dataclass(frozen=True)
class _Factor(Operation):
    """From a, jitter and b to the factor, x, the log determinant and the status.

    No operand is shared. Without b there is neither x nor a log determinant.
    """

    target = "caulk_cholesky"

    symmetrize: bool

    def signature(self, operands: Arrays) -> Signature:
        a, jitter, b = operands
        batch = batch_axes([a], [2])
        solved = [((*batch, "i", "side"), a.dtype), (batch, np.dtype(REAL_PART[a.dtype.name]))]
        return Signature(
            [(*batch, "i", "j"), axes_of(jitter, batch), axes_of(b, batch, "i", "side")],
            [((*batch, "i", "j"), a.dtype), *([None, None] if is_absent(b) else solved), (batch, np.int32)],
            splittable=batch,
        )

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        fields, size = _plan(operands[:1], site)
        return {**fields, "symmetrize": self.symmetrize}, size

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        solved = None if is_absent(operands[2]) else 0
        return self(*with_leading_batch(size, operands, dims, (2, 0, 2), can_share=False)), [
            0,
            solved,
            solved,
            0,
        ]

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        results = factor, x, _, status = self(*operands)
        da, d_jitter, db = tangents
        identity, has_failed = _identity(factor), (status != 0)[..., None, None]
        factor = jnp.where(has_failed, identity, factor)
        if da is not None:
            da = (da + _adjoint(da)) / 2 if self.symmetrize else _from_lower(da)
        if d_jitter is not None:
            shift = d_jitter[..., None, None].astype(factor.dtype) * identity
            da = shift if da is None else da + shift
        d_factor = d_log = None
        if da is not None:
            da = spread(da, factor.shape, factor)
            solve = jax.lax.linalg.triangular_solve
            half = solve(factor, da, left_side=False, lower=True, transpose_a=True, conjugate_a=True)
            whitened = solve(factor, half, left_side=True, lower=True)
            d_factor = jnp.tril(spoiled(_product(factor, jnp.tril(whitened) / (1 + identity)), has_failed))
            if not is_absent(x):
                d_log = spoiled((whitened * identity).sum((-2, -1)).real, status != 0)
                change = _times_solution(partial(_product, da), x)
                db = -change if db is None else db - change
        dx = None if db is None else spoiled(_Solve()(factor, db)[0], has_failed)
        return results, [d_factor, dx, d_log, None]


@dataclass(frozen=True)
class _Solve(Operation):
    """From the factor and b to x."""

    target = "caulk_cholesky_solve"

    def signature(self, operands: Arrays) -> Signature:
        factor, b = operands
        batch = batch_axes(operands, (2, 2))
        given = [axes_of(factor, batch, "i", "j"), axes_of(b, batch, "i", "side")]
        return Signature(given, [((*batch, "i", "side"), b.dtype)], splittable=(*batch, "side"))

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        return _plan(operands, site)

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        return self(*with_leading_batch(size, operands, dims, (2, 2))), [0]

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        (factor, _), (d_factor, db) = operands, tangents
        (x,) = self(*operands)
        lower, identity = jnp.tril(factor), _identity(factor)
        has_failed = (~jnp.isfinite(lower) | ((lower == 0) & (identity == 1))).any((-2, -1), keepdims=True)
        lower = jnp.where(has_failed, identity, lower)
        if d_factor is not None:
            d_lower = jnp.tril(d_factor)
            change = _times_solution(
                lambda x: (
                    _product(d_lower, _product(_adjoint(lower), x))
                    + _product(lower, _product(_adjoint(d_lower), x))
                ),
                x,
            )
            db = -change if db is None else db - change
        return [x], [None if db is None else spoiled(self(lower, db)[0], has_failed)]

    def transpose(self, cotangents: Arrays, operands: Arrays) -> Arrays:
        (dx,), (factor, b) = cotangents, operands
        if ad.is_undefined_primal(factor):
            raise NotImplementedError("cho_solve is not linear in the factor")
        # The transpose of a Hermitian matrix is its conjugate.
        return None, summed_to(self(factor, dx.conj())[0].conj(), b.aval.ndim)


def cholesky(a: ArrayLike, *, upper: bool = False, symmetrize_input: bool = True) -> Array:
    """As `jax.numpy.linalg.cholesky`: a matrix that fails gets NaN in its triangle."""
    (matrices,) = promoted(CHOLESKY_TYPES, a=a)
    check_square(ValueError, "a", matrices.shape)
    factor: Array = _Factor(bool(symmetrize_input))(matrices, absent(), absent())[0]
    return factor.mT.conj() if upper else factor


def cho_solve(
    c_and_lower: tuple[ArrayLike, bool], b: ArrayLike, overwrite_b: bool = False, check_finite: bool = True
) -> Array:
    """As `jax.scipy.linalg.cho_solve`, which also ignores the last two arguments."""
    c, lower = c_and_lower
    factor, sides = promoted(CHOLESKY_TYPES, c=c, b=b)
    check_square(ValueError, "c", factor.shape)
    # A shape that could also be one matrix for a whole batch is vectors, as in JAX.
    has_vectors = sides.ndim == 1 or (sides.ndim == factor.ndim - 1 and sides.shape[-1] == factor.shape[-1])
    sides = sides[..., None] if has_vectors else sides
    batch, own = cholesky_batch(ValueError, "c", factor.shape, sides.shape), sides.shape[-2:]
    factor = shared_or_whole(factor if lower else _adjoint(factor), batch, *factor.shape[-2:])
    x = jnp.broadcast_to(_Solve()(factor, shared_or_whole(sides, batch, *own))[0], (*batch, *own))
    return x[..., 0] if has_vectors else x


def spd_solve(a: ArrayLike, b: ArrayLike, *, jitter: ArrayLike = 0) -> tuple[Array, Array, Array]:
    """With A = (a + a^H) / 2 + jitter I, gives the solution of A x = b, log det A, and a status, in one pass.

    b is [..., n, k], or one vector [n], and jitter is a number or [...]. A status is 0, or the order of the
    first leading minor that is not positive definite, and then that matrix's other results are NaN.
    """
    matrices, sides = promoted(CHOLESKY_TYPES, a=a, b=b)
    jitters = promoted(REAL_TYPES, jitter=jitter)[0].astype(REAL_PART[matrices.dtype.name])
    columns = sides[:, None] if sides.ndim == 1 else sides
    batch = cholesky_batch(ValueError, "a", matrices.shape, columns.shape, jitters.shape)
    matrices, columns = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (matrices, columns))
    _, x, log_determinant, status = _Factor(True)(matrices, spread(jitters, batch, matrices), columns)
    return x[..., 0] if sides.ndim == 1 else x, log_determinant, status
