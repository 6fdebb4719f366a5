"""The modules. They are subclasses of `torch.nn`'s, and read their parameters afresh at each call."""

from collections.abc import Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence

from .._network import Memory, Network, check_keywords
from ._batch import Batch, lengths_as_tensor, packed_batch, padded_batch
from ._dynamo import admit
from ._fallback import is_exporting_onnx, reason_to_fall_back
from ._operator import is_forward_mode, is_tracing, needs_gradients
from ._rnn import recurrence
from ._rnn_call import RnnOptions
from ._tensors import autocast, check_tensors

_CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}

_Input = Tensor | PackedSequence
_Lengths = Tensor | Sequence[int] | None
_States = tuple[Tensor, ...]  # h, and an LSTM's c
_Model = TypeVar("_Model", bound=nn.Module)


class _Recurrent(nn.RNNBase):
    """It comes before one of `torch.nn`'s three among a class's bases."""

    def __new__(cls, *_: Any, **__: Any) -> Any:
        admit(_Recurrent)
        return super().__new__(cls)

    def __init__(
        self,
        *args: Any,
        memory: Memory = "fast",
        max_scratch_bytes: int | None = None,
        variant: str | None = None,
        **kwargs: Any,
    ) -> None:
        check_keywords(memory, max_scratch_bytes, variant)
        super().__init__(*args, **kwargs)
        self.memory, self.max_scratch_bytes, self.variant = memory, max_scratch_bytes, variant

    def flatten_parameters(self) -> None:
        """Does nothing: the parameters are used where they lie."""

    def _forward(self, input: Any, hx: Any, lengths: _Lengths, resets: Tensor | None) -> Any:
        if isinstance(input, Proxy):  # `torch.fx` keeps `torch.nn`'s modules whole, and so must keep ours.
            path = input.tracer.path_of_module(self)  # type: ignore[attr-defined]
            keywords = {"lengths": lengths, "resets": resets}
            given = {name: value for name, value in keywords.items() if value is not None}
            return input.tracer.create_proxy("call_module", path, (input, hx), given)
        states = self._as_states(hx)
        weights = [getattr(self, name) for name in self._flat_weights_names]
        if self._falls_back(input, states, weights, lengths, resets):
            return super().forward(input, hx)
        y, final = self._run(input, states, weights, lengths, resets)
        return y, final if self.mode == "LSTM" else final[0]

    def _as_states(self, hx: Any) -> _States | None:
        if hx is None:
            return None
        if self.mode == "LSTM":
            if isinstance(hx, Tensor) or len(hx) != 2:
                raise RuntimeError("hx must be a pair of tensors, h and c")
            return tuple(hx)
        if not isinstance(hx, Tensor):
            raise RuntimeError(f"hx must be one tensor, got {type(hx).__name__}")
        return (hx,)

    def _falls_back(
        self,
        input: _Input,
        states: _States | None,
        weights: list[Tensor],
        lengths: _Lengths,
        resets: Tensor | None,
    ) -> bool:
        """Whether `torch.nn` runs the call. It cannot if the call uses what only our kernels have."""
        is_packed = isinstance(input, PackedSequence)
        x = input.data if is_packed else input
        reason = reason_to_fall_back((x, *(states or ()), *weights))
        if reason is None:
            return False
        keywords = {
            "lengths": lengths,
            "resets": resets,
            "max_scratch_bytes": self.max_scratch_bytes,
            "variant": self.variant,
        }
        needs = [name for name, value in keywords.items() if value is not None]
        if states and states[0].dtype == torch.float32 and weights[0].dtype.itemsize == 2:
            needs.append("an fp32 hx in a 16-bit module")
        # A trace would fix a packed batch's sizes. Otherwise it, like a subclass, may yet take the operator.
        if needs and (is_exporting_onnx() or (is_tracing() and is_packed) or x.is_complex()):
            raise RuntimeError(f"{needs[0]} needs caulk's kernels, which cannot take {reason} here")
        return not needs

    def _run(
        self,
        input: _Input,
        states: _States | None,
        weights: list[Tensor],
        lengths: _Lengths,
        resets: Tensor | None,
    ) -> tuple[_Input, _States]:
        network = Network(
            _CELLS[self.mode],
            int(self.input_size),
            self.hidden_size,
            int(self.proj_size),
            int(self.num_layers),
            bool(self.bidirectional),
            bool(self.bias),
        )
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("lengths cannot be given with a PackedSequence, which has its own")
            batch = packed_batch(input, resets)
            _check_state_shapes(network, states, batch.rows)
            states = _select_rows(states, input.sorted_indices)
            _check_state_shapes(network, states, batch.rows)
            y, final = self._run_batch(network, input.data, batch, states, weights)
            return input._replace(data=y), _select_rows(final, input.unsorted_indices) or ()

        check_tensors(input=input, resets=input if resets is None else resets)
        if input.dim() not in (2, 3):
            raise ValueError(
                f"{type(self).__name__}: Expected input to be 2D or 3D, got {input.dim()}D instead"
            )
        lengths = None if lengths is None else lengths_as_tensor(lengths)
        if input.dim() == 3:
            batch = padded_batch(input, self.batch_first, lengths, resets)
            _check_state_shapes(network, states, batch.rows)
            return self._run_batch(network, input, batch, states, weights)

        _check_state_shapes(network, states)
        x = input.unsqueeze(1)
        batch = padded_batch(
            x,
            False,
            None if lengths is None else lengths.reshape(-1),
            None if resets is None else resets.unsqueeze(-1),
        )
        y, final = self._run_batch(
            network, x, batch, states and tuple(state.unsqueeze(1) for state in states), weights
        )
        return y.squeeze(1), tuple(state.squeeze(1) for state in final)

    def _run_batch(
        self, network: Network, x: Tensor, batch: Batch, states: _States | None, weights: list[Tensor]
    ) -> tuple[Tensor, _States]:
        x, *weights = autocast(x, *weights)
        if states is not None and any(state.dtype != torch.float32 for state in states):
            states = tuple(autocast(*states))
        h, c = (*(states or ()), None, None)[:2]
        dropout = float(self.dropout) if self.training and network.layers > 1 else 0.0
        # Drawn on the device, so that each replay of a graph gets new ones from PyTorch's generator.
        row_keys = torch.randint(2**62, (batch.rows,), device=x.device) if dropout else None
        tensors = x, h, c, batch.lengths, batch.resets, batch.step_starts, row_keys, *weights
        # A trace must be the same with and without gradients, so there backward runs forward again.
        saves = needs_gradients(tensors) and not is_tracing() and not is_forward_mode()
        mode = self.memory if saves else "inference"
        options = RnnOptions(
            *network, bool(batch.batch_first), dropout, mode, self.max_scratch_bytes or 0, self.variant or ""
        )
        y, *final, _ = recurrence(options, *tensors)
        return y, tuple(final if network.cell == "lstm" else final[:1])


