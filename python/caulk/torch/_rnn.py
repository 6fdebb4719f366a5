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
from ._rnn_mapping import WEIGHT, Mapped, as_one_call, member_by_member, output_axes, row_axes
from ._rnn_reference import run_by_steps
from ._tensors import TENSORS, TYPE_NAMES, allows_tf32

_INPUTS = (
    "Tensor x, Tensor? h, Tensor? c, Tensor? lengths, Tensor? resets, Tensor? step_starts, Tensor? row_keys"
)
_OPTIONS = (
    "str cell, int input_size, int hidden_size, int projection_size, int layers, bool bidirectional,"
    " bool bias, bool batch_first, float dropout, str mode, int max_scratch_bytes, str variant"
)
# Backward has its own option before these.
_ADDED = (
    "bool strict=False, int members=0, float recurrent_dropout=0., float cell_clip=0., str norm='',"
    " float norm_epsilon=0., bool cell_states=False"
)
_FIRST_ADDED = Network._fields.index("strict")
_COMMON = len(RnnInputs._fields)
_PADDING = 16  # Each part of a saved row has a multiple of this many units.


class _Forward(Operator[Network]):
    schema = (
        f"rnn({_INPUTS}, Tensor[] weights, {_OPTIONS}, {_ADDED})"
        " -> (Tensor y, Tensor h, Tensor c, Tensor saved)"
    )
    fixed = _COMMON
    options_type = Network

    def output_forms(self, options: Network, tensors: Tensors) -> Forms:
        inputs = RnnInputs(*tensors[:_COMMON])
        steps, rows, shapes = checked_sizes(options, inputs, tensors[_COMMON:])
        x, state_dtype = inputs.x, inputs.state_dtype
        return (
            ((*x.shape[:-1], options.y_size), x.dtype),
            (shapes[0], state_dtype),
            (shapes[1], state_dtype) if len(shapes) > 1 else None,
            None if options.mode == "inference" else ((steps, rows, _saved_width(options, x)), torch.uint8),
        )

    def launch(self, options: Network, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        zeroes_saved = fills_gaps and bool(
            options.hidden_size % _PADDING
            or options.projection_size % _PADDING
            or options.norm
            or RnnInputs(*tensors[:_COMMON]).may_skip_steps
        )
        return _core.rnn_forward(
            TENSORS, options, _takes_tf32(tensors[0], options.strict), tensors, zeroes_saved
        )

    def flops(self, options: Network, tensors: Tensors) -> int:
        return _flops_of(options, tensors[0], tensors[_COMMON:])

    def reference(self, options: Network, tensors: Tensors) -> Tensors:
        if options.members:
            return member_by_member(self.reference, options, tensors)
        return *run_by_steps(options, RnnInputs(*tensors[:_COMMON]), tensors[_COMMON:]), None

    def mapped(
        self, call: Call, size: int, dims: Dims, options: Network, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        axes, out_axes = row_axes(options, len(tensors)), output_axes(options)
        is_ensemble = any(dim is not None for dim in dims[_COMMON:])
        return as_one_call(call, options, size, is_ensemble, Mapped(tensors, dims, axes, out_axes))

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
        found = _backward(_with_wanted(options, chosen), *tensors[:_COMMON], *given, *tensors[_COMMON:])
        return _scattered(chosen, found, len(tensors))


class _Backward(Operator[Any]):
    schema = (
        f"rnn_backward({_INPUTS}, Tensor? saved, Tensor? dy, Tensor? dh, Tensor? dc, Tensor[] weights,"
        f" {_OPTIONS}, int[] wanted, {_ADDED}) -> Tensor[]"
    )
    fixed = _COMMON + 4

    @staticmethod
    def options_type(*fields: Any) -> Any:
        """Forward's options with the positions of the wanted gradients, of which some may be left out."""
        return _with_wanted(*_without_wanted(fields))

    def _unpacked(self, options: Any, tensors: Tensors) -> tuple[Network, Tensors, Sequence[int]]:
        """Forward's options and tensors, and the positions that are wanted."""
        network, wanted = _without_wanted(options)
        return network, (*tensors[:_COMMON], *tensors[self.fixed :]), wanted

    def output_forms(self, options: Any, tensors: Tensors) -> Forms:
        shared, primals, wanted = self._unpacked(options, tensors)
        inputs, (saved, dy, dh, dc) = RnnInputs(*tensors[:_COMMON]), tensors[_COMMON : self.fixed]
        steps, rows, shapes = checked_sizes(shared, inputs, primals[_COMMON:])
        x = inputs.x
        check(x, "saved", saved, (steps, rows, _saved_width(shared, x)), torch.uint8)
        check(x, "dy", dy, (*x.shape[:-1], shared.y_size), x.dtype)
        check(x, "dh", dh, shapes[0], inputs.state_dtype)
        check(x, "dc", dc, shapes[-1], inputs.state_dtype)
        return [(primals[index].shape, primals[index].dtype) for index in wanted]

    def launch(self, options: Any, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        network, wanted = _without_wanted(options)
        return _core.rnn_backward(TENSORS, network, _takes_tf32(tensors[0], network.strict), tensors, wanted)

    def flops(self, options: Any, tensors: Tensors) -> int:
        """A matrix takes a product for its operand's gradient, and one for its own."""
        shared, primals, wanted = self._unpacked(options, tensors)
        named = zip(weight_shapes(shared), primals[_COMMON:], strict=True)
        passing = [weight for name, weight in named if 0 in wanted or not name.startswith("weight_ih_l0")]
        return _flops_of(
            shared, tensors[0], [*passing, *(primals[index] for index in wanted if index >= _COMMON)]
        )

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
        axes = row_axes(shared, len(tensors))
        axes[_COMMON : self.fixed] = 1, axes[0], 1, 1
        out_axes = [axes[index] if index < _COMMON else WEIGHT for index in wanted]
        # A weight's gradient is summed over the rows, so it must not see those of other calls.
        is_ensemble = any(dim is not None for dim in dims[self.fixed :]) or WEIGHT in out_axes
        return as_one_call(
            lambda network, given: call(_with_wanted(network, wanted), given),
            shared,
            size,
            is_ensemble,
            Mapped(tensors, dims, axes, out_axes),
        )


def _with_wanted(network: Network, wanted: Sequence[int]) -> tuple[Any, ...]:
    return *network[:_FIRST_ADDED], wanted, *network[_FIRST_ADDED:]


def _without_wanted(options: Sequence[Any]) -> tuple[Network, Sequence[int]]:
    return Network(*options[:_FIRST_ADDED], *options[_FIRST_ADDED + 1 :]), options[_FIRST_ADDED]


def _saved_width(options: Network, x: Tensor) -> int:
    return options.saved_row_bytes(TYPE_NAMES[x.dtype])


def _flops_of(network: Network, x: Tensor, weights: Tensors) -> int:
    """Of one product of each matrix with every row."""
    shapes = [weight.shape[bool(network.members) :] for weight in weights]
    return int(2 * x.shape[:-1].numel() * sum(shape.numel() for shape in shapes if len(shape) == 2))


def _takes_tf32(x: Tensor, is_strict: bool) -> bool:
    return x.is_cuda and not is_strict and allows_tf32(of_networks=True)


def _scattered(positions: Sequence[int], values: Tensors, length: int) -> list[Any]:
    result = [None] * length
    for position, value in zip(positions, values, strict=True):
        result[position] = value
    return result


recurrence, _backward = _Forward(), _Backward()
