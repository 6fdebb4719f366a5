"""Recurrent networks, GEMM and batched Cholesky on CPUs and GPUs, in memory that the caller owns.

The functions here take NumPy and CuPy arrays. `caulk.torch` and `caulk.jax` have them with gradients.
"""

from . import weights
from ._core import Error
from ._core import version as __version__
from ._plain_linalg import (
    cholesky,
    cholesky_inverse,
    cholesky_solve,
    gaussian_log_density,
    gemm,
    solve_triangular,
    spd_solve,
    warm_up,
)
from ._plain_rnn import gru, lstm, rnn
from ._streamer import Streamer

__all__ = [
    "Error",
    "Streamer",
    "__version__",
    "cholesky",
    "cholesky_inverse",
    "cholesky_solve",
    "gaussian_log_density",
    "gemm",
    "gru",
    "lstm",
    "rnn",
    "solve_triangular",
    "spd_solve",
    "warm_up",
    "weights",
]
