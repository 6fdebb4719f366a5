"""Where the steps and rows of a module's input lie, whichever form it came in."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._network import check_lengths
from ._operator import is_direct
from ._tensors import check_tensors

_INT32 = torch.iinfo(torch.int32)


class Batch(NamedTuple):
    """Its tensors are on the input's device."""

    rows: int
    lengths: Tensor | None = None  # [B] of int32
    marks: Tensor | None = None  # As in `RnnInputs`.
    step_starts: Tensor | None = None  # [T] of int64, for packed input


def lengths_as_tensor(lengths: Any) -> Tensor:
    """From a sequence, or another library's array."""
    if isinstance(lengths, Tensor):
        return lengths
    if hasattr(lengths, "__array_interface__") and not torch.compiler.is_compiling():
        lengths = lengths.tolist()  # A tensor cannot have every layout and byte order that NumPy's can.
    is_empty = isinstance(lengths, list | tuple) and not lengths
    try:
        return torch.as_tensor(lengths, dtype=torch.int32 if is_empty else None)
    except (RuntimeError, TypeError, ValueError) as error:
        raise RuntimeError(f"lengths must hold integers that fit 64 bits: {error}") from None


def padded_batch(x: Tensor, batch_first: bool, lengths: Tensor | None, marks: Tensor | None) -> Batch:
    steps, rows = (x.shape[1], x.shape[0]) if batch_first else x.shape[:2]
    if steps == 0:
        raise RuntimeError("input has no steps: expected sequence length to be larger than 0")
    if lengths is not None:
        lengths = _lengths_on(x.device, lengths, steps, rows)
    return Batch(rows, lengths, marks.transpose(0, 1) if batch_first and marks is not None else marks)


def packed_batch(x: Tensor, batch_sizes: Tensor, marks: Tensor | None) -> Batch:
    if x.dim() != 2:
        raise RuntimeError(f"packed input must have 2 dimensions, got {x.dim()}")
    if batch_sizes.dim() != 1 or batch_sizes.dtype != torch.int64:
        raise RuntimeError(
            f"packed input's batch_sizes must be 1D int64, got {batch_sizes.dim()}D {batch_sizes.dtype}"
        )
    sizes = batch_sizes.tolist()
    if not sizes or sum(sizes) != len(x) or sizes[-1] < 0 or sizes != sorted(sizes, reverse=True):
        raise RuntimeError(
            f"packed input's batch_sizes must not increase, and must add up to its {len(x)} rows"
        )
    lengths: list[int] = []
    for length in range(len(sizes), 0, -1):
        lengths += [length] * (sizes[length - 1] - len(lengths))
    starts = _sent(batch_sizes.cumsum(0) - batch_sizes, x.device)
    if marks is not None:
        # Past a row's length this picks another row's flag, which is ignored.
        places = starts[:, None] + torch.arange(sizes[0], device=x.device)
        marks = marks[places.clamp(max=len(x) - 1)]
    return Batch(
        sizes[0], _sent(torch.tensor(lengths, dtype=torch.int32, device="cpu"), x.device), marks, starts
    )


def _lengths_on(device: torch.device, lengths: Tensor, steps: int, rows: int) -> Tensor:
    if lengths.is_floating_point() or lengths.is_complex() or lengths.dtype == torch.bool:
        raise RuntimeError(f"lengths must hold integers, got {lengths.dtype}")
    if lengths.shape != (rows,):
        raise RuntimeError(f"lengths must have shape ({rows},), got {tuple(lengths.shape)}")
    if is_direct((lengths,), despite_transforms=True) and lengths.is_cpu:
        check_lengths(RuntimeError, "lengths", lengths.tolist(), steps)
    if lengths.dtype != torch.int32:  # What is out of range stays so.
        lengths = lengths.long().clamp(_INT32.min, _INT32.max).int()
    return _sent(lengths, device)


def _sent(tensor: Tensor, device: torch.device) -> Tensor:
    """Without waiting for the stream, where the source has been read by the time the call returns."""
    if tensor.device == device or not is_direct((tensor,)):
        return tensor.to(device)
    return tensor.to(device, non_blocking=tensor.is_cpu and device.type == "cuda" and not tensor.is_pinned())


def marks_of(x: Tensor, resets: Tensor | None, mask: Tensor | None) -> Tensor | None:
    """As `RnnInputs` has them, but with the steps and rows of x."""
    resets, mask = _flags_on(x, "resets", resets), _flags_on(x, "mask", mask)
    if mask is None:
        return resets
    return mask[..., None] if resets is None else torch.stack((mask, resets), -1)


def _flags_on(x: Tensor, name: str, flags: Tensor | None) -> Tensor | None:
    if flags is None:
        return None
    check_tensors(**{name: flags})
    if flags.dtype != torch.bool:
        raise RuntimeError(f"{name} must hold bool, got {flags.dtype}")
    if flags.shape != x.shape[:-1]:
        raise RuntimeError(f"{name} must have shape {tuple(x.shape[:-1])}, got {tuple(flags.shape)}")
    return _sent(flags, x.device)
