"""The recurrent operators: forward, and backward as an operator of its own."""

from collections.abc import Sequence
from itertools import compress, count
from typing import Any

import torch
from torch import Tensor

from .. import _core
from .._network import Network, weight_shapes
from ._operator import Call, Dims, Forms, Operator, Tensors
from ._rnn_checks import RnnInputs, check, checked_sizes
from ._rnn_reference import run_by_steps
from ._tensors import TENSORS, TYPE_NAMES, allows_tf32

_INPUTS = (
    "Tensor x, Tensor? h, Tensor? c, Tensor? lengths, Tensor? resets, Tensor? step_starts, Tensor? row_keys"
)
_OPTIONS = (
    "str cell, int input_size, int hidden_size, int projection_size, int layers, bool bidirectional,"
    " bool bias, bool batch_first, float dropout, str mode, int max_scratch_bytes, str variant"
)
_COMMON = len(RnnInputs._fields)
_LENGTHS = RnnInputs._fields.index("lengths")
_PADDING = 16  # Each part of a saved row has a multiple of this many units.


class _Forward(Operator[Network]):
    schema = (
        f"rnn({_INPUTS}, Tensor[] weights, {_OPTIONS}, bool strict=False)"
        " -> (Tensor y, Tensor h, Tensor c, Tensor saved)"
    )
    fixed = _COMMON
    options_type = Network

    def output_forms(self, options: Network, tensors: Tensors) -> Forms:
        inputs = RnnInputs(*tensors[:_COMMON])
        steps, rows, shapes = checked_sizes(options, inputs, tensors[_COMMON:])
        x, state_dtype = inputs.x, inputs.state_dtype
        return (
            ((*x.shape[:-1], options.output_size), x.dtype),
            (shapes[0], state_dtype),
            (shapes[1], state_dtype) if len(shapes) > 1 else None,
            None if options.mode == "inference" else ((steps, rows, _saved_width(options, x)), torch.uint8),
        )

    def launch(self, options: Network, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        zeroes_saved = fills_gaps and bool(
            options.hidden_size % _PADDING
            or options.projection_size % _PADDING
            or tensors[_LENGTHS] is not None
        )
        return _core.rnn_forward(
            TENSORS, options, _takes_tf32(tensors[0], options.strict), tensors, zeroes_saved
        )

    def flops(self, options: Network, tensors: Tensors) -> int:
        return _flops_of(tensors[0], tensors[_COMMON:])

    def reference(self, options: Network, tensors: Tensors) -> Tensors:
        return *run_by_steps(options, RnnInputs(*tensors[:_COMMON]), tensors[_COMMON:]), None

    def mapped(
        self, call: Call, size: int, dims: Dims, options: Network, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        axes = _row_axes(options, len(tensors))
        out_axes = [
            axes[0],
            1,
            1 if options.cell == "lstm" else None,
            None if options.mode == "inference" else 1,
        ]
        return _merged(call, size, dims, tensors, axes, out_axes)

    def for_backward(self, options: Network) -> Network:
        return options if allows_tf32(of_networks=True) else options._replace(strict=True)

    def kept(self, options: Network, outputs: Tensors) -> Tensors:
        return () if options.mode == "inference" else outputs[3:]

    def gradients(
        self,
        options: Network,
        tensors: Tensors,
        kept: Tensors,
        cotangents: Tensors,
        wanted: Sequence[bool],
    ) -> Tensors:
        # A program that was recorded for inference has saved nothing.
        if options.mode == "inference":
            options = options._replace(mode="fast")
            with torch.no_grad():
                kept = self(options, *tensors)[3:]
        dy, dh, dc, _ = cotangents
        chosen = tuple(compress(count(), wanted))
        given = *kept, dy, dh, dc if options.cell == "lstm" else None
        found = _backward(
            (*options[:-1], chosen, options.strict), *tensors[:_COMMON], *given, *tensors[_COMMON:]
        )
        return _scattered(chosen, found, len(tensors))


class _Backward(Operator[Any]):
    schema = (
        f"rnn_backward({_INPUTS}, Tensor? saved, Tensor? dy, Tensor? dh, Tensor? dc, Tensor[] weights,"
        f" {_OPTIONS}, int[] wanted, bool strict=False) -> Tensor[]"
    )
    fixed = _COMMON + 4

    @staticmethod
    def options_type(*fields: Any) -> Any:
        """Forward's options, with the positions of the wanted gradients before the last."""
        return fields if len(fields) > len(Network._fields) else (*fields, False)

    def _unpacked(self, options: Any, tensors: Tensors) -> tuple[Network, Tensors, Sequence[int]]:
        """Forward's options and tensors, and the positions that are wanted."""
        return (
            Network._make((*options[:-2], options[-1])),
            (*tensors[:_COMMON], *tensors[self.fixed :]),
            options[-2],
        )

    def output_forms(self, options: Any, tensors: Tensors) -> Forms:
        shared, primals, wanted = self._unpacked(options, tensors)
        inputs, (saved, dy, dh, dc) = RnnInputs(*tensors[:_COMMON]), tensors[_COMMON : self.fixed]
        steps, rows, shapes = checked_sizes(shared, inputs, primals[_COMMON:])
        x = inputs.x
        check(x, "saved", saved, (steps, rows, _saved_width(shared, x)), torch.uint8)
        check(x, "dy", dy, (*x.shape[:-1], shared.output_size), x.dtype)
        check(x, "dh", dh, shapes[0], inputs.state_dtype)
        check(x, "dc", dc, shapes[-1], inputs.state_dtype)
        return [(primals[index].shape, primals[index].dtype) for index in wanted]

    def launch(self, options: Any, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        return _core.rnn_backward(
            TENSORS, options, _takes_tf32(tensors[0], options[-1]), tensors, options[-2]
        )

    def flops(self, options: Any, tensors: Tensors) -> int:
        """A matrix takes a product for its operand's gradient, and one for its own."""
        shared, primals, wanted = self._unpacked(options, tensors)
        named = zip(weight_shapes(shared), primals[_COMMON:], strict=True)
        passing = [weight for name, weight in named if 0 in wanted or not name.startswith("weight_ih_l0")]
        return _flops_of(tensors[0], [*passing, *(primals[index] for index in wanted if index >= _COMMON)])

    def reference(self, options: Any, tensors: Tensors) -> Tensors:
        shared, primals, wanted = self._unpacked(options, tensors)
        flags = [index in wanted for index in range(len(primals))]
        found = recurrence.gradients_by_reference(
            shared, primals, (*tensors[_COMMON + 1 : self.fixed], None), flags
        )
        return [
            torch.zeros_like(primals[index]) if found[index] is None else found[index] for index in wanted
        ]

    def mapped(
        self, call: Call, size: int, dims: Dims, options: Any, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        shared, _, wanted = self._unpacked(options, tensors)
        axes = _row_axes(shared, len(tensors))
        axes[_COMMON : self.fixed] = 1, axes[0], 1, 1
        out_axes = [axes[index] if index < _COMMON else 0 for index in wanted]
        # A weight's gradient is summed over the rows, so it must not see those of other calls.
        if any(index >= _COMMON for index in wanted):
            return _looped(call, size, dims, tensors, out_axes)
        return _merged(call, size, dims, tensors, axes, out_axes)


def _saved_width(options: Network, x: Tensor) -> int:
    return options.saved_row_bytes(TYPE_NAMES[x.dtype])


def _flops_of(x: Tensor, weights: Tensors) -> int:
    """Of one product of each matrix with every row."""
    return int(2 * x.shape[:-1].numel() * sum(weight.numel() for weight in weights if weight.dim() == 2))


def _takes_tf32(x: Tensor, is_strict: bool) -> bool:
    return x.is_cuda and not is_strict and allows_tf32(of_networks=True)


def _scattered(positions: Sequence[int], values: Tensors, length: int) -> list[Any]:
    result = [None] * length
    for position, value in zip(positions, values, strict=True):
        result[position] = value
    return result


def _row_axes(options: Network, length: int) -> list[int | None]:
    """Of forward's tensors."""
    return [0 if options.batch_first else 1, 1, 1, 0, 1, None, 0, *[None] * (length - _COMMON)]


def _looped(call: Call, size: int, dims: Dims, tensors: Tensors, out_axes: Dims) -> tuple[Tensors, Dims]:
    given = list(zip(tensors, dims, strict=True))
    calls = [call([t if dim is None else t.select(dim, index) for t, dim in given]) for index in range(size)]
    out_dims = [None if axis is None else 0 for axis in out_axes]
    stacks = zip(zip(*calls, strict=True), out_dims, strict=True)
    return [None if dim is None else torch.stack(stack) for stack, dim in stacks], out_dims


def _merged(
    call: Call, size: int, dims: Dims, tensors: Tensors, axes: Dims, out_axes: Dims
) -> tuple[Tensors, Dims]:
    """As one call with more rows, if all have the same weights and none is packed."""
    given = list(zip(tensors, dims, axes, strict=True))
    is_packed = RnnInputs(*tensors[:_COMMON]).step_starts is not None
    if is_packed or any(dim is not None and axis is None for _, dim, axis in given):
        return _looped(call, size, dims, tensors, out_axes)

    def beside_rows(tensor: Tensor, dim: int | None, axis: int) -> Tensor:
        return (tensor.expand(size, *tensor.shape) if dim is None else tensor).movedim(dim or 0, axis)

    x_axis = axes[0] or 0
    rows = beside_rows(tensors[0], dims[0], x_axis).shape[x_axis + 1]
    folded = [
        t if t is None or at is None else beside_rows(t, dim, at).flatten(at, at + 1) for t, dim, at in given
    ]
    outputs = zip(call(folded), out_axes, strict=True)
    return [None if at is None else output.unflatten(at, (size, rows)) for output, at in outputs], out_axes


recurrence, _backward = _Forward(), _Backward()
