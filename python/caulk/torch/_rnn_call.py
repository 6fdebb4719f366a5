"""The arguments of the recurrent operators: checking them, and handing them to a plan."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._network import CELLS, MODES, Network, RnnCall, state_types, weight_shapes
from .._plans import KEPT_PLANS, REAL_TYPES, Site, rnn_plan, round_up
from ._tensors import TYPE_NAMES, site_and_stream

_BACKENDS: Any = torch.backends


def allows_tf32() -> bool:
    """PyTorch's own layers follow cuDNN's setting only where cuDNN runs them. It is on by default."""
    uses_cudnn = torch.version.hip is None and _BACKENDS.cudnn.enabled
    return bool((_BACKENDS.cudnn.rnn if uses_cudnn else _BACKENDS.cuda.matmul).fp32_precision == "tf32")


class RnnOptions(NamedTuple):
    cell: str
    input_size: int
    hidden_size: int
    projection_size: int
    layers: int
    bidirectional: bool
    bias: bool
    batch_first: bool
    dropout: float
    mode: str  # "inference", or what to save: "fast" or "lean"
    max_scratch_bytes: int
    variant: str
    strict: bool = False  # No TF32, whatever the settings have become since forward ran.

    @property
    def network(self) -> Network:
        return Network(*self[:7])


class RnnInputs(NamedTuple):
    """What both passes take, besides the weights."""

    x: Tensor
    h: Tensor | None
    c: Tensor | None
    lengths: Tensor | None  # [B] of int32
    resets: Tensor | None  # [T, B] of bool
    step_starts: Tensor | None  # [T] of int64, for packed input, which has lengths too
    row_keys: Tensor | None  # [B] of int64, for dropout

    def steps_and_rows(self, batch_first: bool) -> tuple[int, int]:
        if self.step_starts is not None and self.lengths is not None:
            return self.step_starts.shape[0], self.lengths.shape[0]
        outer, inner, _ = self.x.shape
        return (inner, outer) if batch_first else (outer, inner)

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
    options: RnnOptions, inputs: RnnInputs, weights: Sequence[Tensor]
) -> tuple[int, int, list[tuple[int, ...]]]:
    """The steps, the rows, and the shapes of the states."""
    x, network = inputs.x, options.network
    if options.cell not in CELLS or options.mode not in MODES:
        raise ValueError(f"cell {options.cell!r} or mode {options.mode!r} is unknown")
    is_packed = inputs.step_starts is not None
    if len(x.shape) != (2 if is_packed else 3) or (is_packed and inputs.lengths is None):
        raise RuntimeError(f"input must have 3 dimensions, or if packed 2 and lengths, got {len(x.shape)}")
    if x.shape[-1] != network.input_size:
        raise RuntimeError(
            f"input.size(-1) must be equal to input_size. Expected {network.input_size}, got {x.shape[-1]}"
        )
    _check_weights(x, network, weights)

    steps, rows = inputs.steps_and_rows(options.batch_first)
    shapes, state_dtype = network.state_shapes(rows), inputs.state_dtype
    if TYPE_NAMES.get(state_dtype) not in state_types(TYPE_NAMES[x.dtype]):
        state_dtype = x.dtype
    check(x, "hx" if len(shapes) == 1 else "hx[0]", inputs.h, shapes[0], state_dtype)
    check(x, "hx[1]", inputs.c, shapes[-1], state_dtype)
    check(x, "lengths", inputs.lengths, (rows,), torch.int32)
    check(x, "resets", inputs.resets, (steps, rows), torch.bool)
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
        check(x, name, weight, shape, dtype)


@lru_cache(KEPT_PLANS)
def _plan(
    site: Site,
    options: RnnOptions,
    dtype: torch.dtype,
    state_dtype: torch.dtype,
    allow_tf32: bool,
    steps: int,
    rows: int,
) -> _core.RnnPlan:
    types, sizes = (TYPE_NAMES[dtype], TYPE_NAMES[state_dtype]), (round_up(steps), round_up(rows))
    keywords = options.max_scratch_bytes, options.variant
    return rnn_plan(site, options.network.problem(*types, options.mode, allow_tf32, *sizes, *keywords))


class Launch:
    """One pass over checked tensors. It keeps its copies and its workspace alive."""

    def __init__(self, options: RnnOptions, inputs: RnnInputs) -> None:
        self._options, self._inputs = options, inputs
        self._kept: list[Tensor] = []
        x = inputs.x
        self._steps, self._rows = inputs.steps_and_rows(options.batch_first)
        site, self._stream = site_and_stream(x)
        allow_tf32 = x.dtype == torch.float32 and x.is_cuda and not options.strict and allows_tf32()
        self.plan = _plan(site, options, x.dtype, inputs.state_dtype, allow_tf32, self._steps, self._rows)

    def dense(self, tensor: Tensor | None) -> int:
        if tensor is None:
            return 0
        if not tensor.is_contiguous():
            tensor = tensor.contiguous()
            self._kept.append(tensor)
        return tensor.data_ptr()

    def sequence(self, tensor: Tensor | None) -> tuple[int, int, int]:
        """Of a tensor that is laid out like the input. All but its last axis may have any strides."""
        if tensor is None:
            return 0, 0, 0
        if tensor.stride(-1) != 1:
            tensor = tensor.contiguous()
            self._kept.append(tensor)
        address, strides = tensor.data_ptr(), tensor.stride()
        if len(strides) == 2:
            return address, 0, strides[0]
        return (
            (address, strides[1], strides[0])
            if self._options.batch_first
            else (address, strides[0], strides[1])
        )

    def call(self, weights: Sequence[Tensor], saved: Tensor | None, workspace_bytes: int) -> RnnCall:
        x, _, _, lengths, resets, step_starts, row_keys = self._inputs
        workspace = x.new_empty(size=(workspace_bytes,), dtype=torch.uint8)
        self._kept.append(workspace)
        return RnnCall(
            self._stream,
            self._steps,
            self._rows,
            [self.dense(weight) for weight in weights],
            self.sequence(x),
            self.dense(lengths),
            (0, 0, 0) if resets is None else (resets.data_ptr(), resets.stride(0), resets.stride(1)),
            (0, 0) if step_starts is None else (self.dense(step_starts), x.shape[0]),
            self._options.dropout,
            self.dense(row_keys),
            (0, 0) if saved is None else (self.dense(saved), saved.numel()),
            (workspace.data_ptr(), workspace_bytes),
        )
