"""A recurrent network's shapes and options, whichever framework holds its arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias

from . import _core
from ._plans import CPU, KEPT_PLANS, REAL_TYPES, RnnProblem, rnn_plan

Memory: TypeAlias = Literal["fast", "lean"]

CELLS = {"lstm": _core.RNN_LSTM, "gru": _core.RNN_GRU, "tanh": _core.RNN_TANH, "relu": _core.RNN_RELU}
GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
MODES = {"inference": _core.RNN_INFERENCE, "fast": _core.RNN_TRAINING, "lean": _core.RNN_TRAINING_LEAN}


class Network(NamedTuple):
    cell: str
    input_size: int
    hidden_size: int
    projection_size: int
    layers: int
    bidirectional: bool
    bias: bool

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def output_size(self) -> int:
        return self.directions * (self.projection_size or self.hidden_size)

    def state_shapes(self, *rows: int) -> list[tuple[int, ...]]:
        """Of h, and of an LSTM's c."""
        entries = self.layers * self.directions
        h = (entries, *rows, self.projection_size or self.hidden_size)
        return [h, (entries, *rows, self.hidden_size)] if self.cell == "lstm" else [h]

    def problem(
        self,
        dtype: str,
        state_dtype: str,
        mode: str,
        allow_tf32: bool,
        steps: int,
        rows: int,
        cap: int = 0,
        variant: str = "",
    ) -> RnnProblem:
        types = REAL_TYPES[dtype], REAL_TYPES[state_dtype]
        return RnnProblem(
            CELLS[self.cell], *self[1:], *types, MODES[mode], allow_tf32, steps, rows, cap, variant
        )

    def saved_row_bytes(self, dtype: str, mode: str) -> int:
        """The same on every back end, so that it can be known without a device."""
        return rnn_plan(CPU, self.problem(dtype, dtype, mode, False, 1, 1)).saved_row_bytes


@lru_cache(KEPT_PLANS)
def weight_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """By the names, and in the order, of a `torch.nn` module's parameters."""
    rows = GATES[network.cell] * network.hidden_size
    shapes: dict[str, tuple[int, ...]] = {}
    for layer in range(network.layers):
        for suffix in (f"l{layer}", f"l{layer}_reverse")[: network.directions]:
            shapes[f"weight_ih_{suffix}"] = (rows, network.output_size if layer else network.input_size)
            shapes[f"weight_hh_{suffix}"] = (rows, network.projection_size or network.hidden_size)
            if network.bias:
                shapes[f"bias_ih_{suffix}"] = shapes[f"bias_hh_{suffix}"] = (rows,)
            if network.projection_size:
                shapes[f"weight_hr_{suffix}"] = (network.projection_size, network.hidden_size)
    return shapes


def state_types(dtype: str) -> tuple[str, ...]:
    """A 16-bit network may be given its states in fp32, and then returns them so."""
    return (dtype,) if dtype in ("float32", "float64") else (dtype, "float32")


def check_keywords(memory: object, max_scratch_bytes: object, variant: object) -> None:
    if memory not in ("fast", "lean"):
        raise ValueError(f"memory must be 'fast' or 'lean', got {memory!r}")
    if max_scratch_bytes is not None and not (
        isinstance(max_scratch_bytes, int) and 0 < max_scratch_bytes < 2**63
    ):
        raise ValueError(f"max_scratch_bytes must be a positive integer or None, got {max_scratch_bytes!r}")
    if variant is not None and not isinstance(variant, str):
        raise ValueError(f"variant must be a name or None, got {variant!r}")


def check_lengths(error: type[Exception], name: str, lengths: Sequence[int], steps: int) -> None:
    """For those that the host can read. A GPU gives NaN for such a row."""
    if lengths and not 0 <= min(lengths) <= max(lengths) <= steps:
        row = next(row for row, length in enumerate(lengths) if not 0 <= length <= steps)
        raise error(f"{name}[{row}] is {lengths[row]}, but must be from 0 to the number of steps, {steps}")


def plain_cell(nonlinearity: object) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return str(nonlinearity)


class RnnCall(NamedTuple):
    """What forward and backward are both given. An array that is absent has address 0."""

    stream: int
    steps: int
    rows: int
    weights: list[int]
    x: tuple[int, int, int]  # address, step stride, row stride
    lengths: int
    resets: tuple[int, int, int]
    packing: tuple[int, int]  # the address of the steps' starts, and the rows of x; or both 0
    dropout: float
    row_keys: int
    saved: tuple[int, int]  # address, bytes
    workspace: tuple[int, int]
