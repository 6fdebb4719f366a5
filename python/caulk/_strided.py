"""Runs products and factorisations on strided arrays whose shapes and types have been checked.

An input is used where it lies if its batch axes fold into one stride, and is otherwise copied. Outputs are
dense and row-major.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from ._plans import (
    CHOLESKY_TYPES,
    KEPT_PLANS,
    REAL_TYPES,
    CholeskyProblem,
    GemmProblem,
    Site,
    cholesky_plan,
    gemm_plan,
    round_up,
)
from ._shapes import ACTIVATIONS, Shape


class Library(Protocol):
    """An array library, on one device and stream."""

    site: Site
    stream: int

    def locate(self, array: Any) -> tuple[int, Shape]:
        """Its address, and its strides in elements, none negative."""

    def dense(self, array: Any, shape: Shape) -> Any:
        """Broadcast to the shape, and row-major."""

    def empty(self, shape: Shape, dtype: str) -> Any: ...


class _Strides(NamedTuple):
    """Of a batch of matrices. A pitch is None where they are not in that order."""

    steps: tuple[int, int, int]  # along the batch, a column and a row
    row_major_pitch: int | None
    column_major_pitch: int | None


def _pitch(lines: int, line_stride: int, width: int, stride: int) -> int | None:
    if width > 1 and stride != 1:
        return None
    return width if lines <= 1 else line_stride if line_stride >= width else None


@lru_cache(4 * KEPT_PLANS)
def _fold(own_shape: Shape, own_strides: Shape, shape: Shape) -> _Strides | None:
    """Of an array that is broadcast to the shape, if the batch axes fold into one."""
    *batch, rows, columns = shape
    if 0 in shape:
        return _Strides((0, max(columns, 1), 1), columns, rows)
    strides = [0] * (len(shape) - len(own_shape))
    strides += [0 if size == 1 else stride for size, stride in zip(own_shape, own_strides, strict=True)]
    *outer, down, across = strides
    axes = [(size, stride) for size, stride in zip(batch, outer, strict=True) if size > 1]
    if any(stride != size * inner for (_, stride), (size, inner) in pairwise(axes)):
        return None
    steps = axes[-1][1] if axes else 0, down, across
    return _Strides(steps, _pitch(rows, down, columns, across), _pitch(columns, across, rows, down))


class _Call:
    """Keeps the copies and the workspace of one run alive until it has been queued."""

    def __init__(self, library: Library, batch: Shape) -> None:
        self._library, self._batch = library, batch
        self._kept: list[object] = []

    def matrices(self, array: Any, rows: int, columns: int) -> tuple[int, int, int, int]:
        """The address, and the batch, row and column strides. The library takes 0 only for the first."""
        address, strides = self._placed(
            array, rows, columns, lambda s: (rows < 2 or s.steps[1] != 0) and (columns < 2 or s.steps[2] != 0)
        )
        return address, *strides.steps

    def factor(self, array: Any, rows: int, columns: int) -> tuple[int, tuple[bool, int, int]]:
        """Of a product: the address; and whether it is transposed, its pitch and its batch stride."""
        address, (steps, as_is, transposed) = self._placed(
            array, rows, columns, lambda strides: strides[1:] != (None, None)
        )
        return address, (as_is is None, as_is or transposed or 0, steps[0])

    def addend(self, array: Any, rows: int, columns: int) -> tuple[int, int, int]:
        """Row-major: the address, the pitch and the batch stride."""
        if array is None:
            return 0, 0, 0
        address, (steps, pitch, _) = self._placed(
            array, rows, columns, lambda strides: strides.row_major_pitch is not None
        )
        return address, pitch or 0, steps[0]

    def scalars(self, array: Any) -> int:
        """The address of one value for each matrix."""
        self._kept.append(self._library.dense(array, self._batch))
        return self._library.locate(self._kept[-1])[0]

    def workspace(self, size: int) -> tuple[int, int]:
        if size == 0:
            return 0, 0
        self._kept.append(self._library.empty((size,), "uint8"))
        return self._library.locate(self._kept[-1])[0], size

    def _placed(
        self, array: Any, rows: int, columns: int, fits: Callable[[_Strides], bool]
    ) -> tuple[int, _Strides]:
        shape = (*self._batch, rows, columns)
        address, own = self._library.locate(array)
        strides = _fold(array.shape, own, shape)
        if strides is not None and fits(strides):
            return address, strides
        # A matrix that the whole batch shares is copied once.
        is_shared = math.prod(array.shape[:-2]) == 1
        copy = self._library.dense(array, (*array.shape[:-2], rows, columns) if is_shared else shape)
        self._kept.append(copy)
        return self._placed(copy, rows, columns, fits)


def cholesky(
    library: Library,
    dtype: str,
    a: Any,
    jitter: Any,
    b: Any,
    symmetrize: bool,
    *,
    factor: Any,
    x: Any,
    log_determinant: Any,
    status: Any,
) -> None:
    """`jitter` may be None. So may `b`, and then `x` and `log_determinant` are too."""
    batch, n = tuple(status.shape), a.shape[-1]
    count, sides = math.prod(batch), 0 if b is None else b.shape[-1]
    call = _Call(library, batch)
    plan = cholesky_plan(library.site, CholeskyProblem(CHOLESKY_TYPES[dtype], n, round_up(count)))
    plan.factor(
        library.stream,
        count,
        call.matrices(a, n, n),
        call.matrices(factor, n, n),
        library.locate(status)[0],
        call.workspace(plan.workspace_bytes),
        symmetrize,
        0 if jitter is None else call.scalars(jitter),
        0 if b is None else library.locate(log_determinant)[0],
        sides,
        *([] if b is None else [call.matrices(b, n, sides), call.matrices(x, n, sides)]),
    )


def cholesky_solve(library: Library, dtype: str, factor: Any, b: Any, *, x: Any) -> None:
    *batch, n, sides = x.shape
    count = math.prod(batch)
    call = _Call(library, tuple(batch))
    plan = cholesky_plan(library.site, CholeskyProblem(CHOLESKY_TYPES[dtype], n, round_up(count)))
    placed = call.matrices(factor, n, n), sides, call.matrices(b, n, sides), call.matrices(x, n, sides)
    plan.solve(library.stream, count, *placed, call.workspace(plan.workspace_bytes))


class GemmOptions(NamedTuple):
    alpha: float = 1.0
    beta: float = 0.0
    activation: str | None = None


def gemm(
    library: Library,
    dtype: str,
    a: Any,
    b: Any,
    c: Any,
    bias: Any,
    options: GemmOptions,
    allow_tf32: bool,
    *,
    d: Any,
) -> None:
    """`c` and `bias` may be None."""
    *batch, m, n = d.shape
    k = a.shape[-1]
    if 0 in d.shape:
        return
    call = _Call(library, tuple(batch))
    (a_address, a_layout), (b_address, b_layout) = call.factor(a, m, k), call.factor(b, k, n)
    c_address, c_pitch, c_stride = call.addend(c if options.beta else None, m, n)
    bias_address, _, bias_stride = call.addend(None if bias is None else bias[..., None, :], 1, n)
    problem = GemmProblem(
        *(REAL_TYPES[dtype], m, n, k, math.prod(batch)),
        *a_layout,
        *b_layout,
        *(c_pitch, c_stride, bias is not None, bias_stride, ACTIVATIONS[options.activation], allow_tf32),
    )
    plan = gemm_plan(library.site, problem.merged())
    addresses = a_address, b_address, c_address, library.locate(d)[0], bias_address
    plan.run(library.stream, options.alpha, options.beta, *addresses, call.workspace(plan.workspace_bytes))
