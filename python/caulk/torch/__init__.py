"""Recurrent modules that take the place of `torch.nn`'s, with all their memory in PyTorch's pool."""

from ._modules import GRU, LSTM, RNN

__all__ = ["GRU", "LSTM", "RNN"]