def _check_state_shapes(network: Network, states: _States | None, *rows: int) -> None:
    if states is None:
        return
    for index, (state, shape) in enumerate(zip(states, network.state_shapes(*rows), strict=True)):
        check_tensors(hx=state)
        if state.shape != shape:
            name = f"hidden[{index}]" if len(states) > 1 else "hidden"
            raise RuntimeError(f"Expected {name} size {shape}, got {list(state.shape)}")


def _select_rows(states: _States | None, order: Tensor | None) -> _States | None:
    if states is None or order is None:
        return states
    return tuple(state.index_select(1, order) for state in states)


class LSTM(_Recurrent, nn.LSTM):
    """`torch.nn.LSTM`, with three more keywords.

    Args:
        memory: "lean" keeps less for backward, which then recomputes the gates.
        max_scratch_bytes: A cap on the workspace of a call, met by working through time in chunks.
        variant: The name of the kernels to use, in place of the library's choice.
    """

    def forward(
        self,
        input: _Input,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: _Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[_Input, tuple[Tensor, Tensor]]:
        """As `torch.nn.LSTM.forward`.

        Args:
            lengths: Each row's steps, from 0 to T, in any order and on any device. Past them y is zero. One
                out of range is an error, but in a GPU's memory it makes its row's results NaN.
            resets: Of bool, laid out like the input without its last axis. True cuts a row before that
                step: the state that would cross the cut, in either direction, becomes zero. So at step 0 it
                zeroes a reverse direction's final state.
        """
        return self._forward(input, hx, lengths, resets)  # type: ignore[no-any-return]


class _WithOneState(_Recurrent):
    def forward(
        self,
        input: _Input,
        hx: Tensor | None = None,
        lengths: _Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[_Input, Tensor]:
        """As in `torch.nn`, with the keywords of `caulk.torch.LSTM.forward`."""
        return self._forward(input, hx, lengths, resets)  # type: ignore[no-any-return]


class GRU(_WithOneState, nn.GRU):
    """`torch.nn.GRU`, with the keywords of `caulk.torch.LSTM`."""


class RNN(_WithOneState, nn.RNN):
    """`torch.nn.RNN`, with the keywords of `caulk.torch.LSTM`."""


_REPLACEMENTS: dict[type, type[_Recurrent]] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}


def convert(
    model: _Model,
    *,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> _Model:
    """Turns each `torch.nn.LSTM`, `GRU` and `RNN` in a model into caulk's, in place, and returns the model.

    A module stays the same object, with its parameters, hooks and parametrizations. One of a subclass is left
    alone, since it may compute something else.
    """
    check_keywords(memory, max_scratch_bytes, variant)
    admit(_Recurrent)
    for module in model.modules():
        replacement = _REPLACEMENTS.get(parametrize.type_before_parametrizations(module))
        if replacement is None:
            continue
        if parametrize.is_parametrized(module):  # its class was made for it, and holds its properties
            replacement = type(type(module).__name__, (replacement,), dict(vars(type(module))))
        module.__class__ = replacement
        vars(module).update(memory=memory, max_scratch_bytes=max_scratch_bytes, variant=variant)
    return model
