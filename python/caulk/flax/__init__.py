"""Replacements for Flax's `RNN`, in `caulk.flax.linen` and `caulk.flax.nnx`."""

from importlib import import_module
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    """Either half of Flax can work under a JAX that the other cannot, so each is imported when asked for."""
    if name not in ("linen", "nnx"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module(f"{__name__}.{name}")
