"""What kernels need to know of tensors, and PyTorch as an array library."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._gpus import gpu_site
from .._plans import CHOLESKY_TYPES, REAL_TYPES, Site
from .._shapes import Shape

TYPE_NAMES: dict[torch.dtype, str] = {getattr(torch, name): name for name in (*REAL_TYPES, *CHOLESKY_TYPES)}
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)


@cache
def _cpu_site(threads: int) -> Site:
    return Site(_core.BACKEND_CPU, 0, min(threads, _core.MAX_THREADS), "torch")


def site_and_stream(tensor: Tensor) -> tuple[Site, int]:
    if not tensor.is_cuda:
        return _cpu_site(torch.get_num_threads()), 0
    index = tensor.get_device()
    # PyTorch for ROCm keeps the names that it has for CUDA.
    return gpu_site(index, torch.version.hip is not None), torch._C._cuda_getCurrentRawStream(index)


def autocast(*tensors: Any) -> Sequence[Any]:
    """Each in the type that autocast wants for a product. None stays None."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    return [None if tensor is None else _cast(tensor) for tensor in tensors]


def _cast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    is_cast = kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) and tensor.dtype in _AUTOCAST_TYPES
    return tensor.to(torch.get_autocast_dtype(kind)) if is_cast else tensor


def check_tensors(**arguments: object) -> None:
    for name, argument in arguments.items():
        if not isinstance(argument, Tensor):
            raise TypeError(f"{name} must be a Tensor, got {type(argument).__name__}")


def check_alike(allowed: Collection[str], **tensors: Tensor | None) -> None:
    """The tensors must share a device and a type. The first is not None."""
    (first_name, first), *rest = tensors.items()
    assert first is not None
    if TYPE_NAMES.get(first.dtype) not in allowed:
        raise RuntimeError(f"{first_name} must be one of {', '.join(allowed)}, got {first.dtype}")
    for name, tensor in rest:
        if tensor is not None and tensor.device != first.device:
            raise RuntimeError(f"{first_name} is on {first.device}, but {name} is on {tensor.device}")
        if tensor is not None and tensor.dtype != first.dtype:
            raise RuntimeError(f"{first_name} has dtype {first.dtype}, but {name} has {tensor.dtype}")


class TorchLibrary:
    """On a tensor's device."""

    def __init__(self, beside: Tensor) -> None:
        self._beside = beside
        self.site, self.stream = site_and_stream(beside)

    def locate(self, array: Tensor) -> tuple[int, Shape]:
        return array.data_ptr(), array.stride()

    def dense(self, array: Tensor, shape: Shape) -> Tensor:
        return array.expand(shape).contiguous()

    def empty(self, shape: Shape, dtype: str) -> Tensor:
        return self._beside.new_empty(size=shape, dtype=getattr(torch, dtype))
