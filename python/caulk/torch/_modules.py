"""The modules. They are subclasses of `torch.nn`'s, and read their parameters afresh at each call."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.fx import Proxy
from torch.nn.utils import parametrize
from torch.nn.utils.rnn import PackedSequence

from .._network import Memory, Network, check_keywords, checked_clip, checked_probability
from ._batch import Batch, lengths_as_tensor, marks_of, packed_batch, padded_batch
from ._dynamo import admit
from ._fallback import is_exporting_onnx, reason_to_fall_back
from ._operator import is_direct, is_forward_mode, is_tracing, needs_gradients, will_need_gradients
from ._rnn import recurrence
from ._tensors import autocast, check_tensors

CELLS = {"LSTM": "lstm", "GRU": "gru", "RNN_TANH": "tanh", "RNN_RELU": "relu"}
_KEYWORDS = {"memory": "fast", "max_scratch_bytes": None, "variant": None}
_FORMS = {"recurrent_dropout": 0.0, "cell_clip": None}  # These change what a module computes.

_Input = Tensor | PackedSequence
_Lengths = Tensor | Sequence[int] | None
_States = tuple[Tensor, ...]  # They are h and an LSTM's c, or none.


class _Recurrent(nn.RNNBase):
    """It comes before one of `torch.nn`'s three among a class's bases."""

    # A module that was converted has only these.
    recurrent_dropout: float = 0.0
    cell_clip: float | None = None

    def __new__(cls, *_: Any, **__: Any) -> Any:
        admit(_Recurrent)
        return super().__new__(cls)

    def __init__(
        self,
        *args: Any,
        memory: Memory = "fast",
        max_scratch_bytes: int | None = None,
        variant: str | None = None,
        recurrent_dropout: float = 0.0,
        cell_clip: float | None = None,
        **kwargs: Any,
    ) -> None:
        check_keywords(memory, max_scratch_bytes, variant)
        super().__init__(*args, **kwargs)
        self.memory, self.max_scratch_bytes, self.variant = memory, max_scratch_bytes, variant
        self.recurrent_dropout = checked_probability("recurrent_dropout", recurrent_dropout)
        self.cell_clip = checked_clip(CELLS[self.mode], cell_clip) or None

    def _own_forms(self) -> list[str]:
        """The names of its options that `torch.nn`'s module could not compute."""
        return [name for name in _FORMS if getattr(self, name)]

    def flatten_parameters(self) -> None:
        """Does nothing: the parameters are used where they lie."""

    def extra_repr(self) -> str:
        chosen = (
            f", {name}={getattr(self, name)!r}"
            for name, usual in (_FORMS | _KEYWORDS).items()
            if getattr(self, name) != usual
        )
        return super().extra_repr().removesuffix(", kernels=caulk") + "".join(chosen) + ", kernels=caulk"

    def __prepare_scriptable__(self) -> nn.Module:
        """TorchScript takes `torch.nn`'s module in place of ours, with the same parameters."""
        if forms := self._own_forms():
            raise RuntimeError(f"{forms[0]} needs caulk's kernels, which cannot take TorchScript")
        is_ours = parametrize.type_before_parametrizations(self) in (LSTM, GRU, RNN)
        return as_pytorchs(copy.copy(self)) if is_ours else self

    def _forward(
        self,
        input: Any,
        hx: Any,
        lengths: _Lengths,
        resets: Tensor | None,
        mask: Tensor | None,
        cell_states: bool = False,
    ) -> Any:
        if isinstance(input, Proxy):  # `torch.fx` keeps `torch.nn`'s modules whole, and so must keep ours.
            path = input.tracer.path_of_module(self)  # type: ignore[attr-defined]
            given = _given(lengths, resets, mask, cell_states)
            return input.tracer.create_proxy("call_module", path, (input, hx), given)
        states, weights = () if hx is None else self._as_states(hx), self._weights()
        h, c = (*states, None, None)[:2]
        tensors = input, h, c, None, None, None, None, *weights
        if (
            lengths is None
            and resets is None
            and mask is None
            and not cell_states
            and self._is_ordinary(tensors, states)
        ):
            network = self._network(bool(self.batch_first), needs_gradients(tensors))
            if states:
                _check_state_shapes(network, states, input.shape[0 if network.batch_first else 1])
            y, h, c, _ = recurrence.directly(network, tensors)
            return y, h if c is None else (h, c)
        if self._falls_back(input, states, weights, _given(lengths, resets, mask, cell_states)):
            return super().forward(input, hx)

        is_packed = isinstance(input, PackedSequence)
        x = input.data if is_packed else input
        check_tensors(input=x)
        for state in states:
            check_tensors(hx=state)
        # A trace must be the same with and without gradients, so there backward runs forward again.
        saves = will_need_gradients((x, *weights, *states)) and not is_tracing() and not is_forward_mode()
        network = self._network(x.dim() == 3 and bool(self.batch_first), saves, bool(cell_states))
        if not is_packed and x.dim() not in (2, 3):
            raise ValueError(f"{type(self).__name__}: Expected input to be 2D or 3D, got {x.dim()}D instead")
        run = _run_packed if is_packed else _run_padded
        y, final = run(network, input, states, weights, lengths, marks_of(x, resets, mask))
        parts = (
            (y[..., : network.output_size].contiguous(), y[..., network.output_size :].contiguous())
            if cell_states
            else (y,)
        )
        y, *cells = (input._replace(data=part) for part in parts) if is_packed else parts
        return y, final if self.mode == "LSTM" else final[0], *cells

    def _is_ordinary(self, tensors: tuple[Any, ...], states: _States) -> bool:
        """Whether the kernels take the call as it stands, with nothing to cast, draw or rearrange."""
        x = tensors[0]
        return (
            is_direct(tensors)
            and x is not None
            and x.dim() == 3
            and x.is_floating_point()
            and x.numel() > 0
            and not (states and (states[0] is None or states[-1] is None))
            and not (self.training and (self.dropout or self.recurrent_dropout))
            and not torch._C._is_any_autocast_enabled()
        )

    def _weights(self) -> list[Any]:
        """Those that are parameters are looked up directly, which is ten times as fast as `getattr`."""
        names, stored = self._flat_weights_names, self._parameters
        if torch.compiler.is_compiling() or not vars(self).keys().isdisjoint(names):
            return [getattr(self, name) for name in names]
        return [stored[name] if name in stored else getattr(self, name) for name in names]

    def _network(self, batch_first: bool, saves: bool, cell_states: bool = False) -> Network:
        return Network(
            CELLS[self.mode],
            int(self.input_size),
            self.hidden_size,
            int(self.proj_size),
            int(self.num_layers),
            bool(self.bidirectional),
            bool(self.bias),
            batch_first,
            float(self.dropout) if self.training and self.num_layers > 1 else 0.0,
            self.memory if saves else "inference",
            self.max_scratch_bytes or 0,
            self.variant or "",
            False,
            0,
            float(self.recurrent_dropout) if self.training else 0.0,
            float(self.cell_clip or 0),
            "",
            0.0,
            cell_states,
        )

    def _as_states(self, hx: Any) -> _States:
        if self.mode == "LSTM":
            if isinstance(hx, Tensor) or len(hx) != 2:
                raise RuntimeError("hx must be a pair of tensors, h and c")
            return tuple(hx)
        if not isinstance(hx, Tensor):
            raise RuntimeError(f"hx must be one tensor, got {type(hx).__name__}")
        return (hx,)

    def _falls_back(
        self, input: _Input, states: _States, weights: list[Tensor], given: dict[str, Any]
    ) -> bool:
        """Whether `torch.nn` runs the call. It cannot if the call uses what only our kernels have."""
        is_packed = isinstance(input, PackedSequence)
        x: Any = input.data if is_packed else input
        tensors = x, *states, *weights
        reason = (
            None
            if is_direct(tensors) and x is not None and not x.is_complex()
            else reason_to_fall_back(tensors)
        )
        if reason is None:
            return False
        needs = [*given, *self._own_forms()]
        needs += [name for name in ("max_scratch_bytes", "variant") if getattr(self, name) is not None]
        if states and states[0].dtype == torch.float32 and weights[0].dtype.itemsize == 2:
            needs.append("an fp32 hx in a 16-bit module")
        # A trace would fix a packed batch's sizes. Otherwise it, like a subclass, may yet take the operator.
        if needs and (is_exporting_onnx() or (is_tracing() and is_packed) or x.is_complex()):
            raise RuntimeError(f"{needs[0]} needs caulk's kernels, which cannot take {reason} here")
        return not needs


