"""What JAX's precisions allow."""

from typing import Any

import jax
import jax.numpy as jnp
from jax._src.lax.lax import canonicalize_precision

_TF32_BITS = 10  # of a fraction


def allows_tf32(precision: Any = None) -> bool:
    """Whether JAX's own product may round its factors that far. One that it does not know is an error."""
    given = canonicalize_precision(precision)
    if given is None or given is jax.lax.DotAlgorithmPreset.DEFAULT:
        return True
    if isinstance(given, jax.lax.DotAlgorithmPreset):
        # Those that end in X3, X6 or X9 add up several products, for more bits than their type has.
        return not given.name.startswith(("F32", "F64")) and given.name[-3:-1] != "_X"
    if isinstance(given, jax.lax.DotAlgorithm):
        types = given.lhs_precision_type, given.rhs_precision_type
        bits = [jnp.finfo(t).nmant for t in types]  # type: ignore[no-untyped-call]
        return given.num_primitive_operations == 1 and max(bits) <= _TF32_BITS
    return jax.lax.Precision.HIGHEST not in given
