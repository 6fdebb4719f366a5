"""The product."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import add
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.interpreters import ad
from jax.typing import ArrayLike

from .. import _core
from .._folding import folded_product
from .._shapes import ACTIVATIONS, REAL_TYPES, Activation, gemm_scalars, gemm_shape
from .._sites import Site
from ._batches import (
    axes_of,
    batch_axes,
    is_split,
    promoted,
    shared_or_whole,
    spread,
    summed_to,
    with_leading_batch,
)
from ._precision import allows_tf32
from ._primitive import BLIND_WORKSPACE_BYTES, Dims, Operation
from ._signature import Arrays, Signature, absent, is_absent
from ._zeros import finite_part, scaled

_FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "relu": jax.nn.relu,
    "gelu_tanh": partial(jax.nn.gelu, approximate=True),
    "silu": jax.nn.silu,
    "sigmoid": jax.nn.sigmoid,
    "tanh": jnp.tanh,
}
_RANKS = (2, 2, 2, 1)
_FLAT_BEYOND = 100  # Past this each slope is 0 or 1 in any type, but its formula may overflow.


def _activated(name: str, z: Any, dz: Any) -> tuple[Any, Any]:
    function = _FUNCTIONS[name]
    if name == "relu":
        return jax.jvp(function, (z,), (dz,))
    wide = z.astype(jnp.promote_types(z.dtype, jnp.float32))
    _, slope = jax.jvp(function, (wide.clip(-_FLAT_BEYOND, _FLAT_BEYOND),), (jnp.ones_like(wide),))
    least = jnp.finfo(wide.dtype).min  # type: ignore[no-untyped-call]
    return function(jnp.where(wide == -jnp.inf, least, wide)).astype(z.dtype), scaled(dz, slope)


def _where_used(factor: Any, cotangent: Any, along: int, is_transposed: bool) -> Any:
    """Without what is not finite in a row of a, or a column of b, whose results have no cotangent."""
    used = (cotangent != 0).any(along, keepdims=True)
    used = used.any(tuple(range(used.ndim - factor.ndim)))
    used = jnp.expand_dims(used, range(factor.ndim - used.ndim))
    return jnp.where(used.mT if is_transposed else used, factor, finite_part(factor))


@dataclass(frozen=True)
class _Gemm(Operation):
    """From a, b, c and bias to d."""

    target = "caulk_gemm"

    allow_tf32: bool
    alpha: float
    beta: float = 0.0
    activation: str | None = None
    transpose_a: bool = False
    transpose_b: bool = False
    # For a.T @ b where both have the batch's axes: as one long sum, with no matrix for each of the batch.
    sums_batch: bool = False

    def signature(self, operands: Arrays) -> Signature:
        a, b, c, bias = operands
        batch = batch_axes(operands, _RANKS)
        is_a_sum = is_absent(c) and is_absent(bias) and self.activation is None
        return Signature(
            [
                axes_of(a, batch, *("km" if self.transpose_a else "mk")),
                axes_of(b, batch, *("nk" if self.transpose_b else "kn")),
                axes_of(c, batch, "m", "n"),
                axes_of(bias, batch, "n"),
            ],
            [(("m", "n") if self.sums_batch else (*batch, "m", "n"), a.dtype)],
            splittable=(*batch, *("mnk" if is_a_sum else "mn")),
        )

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        if self.sums_batch:
            tall = [
                jax.ShapeDtypeStruct((math.prod(x.shape[:-1]), x.shape[-1]), x.dtype) for x in operands[:2]
            ]
            operands = [*tall, *operands[2:]]
        a, b, c, bias = operands
        m, k = a.shape[:-3:-1] if self.transpose_a else a.shape[-2:]
        n = b.shape[-2 if self.transpose_b else -1]
        batches = [() if is_absent(x) else x.shape[:-rank] for x, rank in zip(operands, _RANKS, strict=True)]
        strides = [
            size if batch else 0 for size, batch in zip((m * k, k * n, m * n, n), batches, strict=True)
        ]
        attributes = {
            **{
                "dtype": REAL_TYPES[a.dtype.name],
                "m": m,
                "n": n,
                "k": k,
                "batch": math.prod(max(batches, key=len)),
            },
            **{"transpose_a": self.transpose_a, "a_pitch": a.shape[-1], "a_stride": strides[0]},
            **{"transpose_b": self.transpose_b, "b_pitch": b.shape[-1], "b_stride": strides[1]},
            **{"c_pitch": 0 if is_absent(c) else n, "c_stride": strides[2]},
            **{"bias": not is_absent(bias), "bias_stride": strides[3]},
            **{"alpha": self.alpha, "beta": self.beta, "activation": ACTIVATIONS[self.activation]},
            "allow_tf32": self.allow_tf32,
            "max_scratch_bytes": BLIND_WORKSPACE_BYTES if site is None else 0,
        }
        return attributes, BLIND_WORKSPACE_BYTES if site is None else _core.plan("gemm", site, attributes)[1]

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        (d,) = replace(self, sums_batch=False)(*with_leading_batch(size, operands, dims, _RANKS))
        return [d.sum(range(1, d.ndim - 2)) if self.sums_batch else d], [0]

    def product(self, a: Any, b: Any, transpose_a: bool, transpose_b: bool, sums_batch: bool = False) -> Any:
        plain = _Gemm(self.allow_tf32, self.alpha, 0.0, None, transpose_a, transpose_b, sums_batch)
        return plain(a, b, absent(), absent())[0]

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        (a, b, _, _), (da, db, dc, d_bias) = operands, tangents
        (z,) = replace(self, activation=None)(*operands)
        form = self.transpose_a, self.transpose_b, self.sums_batch
        terms = [
            *([] if da is None else [self.product(da, b, *form)]),
            *([] if db is None else [self.product(a, db, *form)]),
            *([] if dc is None else [self.beta * dc]),
            *([] if d_bias is None else [d_bias[..., None, :]]),
        ]
        dz = reduce(add, [spread(term, z.shape, z) for term in terms]) if terms else jnp.zeros_like(z)
        d, dd = (z, dz) if self.activation is None else _activated(self.activation, z, dz)
        return [d], [dd]

    def transpose(self, cotangents: Arrays, operands: Arrays) -> Arrays:
        """Of a plain product, which is all that `jvp` makes linear."""
        (dd,), (a, b, c, bias) = cotangents, operands
        if self.activation is not None or any(
            ad.is_undefined_primal(x) or not is_absent(x) for x in (c, bias)
        ):
            raise NotImplementedError("only a gemm with no c, bias or activation can be transposed")
        if ad.is_undefined_primal(a):
            b = _where_used(b, dd, -2, self.transpose_b)
            sides = (
                (b, dd, self.transpose_b, True) if self.transpose_a else (dd, b, False, not self.transpose_b)
            )
            return summed_to(self.product(*sides), a.aval.ndim), None, None, None
        a = _where_used(a, dd, -1, self.transpose_a)
        sums_batch = b.aval.ndim == 2 and a.ndim > 2 and not self.transpose_a
        sides = (dd, a, True, self.transpose_a) if self.transpose_b else (a, dd, not self.transpose_a, False)
        return None, summed_to(self.product(*sides, sums_batch), b.aval.ndim), None, None


def gemm(
    a: ArrayLike,
    b: ArrayLike,
    c: ArrayLike | None = None,
    *,
    alpha: float = 1,
    beta: float | None = None,
    bias: ArrayLike | None = None,
    activation: Activation = None,
) -> Array:
    """activation(alpha a @ b + beta c + bias), where beta is 1 if c is given.

    a is [..., m, k], b is [..., k, n], c broadcasts to [..., m, n], and bias is [..., n]. alpha and beta are
    static.
    """
    alpha, beta = gemm_scalars(c is not None, alpha, beta, activation)
    left, right, addend, row = promoted(REAL_TYPES, a=a, b=b, c=c, bias=bias)
    if not jnp.issubdtype(jnp.result_type(jnp.asarray(a), jnp.asarray(b)), jnp.inexact):
        raise TypeError(f"a and b are integers, which {left.dtype} may round: convert one to a floating type")
    operation = _Gemm(allows_tf32(), alpha, beta, activation)

    def shape_of(left: Any, right: Any) -> tuple[int, ...]:
        return gemm_shape(
            TypeError, left.shape, right.shape, *(None if x is None else x.shape for x in (addend, row))
        )

    def product(left: Any, right: Any) -> Array:
        (*batch, m, n), k = shape_of(left, right), left.shape[-1]
        operands = [
            shared_or_whole(left, batch, m, k),
            shared_or_whole(right, batch, k, n),
            absent() if beta == 0 else shared_or_whole(addend, batch, m, n),
            absent() if row is None else shared_or_whole(row, batch, n),
        ]
        return jnp.broadcast_to(operation(*operands)[0], (*batch, m, n))

    if addend is not None or (row is not None and row.ndim > 1) or is_split(left) or is_split(right):
        return product(left, right)
    shape_of(left, right)
    d: Array = folded_product(jnp, product, left, right, row is not None)
    return d
