"""A recurrent network's shapes and options, whichever framework holds its arrays."""

import math
import numbers
from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any, Literal, NamedTuple, TypeAlias

from . import _core
from ._shapes import REAL_TYPES
from ._sites import CPU

Memory: TypeAlias = Literal["fast", "lean"]
Norm: TypeAlias = Literal["sum", "apart"]

# The codes are those of caulk.h.
CELLS = {"lstm": 0, "gru": 1, "tanh": 2, "relu": 3}
MODES = {"inference": 0, "fast": 1, "lean": 2}
NORMS = {"": 0, "sum": 1, "apart": 2}
GATES = {"lstm": 4, "gru": 3, "tanh": 1, "relu": 1}
# Recurrent dropout numbers its layers and directions from here. docs/rnn.md has the rule.
FIRST_RECURRENT_MASK = 65536


class Network(NamedTuple):
    """All of a call but its arrays. The PyTorch operator's schema, and native/rnn.cpp, have this order."""

    cell: str
    input_size: int
    hidden_size: int
    projection_size: int
    layers: int
    bidirectional: bool
    bias: bool
    batch_first: bool = False
    dropout: float = 0.0
    mode: str = "inference"  # Or else it says what to save: "fast" or "lean".
    max_scratch_bytes: int = 0
    variant: str = ""
    strict: bool = False  # This rules out TF32, whatever the settings have become since forward ran.
    members: int = 0  # Under `vmap`, so many networks share the rows, and each weight has that axis first.
    recurrent_dropout: float = 0.0
    cell_clip: float = 0.0
    norm: str = ""
    norm_epsilon: float = 0.0
    cell_states: bool = False  # Each row of y then goes on with c, and so does its gradient.

    @property
    def directions(self) -> int:
        return 2 if self.bidirectional else 1

    @property
    def output_size(self) -> int:
        return self.directions * (self.projection_size or self.hidden_size)

    @property
    def y_size(self) -> int:
        return self.output_size + (self.directions * self.hidden_size if self.cell_states else 0)

    def suffixes(self) -> list[tuple[int, str]]:
        """Each direction of each layer, as its number and how its parameters' names end."""
        ways = ("", "_reverse")[: self.directions]
        return [(layer, f"l{layer}{way}") for layer in range(self.layers) for way in ways]

    def state_shapes(self, *rows: int) -> list[tuple[int, ...]]:
        """Of h, and of an LSTM's c."""
        entries = self.layers * self.directions
        h = (entries, *rows, self.projection_size or self.hidden_size)
        return [h, (entries, *rows, self.hidden_size)] if self.cell == "lstm" else [h]

    def attributes(self, dtype: str, state_dtype: str, steps: int, rows: int) -> dict[str, Any]:
        """For an XLA call, or to plan without arrays."""
        codes = {
            "cell": CELLS[self.cell],
            "mode": MODES[self.mode],
            "norm": NORMS[self.norm],
            "allow_tf32": not self.strict,
        }
        types = {"dtype": REAL_TYPES[dtype], "state_dtype": REAL_TYPES[state_dtype]}
        fields = {
            name: value for name, value in self._asdict().items() if name not in ("batch_first", "strict")
        }
        return {**fields, **codes, **types, "max_steps": steps, "max_batch": rows}

    def saved_row_bytes(self, dtype: str) -> int:
        """The same on every back end, so that it can be known without a device."""
        return _core.plan(
            "rnn",
            CPU,
            self._replace(max_scratch_bytes=0, variant="", members=0).attributes(dtype, dtype, 1, 1),
        )[3]


def weight_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """By the names, and in the order, of a `torch.nn` module's parameters."""
    rows = GATES[network.cell] * network.hidden_size
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, suffix in network.suffixes():
        shapes[f"weight_ih_{suffix}"] = (rows, network.output_size if layer else network.input_size)
        shapes[f"weight_hh_{suffix}"] = (rows, network.projection_size or network.hidden_size)
        if network.bias:
            shapes[f"bias_ih_{suffix}"] = shapes[f"bias_hh_{suffix}"] = (rows,)
        if network.projection_size:
            shapes[f"weight_hr_{suffix}"] = (network.projection_size, network.hidden_size)
    return shapes | norm_shapes(network)


