"""For derivative rules, in which a tangent or cotangent of zero must give zero even beside NaN."""

from functools import partial
from typing import Any

import jax.numpy as jnp
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from ._batches import map_alike, spread


def scaled(tangent: Any, slope: Any) -> Any:
    """Their product, which is zero wherever the tangent is. The slope broadcasts to the tangent."""
    return _scale.bind(tangent, _like(slope, tangent), drops_nan=False)


def spoiled(tangent: Any, has_failed: Any) -> Any:
    """For the results of a matrix that has failed, which are NaN: so is a derivative that something uses.

    A cotangent of NaN counts as unused there. It is what the caller's own rules make of 0 x NaN.
    """
    return _scale.bind(tangent, _like(jnp.where(has_failed, jnp.nan, 1), tangent), drops_nan=True)


def finite_part(array: Any) -> Any:
    return jnp.where(jnp.isfinite(array), array, 0)


def _like(slope: Any, tangent: Any) -> Any:
    return spread(slope.astype(tangent.dtype), tangent.shape, tangent)


def _product(tangent: Any, slope: Any, *, drops_nan: bool) -> Any:
    is_unused = (tangent == 0) | (jnp.isnan(tangent) & jnp.isnan(slope) & drops_nan)
    return jnp.where(is_unused, 0, tangent * slope)


def _transposed(cotangent: Any, _: Any, slope: Any, *, drops_nan: bool) -> list[Any]:
    if isinstance(cotangent, ad.Zero):
        return [None, None]
    return [_scale.bind(cotangent, slope, drops_nan=drops_nan), None]


_scale = Primitive("caulk_scale")
_scale.def_impl(_product)
_scale.def_abstract_eval(lambda tangent, _, drops_nan: tangent)
mlir.register_lowering(_scale, mlir.lower_fun(_product, multiple_results=False))
batching.fancy_primitive_batchers[_scale] = partial(map_alike, _scale)
ad.primitive_transposes[_scale] = _transposed
ad.defjvp(
    _scale,
    lambda change, _, slope, drops_nan: _scale.bind(change, slope, drops_nan=drops_nan),
    lambda change, tangent, _, drops_nan: _scale.bind(change, tangent, drops_nan=False),
)
