"""Prints docs/python.md, which is the public Python names with their docstrings."""

import importlib
import inspect
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import caulk

MODULES = ("caulk", "caulk.torch", "caulk.jax", "caulk.flax.linen", "caulk.flax.nnx", "caulk.weights")
HEAD = """# Python reference

<!-- scripts/python_reference.py prints this page, so change the docstrings instead. -->

These are all the public names. [PyTorch](pytorch.md), [JAX](jax.md), [NumPy and CuPy](numpy.md) and
[Streaming](streaming.md) explain them with examples. T is the number of steps, B the batch, I the input size,
H the hidden size, P the output size and L the number of layers."""


def is_ours(member: Any) -> bool:
    """A dataclass's constructor claims its class's module, so this goes by where the code was written."""
    code = getattr(member.fget if isinstance(member, property) else member, "__code__", None)
    return code is not None and Path(code.co_filename).is_relative_to(caulk.__path__[0])


def arguments(function: Any) -> str:
    kept = [p for p in inspect.signature(function).parameters.values() if p.name != "self"]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in kept]))


def text(name: str, documented: Any) -> str:
    if not documented.__doc__:
        raise SystemExit(f"{name} has no docstring")
    prose, _, listed = inspect.cleandoc(documented.__doc__).partition("\nArgs:\n")
    items = re.sub(r"^    (\w[\w, ]*):", r"- `\1`:", listed, flags=re.MULTILINE)
    return f"{prose}\n{re.sub(r'(?m)^ +', '  ', items)}".strip()


def entries(name: str, member: Any) -> Iterator[str]:
    is_class = inspect.isclass(member)
    yield f"### {name}"
    if not is_class or is_ours(member.__init__):
        yield f"`{name.rpartition('.')[2]}{arguments(member.__init__ if is_class else member)}`"
    yield text(name, member)
    for label, part in vars(member).items() if is_class else ():
        if not label.startswith("_") and is_ours(part) and part.__doc__:
            called = "" if isinstance(part, property) else arguments(part)
            yield f"`.{label}{called}`: {text(label, part)}"


def paragraphs() -> Iterator[str]:
    yield HEAD
    for module in map(importlib.import_module, MODULES):
        yield f"## {module.__name__}"
        yield text(module.__name__, module)
        for name in module.__all__:
            if callable(member := getattr(module, name)):
                yield from entries(f"{module.__name__}.{name}", member)


if __name__ == "__main__":
    print(*paragraphs(), sep="\n\n")
