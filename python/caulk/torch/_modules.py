"""The modules. They inherit their parameters from `torch.nn`'s, and read them afresh at each call."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.autograd.forward_ad import unpack_dual
from torch.fx.experimental.proxy_tensor import get_proxy_mode
from torch.nn.utils.rnn import PackedSequence

from .. import _core
from .._plans import RnnProblem, rnn_plan
from ._batch import Batch, packed_batch, padded_batch
from ._function import Recurrence, Setup, dense, run_forward, with_dense_rows

_BACKENDS = {"cpu": _core.BACKEND_CPU, "cuda": _core.BACKEND_CUDA}
_DTYPES = {
    torch.float32: _core.F32,
    torch.float16: _core.F16,
    torch.bfloat16: _core.BF16,
    torch.float64: _core.F64,
}
_CELLS = {
    "LSTM": _core.RNN_LSTM,
    "GRU": _core.RNN_GRU,
    "RNN_TANH": _core.RNN_TANH,
    "RNN_RELU": _core.RNN_RELU,
}
_GATES = {"LSTM": 4, "GRU": 3, "RNN_TANH": 1, "RNN_RELU": 1}
_TRAINING_MODES = {"fast": _core.RNN_TRAINING, "lean": _core.RNN_TRAINING_LEAN}

_Input = Tensor | PackedSequence
_Lengths = Tensor | Sequence[int] | None
_States = tuple[Tensor, ...]  # h, and an LSTM's c


class _Recurrent(nn.RNNBase):
    def __init__(
        self,
        *args: Any,
        memory: Literal["fast", "lean"] = "fast",
        max_scratch_bytes: int | None = None,
        variant: str | None = None,
        **kwargs: Any,
    ) -> None:
        if memory not in _TRAINING_MODES:
            raise ValueError(f"memory must be 'fast' or 'lean', got {memory!r}")
        if max_scratch_bytes is not None and not (
            isinstance(max_scratch_bytes, int) and 0 < max_scratch_bytes < 2**63
        ):
            raise ValueError(
                f"max_scratch_bytes must be a positive integer or None, got {max_scratch_bytes!r}"
            )
        super().__init__(*args, **kwargs)
        self.memory = memory
        self.max_scratch_bytes = max_scratch_bytes
        self.variant = variant

    def flatten_parameters(self) -> None:
        """Does nothing: the parameters are used where they lie."""

    # The compiler cannot see what an address keeps alive.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def _run(
        self, input: _Input, states: _States | None, lengths: _Lengths, resets: Tensor | None
    ) -> tuple[_Input, _States]:
        if isinstance(input, PackedSequence):
            if lengths is not None:
                raise ValueError("lengths cannot be given with a PackedSequence, which has its own")
            batch = packed_batch(input, resets)
            self._check_state_shapes(states, (batch.rows,))
            states = _select_rows(states, input.sorted_indices)
            self._check_state_shapes(states, (batch.rows,))
            y, final = self._run_batch(input.data, batch, states)
            return input._replace(data=y), _select_rows(final, input.unsorted_indices) or ()

        if input.dim() not in (2, 3):
            raise ValueError(
                f"{type(self).__name__}: Expected input to be 2D or 3D, got {input.dim()}D instead"
            )
        if lengths is not None:
            lengths = torch.as_tensor(lengths)
        if input.dim() == 3:
            batch = padded_batch(input, self.batch_first, lengths, resets)
            self._check_state_shapes(states, (batch.rows,))
            return self._run_batch(input, batch, states)

        self._check_state_shapes(states, ())
        x = input.unsqueeze(1)
        batch = padded_batch(
            x,
            False,
            None if lengths is None else lengths.reshape(-1),
            None if resets is None else resets.unsqueeze(-1),
        )
        y, final = self._run_batch(x, batch, states and tuple(state.unsqueeze(1) for state in states))
        return y.squeeze(1), tuple(state.squeeze(1) for state in final)

    def _run_batch(self, x: Tensor, batch: Batch, states: _States | None) -> tuple[Tensor, _States]:
        if x.device.type not in _BACKENDS:
            raise RuntimeError(f"input is on {x.device}, but caulk runs on {' and '.join(_BACKENDS)}")
        if x.shape[-1] != self.input_size:
            raise RuntimeError(
                f"input.size(-1) must be equal to input_size. Expected {self.input_size}, got {x.shape[-1]}"
            )
        x = with_dense_rows(_autocast(x))
        weights = list(self._weights_for(x))
        h, c = _states_for(x, states)
        tensors = [tensor for tensor in (x, h, c, *weights) if tensor is not None]
        _refuse_transforms(tensors)
        needs_gradients = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
        setup = self._set_up(x, batch, x.dtype if h is None else h.dtype, needs_gradients)
        if needs_gradients:
            y, h, c = Recurrence.apply(setup, x, h, c, *weights)  # type: ignore[no-untyped-call]
        else:
            y, h, c = run_forward(setup, x, h, c, weights)
        return y, tuple(state for state in (h, c) if state is not None)

    def _set_up(self, x: Tensor, batch: Batch, state_dtype: torch.dtype, needs_gradients: bool) -> Setup:
        problem = RnnProblem(
            backend=_BACKENDS[x.device.type],
            device=x.device.index or 0,
            cell=_CELLS[self.mode],
            dtype=_DTYPES[x.dtype],
            state_dtype=_DTYPES[state_dtype],
            mode=_TRAINING_MODES[self.memory] if needs_gradients else _core.RNN_INFERENCE,
            bidirectional=bool(self.bidirectional),
            bias=bool(self.bias),
            allow_tf32=x.is_cuda
            and x.dtype == torch.float32
            and torch.backends.cudnn.rnn.fp32_precision == "tf32",  # type: ignore[attr-defined]
            input_size=int(self.input_size),
            hidden_size=self.hidden_size,
            projection_size=int(self.proj_size),
            layers=int(self.num_layers),
            max_scratch_bytes=self.max_scratch_bytes or 0,
            variant=self.variant,
        )
        plan = rnn_plan(problem, batch.steps, batch.rows)
        dropout = self.dropout if self.training and self.num_layers > 1 else 0.0
        # Drawn on the device, so that each replay of a graph gets a new one from PyTorch's generator.
        seed = x.new_empty((), dtype=torch.int64).random_() if dropout else None
        h_shape, *c_shape = self._state_shapes((batch.rows,))
        width = self._directions() * h_shape[-1]
        return Setup(plan, batch, width, h_shape, c_shape[0] if c_shape else None, state_dtype, dropout, seed)

    def _directions(self) -> int:
        return 2 if self.bidirectional else 1

    def _state_shapes(self, rows: tuple[int, ...]) -> list[tuple[int, ...]]:
        widths = [self.proj_size or self.hidden_size] + [self.hidden_size] * (self.mode == "LSTM")
        return [(self.num_layers * self._directions(), *rows, width) for width in widths]

    def _check_state_shapes(self, states: _States | None, rows: tuple[int, ...]) -> None:
        if states is None:
            return
        for index, (state, shape) in enumerate(zip(states, self._state_shapes(rows), strict=True)):
            if state.shape != shape:
                name = f"hidden[{index}]" if len(states) > 1 else "hidden"
                raise RuntimeError(f"Expected {name} size {shape}, got {list(state.shape)}")

    def _weights_for(self, x: Tensor) -> Iterator[Tensor | None]:
        """In the order that `Recurrence` takes them."""
        rows, output = _GATES[self.mode] * self.hidden_size, self.proj_size or self.hidden_size
        for layer in range(self.num_layers):
            shapes = {
                "weight_ih": (rows, self._directions() * output if layer else self.input_size),
                "weight_hh": (rows, output),
                "bias_ih": (rows,) if self.bias else None,
                "bias_hh": (rows,) if self.bias else None,
                "weight_hr": (output, self.hidden_size) if self.proj_size else None,
            }
            for suffix in ("", "_reverse")[: self._directions()]:
                for kind, shape in shapes.items():
                    yield None if shape is None else self._weight_for(x, f"{kind}_l{layer}{suffix}", shape)

    def _weight_for(self, x: Tensor, name: str, shape: tuple[int, ...]) -> Tensor | None:
        weight = _autocast(getattr(self, name))
        if weight.device != x.device:
            raise RuntimeError(f"input is on {x.device}, but {name} is on {weight.device}")
        if weight.dtype != x.dtype or x.dtype not in _DTYPES:
            raise ValueError(
                f"input has dtype {x.dtype} and {name} {weight.dtype}, but they must be one floating type"
            )
        if weight.shape != shape:
            raise RuntimeError(f"{name} must have shape {shape}, got {tuple(weight.shape)}")
        return dense(weight)


def _refuse_transforms(tensors: Sequence[Tensor]) -> None:
    """These would not see the kernels run, and would go on without their part."""
    if torch.jit.is_tracing() or get_proxy_mode() is not None:  # type: ignore[attr-defined, no-untyped-call]
        raise NotImplementedError("caulk's recurrent modules cannot be traced")
    if any(unpack_dual(tensor).tangent is not None for tensor in tensors):  # type: ignore[no-untyped-call]
        raise NotImplementedError("caulk's recurrent modules have no forward-mode derivatives")


def _autocast(tensor: Tensor) -> Tensor:
    kind = tensor.device.type
    if (
        kind in _BACKENDS
        and torch.is_autocast_enabled(kind)
        and tensor.dtype in _DTYPES
        and tensor.dtype != torch.float64
    ):
        return tensor.to(torch.get_autocast_dtype(kind))
    return tensor


def _states_for(x: Tensor, states: _States | None) -> tuple[Tensor | None, Tensor | None]:
    """A 16-bit network may be given its states in fp32, and then returns them so."""
    if states is None:
        return None, None
    if any(state.dtype != torch.float32 for state in states):
        states = tuple(_autocast(state) for state in states)
    allowed = (x.dtype, torch.promote_types(x.dtype, torch.float32))
    for state in states:
        if state.device != x.device:
            raise RuntimeError(f"input is on {x.device}, but hx is on {state.device}")
        if state.dtype not in allowed or state.dtype != states[0].dtype:
            raise RuntimeError(
                f"input has dtype {x.dtype}, but hx has {', '.join(str(s.dtype) for s in states)}"
            )
    return dense(states[0]), dense(states[1]) if len(states) > 1 else None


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
        *,
        lengths: _Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[_Input, tuple[Tensor, Tensor]]:
        """As `torch.nn.LSTM.forward`.

        Args:
            lengths: Each row's steps, in any order and on any device, clamped to 0..T. Past them y is zero.
            resets: Of bool, laid out like the input without its last axis. True cuts a row before that
                step: the state that would cross the cut, in either direction, becomes zero. So at step 0 it
                zeroes a reverse direction's final state.
        """
        if hx is not None and (isinstance(hx, Tensor) or len(hx) != 2):
            raise RuntimeError("hx must be a pair of tensors, h and c")
        y, (h, c) = self._run(input, None if hx is None else tuple(hx), lengths, resets)
        return y, (h, c)


class _WithOneState(_Recurrent):
    def forward(
        self,
        input: _Input,
        hx: Tensor | None = None,
        *,
        lengths: _Lengths = None,
        resets: Tensor | None = None,
    ) -> tuple[_Input, Tensor]:
        """As in `torch.nn`, with the keywords of `caulk.torch.LSTM.forward`."""
        if hx is not None and not isinstance(hx, Tensor):
            raise RuntimeError(f"hx must be one tensor, got {type(hx).__name__}")
        y, (h,) = self._run(input, None if hx is None else (hx,), lengths, resets)
        return y, h


class GRU(_WithOneState, nn.GRU):
    """`torch.nn.GRU`, with the keywords of `caulk.torch.LSTM`."""


class RNN(_WithOneState, nn.RNN):
    """`torch.nn.RNN`, with the keywords of `caulk.torch.LSTM`."""