def _given(lengths: _Lengths, resets: Any, mask: Any, cell_states: bool) -> dict[str, Any]:
    keywords = {"lengths": lengths, "resets": resets, "mask": mask, "return_cell_states": cell_states or None}
    return {name: value for name, value in keywords.items() if value is not None}


def _run_packed(
    network: Network,
    input: PackedSequence,
    states: _States,
    weights: list[Tensor],
    lengths: _Lengths,
    marks: Tensor | None,
) -> tuple[Tensor, _States]:
    if lengths is not None:
        raise ValueError("lengths cannot be given with a PackedSequence, which has its own")
    batch = packed_batch(input.data, input.batch_sizes, marks)
    _check_state_shapes(network, states, batch.rows)
    y, final = _run(network, input.data, batch, _select_rows(states, input.sorted_indices), weights)
    return y, _select_rows(final, input.unsorted_indices)


def _run_padded(
    network: Network, x: Tensor, states: _States, weights: list[Tensor], lengths: Any, marks: Tensor | None
) -> tuple[Tensor, _States]:
    lengths = None if lengths is None else lengths_as_tensor(lengths)
    if x.dim() == 3:
        return _run(network, x, padded_batch(x, network.batch_first, lengths, marks), states, weights)
    _check_state_shapes(network, states)
    x, states = x.unsqueeze(1), tuple(state.unsqueeze(1) for state in states)
    lengths, marks = (
        None if lengths is None else lengths.reshape(-1),
        None if marks is None else marks.unsqueeze(1),
    )
    y, final = _run(network, x, padded_batch(x, False, lengths, marks), states, weights)
    return y.squeeze(1), tuple(state.squeeze(1) for state in final)


