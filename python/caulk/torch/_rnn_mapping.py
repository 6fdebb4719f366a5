"""Turns a `vmap` of a recurrent operator into one call with more rows, which may be an ensemble's."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .._network import Network
from ._operator import Call, Dims, Tensors
from ._rnn_checks import RnnInputs

_COMMON = len(RnnInputs._fields)

# This stands for the axis of rows in a weight, or in its gradient.
WEIGHT = -1


class Mapped(NamedTuple):
    tensors: Tensors
    dims: Dims  # These are the mapped axes.
    axes: Dims  # These are the axes of rows, as are those of the outputs.
    out_axes: Dims


def row_axes(network: Network, length: int) -> list[int | None]:
    """Of forward's tensors."""
    return [0 if network.batch_first else 1, 1, 1, 0, 1, None, 0, *[WEIGHT] * (length - _COMMON)]


def output_axes(network: Network) -> list[int | None]:
    """Of forward's outputs."""
    has_c, saves = network.cell == "lstm", network.mode != "inference"
    return [0 if network.batch_first else 1, 1, 1 if has_c else None, 1 if saves else None]


def as_one_call(
    call: Call, network: Network, size: int, is_ensemble: bool, mapped: Mapped
) -> tuple[Tensors, Dims]:
    """`is_ensemble` says that each call has weights, or their gradients, of its own."""
    if RnnInputs(*mapped.tensors[:_COMMON]).step_starts is not None or (is_ensemble and network.norm):
        return _looped(call, network, size, mapped)
    members = network.members
    is_ensemble = is_ensemble or members != 0

    def beside_rows(tensor: Tensor, dim: int | None, axis: int) -> Tensor:
        return (tensor.expand(size, *tensor.shape) if dim is None else tensor).movedim(dim or 0, axis)

    def merged(tensor: Tensor | None, dim: int | None, axis: int | None) -> Tensor | None:
        if tensor is None or axis is None or (axis == WEIGHT and not is_ensemble):
            return tensor
        if axis == WEIGHT:
            return beside_rows(tensor, dim, 0).flatten(0, 1 if members else 0)
        return beside_rows(tensor, dim, axis).flatten(axis, axis + 1)

    def split(output: Tensor, axis: int) -> Tensor:
        if axis == WEIGHT:
            return torch.unflatten(output, 0, (size, members)) if members else output
        return torch.unflatten(output, axis, (size, rows))

    x_axis = mapped.axes[0] or 0
    rows = beside_rows(mapped.tensors[0], mapped.dims[0], x_axis).shape[x_axis + 1]
    whole = network._replace(members=size * max(members, 1)) if is_ensemble else network
    outputs = call(whole, [merged(*each) for each in zip(*mapped[:3], strict=True)])
    pairs = zip(outputs, mapped.out_axes, strict=True)
    out_dims = [0 if axis == WEIGHT else axis for axis in mapped.out_axes]
    return [None if axis is None else split(output, axis) for output, axis in pairs], out_dims


def _looped(call: Call, network: Network, size: int, mapped: Mapped) -> tuple[Tensors, Dims]:
    given = list(zip(mapped.tensors, mapped.dims, strict=True))
    calls = [
        call(network, [t if dim is None else t.select(dim, index) for t, dim in given])
        for index in range(size)
    ]
    out_dims = [None if axis is None else 0 for axis in mapped.out_axes]
    stacks = zip(zip(*calls, strict=True), out_dims, strict=True)
    return [None if dim is None else torch.stack(stack) for stack, dim in stacks], out_dims


def member_by_member(reference: Call, network: Network, tensors: Tensors) -> Tensors:
    """Forward's outputs for an ensemble, from a function that gives those of one network."""

    def shares(tensor: Tensor | None, axis: int | None) -> Sequence[Any]:
        if tensor is None or axis is None:
            return [tensor] * network.members
        return tensor.unbind() if axis == WEIGHT else tensor.tensor_split(network.members, axis)

    split = map(shares, tensors, row_axes(network, len(tensors)))
    calls = [reference(network._replace(members=0), own) for own in zip(*split, strict=True)]
    parts = zip(zip(*calls, strict=True), output_axes(network), strict=True)
    return [None if axis is None or part[0] is None else torch.cat(part, axis) for part, axis in parts]
