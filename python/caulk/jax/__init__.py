"""Recurrent networks, GEMM and Cholesky as JAX primitives, with all their memory in XLA's pool."""

from ._cholesky import cho_factor, cho_solve, cholesky, gaussian_log_density, solve_triangular, spd_solve
from ._enable import disable, enable
from ._gemm import gemm
from ._rnn import gru, lstm, rnn
from ._warm_up import warm_up
from ._weights import (
    get_num_params_in_gru,
    get_num_params_in_lstm,
    get_num_params_in_rnn,
    init_gru_weight,
    init_lstm_weight,
    init_rnn_weight,
    unpack_gru_weights,
    unpack_lstm_weights,
    unpack_rnn_weights,
)

__all__ = [
    "cho_factor",
    "cho_solve",
    "cholesky",
    "disable",
    "enable",
    "gaussian_log_density",
    "gemm",
    "get_num_params_in_gru",
    "get_num_params_in_lstm",
    "get_num_params_in_rnn",
    "gru",
    "init_gru_weight",
    "init_lstm_weight",
    "init_rnn_weight",
    "lstm",
    "rnn",
    "solve_triangular",
    "spd_solve",
    "unpack_gru_weights",
    "unpack_lstm_weights",
    "unpack_rnn_weights",
    "warm_up",
]