def _run(
    network: Network, x: Tensor, batch: Batch, states: _States, weights: list[Tensor]
) -> tuple[Tensor, _States]:
    rows, lengths, marks, step_starts = batch
    _check_state_shapes(network, states, rows)
    if torch._C._is_any_autocast_enabled():
        x, *weights = autocast(x, *weights)
        states = states if all(state.dtype == torch.float32 for state in states) else tuple(autocast(*states))
    h, c = (*states, None, None)[:2]
    # Drawn on the device, so that each replay of a graph gets new ones from PyTorch's generator.
    row_keys = (
        torch.randint(2**62, (rows,), device=x.device)
        if network.dropout or network.recurrent_dropout
        else None
    )
    y, h, c, _ = recurrence(network, x, h, c, lengths, marks, step_starts, row_keys, *weights)
    return y, (h, c) if network.cell == "lstm" else (h,)


def _check_state_shapes(network: Network, states: _States, *rows: int) -> None:
    for index, shape in enumerate(network.state_shapes(*rows) if states else ()):
        if states[index].shape != shape:
            name = f"hidden[{index}]" if len(states) > 1 else "hidden"
            raise RuntimeError(f"Expected {name} size {shape}, got {list(states[index].shape)}")


def _select_rows(states: _States, order: Tensor | None) -> _States:
    return states if order is None else tuple(state.index_select(1, order) for state in states)


class LSTM(_Recurrent, nn.LSTM):
    """`torch.nn.LSTM`, with more keywords.

    Args:
        recurrent_dropout: In training, the probability that a unit of h is dropped on its way into the
            recurrent product. A row has one mask for each layer and direction, the same at every step.
        cell_clip: Each new c is kept within plus and minus this.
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
        mask: Tensor | None = None,
        return_cell_states: bool = False,
    ) -> Any:
        """As `torch.nn.LSTM.forward`.

        Args:
            lengths: Each row's steps, from 0 to T, in any order and on any device. Past them y is zero. One
                out of range is an error, but in a GPU's memory it makes its row's results NaN.
            resets: Of bool, laid out like the input without its last axis. True cuts a row before that
                step: the state that would cross the cut, in either direction, becomes zero. So at step 0 it
                zeroes a reverse direction's final state.
            mask: Laid out like `resets`. False skips a step: its input is ignored, its y is zero, and the
                state is kept.
            return_cell_states: Gives a third result, laid out like y: the last layer's c at every step.
        """
        return self._forward(input, hx, lengths, resets, mask, return_cell_states)


class _WithOneState(_Recurrent):
    def forward(
        self,
        input: _Input,
        hx: Tensor | None = None,
        lengths: _Lengths = None,
        resets: Tensor | None = None,
        mask: Tensor | None = None,
    ) -> tuple[_Input, Tensor]:
        """As in `torch.nn`, with the keywords of `caulk.torch.LSTM.forward`."""
        return self._forward(input, hx, lengths, resets, mask)  # type: ignore[no-any-return]


class GRU(_WithOneState, nn.GRU):
    """`torch.nn.GRU`, with the keywords of `caulk.torch.LSTM`."""


class RNN(_WithOneState, nn.RNN):
    """`torch.nn.RNN`, with the keywords of `caulk.torch.LSTM`."""


def change_class(module: nn.Module, kind: type) -> None:
    if parametrize.is_parametrized(module):  # Its class was made for it, and holds its properties.
        kind = type(type(module).__name__, (kind,), dict(vars(type(module))))
    module.__class__ = kind


def as_pytorchs(module: _Recurrent) -> nn.Module:
    """Changes it in place."""
    change_class(module, {"LSTM": nn.LSTM, "GRU": nn.GRU}.get(module.mode, nn.RNN))
    for name in _KEYWORDS | _FORMS:
        vars(module).pop(name, None)
    module._init_flat_weights()
    return module
