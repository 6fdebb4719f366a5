"""Checks the arguments of the recurrent operators, with PyTorch's words, where the native call cannot."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .._network import CELLS, MODES, NORMS, Network, state_types, weight_shapes
from .._shapes import REAL_TYPES
from ._tensors import TYPE_NAMES


class RnnInputs(NamedTuple):
    """What both passes take, besides the weights."""

    x: Tensor
    h: Tensor | None
    c: Tensor | None
    lengths: Tensor | None  # [B] of int32
    marks: Tensor | None  # [T, B] of resets; or [T, B, 1] of a mask; or [T, B, 2] of both, the mask first
    step_starts: Tensor | None  # [T] of int64, for packed input, which has lengths too
    row_keys: Tensor | None  # [B] of int64, for dropout

    def steps_and_rows(self, batch_first: bool) -> tuple[int, int]:
        if self.step_starts is not None and self.lengths is not None:
            return self.step_starts.shape[0], self.lengths.shape[0]
        outer, inner, _ = self.x.shape
        return (inner, outer) if batch_first else (outer, inner)

    @property
    def mask(self) -> Tensor | None:
        return self.marks[..., 0] if self.marks is not None and self.marks.dim() == 3 else None

    @property
    def resets(self) -> Tensor | None:
        if self.marks is None or self.marks.dim() == 2:
            return self.marks
        return self.marks[..., 1] if self.marks.shape[-1] == 2 else None

    @property
    def may_skip_steps(self) -> bool:
        return self.lengths is not None or self.mask is not None

    @property
    def state_dtype(self) -> torch.dtype:
        given = self.c if self.h is None else self.h
        return self.x.dtype if given is None else given.dtype


def check(x: Tensor, name: str, tensor: Tensor | None, shape: Sequence[int], dtype: torch.dtype) -> None:
    if tensor is None:
        return
    if tensor.device != x.device:
        raise RuntimeError(f"input is on {x.device}, but {name} is on {tensor.device}")
    if tensor.dtype != dtype:
        raise RuntimeError(f"input has dtype {x.dtype}, and {name} must have {dtype}, got {tensor.dtype}")
    if tensor.shape != shape:
        raise RuntimeError(f"{name} must have shape {tuple(shape)}, got {tuple(tensor.shape)}")


def checked_sizes(
    network: Network, inputs: RnnInputs, weights: Sequence[Tensor]
) -> tuple[int, int, list[tuple[int, ...]]]:
    """The steps, the rows, and the shapes of the states."""
    x = inputs.x
    if network.cell not in CELLS or network.mode not in MODES or network.norm not in NORMS:
        raise ValueError(f"cell {network.cell!r}, mode {network.mode!r} or norm {network.norm!r} is unknown")
    is_packed = inputs.step_starts is not None
    if len(x.shape) != (2 if is_packed else 3) or (is_packed and inputs.lengths is None):
        raise RuntimeError(f"input must have 3 dimensions, or if packed 2 and lengths, got {len(x.shape)}")
    if x.shape[-1] != network.input_size:
        raise RuntimeError(
            f"input.size(-1) must be equal to input_size. Expected {network.input_size}, got {x.shape[-1]}"
        )
    _check_weights(x, network, weights)

    steps, rows = inputs.steps_and_rows(network.batch_first)
    shapes, state_dtype = network.state_shapes(rows), inputs.state_dtype
    if TYPE_NAMES.get(state_dtype) not in state_types(TYPE_NAMES[x.dtype]):
        state_dtype = x.dtype
    check(x, "hx" if len(shapes) == 1 else "hx[0]", inputs.h, shapes[0], state_dtype)
    check(x, "hx[1]", inputs.c, shapes[-1], state_dtype)
    check(x, "lengths", inputs.lengths, (rows,), torch.int32)
    if inputs.marks is not None and inputs.marks.dim() == 3:
        check(x, "mask", inputs.marks, (steps, rows, 1 if inputs.resets is None else 2), torch.bool)
    else:
        check(x, "resets", inputs.marks, (steps, rows), torch.bool)
    check(x, "step_starts", inputs.step_starts, (steps,), torch.int64)
    check(x, "row_keys", inputs.row_keys, (rows,), torch.int64)
    return steps, rows, shapes


def _check_weights(x: Tensor, network: Network, weights: Sequence[Tensor]) -> None:
    shapes, dtype = weight_shapes(network), x.dtype
    if len(weights) != len(shapes):
        raise RuntimeError(f"the network has {len(shapes)} weights, got {len(weights)}")
    for (name, shape), weight in zip(shapes.items(), weights, strict=True):
        if weight.dtype != dtype or TYPE_NAMES.get(dtype) not in REAL_TYPES:
            raise ValueError(
                f"input has dtype {dtype} and {name} {weight.dtype}, but they must be one real floating type"
            )
        check(x, name, weight, (network.members, *shape) if network.members else shape, dtype)
