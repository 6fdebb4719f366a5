"""The factor's tangent, as a linear primitive whose transpose is one kernel."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .._sites import Site
from ._batches import batch_axes, map_alike, with_leading_batch
from ._matrices import adjoint, hermitian, identity, product, unless_failed
from ._primitive import Dims, Operation, transposed, without_zeros
from ._signature import Arrays, Signature
from ._solves import plan_for
from ._zeros import spoiled

_solve = partial(jax.lax.linalg.triangular_solve, lower=True)


def factor_tangent(factor: Any, da: Any) -> Any:
    """da is Hermitian, and has the factor's shape."""
    return _tangent.bind(factor, da)


def _tangent_by_steps(factor: Any, da: Any) -> Any:
    with jax.numpy_rank_promotion("allow"):
        lower, has_failed = unless_failed(factor)
        whitened = _solve(
            lower, _solve(lower, hermitian(da), transpose_a=True, conjugate_a=True), left_side=True
        )
        return jnp.tril(spoiled(product(lower, jnp.tril(whitened) / (1 + identity(lower))), has_failed))


def _gradient_by_steps(factor: Any, d_factor: Any) -> Any:
    lower, has_failed = unless_failed(factor)
    middle = jnp.tril(product(adjoint(lower), spoiled(jnp.tril(d_factor), has_failed))) / (
        1 + identity(lower)
    )
    return hermitian(_solve(lower, _solve(lower, middle, left_side=True, transpose_a=True, conjugate_a=True)))


def _change(function: Callable[..., Any], operands: Arrays, tangents: Arrays) -> Any:
    """For a function that is linear in its second operand. A tangent of None is zero."""
    (factor, second), (d_factor, d_second) = operands, tangents
    terms = [] if d_second is None else [function(factor, d_second)]
    if d_factor is not None:
        terms.append(jax.jvp(lambda factor: function(factor, second), (factor,), (d_factor,))[1])
    return sum(terms[1:], terms[0]) if terms else jnp.zeros_like(second)


@dataclass(frozen=True)
class _Gradient(Operation):
    """From the factor and its gradient to that of its matrix, in PyTorch's sense for complex types."""

    target = "caulk_cholesky_gradient"

    def signature(self, operands: Arrays) -> Signature:
        batch = batch_axes(operands, (2, 2))
        axes = (*batch, "i", "j")
        return Signature([axes, axes], [(axes, operands[0].dtype)], splittable=batch)

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        return plan_for(operands, site)

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        return self(*with_leading_batch(size, operands, dims, (2, 2), can_share=False)), [0]

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        return self(*operands), [_change(_gradient_by_steps, operands, tangents)]

    def transpose(self, cotangents: Arrays, operands: Arrays) -> Arrays:
        return None, factor_tangent(operands[0], cotangents[0].conj()).conj()


def _transpose(cotangents: Arrays, operands: Arrays) -> Arrays:
    return None, _Gradient()(operands[0], cotangents[0].conj())[0].conj()


_tangent = Primitive("caulk_factor_tangent")
_tangent.def_impl(_tangent_by_steps)
_tangent.def_abstract_eval(lambda factor, da: factor)
mlir.register_lowering(_tangent, mlir.lower_fun(_tangent_by_steps, multiple_results=False))
batching.fancy_primitive_batchers[_tangent] = partial(map_alike, _tangent)
ad.primitive_jvps[_tangent] = lambda operands, tangents: (
    factor_tangent(*operands),
    _change(_tangent_by_steps, operands, without_zeros(tangents)),
)
ad.primitive_transposes[_tangent] = lambda cotangent, *operands: transposed(_transpose, [cotangent], operands)
