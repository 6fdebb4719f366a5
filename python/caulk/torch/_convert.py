"""Changes the class of a model's recurrent modules, either way, or takes out their weights."""

import warnings
from typing import TypeVar

import torch
from torch import nn
from torch.ao.nn.quantized import dynamic
from torch.nn.utils import parametrize, prune
from torch.nn.utils.spectral_norm import SpectralNorm
from torch.nn.utils.weight_norm import WeightNorm

from .._network import Memory, Weights, check_keywords
from ._dynamo import admit
from ._modules import CELLS, GRU, LSTM, RNN, _Recurrent, as_pytorchs, change_class

_Model = TypeVar("_Model", bound=nn.Module)
_OURS: dict[type, type] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}
_BY_ENABLE = "caulk.torch.enable() reaches it"


def convert(
    model: _Model,
    *,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> _Model:
    """Turns each `torch.nn.LSTM`, `GRU` and `RNN` in a model into caulk's, in place, and returns the model.

    A module stays the same object, with its parameters, hooks and parametrizations. One warning names the
    recurrent layers that are left alone.
    """
    check_keywords(memory, max_scratch_bytes, variant)
    admit(_Recurrent)
    modules = list(model.named_modules())
    _warn("convert", [(name, module, _why_left(module)) for name, module in modules])
    for _, module in modules:
        if (ours := _OURS.get(parametrize.type_before_parametrizations(module))) is not None:
            change_class(module, ours)
            vars(module).update(memory=memory, max_scratch_bytes=max_scratch_bytes, variant=variant)
    return model


def revert(model: _Model) -> _Model:
    """Turns each of caulk's modules in a model into `torch.nn`'s, in place, and returns the model."""
    ours = [(name, module) for name, module in model.named_modules() if isinstance(module, _Recurrent)]
    _warn("revert", [(name, module, _why_kept(module)) for name, module in ours])
    for _, module in ours:
        if _why_kept(module) is None:
            as_pytorchs(module)
    return model


def weights_of(module: nn.Module) -> Weights:
    """Those that its next call would use, after any pruning or parametrization."""
    if isinstance(module, nn.RNNBase):
        cell, names = CELLS[module.mode], [*module._flat_weights_names, *getattr(module, "_norm_names", ())]
    elif isinstance(module, nn.RNNCellBase):
        cell = getattr(module, "nonlinearity", "lstm" if isinstance(module, nn.LSTMCell) else "gru")
        names = ["weight_ih", "weight_hh", "bias_ih", "bias_hh"][: 4 if module.bias else 2]
    else:
        raise TypeError(f"the module must be an LSTM, GRU, RNN or a cell of one, got {type(module).__name__}")
    for hook in module._forward_pre_hooks.values():
        if isinstance(hook, prune.BasePruningMethod | WeightNorm | SpectralNorm):
            hook(module, ())
    return Weights(cell, {name: getattr(module, name).detach() for name in names})


def _why_left(module: nn.Module) -> str | None:
    if isinstance(module, _Recurrent) or parametrize.type_before_parametrizations(module) in _OURS:
        return None
    if isinstance(module, nn.RNNBase):
        return f"a subclass may compute something else. {_BY_ENABLE}"
    if isinstance(module, torch.jit.ScriptModule) and getattr(module, "original_name", "") in (
        "LSTM",
        "GRU",
        "RNN",
    ):
        return f"it is TorchScript. {_BY_ENABLE}"
    if isinstance(module, nn.RNNCellBase):
        return "it takes one step a call. Replace its loop with a caulk.torch.LSTM, GRU or RNN"
    if isinstance(module, dynamic.LSTM | dynamic.GRU):
        return "it is quantised. Convert the model that it was made from"
    return None


def _why_kept(module: _Recurrent) -> str | None:
    if forms := module._own_forms():
        return f"{forms[0]} needs caulk"
    if parametrize.type_before_parametrizations(module) not in _OURS.values():
        return "its class derives from caulk's, so it still needs caulk. Derive it from torch.nn's"
    return None


def _warn(function: str, modules: list[tuple[str, nn.Module, str | None]]) -> None:
    lines = [
        f"  {name or 'the model'} ({type(module).__name__}): {why}." for name, module, why in modules if why
    ]
    if lines:
        warnings.warn("\n".join([f"caulk.torch.{function} left these layers alone:", *lines]), stacklevel=3)
