"""What `torch.compile` must be told about our modules and kernels."""

from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import torch
from torch.nn import Module

_FRAMES: Any = torch._C._dynamo.eval_frame


def hidden_from_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """After a break in its graph, the compiler would take in any frame that PyTorch's module leads to."""
    skip = _FRAMES._FrameAction.SKIP
    _FRAMES.set_code_exec_strategy(function.__code__, _FRAMES._FrameExecStrategy(skip, skip))
    return function


@cache
def admit(kind: type[Module]) -> None:
    """Lets the compiler trace our modules, although it refuses any instance of `torch.nn`'s recurrent ones.

    Its own switch for that would also make it unroll every plain `torch.nn.LSTM` in the process. So that is
    on only while it wraps one of ours. Importing it takes a second, so this waits until a module is made.
    """
    from torch._dynamo import config
    from torch._dynamo.variables.builder import VariableBuilder

    wrap_any = VariableBuilder.wrap_module

    @wraps(wrap_any)
    def wrap_module(builder: Any, value: Any) -> Any:
        if not isinstance(value, kind):
            return wrap_any(builder, value)
        with config.patch(allow_rnn=True):
            return wrap_any(builder, value)

    VariableBuilder.wrap_module = wrap_module  # type: ignore[assignment, method-assign]
