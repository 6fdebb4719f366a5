"""Equinox's cells."""

from typing import Any

from .._network import Weights
from ._layers import Entry, as_list, stacked


def from_equinox(cells: Any) -> Weights:
    """From an `LSTMCell` or a `GRUCell`, or a list of them that are stacked."""
    import numpy

    return stacked([[entry_of(cell, numpy)] for cell in as_list(cells)])


def entry_of(cell: Any, numpy: Any) -> Entry:
    import equinox

    if type(cell).__call__ is equinox.nn.LSTMCell.__call__:
        return Entry("lstm", cell.weight_ih, cell.weight_hh, cell.bias)
    if type(cell).__call__ is not equinox.nn.GRUCell.__call__:
        raise ValueError(f"caulk computes Equinox's LSTMCell and GRUCell, and not {type(cell).__name__}")
    bias_hh = None if cell.bias_n is None else numpy.pad(cell.bias_n, (2 * cell.hidden_size, 0))
    return Entry("gru", cell.weight_ih, cell.weight_hh, cell.bias, bias_hh)
