"""Sends `jax.experimental.rnn.lstm`, and JAX's factorisations and solves, to caulk."""

import inspect
from contextlib import ExitStack
from functools import wraps
from importlib import import_module
from typing import Any

import jax.numpy as jnp

from .._switch import TALLY, Enabled, Switch
from . import _enable_linalg
from ._rnn import lstm

_SIGNATURE = inspect.signature(lstm)


def _install(undo: ExitStack) -> None:
    module: Any = import_module("jax.experimental.rnn")
    theirs = module.lstm

    @wraps(theirs, updated=())
    def either(*arguments: Any, **keywords: Any) -> Any:
        given = _SIGNATURE.bind(*arguments, **keywords).arguments
        reason = "its dropout has no key" if given["dropout"] else None
        if TALLY.is_on:
            sizes = f"{given['input_size']}, {given['hidden_size']}, layers={given['num_layers']}"
            TALLY.add(f"jax.experimental.rnn.lstm({sizes}) in {jnp.result_type(given['x'])}", reason)
        return (theirs if reason else lstm)(*arguments, **keywords)

    module.lstm = either
    undo.callback(setattr, module, "lstm", theirs)
    _enable_linalg.install(undo)


_SWITCH = Switch(_install)


def enable() -> Enabled:
    """Makes `jax.experimental.rnn.lstm` caulk's, and factorisations and solves too where caulk is faster.

    It is also a context manager. It does not reach an `lstm` that was imported by name earlier, nor what has
    been compiled already.
    """
    return _SWITCH.enable()


def disable() -> None:
    """Undoes `enable`."""
    _SWITCH.disable()
