"""The primitives that factor, and their derivatives. They know only the lower triangle."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._folding import Folding
from .._shapes import REAL_PART, broadcast
from .._sites import Site
from ._batches import axes_of, batch_axes, is_split, spread, with_leading_batch
from ._factor_tangent import factor_tangent
from ._matrices import adjoint, hermitian, identity, product, times_solution, unless_failed
from ._primitive import Dims, Operation
from ._signature import Arrays, Signature, absent, is_absent
from ._solves import Inverse, Solve, plan_for
from ._zeros import scaled, spoiled


@dataclass(frozen=True)
class Factor(Operation):
    """From a, jitter and b to the factor, x, the log determinant and the status.

    No operand is shared. Without b there is neither x nor a log determinant.
    """

    target = "caulk_cholesky"

    symmetrize: bool
    gives_density: bool = False  # It replaces the log determinant, as [..., 1], and b has one column.

    def signature(self, operands: Arrays) -> Signature:
        a, jitter, b = operands
        batch = batch_axes([a], [2])
        logarithms = (*batch, "side") if self.gives_density else batch
        solved = [((*batch, "i", "side"), a.dtype), (logarithms, np.dtype(REAL_PART[a.dtype.name]))]
        return Signature(
            [(*batch, "i", "j"), axes_of(jitter, batch), axes_of(b, batch, "i", "side")],
            [((*batch, "i", "j"), a.dtype), *([None, None] if is_absent(b) else solved), (batch, np.int32)],
            splittable=batch,
        )

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        fields, size = plan_for(operands[:1], site)
        return {**fields, "symmetrize": self.symmetrize}, size

    def sharing(self, a: Any, jitter: Any, b: Any) -> list[Any]:
        """The results for operands that broadcast in any way. A shared matrix is factored once."""
        own = broadcast(ValueError, a=a.shape[:-2], jitter=() if is_absent(jitter) else jitter.shape)
        batch = broadcast(ValueError, a=own, b=b.shape[:-2])
        folding = Folding(jnp, own, b.shape)
        if not folding or is_split(b) or math.prod(batch) == 0:
            a, b = (jnp.broadcast_to(x, (*batch, *x.shape[-2:])) for x in (a, b))
            return self(a, jitter if is_absent(jitter) else spread(jitter, batch, a), b)
        # The solve is apart, since only then can its columns stay sharded.
        a = self._read(a) + (0 if is_absent(jitter) else _shift(jitter, a))
        lower, _, logarithms, status = Factor(False)(a, absent(), jnp.zeros_like(a[..., :1]))
        x = folding.unfold(_solved(a, lower, folding.fold(b)))
        logarithms, status = (spread(result, batch, x) for result in (logarithms, status))
        if self.gives_density:
            logarithms = _densities(jnp.broadcast_to(b, x.shape), x, logarithms, status)
        return [jnp.broadcast_to(lower, (*batch, *lower.shape[-2:])), x, logarithms, status]

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        if dims[0] is None and dims[1] is None and dims[2] is not None:
            with jax.numpy_rank_promotion("allow"):
                return self.sharing(operands[0], operands[1], jnp.moveaxis(operands[2], dims[2], 0)), [0] * 4
        solved = None if is_absent(operands[2]) else 0
        results = self(*with_leading_batch(size, operands, dims, (2, 0, 2), can_share=False))
        return results, [0, solved, solved, 0]

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        results = factor, x, _, status = self(*operands)
        da, d_jitter, db = tangents
        da = None if da is None else self._read(da)
        if d_jitter is not None:
            da = _shift(d_jitter, factor) if da is None else da + _shift(d_jitter, factor)
        da = None if da is None else spread(da, factor.shape, factor)
        d_factor = None if da is None else factor_tangent(factor, da)
        if is_absent(x):
            return results, [d_factor, None, None, None]
        lower, has_failed = unless_failed(factor)
        d_logarithms = None
        if self.gives_density:
            d_logarithms = _density_tangent(lower, x, da, db, has_failed)
        elif da is not None:
            d_logarithms = spoiled((Inverse()(lower)[0].conj() * da).sum((-2, -1)).real, status != 0)
        return results, [d_factor, _solution_tangent(lower, x, da, db, has_failed), d_logarithms, None]

    def _read(self, a: Any) -> Any:
        """The Hermitian matrix that the kernel sees."""
        if self.symmetrize:
            return hermitian(a)
        below = jnp.tril(a, -1)
        return jnp.where(identity(a) == 1, a.real.astype(a.dtype), below + adjoint(below))


def _shift(jitter: Any, like: Any) -> Any:
    return jnp.where(identity(like) == 1, jitter[..., None, None].astype(like.dtype), 0)


def _solution_tangent(lower: Any, x: Any, da: Any, db: Any, has_failed: Any) -> Any:
    if da is not None:
        change = times_solution(partial(product, da), x)
        db = -change if db is None else db - change
    return None if db is None else spoiled(Solve().sharing(lower, db), has_failed)


def _density_tangent(lower: Any, x: Any, da: Any, db: Any, has_failed: Any) -> Any:
    x = jnp.where(has_failed, 0, x)
    terms = [] if db is None else [scaled(db, -x).sum(-2)]
    if da is not None:
        terms.append(scaled(da, (x * x.mT - Inverse()(lower)[0]) / 2).sum((-2, -1))[..., None])
    return spoiled(sum(terms[1:], terms[0]), has_failed[..., 0]) if terms else None


@jax.custom_jvp
def _solved(a: Any, factor: Any, b: Any) -> Any:
    """Its derivative is through a, so that a failed matrix whose solution is used has a gradient of NaN."""
    return Solve().sharing(factor, b)


@_solved.defjvp
def _solved_jvp(operands: Arrays, tangents: Arrays) -> tuple[Any, Any]:
    x = _solved(*operands)
    with jax.numpy_rank_promotion("allow"):
        lower, has_failed = unless_failed(operands[1])
        return x, _solution_tangent(lower, x, tangents[0], tangents[2], has_failed)


@jax.custom_jvp
def _densities(b: Any, x: Any, log_determinant: Any, status: Any) -> Any:
    return ((b * x).sum(-2) + log_determinant[..., None] + b.shape[-2] * math.log(math.tau)) / -2


@_densities.defjvp
def _densities_jvp(operands: Arrays, tangents: Arrays) -> tuple[Any, Any]:
    (b, x, _, status), (db, dx, d_log_determinant, _) = operands, tangents
    has_failed = (status != 0)[..., None, None]
    change = spoiled(scaled(db, jnp.where(has_failed, 0, x)), has_failed) + scaled(dx, b)
    return _densities(*operands), (change.sum(-2) + d_log_determinant[..., None]) / -2
