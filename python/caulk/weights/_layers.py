"""What every converter makes first, and how those become one network."""

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

from .._network import GATES, Weights, network_of, weight_shapes


class Entry(NamedTuple):
    """One layer and direction, in our order of gates. The matrices are [G H, inputs]."""

    cell: str
    weight_ih: Any
    weight_hh: Any
    bias_ih: Any = None
    bias_hh: Any = None

    def reordered(self, gates: Sequence[int]) -> "Entry":
        """Our gate i is the given one `gates[i]`."""
        size = len(self.weight_hh) // len(gates)
        rows = [gate * size + unit for gate in gates for unit in range(size)]
        return Entry(self.cell, *(None if array is None else array[rows] for array in self[1:]))


def refuse(owner: str, form: str) -> NoReturn:
    raise ValueError(f"{owner} has {form}, which caulk does not compute")


def as_list(layers: Any) -> list[Any]:
    return list(layers) if isinstance(layers, list | tuple) else [layers]


def stacked(layers: Sequence[Sequence[Entry]]) -> Weights:
    """From each layer's directions. The arrays are copies."""
    import numpy

    entries = [entry for layer in layers for entry in layer]
    if not entries:
        raise ValueError("there is no recurrent layer")
    cell = entries[0].cell
    forms = {(e.cell, len(e.weight_hh) // GATES[e.cell], len(layer)) for layer in layers for e in layer}
    if len(forms) > 1:
        raise ValueError(
            f"the layers differ in cell, size or directions: {sorted(forms)}. Convert each alone"
        )
    has_bias = any(entry.bias_ih is not None or entry.bias_hh is not None for entry in entries)
    weights = Weights(cell, {})
    for index, layer in enumerate(layers):
        for entry, suffix in zip(layer, (f"_l{index}", f"_l{index}_reverse"), strict=False):
            for name in Entry._fields[1 : 5 if has_bias else 3]:
                given = getattr(entry, name)
                array = numpy.zeros(len(entry.weight_hh), entry.weight_hh.dtype) if given is None else given
                # NumPy itself has no bf16, and fp32 holds it exactly.
                dtype = "float32" if array.dtype.name == "bfloat16" else None
                weights[name + suffix] = numpy.array(array, dtype, order="C")
    for name, shape in weight_shapes(network_of(weights, cell)).items():
        if weights[name].shape != shape:
            raise ValueError(
                f"the layers do not fit together: {name} has shape {weights[name].shape}, not {shape}"
            )
    return weights