def norm_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """What a layer-normalised LSTM has after all its other weights."""
    if not network.norm:
        return {}
    units = network.hidden_size
    sizes = {"gate_gain": 4 * units, "recurrent_gain": 4 * units, "cell_gain": units, "cell_bias": units}
    return {
        f"{stem}_{suffix}": (size,)
        for _, suffix in network.suffixes()
        for stem, size in sizes.items()
        if stem != "recurrent_gain" or network.norm == "apart"
    }


class Weights(dict[str, Any]):
    """Arrays by the names of a `torch.nn` module's parameters, and the cell that they are for."""

    def __init__(self, cell: str, arrays: Mapping[str, Any]) -> None:
        super().__init__(arrays)
        self.cell = cell


def network_of(weights: Mapping[str, Any], cell: str) -> Network:
    """From the names and the first matrix. The other shapes are checked natively."""
    if isinstance(weights, Weights) and weights.cell != cell:
        raise ValueError(f"the weights are for the cell {weights.cell!r}, not {cell!r}")
    first = weights.get("weight_ih_l0")
    if first is None or first.ndim != 2 or first.shape[0] % GATES[cell] != 0:
        raise ValueError(f"weights must have a weight_ih_l0 of shape [{GATES[cell]} H, I]")
    network = Network(
        cell,
        input_size=first.shape[1],
        hidden_size=first.shape[0] // GATES[cell],
        projection_size=len(weights.get("weight_hr_l0", ())),
        layers=next(layer for layer in count() if f"weight_ih_l{layer}" not in weights),
        bidirectional="weight_ih_l0_reverse" in weights,
        bias="bias_ih_l0" in weights,
    )
    if cell == "lstm" and "gate_gain_l0" in weights:
        network = network._replace(norm="apart" if "recurrent_gain_l0" in weights else "sum")
    if odd := sorted(weights.keys() ^ weight_shapes(network).keys()):
        raise ValueError(f"weights {'has an unexpected' if odd[0] in weights else 'lacks'} {odd[0]}")
    return network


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


def dropout_scale(probability: float) -> float:
    return 1 / (1 - probability) if probability < 1 else 0


def _is_real(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def checked_probability(name: str, value: Any) -> float:
    if not (_is_real(value) and 0 <= value <= 1):
        raise ValueError(f"{name} must be from 0 to 1, got {value!r}")
    return float(value)


def checked_clip(cell: str, cell_clip: Any) -> float:
    """As a network has it."""
    if cell_clip is None:
        return 0.0
    if not (_is_real(cell_clip) and cell_clip > 0):
        raise ValueError(f"cell_clip must be a positive number or None, got {cell_clip!r}")
    if cell != "lstm":
        raise ValueError("cell_clip is given, but only an LSTM has a c")
    return float(cell_clip)


def checked_norm(norm: object) -> str:
    if norm not in ("sum", "apart"):
        raise ValueError(f"norm must be 'sum' or 'apart', got {norm!r}")
    return str(norm)


def checked_epsilon(eps: Any) -> float:
    if not (_is_real(eps) and 0 < eps < math.inf):
        raise ValueError(f"eps must be a positive number, got {eps!r}")
    return float(eps)


def check_lengths(error: type[Exception], name: str, lengths: Sequence[int], steps: int) -> None:
    """For those that the host can read. A GPU gives NaN for such a row."""
    if lengths and not 0 <= min(lengths) <= max(lengths) <= steps:
        row = next(row for row, length in enumerate(lengths) if not 0 <= length <= steps)
        raise error(f"{name}[{row}] is {lengths[row]}, but must be from 0 to the number of steps, {steps}")


def plain_cell(nonlinearity: object) -> str:
    if nonlinearity not in ("tanh", "relu"):
        raise ValueError(f"nonlinearity must be 'tanh' or 'relu', got {nonlinearity!r}")
    return str(nonlinearity)


def plain_cell_of(weights: object, nonlinearity: object) -> str:
    if nonlinearity is not None:
        return plain_cell(nonlinearity)
    return "relu" if isinstance(weights, Weights) and weights.cell == "relu" else "tanh"
