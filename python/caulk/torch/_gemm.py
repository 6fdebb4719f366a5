"""The product."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._folding import folded_product
from .._shapes import ACTIVATIONS, REAL_TYPES, Activation, gemm_scalars, gemm_shape
from ._activations import BY_VALUE, KeptArgument, activated, by_argument
from ._operator import (
    Call,
    Dims,
    Forms,
    Operator,
    Tensors,
    is_forward_mode,
    is_tracing,
    needs_gradients,
    with_leading_batch,
)
from ._tensors import TENSORS, allows_tf32, autocast, check_alike, check_tensors, unbroadcast
from ._zeros import where_used


class GemmOptions(NamedTuple):
    alpha: float = 1.0
    beta: float = 0.0
    activation: str | None = None


class _Gemm(Operator[GemmOptions]):
    schema = (
        "gemm(Tensor a, Tensor b, Tensor? c, Tensor? bias,"
        " float alpha, float beta, str? activation) -> Tensor"
    )
    fixed = 4
    options_type = GemmOptions

    def output_forms(self, options: GemmOptions, tensors: Tensors) -> Forms:
        return [(_checked_shape(options, *tensors), tensors[0].dtype)]

    def launch(self, options: GemmOptions, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        alpha, beta, activation = options
        tf32 = tensors[0].is_cuda and allows_tf32(of_networks=False)
        return (_core.gemm(TENSORS, tensors, alpha, beta, ACTIVATIONS[activation], tf32),)

    def flops(self, options: GemmOptions, tensors: Tensors) -> int:
        return 2 * math.prod((*_checked_shape(options, *tensors), tensors[0].shape[-1]))

    def reference(self, options: GemmOptions, tensors: Tensors) -> Tensors:
        a, b, c, bias = tensors
        shape = _checked_shape(options, *tensors)
        z = options.alpha * (a @ b) if options.alpha else a.new_zeros(())
        z = z + options.beta * c if options.beta else z
        z = z if bias is None else z + bias.unsqueeze(-2)
        return (activated(options.activation, z.expand(shape)).contiguous(),)

    def sharing(self, call: Call, options: GemmOptions, tensors: Tensors) -> Any:
        """The product, by a call that need not copy a broadcast operand."""
        a, b, c, bias = tensors
        may_fold = isinstance(a, Tensor) and isinstance(b, Tensor) and a.dim() + b.dim() > 5 and c is None
        if not may_fold or a.shape[:-2] == b.shape[:-2] or getattr(bias, "ndim", 1) != 1:
            return call(options, tensors)[0]
        _checked_shape(options, *tensors)
        d = folded_product(torch, lambda a, b: call(options, (a, b, None, bias))[0], a, b, bias is not None)
        return d.contiguous()

    def mapped(
        self, call: Call, size: int, dims: Dims, options: GemmOptions, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        return (self.sharing(call, options, with_leading_batch(dims, tensors, (2, 2, 2, 1))),), (0,)

    def kept(self, options: GemmOptions, outputs: Tensors) -> Tensors:
        return outputs if options.activation in BY_VALUE else ()

    def gradients(
        self,
        options: GemmOptions,
        tensors: Tensors,
        kept: Tensors,
        cotangents: Tensors,
        wanted: Sequence[bool],
    ) -> Tensors:
        (a, b, c, bias), (dz,) = tensors, cotangents
        if dz is None:
            return [None] * 4
        if options.activation in BY_VALUE:
            dz = BY_VALUE[options.activation](dz, *kept)
        elif options.activation is not None:
            (z,) = self(options._replace(activation=None), *tensors)
            dz = by_argument(options.activation, dz, z)

        def product(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
            result: Tensor = self(GemmOptions(options.alpha), left, right, None, None)[0]
            return unbroadcast(result, like)

        def of_b() -> Tensor:
            used = where_used(a, dz, -1)
            # One long sum, and no matrix for each of the batch.
            if b.dim() == 2 and a.shape[:-1] == dz.shape[:-1]:
                return product(used.flatten(0, -2).mT, dz.flatten(0, -2), b)
            return product(used.mT, dz, b)

        def of_c() -> Tensor:
            summed = unbroadcast(dz, c)
            return options.beta * summed if options.beta else summed.clone().zero_()

        return (
            product(dz, where_used(b, dz, -2).mT, a) if wanted[0] else None,
            of_b() if wanted[1] else None,
            of_c() if wanted[2] else None,
            unbroadcast(dz.sum(-2), bias) if wanted[3] else None,
        )


def _checked_shape(
    options: GemmOptions, a: Tensor, b: Tensor, c: Tensor | None, bias: Tensor | None
) -> tuple[int, ...]:
    if options.activation not in ACTIVATIONS or (c is None and options.beta != 0):
        gemm_scalars(c is not None, *options)
    check_alike(REAL_TYPES, a=a, b=b, c=c, bias=bias)
    return gemm_shape(RuntimeError, a.shape, b.shape, *(None if t is None else t.shape for t in (c, bias)))


_gemm = _Gemm()


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float | None = None,
    bias: Tensor | None = None,
    activation: Activation = None,
) -> Tensor:
    """activation(alpha a @ b + beta c + bias), where beta is 1 if c is given.

    a is [..., m, k], b is [..., k, n], c broadcasts to [..., m, n], and bias is [..., n].
    """
    alpha, beta = gemm_scalars(c is not None, alpha, beta, activation)
    tensors = autocast(a, b, c, bias)
    # Keeping the argument of such an activation costs less than another product in backward.
    if activation is not None and activation not in BY_VALUE:
        check_tensors(a=a, b=b, c=a if c is None else c, bias=a if bias is None else bias)
        if needs_gradients(tensors) and not is_forward_mode() and not is_tracing():
            z = _gemm.sharing(_gemm.call, GemmOptions(alpha, beta), tensors)
            return KeptArgument.apply(activation, z)  # type: ignore[no-any-return, no-untyped-call]
    d: Tensor = _gemm.sharing(_gemm.call, GemmOptions(alpha, beta, activation), tensors)
    return d
