"""What kernels need to know of tensors, and PyTorch as an array library."""

from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from typing import Any, TypeAlias

import torch
from torch import Tensor

from .. import _core
from .._shapes import CHOLESKY_TYPES, REAL_TYPES
from .._sites import BACKEND_CPU, Site, gpu_site

TYPE_NAMES: dict[torch.dtype, str] = {getattr(torch, name): name for name in (*REAL_TYPES, *CHOLESKY_TYPES)}
PLAIN_TYPES = (Tensor, torch.nn.Parameter)
_AUTOCAST_TYPES = (torch.float32, torch.float16, torch.bfloat16)


# These are what Inductor's programs allocate with, in a third of the time that `torch.empty` takes.
_GUARDS: Any = torch._C._dynamo.guards
_Place: TypeAlias = tuple[Site, int, Callable[..., Tensor]]


@cache
def _cpu_place(threads: int) -> _Place:
    return Site(BACKEND_CPU, 0, min(threads, _core.MAX_THREADS), "torch"), 0, _GUARDS._empty_strided_cpu


def place_of(tensor: Tensor) -> _Place:
    if not tensor.is_cuda:
        return _cpu_place(torch.get_num_threads())
    index = tensor.get_device()
    # PyTorch for ROCm keeps the names that it has for CUDA.
    site, stream = gpu_site(index, torch.version.hip is not None), torch._C._cuda_getCurrentRawStream(index)
    if index == torch._C._cuda_getDevice():
        return site, stream, _GUARDS._empty_strided_cuda
    return site, stream, lambda shape, _, dtype: tensor.new_empty(shape, dtype=dtype)


def autocast(*tensors: Any) -> Sequence[Any]:
    """Each in the type that autocast wants for a product. What is no tensor stays as it is."""
    if not torch._C._is_any_autocast_enabled():
        return tensors
    return [_cast(tensor) if isinstance(tensor, Tensor) else tensor for tensor in tensors]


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


def unbroadcast(gradient: Tensor, of: Tensor) -> Tensor:
    """Even where it has nothing to add, `sum_to_size` takes microseconds."""
    return gradient if gradient.shape == of.shape else gradient.sum_to_size(of.shape)


def allows_tf32(of_networks: bool) -> bool:
    """PyTorch's own layers follow cuDNN's setting, which is on by default, only where cuDNN runs them."""
    uses_cudnn = of_networks and torch.version.hip is None and torch._C._get_cudnn_enabled()
    return torch._C._get_fp32_precision_getter("cuda", "rnn" if uses_cudnn else "matmul") == "tf32"


TENSORS = _core.Library(
    Tensor.__dlpack_c_exchange_api__,
    place_of,
    lambda tensor, shape: tensor.expand(shape).contiguous(),
    partial(getattr, torch),
)
