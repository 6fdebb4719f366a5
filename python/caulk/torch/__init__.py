"""Modules and functions that take the place of PyTorch's, with all their memory in PyTorch's pool."""

from ._cholesky import (
    cholesky,
    cholesky_ex,
    cholesky_inverse,
    cholesky_solve,
    gaussian_log_density,
    solve_triangular,
    spd_solve,
)
from ._convert import convert, revert
from ._enable import disable, enable
from ._gemm import gemm
from ._layer_norm import LayerNormLSTM
from ._modules import GRU, LSTM, RNN
from ._warm_up import warm_up

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "LayerNormLSTM",
    "cholesky",
    "cholesky_ex",
    "cholesky_inverse",
    "cholesky_solve",
    "convert",
    "disable",
    "enable",
    "gaussian_log_density",
    "gemm",
    "revert",
    "solve_triangular",
    "spd_solve",
    "warm_up",
]
