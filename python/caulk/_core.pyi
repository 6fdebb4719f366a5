from collections.abc import Sequence
from typing import TypeAlias

from ._network import RnnCall

_Sequence: TypeAlias = tuple[int, int, int]  # address, step stride, batch stride
_Matrices: TypeAlias = tuple[int, int, int, int]  # address, and batch, row and column strides
_Pair: TypeAlias = tuple[int, int]
_Fields: TypeAlias = dict[str, int | str]

version: str
BACKEND_CPU: int
BACKEND_CUDA: int
BACKEND_HIP: int
MAX_THREADS: int
F32: int
F16: int
BF16: int
F64: int
C64: int
C128: int
RNN_LSTM: int
RNN_GRU: int
RNN_TANH: int
RNN_RELU: int
RNN_INFERENCE: int
RNN_TRAINING: int
RNN_TRAINING_LEAN: int
ACTIVATION_NONE: int
ACTIVATION_RELU: int
ACTIVATION_GELU_TANH: int
ACTIVATION_SILU: int
ACTIVATION_SIGMOID: int
ACTIVATION_TANH: int

class Error(RuntimeError): ...

def device_count(backend: int, /) -> int: ...
def address_and_strides(array: object, /) -> tuple[int, tuple[int, ...]]: ...
def xla_handlers() -> dict[tuple[str, str], dict[str, object]]: ...

class RnnPlan:
    def __init__(self, backend: int, device: int, threads: int, owner: str, fields: _Fields, /) -> None: ...
    @property
    def forward_workspace_bytes(self) -> int: ...
    @property
    def backward_workspace_bytes(self) -> int: ...
    @property
    def saved_row_bytes(self) -> int: ...
    def forward(self, call: RnnCall, y: _Sequence, initial: _Pair, final: _Pair, /) -> None: ...
    def backward(
        self,
        call: RnnCall,
        dy: _Sequence,
        d_final: _Pair,
        dx: _Sequence,
        d_initial: _Pair,
        d_weights: Sequence[int],
        /,
    ) -> None: ...

class CholeskyPlan:
    def __init__(self, backend: int, device: int, threads: int, owner: str, fields: _Fields, /) -> None: ...
    @property
    def variant(self) -> str: ...
    @property
    def workspace_bytes(self) -> int: ...
    def factor(
        self,
        stream: int,
        batch: int,
        a: _Matrices,
        lower: _Matrices,
        statuses: int,
        workspace: _Pair,
        symmetrize: bool = ...,
        jitters: int = ...,
        log_determinants: int = ...,
        right_sides: int = ...,
        b: _Matrices = ...,
        x: _Matrices = ...,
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

class GemmPlan:
    def __init__(self, backend: int, device: int, threads: int, owner: str, fields: _Fields, /) -> None: ...
    @property
    def variant(self) -> str: ...
    @property
    def workspace_bytes(self) -> int: ...
    def run(
        self,
        stream: int,
        alpha: float,
        beta: float,
        a: int,
        b: int,
        c: int,
        d: int,
        bias: int,
        workspace: _Pair,
        /,
    ) -> None: ...
