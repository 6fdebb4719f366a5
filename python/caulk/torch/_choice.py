"""Which of PyTorch's recurrent calls `enable()` leaves to it. bench/enable.py times the result."""

from collections.abc import Sequence
from functools import cache, lru_cache

import torch
from torch import Tensor

from .. import _core
from .._network import GATES, Network
from .._shapes import REAL_TYPES
from .._sites import Site
from ._tensors import TYPE_NAMES, allows_tf32, place_of

_STEPWISE = "cuDNN is as fast where a step takes several launches"


def reason_by_type(x: Tensor) -> str | None:
    """It is asked first, since it takes so little time."""
    if x.dtype is torch.float32:
        return None
    if TYPE_NAMES.get(x.dtype) not in REAL_TYPES:
        return "caulk's networks have no such type"
    if x.is_cuda and x.dtype is torch.float64:
        return _STEPWISE
    return "PyTorch can use the processor's 16-bit products" if x.is_cpu and x.itemsize == 2 else None


def reason_to_leave(
    network: Network, x: Tensor, states: Sequence[Tensor], weight: Tensor, steps: int
) -> str | None:
    if x.numel() == 0 or states[0].dim() != 3:
        return "it is empty"
    if not torch._C._is_any_autocast_enabled() or not torch.is_autocast_enabled(x.device.type):
        dtype = x.dtype
        if states[0].dtype != dtype:
            return "its states have another type than its input"
    elif (dtype := autocast_type(network.cell, x, states[0], weight)) is None:  # type: ignore[assignment]
        return "under this autocast, PyTorch's own mixes types"
    rows = states[0].shape[1]
    if x.is_cuda:
        strict = not allows_tf32(of_networks=True)
        return _on_a_gpu(place_of(x)[0], network._replace(strict=strict), TYPE_NAMES[dtype], steps, rows)
    return _on_the_cpu(network, dtype, steps, rows)


def autocast_type(cell: str, x: Tensor, h: Tensor, weight: Tensor) -> torch.dtype | None:
    """The one type that autocast gives PyTorch's own network on a GPU, if it is on and there is one."""
    if not (x.is_cuda and torch.is_autocast_enabled("cuda")):
        return None
    settings = torch.get_autocast_dtype("cuda"), torch._C._get_cudnn_enabled()
    return _probed_type(cell, x.device, x.dtype, h.dtype, weight.dtype, *settings)


@cache
def _probed_type(
    cell: str, device: torch.device, x: torch.dtype, h: torch.dtype, weight: torch.dtype, *_: object
) -> torch.dtype | None:
    """It depends on the release and on whether cuDNN takes the call, so this runs a tiny one."""
    op = getattr(torch.ops.aten, cell if cell in ("lstm", "gru") else f"rnn_{cell}").input
    state = torch.zeros(1, 1, 8, device=device, dtype=h)
    # They lie end to end, so that cuDNN has no cause to warn.
    weights = torch.zeros(2, GATES[cell] * 8, 8, device=device, dtype=weight).unbind()
    arguments = (
        state.to(x),
        [state, state] if cell == "lstm" else state,
        weights,
        False,
        1,
        0.0,
        False,
        False,
        False,
    )
    types = {result.dtype for result in op._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *arguments)}
    return types.pop() if len(types) == 1 else None


@lru_cache(_core.KEPT_PLANS)
def _on_a_gpu(site: Site, network: Network, dtype: str, steps: int, rows: int) -> str | None:
    if torch.version.hip is not None:
        return "caulk has not been timed against MIOpen"
    # PyTorch does not give bf16 to cuDNN's fast kernels.
    variant = _core.plan("rnn", site, network.attributes(dtype, dtype, steps, rows))[0]
    return _STEPWISE if variant == "stepwise" and dtype != "bfloat16" else None


def _on_the_cpu(network: Network, dtype: torch.dtype, steps: int, rows: int) -> str | None:
    weights = GATES[network.cell] * network.hidden_size * (network.projection_size or network.hidden_size)
    infers = network.mode == "inference"
    if weights <= 1 << 16 or (infers and steps * rows <= 4):  # The second needs no packing.
        return None
    # PyTorch has one kernel only for this network, and packs for it. The rest take several operators a step.
    is_fused = network.cell == "lstm" and dtype == torch.float32 and not network.projection_size
    if is_fused and infers and weights > 1 << 20:
        return "oneDNN is as fast with weights that are so large"
    is_mostly_packing = infers and weights >= 1 << 22 and steps * rows <= 128
    if not is_fused and ((steps <= 2 and rows < 32) or is_mostly_packing):
        return "there are too few steps to repay packing the weights"
    if (threads := torch.get_num_threads()) <= 2:
        return None
    if weights > 1 << 18 and steps < 16:
        return "there are too few steps to repay each thread's reading the weights"
    pytorch_divides = weights > 1 << 18 or (is_fused and (infers or steps > 4))
    if pytorch_divides and rows * network.directions < 4 * threads:
        return "caulk's threads divide the rows, and there are too few"
    return None
