"""Finds what `torch.nn`'s recurrent modules take, and our kernels cannot."""

import sys
from collections.abc import Iterable

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor

from ._operator import is_tracing

# PyTorch's own compilers trace with the last two, and know the operator.
_OUR_TYPES = (Tensor, torch.nn.Parameter, FakeTensor, FunctionalTensor)


def is_exporting_onnx() -> bool:
    onnx = sys.modules.get("torch.onnx")
    return onnx is not None and bool(onnx.is_in_onnx_export())


# The compiler would answer no if it traced this. PyTorch's decorator for the mark would import the compiler.
is_exporting_onnx._dynamo_marked_constant = True  # type: ignore[attr-defined]


def is_functionalized() -> bool:
    if torch.compiler.is_compiling() or not torch._C._are_functorch_transforms_active():
        return False
    functorch = torch._C._functorch
    return any(
        level.key() == functorch.TransformType.Functionalize for level in functorch.get_interpreter_stack()
    )


def reason_to_fall_back(tensors: Iterable[object]) -> str | None:
    """What is not a tensor is left for the checks of either path to name."""
    if is_exporting_onnx():
        return "ONNX export"
    if is_tracing():
        return "torch.jit.trace"
    if is_functionalized():
        return "torch.func.functionalize"
    for t in tensors:
        if not isinstance(t, Tensor):
            continue
        if type(t) not in _OUR_TYPES and _has_own_behaviour(type(t)):
            return f"a {type(t).__name__}"
        if t.is_complex():
            return f"a tensor of {t.dtype}"
        if not (t.is_cpu or t.is_cuda or t.is_meta):
            return f"a tensor on {t.device}"
    return None


def _has_own_behaviour(kind: type[Tensor]) -> bool:
    """A subclass of Parameter that only carries attributes has none."""
    return (
        kind.__torch_function__ is not torch.nn.Parameter.__torch_function__
        or kind.__torch_dispatch__ is not Tensor.__torch_dispatch__
    )
