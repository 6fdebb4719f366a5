from collections.abc import Sequence
from typing import TypeAlias

_Sequence: TypeAlias = tuple[int, int, int]  # address, step stride, batch stride
_Matrices: TypeAlias = tuple[int, int, int, int]  # address, and batch, row and column strides
_Pair: TypeAlias = tuple[int, int]

version: str
BACKEND_CPU: int
BACKEND_CUDA: int
F32: int
F16: int
BF16: int
F64: int
RNN_LSTM: int
RNN_GRU: int
RNN_TANH: int
RNN_RELU: int
RNN_INFERENCE: int
RNN_TRAINING: int
RNN_TRAINING_LEAN: int

class Error(RuntimeError): ...

class Context:
    def __init__(self, backend: int, device: int) -> None: ...

class RnnCall:
    def __init__(
        self,
        *,
        stream: int,
        steps: int,
        batch: int,
        weights: Sequence[Sequence[int]],
        x: _Sequence,
        lengths: int,
        resets: _Sequence,
        packing: _Pair,
        dropout: float,
        seed: int,
        saved: _Pair,
        workspace: _Pair,
    ) -> None: ...

class RnnPlan:
    def __init__(
        self,
        context: Context,
        *,
        cell: int,
        dtype: int,
        state_dtype: int,
        mode: int,
        bidirectional: bool,
        bias: bool,
        allow_tf32: bool,
        input_size: int,
        hidden_size: int,
        projection_size: int,
        layers: int,
        max_steps: int,
        max_batch: int,
        max_scratch_bytes: int,
        variant: str | None,
    ) -> None: ...
    @property
    def variant(self) -> str: ...
    @property
    def forward_workspace_bytes(self) -> int: ...
    @property
    def backward_workspace_bytes(self) -> int: ...
    @property
    def saved_row_bytes(self) -> int: ...
    def forward(self, call: RnnCall, y: _Sequence, initial: _Pair, final: _Pair) -> None: ...
    def backward(
        self,
        call: RnnCall,
        dy: _Sequence,
        d_final: _Pair,
        dx: _Sequence,
        d_initial: _Pair,
        d_weights: Sequence[Sequence[int]],
    ) -> None: ...

class CholeskyPlan:
    def __init__(
        self, context: Context, *, dtype: int, n: int, max_batch: int, variant: str | None
    ) -> None: ...
    @property
    def variant(self) -> str: ...
    @property
    def workspace_bytes(self) -> int: ...
    def factor(
        self, stream: int, batch: int, a: _Matrices, lower: _Matrices, statuses: int, workspace: _Pair, /
    ) -> None: ...
    def solve(
        self,
        stream: int,
        batch: int,
        lower: _Matrices,
        right_sides: int,
        b: _Matrices,
        x: _Matrices,
        workspace: _Pair,
        /,
    ) -> None: ...
