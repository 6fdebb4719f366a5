"""The primitives that take a triangular matrix."""

import math
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
from jax.interpreters import ad

from .. import _core
from .._folding import COLUMNS, ROWS, Along, Folding
from .._shapes import CHOLESKY_TYPES, broadcast
from .._sites import Site
from ._batches import axes_of, batch_axes, is_split, shared_or_whole, summed_to, with_leading_batch
from ._matrices import adjoint, hermitian, identity, product, times_solution, usable
from ._primitive import Dims, Operation
from ._signature import Arrays, Signature
from ._zeros import spoiled


def plan_for(operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
    batch = max((operand.shape[:-2] for operand in operands), key=len)
    dtype, n = CHOLESKY_TYPES[operands[0].dtype.name], operands[0].shape[-1]
    attributes = {"dtype": dtype, "n": n, "max_batch": math.prod(batch)}
    return attributes, 0 if site is None else _core.plan("cholesky", site, attributes)[1]


class _Solver(Operation):
    """From a matrix and b to x."""

    def sides_along(self) -> Along:
        return COLUMNS

    def sharing(self, a: Any, b: Any) -> Any:
        """Gives x, for operands that broadcast in any way."""
        if not is_split(b) and (folding := Folding(jnp, a.shape[:-2], b.shape, self.sides_along())):
            return folding.unfold(self.sharing(a, folding.fold(b)))
        batch = broadcast(ValueError, a=a.shape[:-2], b=b.shape[:-2])
        (x,) = self(*(shared_or_whole(operand, batch, *operand.shape[-2:]) for operand in (a, b)))
        return jnp.broadcast_to(x, (*batch, *b.shape[-2:]))

    def signature(self, operands: Arrays) -> Signature:
        a, b = operands
        batch, own = (
            batch_axes(operands, (2, 2)),
            ("i", "side") if self.sides_along() == COLUMNS else ("side", "i"),
        )
        given = [axes_of(a, batch, "i", "j"), axes_of(b, batch, *own)]
        return Signature(given, [((*batch, *own), b.dtype)], splittable=(*batch, "side"))

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        return plan_for(operands, site)

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        if dims[0] is None and dims[1] is not None:
            a, b = operands[0], jnp.moveaxis(operands[1], dims[1], 0)
            return [self.sharing(a, jnp.expand_dims(b, range(1, a.ndim - b.ndim + 2)))], [0]
        return self(*with_leading_batch(size, operands, dims, (2, 2))), [0]


@dataclass(frozen=True)
class Solve(_Solver):
    """It takes the lower factor."""

    target = "caulk_cholesky_solve"

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        (factor, _), (d_factor, db) = operands, tangents
        (x,) = self(*operands)
        lower, has_failed = usable(jnp.tril(factor))
        if d_factor is not None:
            d_lower = jnp.tril(d_factor)
            change = times_solution(
                lambda x: (
                    product(d_lower, product(adjoint(lower), x))
                    + product(lower, product(adjoint(d_lower), x))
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


@dataclass(frozen=True)
class Triangular(_Solver):
    """Its options are those of `jax.lax.linalg.triangular_solve`."""

    target = "caulk_solve_triangular"

    left_side: bool
    lower: bool
    transpose_a: bool = False
    conjugate_a: bool = False
    unit_diagonal: bool = False

    def sides_along(self) -> Along:
        return COLUMNS if self.left_side else ROWS

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        fields, size = plan_for(operands, site)
        return {**fields, **asdict(self)}, size

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        (a, _), (da, db) = operands, tangents
        (x,) = self(*operands)
        a, has_failed = usable(self._read(a) + identity(a) * self.unit_diagonal)
        if da is not None:
            da = self._read(da.conj() if self.conjugate_a else da)
            if self.left_side:
                change = times_solution(partial(product, da.mT if self.transpose_a else da), x)
            else:
                change = times_solution(partial(product, da if self.transpose_a else da.mT), x.mT).mT
            db = -change if db is None else db - change
        return [x], [None if db is None else spoiled(self(a, db)[0], has_failed)]

    def transpose(self, cotangents: Arrays, operands: Arrays) -> Arrays:
        (dx,), (a, b) = cotangents, operands
        if ad.is_undefined_primal(a):
            raise NotImplementedError("solve_triangular is not linear in its matrix")
        return None, summed_to(replace(self, transpose_a=not self.transpose_a)(a, dx)[0], b.aval.ndim)

    def _read(self, a: Any) -> Any:
        return jnp.tril(a, -int(self.unit_diagonal)) if self.lower else jnp.triu(a, int(self.unit_diagonal))


@dataclass(frozen=True)
class Inverse(Operation):
    """From the lower factor to the inverse of its matrix."""

    target = "caulk_cholesky_inverse"

    def signature(self, operands: Arrays) -> Signature:
        batch = batch_axes(operands, [2])
        return Signature([(*batch, "i", "j")], [((*batch, "i", "j"), operands[0].dtype)], splittable=batch)

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        return plan_for(operands, site)

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        return self(*with_leading_batch(size, operands, dims, [2])), [0]

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """Its callers have replaced any factor that failed."""
        (lower,), (d_lower,), (inverse,) = operands, tangents, self(*operands)
        da = 2 * hermitian(product(jnp.tril(d_lower), adjoint(jnp.tril(lower))))
        return [inverse], [-product(inverse, product(da, inverse))]
