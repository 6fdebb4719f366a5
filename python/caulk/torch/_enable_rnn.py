"""Sends PyTorch's own recurrent operators to caulk.

PyTorch builds each from smaller operators, whatever the device. Our kernels come before that: at autograd's
keys for the CPU and CUDA, and in inference mode, which skips those, just before the device's own key. One at
that key itself would make compilers and exporters keep the operator whole. Each call that ours leave goes on
to PyTorch's.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import DispatchKey

from .._network import Network, weight_shapes
from .._switch import TALLY
from ._batch import Batch, packed_batch
from ._choice import autocast_type, reason_by_type, reason_to_leave
from ._dynamo import hidden_from_dynamo
from ._operator import is_direct, needs_gradients
from ._rnn import recurrence

_CELLS = {"lstm": "lstm", "gru": "gru", "rnn_tanh": "tanh", "rnn_relu": "relu"}
_COMPOSITE, _PYTHON_DISPATCHER = DispatchKey.CompositeImplicitAutograd, DispatchKey.PythonDispatcher
_is_included = torch._C._dispatch_tls_is_dispatch_key_included


def _kernel(op: Any, cell: str, is_packed: bool) -> Callable[..., Any]:
    def kernel(x: Tensor, *arguments: Any) -> Any:
        network, reason = None, reason_by_type(x)
        if reason is None or TALLY.is_on:  # The report describes the network.
            given: Sequence[Any] = (*arguments, False) if is_packed else (None, *arguments)
            network, reason, results = _attempt(cell, x, *given)
        if TALLY.is_on:
            TALLY.add(_described(op, network, x), reason)
        if reason is None:
            return results
        # As the dispatcher would choose: its Python twin, which compilers turn on, has rules of its own.
        if _is_included(_PYTHON_DISPATCHER):
            return op.decompose(x, *arguments)
        return op._op_dk(_COMPOSITE, x, *arguments)

    return hidden_from_dynamo(kernel)


def _attempt(
    cell: str,
    x: Tensor,
    sizes: Tensor | None,
    hx: Any,
    weights: Sequence[Tensor],
    bias: bool,
    layers: int,
    dropout: float,
    trains: bool,
    bidirectional: bool,
    batch_first: bool,
) -> tuple[Network | None, str | None, Sequence[Tensor]]:
    """Gives what is known of the call, and either why it is left or its results."""
    states = hx if cell == "lstm" else [hx]
    tensors, network = (x, *states, *weights), None
    if not is_direct(tensors):
        return None, "it is being traced or transformed, or its tensors are not plain", ()
    try:
        hidden, output = states[-1].shape[-1], states[0].shape[-1]
        network = Network(
            *(cell, x.shape[-1], hidden, output if output != hidden else 0, layers, bidirectional, bias),
            dropout=dropout if trains and layers > 1 else 0.0,
            mode="fast" if needs_gradients(tensors) else "inference",
        )
        steps = x.shape[1 if batch_first else 0] if sizes is None else len(sizes)
        if reason := reason_by_type(x) or reason_to_leave(network, x, states, weights[0], steps):
            return network, reason, ()
        y, *final = _run(network, x.transpose(0, 1) if batch_first else x, sizes, states, weights)
    except (IndexError, RuntimeError, TypeError, ValueError) as error:  # PyTorch has its own words for these.
        return network, str(error).partition("\n")[0], ()
    return network, None, (y.transpose(0, 1) if batch_first else y, *final)


def _for_any_device(op: Any, kernel: Callable[..., Any]) -> Callable[..., Any]:
    def chosen(keys: Any, x: Tensor, *arguments: Any) -> Any:
        if x.is_cpu or x.is_cuda:
            return kernel(x, *arguments)
        return op.redispatch(keys.remove(DispatchKey.BackendSelect), x, *arguments)

    return hidden_from_dynamo(chosen)


def _run(
    network: Network, x: Tensor, sizes: Tensor | None, states: Sequence[Tensor], weights: Sequence[Tensor]
) -> Sequence[Tensor]:
    """x is packed or time-major. So is y, which is what gives it PyTorch's strides."""
    if (dtype := autocast_type(network.cell, x, states[0], weights[0])) is not None:
        x, states, weights = x.to(dtype), [t.to(dtype) for t in states], [t.to(dtype) for t in weights]
    batch = Batch(x.shape[1]) if sizes is None else packed_batch(x, sizes, None)

    def run(
        part: Network, x: Tensor, states: Sequence[Tensor], weights: Sequence[Tensor]
    ) -> Sequence[Tensor]:
        keys = torch.randint(2**62, (batch.rows,), device=x.device) if part.dropout else None
        h, c = (*states, None)[:2]
        tensors = x, h, c, batch.lengths, None, batch.step_starts, keys, *weights
        return recurrence.directly(part, tensors)[: 1 + len(states)]

    if x.is_cuda or not network.dropout:
        return run(network, x, states, weights)
    # On the CPU the masks can be PyTorch's own, so that a seeded program gives the losses that it did.
    finals, each = [], len(weight_shapes(network)) // network.layers
    for layer, *own in zip(
        range(network.layers), *(torch.split(state, network.directions) for state in states), strict=True
    ):
        x = torch.dropout(x, network.dropout, True) if layer else x
        part = network._replace(input_size=x.shape[-1], layers=1, dropout=0.0)
        x, *final = run(part, x, own, weights[layer * each : (layer + 1) * each])
        finals.append(final)
    return x, *map(torch.cat, zip(*finals, strict=True))


def _described(op: Any, network: Network | None, x: Tensor) -> str:
    name = f"torch.{op.overloadpacket.__name__}"
    if network is None:
        return name
    options = f"layers={network.layers}" + (", bidirectional" if network.bidirectional else "")
    purpose = "inference" if network.mode == "inference" else "training"
    place = f"in {str(x.dtype).removeprefix('torch.')} on {x.device}"
    return f"{name}({network.input_size}, {network.hidden_size}, {options}) {place}, {purpose}"


def kernels() -> Iterator[tuple[Any, str, Callable[..., Any], bool]]:
    """Each with its operator and key, and whether it takes the set of keys."""
    for name, cell in _CELLS.items():
        for overload in ("input", "data"):
            op = getattr(getattr(torch.ops.aten, name), overload)
            kernel = _kernel(op, cell, overload == "data")
            yield op, "AutogradCPU", kernel, False
            yield op, "AutogradCUDA", kernel, False
            yield op, "BackendSelect", _for_any_device(op, kernel), True
