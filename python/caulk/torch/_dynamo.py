"""Lets `torch.compile` trace our modules, although it refuses any instance of `torch.nn`'s recurrent ones.

Its own switch for that would also make it unroll every plain `torch.nn.LSTM` in the process. So the switch is
on only for as long as it takes to wrap one of ours.
"""

from functools import cache, wraps
from typing import Any

from torch.nn import Module


@cache
def admit(kind: type[Module]) -> None:
    """Importing the compiler takes a second, so this waits until a module is made."""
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
