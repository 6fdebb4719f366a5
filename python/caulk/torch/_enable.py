"""Puts caulk's kernels before PyTorch's own, and takes them away again."""

from contextlib import ExitStack
from typing import Any

import torch
from torch import nn

from .._switch import Enabled, Switch
from . import _enable_linalg, _enable_rnn

# Another thread may be about to enter a kernel as it is removed, so the last ones are kept alive.
_last_kernels: list[object] = []


def _install(undo: ExitStack) -> None:
    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    undo.callback(library._destroy)
    kernels: list[object] = []
    for op, key, kernel, takes_keys in (*_enable_rnn.kernels(), *_enable_linalg.kernels()):
        op._dispatch_cache.clear()
        undo.callback(op._dispatch_cache.clear)
        library.impl(op, kernel, key, with_keyset=takes_keys)
        kernels.append(torch.library.get_kernel(op, key))
    _last_kernels[:] = [*_last_kernels[-len(kernels) :], *kernels]

    theirs = nn.RNNBase.extra_repr
    nn.RNNBase.extra_repr = lambda self: f"{theirs(self)}, kernels=caulk"  # type: ignore[method-assign]
    undo.callback(setattr, nn.RNNBase, "extra_repr", theirs)


_SWITCH = Switch(_install)


def enable() -> Enabled:
    """Sends the process's recurrent networks, factorisations and solves to caulk, where it is faster.

    It is a context manager too.
    """
    return _SWITCH.enable()


def disable() -> None:
    """Undoes `enable`."""
    _SWITCH.disable()
