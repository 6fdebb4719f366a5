"""The product."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from .. import _strided
from .._plans import REAL_TYPES
from .._shapes import ACTIVATIONS, Activation, gemm_scalars, gemm_shape
from .._strided import GemmOptions
from ._operator import Call, Dims, Forms, Operator, Tensors, needs_gradients, with_leading_batch
from ._tensors import TYPE_NAMES, TorchLibrary, autocast, check_alike, check_tensors

_FUNCTIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda z: z,
    "relu": torch.relu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
# From the gradient of an activation's value, and that value, to the gradient of its argument.
_BY_VALUE: dict[str | None, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda dy, y: torch.ops.aten.threshold_backward(dy, y, 0),
    "sigmoid": torch.ops.aten.sigmoid_backward,
    "tanh": torch.ops.aten.tanh_backward,
}
# The same, given its argument.
_BY_ARGUMENT: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "gelu_tanh": partial(torch.ops.aten.gelu_backward, approximate="tanh"),
    "silu": lambda dy, z: dy * z.sigmoid() * (1 + z * (-z).sigmoid()),
}


class _Gemm(Operator[GemmOptions]):
    schema = (
        "gemm(Tensor a, Tensor b, Tensor? c, Tensor? bias,"
        " float alpha, float beta, str? activation) -> Tensor"
    )
    fixed = 4
    options_type = GemmOptions

    def output_forms(self, options: GemmOptions, tensors: Tensors) -> Forms:
        return [(_checked_shape(options, *tensors), tensors[0].dtype)]

    def launch(self, options: GemmOptions, tensors: Tensors, outputs: Tensors) -> None:
        a, b, c, bias = tensors
        (d,) = outputs
        allow_tf32 = d.is_cuda and torch.backends.cuda.matmul.fp32_precision == "tf32"
        _strided.gemm(TorchLibrary(d), TYPE_NAMES[d.dtype], a, b, c, bias, options, allow_tf32, d=d)

    def reference(self, options: GemmOptions, tensors: Tensors) -> Tensors:
        a, b, c, bias = tensors
        shape = _checked_shape(options, *tensors)
        z = options.alpha * (a @ b) if options.alpha else a.new_zeros(())
        z = z + options.beta * c if options.beta else z
        z = z if bias is None else z + bias.unsqueeze(-2)
        return (_FUNCTIONS[options.activation](z.expand(shape)).contiguous(),)

    def mapped(
        self, call: Call, size: int, dims: Dims, options: GemmOptions, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        return call(with_leading_batch(dims, tensors, (2, 2, 2, 1))), (0,)

    def kept(self, options: GemmOptions, outputs: Tensors) -> Tensors:
        return outputs if options.activation in _BY_VALUE else ()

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
        if options.activation in _BY_VALUE:
            dz = _BY_VALUE[options.activation](dz, *kept)
        elif options.activation is not None:
            (z,) = self(options._replace(activation=None), *tensors)
            dz = _BY_ARGUMENT[options.activation](dz, z)

        def product(left: Tensor, right: Tensor, like: Tensor) -> Tensor:
            result: Tensor = self(GemmOptions(options.alpha), left, right, None, None)[0]
            return result.sum_to_size(like.shape)

        def of_b() -> Tensor:
            # One long sum, and no matrix for each of the batch.
            if b.dim() == 2 and a.shape[:-1] == dz.shape[:-1]:
                return product(a.flatten(0, -2).mT, dz.flatten(0, -2), b)
            return product(a.mT, dz, b)

        return (
            product(dz, b.mT, a) if wanted[0] else None,
            of_b() if wanted[1] else None,
            options.beta * dz.sum_to_size(c.shape) if wanted[2] else None,
            dz.sum(-2).sum_to_size(bias.shape) if wanted[3] else None,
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
    check_tensors(a=a, b=b, c=a if c is None else c, bias=a if bias is None else bias)
    alpha, beta = gemm_scalars(c is not None, alpha, beta, activation)
    tensors = autocast(a, b, c, bias)
    # Keeping the argument of such an activation costs less than another product in backward.
    fused = activation if activation in _BY_VALUE or not needs_gradients(tensors) else None
    d: Tensor = _gemm(GemmOptions(alpha, beta, fused), *tensors)[0]
    return d if fused is not None else _FUNCTIONS[activation](d)
