"""Turns the batch axes along which a matrix is shared into more columns, or rows, of the other operand.

The matrix is then read or factored once, and never copied. `module` is NumPy, CuPy, PyTorch or `jax.numpy`.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

Along: TypeAlias = Literal[-1, -2]
COLUMNS: Along = -1
ROWS: Along = -2


class Folding:
    """Folded axes stay, with a size of one. It is false if there are none."""

    def __init__(
        self, module: Any, shared: Sequence[int], other: Sequence[int], along: Along = COLUMNS
    ) -> None:
        """`shared` is the matrix's batch shape, and `other` is the whole shape of what is to be folded."""
        rank = max(len(shared), len(other) - 2)
        shared = (*[1] * (rank - len(shared)), *shared)
        self._module, self._along = module, along
        self._shape = (*[1] * (rank + 2 - len(other)), *other)
        self._axes = tuple(axis for axis in range(rank) if shared[axis] == 1 and self._shape[axis] != 1)
        self._places = tuple(range(along - len(self._axes), along))

    def __bool__(self) -> bool:
        return len(self._axes) > 0

    def fold(self, array: Any) -> Any:
        shape = [1 if axis in self._axes else size for axis, size in enumerate(self._shape)]
        shape[self._along] *= math.prod([self._shape[axis] for axis in self._axes])
        return self._module.moveaxis(array.reshape(self._shape), self._axes, self._places).reshape(shape)

    def unfold(self, result: Any) -> Any:
        """A view, where the module has them. The result may lack leading axes of size one."""
        whole = (*[1] * (len(self._shape) - result.ndim), *result.shape)
        shape = [size for axis, size in enumerate(whole) if axis not in self._axes]
        at = len(shape) + self._along
        shape[at : at + 1] = [self._shape[axis] for axis in (*self._axes, self._along)]
        return self._module.moveaxis(result.reshape(shape), self._places, self._axes)


def is_partly_shared(matrices: Sequence[int], other: Sequence[int]) -> bool:
    """Of two whole shapes. A kernel takes one stride, so it can share a matrix only among the whole batch."""
    return len(matrices) > 2 and matrices[:-2] != other[:-2] and math.prod(matrices[:-2]) != 1


def folded_product(module: Any, product: Callable[[Any, Any], Any], a: Any, b: Any, has_bias: bool) -> Any:
    """`product(a, b)`, which adds nothing but one bias for the whole batch."""
    if is_partly_shared(b.shape, a.shape) and (rows := Folding(module, b.shape[:-2], a.shape, ROWS)):
        return rows.unfold(folded_product(module, product, rows.fold(a), b, has_bias))
    may_fold = not has_bias and is_partly_shared(a.shape, b.shape)
    if may_fold and (columns := Folding(module, a.shape[:-2], b.shape)):
        return columns.unfold(product(a, columns.fold(b)))
    return product(a, b)
