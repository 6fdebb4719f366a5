"""Flax's cells, in linen and in NNX. `caulk.flax` reads its parameters with this too."""

from collections.abc import Mapping
from typing import Any

from .._network import Weights
from ._layers import Entry, as_list, refuse, stacked

_CELLS = {"LSTMCell": "lstm", "OptimizedLSTMCell": "lstm", "GRUCell": "gru", "SimpleCell": "tanh"}
_GATES = {"lstm": "ifgo", "gru": "rzn", "tanh": [""], "relu": [""]}


def from_flax(modules: Any, params: Any = None) -> Weights:
    """From a cell, an RNN or a Bidirectional, or a list of them that are stacked.

    Args:
        params: For linen, each module's parameters. An NNX module has its own.
    """
    given = as_list(modules)
    if any(isinstance(module, Mapping) for module in given):
        raise TypeError("give the module and then its parameters, which alone do not say what it computes")
    trees = [None] * len(given) if params is None else as_list(params)
    if len(trees) != len(given):
        raise ValueError(f"there are {len(given)} modules, and parameters for {len(trees)}")
    return stacked([_directions(module, tree) for module, tree in zip(given, trees, strict=True)])


def cell_of(cell: Any) -> str:
    """Raises a ValueError that names what caulk does not compute."""
    import jax
    from flax import linen, nnx

    name = type(cell).__name__
    kinds = {getattr(library, kind): ours for library in (linen, nnx) for kind, ours in _CELLS.items()}
    if type(cell) not in kinds:
        raise ValueError(f"caulk computes Flax's own {', '.join(_CELLS)}, and not this {name}")
    if getattr(cell, "residual", False):
        refuse(name, "residual=True")
    if kinds[type(cell)] == "tanh" and cell.activation_fn is jax.nn.relu:
        return "relu"
    for option, ours in (
        ("gate_fn", (jax.nn.sigmoid, jax.lax.logistic)),
        ("activation_fn", (jax.nn.tanh, jax.lax.tanh)),
    ):
        function = getattr(cell, option, ours[0])
        if function not in ours:
            refuse(name, f"{option}={getattr(function, '__name__', function)}")
    return kinds[type(cell)]


def parameters_of(cell: Any) -> dict[str, dict[str, Any]]:
    """An NNX cell's, in a tree like linen's."""
    from flax import nnx

    tree = {}
    for name, dense in vars(cell).items():
        if isinstance(dense, nnx.Module):
            if type(dense) is not nnx.Linear:
                refuse(type(cell).__name__, f"a {type(dense).__name__} as its {name}")
            bias = {"bias": dense.bias[...]} if dense.bias is not None else {}
            tree[name.removeprefix("dense_").rstrip("_")] = {"kernel": dense.kernel[...], **bias}
    return tree


def by_gate(cell: str, tree: Mapping[str, Any], numpy: Any) -> list[list[Any]]:
    """Gives the parts of W_ih, W_hh, b_ih and b_hh.

    A tree has a dense layer for each gate of either product, or one for all of them.
    """
    gates = [""] if "i" in tree else _GATES[cell]
    if set(tree) != {side + gate for side in "ih" for gate in gates}:
        raise ValueError(f"the parameters are not those of a Flax {cell} cell: they have {sorted(tree)}")
    sides = [[tree[side + gate] for gate in gates] for side in "ih"]
    matrices = [[dense["kernel"].T for dense in side] for side in sides]
    if any(len({matrix.shape for matrix in side}) > 1 for side in matrices):
        shapes = {name: dense["kernel"].shape for name, dense in tree.items()}
        raise ValueError(f"the gates of a product must have kernels of one shape, got {shapes}")
    biases = [[dense.get("bias", numpy.zeros_like(dense["kernel"][0])) for dense in side] for side in sides]
    return [*matrices, *biases]


def _directions(module: Any, tree: Any) -> list[Entry]:
    from flax import core, linen, nnx

    if isinstance(module, linen.Module):
        if tree is None:
            raise TypeError("a linen module needs its parameters")
        tree = core.meta.unbox(tree.get("params", tree))
    if not isinstance(module, linen.Bidirectional | nnx.Bidirectional):
        if getattr(module, "reverse", False):
            refuse(type(module).__name__, "reverse=True")
        return [_entry(module, tree)]
    if getattr(module.merge_fn, "__name__", None) != "_concatenate":
        refuse("Bidirectional", "a merge_fn")
    return [_entry(getattr(module, name), _part(tree, name)) for name in ("forward_rnn", "backward_rnn")]


def _entry(module: Any, tree: Any) -> Entry:
    import numpy
    from flax import linen, nnx

    if isinstance(module, linen.RNN | nnx.RNN):
        module, tree = module.cell, _part(tree, "cell")
    cell = cell_of(module)
    gates = by_gate(cell, parameters_of(module) if tree is None else tree, numpy)
    return Entry(cell, *map(numpy.concatenate, gates))


def _part(tree: Any, name: str) -> Any:
    return None if tree is None else tree.get(name, tree)
