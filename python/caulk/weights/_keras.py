"""Keras's layers."""

from typing import Any

from .._network import Weights
from ._layers import Entry, as_list, refuse, stacked

_CELLS = {"LSTMCell": "lstm", "GRUCell": "gru", "SimpleRNNCell": "tanh"}
_IDLE_IN_INFERENCE = ("InputLayer", "Dropout", "SpatialDropout1D")


def from_keras(layers: Any) -> Weights:
    """From a built LSTM, GRU, SimpleRNN, RNN, cell or Bidirectional, or a list or Sequential of them."""
    return stacked(_layers_of(layers))


def _layers_of(given: Any) -> list[list[Entry]]:
    found: list[list[Entry]] = []
    for layer in as_list(given):
        kind = type(layer).__name__
        if kind == "Sequential":
            found += _layers_of(list(layer.layers))
        elif kind == "Bidirectional":
            if layer.merge_mode != "concat":
                refuse(layer.name, f"merge_mode={layer.merge_mode!r}")
            found.append([*_cells_of(layer.forward_layer, False), *_cells_of(layer.backward_layer, True)])
            if len(found[-1]) != 2:
                refuse(layer.name, "stacked cells in each direction")
        elif kind not in _IDLE_IN_INFERENCE:
            found += [[entry] for entry in _cells_of(layer, False)]
    return found


def _cells_of(layer: Any, goes_backwards: bool) -> list[Entry]:
    if getattr(layer, "go_backwards", False) != goes_backwards:
        refuse(layer.name, f"go_backwards={layer.go_backwards}")
    cell = layer.cell if type(layer).__name__ in ("LSTM", "GRU", "SimpleRNN", "RNN") else layer
    cells = cell.cells if type(cell).__name__ == "StackedRNNCells" else [cell]
    return [_entry(each, getattr(layer, "name", "the layer")) for each in cells]


def _entry(given: Any, name: str) -> Entry:
    cell = _CELLS.get(type(given).__name__)
    if cell is None:
        raise ValueError(
            f"{name} is a {type(given).__name__}, which caulk does not compute. Give its recurrent layers"
        )
    if not given.built:
        raise ValueError(f"{name} has no weights yet. Build it, or load them")
    settings = given.get_config()
    if cell == "tanh" and settings["activation"] == "relu":
        cell = "relu"
    for option, ours in {
        "activation": "tanh",
        "recurrent_activation": "sigmoid",
        "reset_after": True,
    }.items():
        if settings.get(option, ours) != ours and cell != "relu":
            refuse(name, f"{option}={settings[option]!r}")
    kernel, recurrent, *bias = given.get_weights()
    if cell != "gru":
        return Entry(cell, kernel.T, recurrent.T, *bias)
    return Entry(cell, kernel.T, recurrent.T, *(bias[0] if bias else ())).reordered([1, 0, 2])
