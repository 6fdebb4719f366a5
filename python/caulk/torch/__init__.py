"""Modules and functions that take the place of PyTorch's, with all their memory in PyTorch's pool."""

from ._cholesky import cholesky, cholesky_ex, cholesky_solve, spd_solve
from ._convert import convert, revert
from ._enable import disable, enable
from ._gemm import gemm
from ._modules import GRU, LSTM, RNN
from ._warm_up import warm_up

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "cholesky",
    "cholesky_ex",
    "cholesky_solve",
    "convert",
    "disable",
    "enable",
    "gemm",
    "revert",
    "spd_solve",
    "warm_up",
]
