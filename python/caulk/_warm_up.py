"""Has the driver take its memory for caulk now, and not in the middle of someone's work."""

from itertools import product

from . import _core
from ._network import CELLS, Network
from ._shapes import CHOLESKY_TYPES, REAL_TYPES
from ._sites import Site


def load_kernels(site: Site) -> None:
    """Planning opens the vendor's handle and loads a plan's kernels, so this plans one of each kind."""
    for dtype, n in product(CHOLESKY_TYPES.values(), range(1, 34)):
        _core.plan("cholesky", site, {"dtype": dtype, "n": n, "max_batch": 1})
    # A persistent kernel serves a range of hidden sizes, and has a rival for batches that fill the device.
    teams = list(product((32, 64, 96, 128, 192, 256, 384, 512), (1, 4096)))
    grid, stepwise = (528, 1), (8192, 1)
    for cell, (name, strict) in product(CELLS, [*product(REAL_TYPES, [True]), ("float32", False)]):
        for hidden, rows in [stepwise] if name == "float64" else [*teams, grid, stepwise]:
            network = Network(cell, hidden, hidden, 0, 1, False, True, mode="fast", strict=strict)
            _core.plan("rnn", site, network.attributes(name, name, 1, rows))
