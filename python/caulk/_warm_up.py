"""Has the driver take its memory for caulk now, and not in the middle of someone's work."""

from itertools import product

from . import _core
from ._network import CELLS, Network
from ._plans import CHOLESKY_TYPES, REAL_TYPES, CholeskyProblem, Site


def load_kernels(site: Site) -> None:
    """Planning opens the vendor's handle and loads a plan's kernels, so this plans one of each kind."""
    for dtype, n in product(CHOLESKY_TYPES.values(), range(1, 34)):
        _core.CholeskyPlan(*site, CholeskyProblem(dtype, n, 1)._asdict())
    # A tuned kernel serves a range of hidden sizes, and has a rival for batches that fill the device.
    tuned = list(product((32, 64, 96, 128, 192, 256, 384, 512), (1, 4096)))
    for cell, name in product(CELLS, REAL_TYPES):
        for hidden, rows in [*(tuned if name.endswith("16") else []), (1024, 1)]:
            network = Network(cell, hidden, hidden, 0, 1, False, True)
            _core.RnnPlan(*site, network.problem(name, name, "fast", False, 1, rows)._asdict())
