"""The product's activations, and their gradients."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._zeros import unless_zero

_FLAT_BEYOND = 100  # Past this each slope is 0 or 1 in any type, but its formula may overflow.

_FUNCTIONS: dict[str | None, Callable[[Tensor], Tensor]] = {
    None: lambda z: z,
    "relu": torch.relu,
    "gelu_tanh": partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}
# From the gradient of an activation's value, and that value, to the gradient of its argument.
BY_VALUE: dict[str | None, Callable[[Tensor, Tensor], Tensor]] = {
    "relu": lambda dy, y: torch.ops.aten.threshold_backward(dy, y, 0),
    "sigmoid": lambda dy, y: unless_zero(dy, torch.ops.aten.sigmoid_backward(dy, y)),
    "tanh": lambda dy, y: unless_zero(dy, torch.ops.aten.tanh_backward(dy, y)),
}


def activated(name: str | None, z: Tensor) -> Tensor:
    """As the kernels do it, where a gate that is shut gives zero even for a sum that has overflowed."""
    is_gated = name is not None and name not in BY_VALUE
    return _FUNCTIONS[name](z.clamp(min=torch.finfo(z.dtype).min) if is_gated else z)


def by_argument(name: str, dy: Tensor, z: Tensor) -> Tensor:
    """The gradient of the argument of one that is not in BY_VALUE."""
    z = z.clamp(-_FLAT_BEYOND, _FLAT_BEYOND)
    if name == "silu":
        return unless_zero(dy, dy * z.sigmoid() * (1 + z * (-z).sigmoid()))
    return unless_zero(dy, torch.ops.aten.gelu_backward(dy, z, approximate="tanh"))


class KeptArgument(torch.autograd.Function):
    """Applies such an activation apart from the product, and keeps its argument for backward."""

    generate_vmap_rule = True

    @staticmethod
    def forward(name: str, z: Tensor) -> Tensor:
        return activated(name, z)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.activation = inputs[0]
        ctx.save_for_backward(inputs[1])

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[None, Tensor]:
        return None, by_argument(ctx.activation, dy, *ctx.saved_tensors)
