"""Small things about batches of square matrices, in JAX's own operations."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp

from ._zeros import finite_part, scaled


def adjoint(a: Any) -> Any:
    return a.mT.conj()


def product(a: Any, b: Any) -> Any:
    return jnp.matmul(a, b, precision="highest")


def identity(like: Any) -> Any:
    return jnp.eye(like.shape[-1], dtype=like.dtype)


def hermitian(a: Any) -> Any:
    return (a + adjoint(a)) / 2


def usable(lower: Any) -> tuple[Any, Any]:
    """Each triangular matrix, or the identity for one that has no inverse; and which those are."""
    has_failed = (~jnp.isfinite(lower) | ((lower == 0) & (identity(lower) == 1))).any((-2, -1), keepdims=True)
    return jnp.where(has_failed, identity(lower), lower), has_failed


def times_solution(change: Callable[[Any], Any], x: Any) -> Any:
    """`change(x)`, for a linear function. A column of x that is not finite spoils only what uses it."""
    return scaled(change(finite_part(x)), jnp.where(jnp.isfinite(x).all(-2, keepdims=True), 1, jnp.nan))


def unless_failed(factor: Any) -> tuple[Any, Any]:
    """Each of caulk's own factors, or the identity for one that failed; and which those are."""
    has_failed = jnp.isnan(factor[..., :1, :1]).any((-2, -1), keepdims=True)
    return jnp.where(has_failed, identity(factor), factor), has_failed
