"""Runs products and factorisations on strided arrays whose shapes and types have been checked.

An input is used where it lies if its batch axes fold into one stride, and is otherwise copied. Outputs are
dense and row-major.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

from ._plans import (
    CHOLESKY_TYPES,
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


class _Matrices(NamedTuple):
    address: int = 0
    batch_stride: int = 0
    row_stride: int = 0
    column_stride: int = 0

    def row_pitch(self, rows: int, columns: int) -> int | None:
        """Its leading dimension, if it is row-major."""
        if columns > 1 and self.column_stride != 1:
            return None
        if rows <= 1 or columns == 0:
            return columns
        return self.row_stride if self.row_stride >= columns else None

    def transposed(self) -> "_Matrices":
        return self._replace(row_stride=self.column_stride, column_stride=self.row_stride)


class _Call:
    """Keeps the copies and the workspace of one run alive until it has been queued."""

    def __init__(self, library: Library, batch: Shape) -> None:
        self._library, self._batch = library, batch
        self._kept: list[object] = []

    def matrices(
        self, array: Any, rows: int, columns: int, fits: Callable[[_Matrices], bool] = lambda _: True
    ) -> _Matrices:
        shape = (*self._batch, rows, columns)
        placed = self._folded(array, shape)
        # The first copy leaves a matrix that the batch shares as one matrix.
        for copied in ((*array.shape[:-2], rows, columns), shape):
            if placed is not None and fits(placed):
                break
            self._kept.append(self._library.dense(array, copied))
            placed = self._folded(self._kept[-1], shape)
        assert placed is not None
        return placed

    def dense_address(self, array: Any) -> int:
        """Of one value for each matrix."""
        self._kept.append(self._library.dense(array, self._batch))
        return self._library.locate(self._kept[-1])[0]

    def workspace(self, size: int) -> tuple[int, int]:
        if size == 0:
            return 0, 0
        self._kept.append(self._library.empty((size,), "uint8"))
        return self._library.locate(self._kept[-1])[0], size

    def _folded(self, array: Any, shape: Shape) -> _Matrices | None:
        if 0 in shape:
            return _Matrices(0, 0, shape[-1], 1)
        address, own = self._library.locate(array)
        strides = [0] * (len(shape) - len(own))
        strides += [0 if size == 1 else stride for size, stride in zip(array.shape, own, strict=True)]
        axes = [(size, stride) for size, stride in zip(self._batch, strides, strict=False) if size > 1]
        if any(outer != size * stride for (_, outer), (size, stride) in pairwise(axes)):
            return None
        return _Matrices(address, axes[-1][1] if axes else 0, *strides[-2:])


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
        0 if jitter is None else call.dense_address(jitter),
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

    def operand(array: Any, rows: int, columns: int) -> tuple[int, tuple[bool, int, int]]:
        def pitches(placed: _Matrices) -> tuple[int | None, int | None]:
            return placed.row_pitch(rows, columns), placed.transposed().row_pitch(columns, rows)

        placed = call.matrices(array, rows, columns, lambda placed: pitches(placed) != (None, None))
        as_is, transposed = pitches(placed)
        return placed.address, (as_is is None, as_is or transposed or 0, placed.batch_stride)

    def addend(array: Any, rows: int) -> tuple[int, int, int]:
        if array is None:
            return 0, 0, 0
        placed = call.matrices(array, rows, n, lambda placed: placed.row_pitch(rows, n) is not None)
        return placed.address, placed.row_pitch(rows, n) or 0, placed.batch_stride

    (a_address, a_layout), (b_address, b_layout) = operand(a, m, k), operand(b, k, n)
    c_address, c_pitch, c_stride = addend(c if options.beta else None, m)
    bias_address, _, bias_stride = addend(None if bias is None else bias[..., None, :], 1)
    problem = GemmProblem(
        *(REAL_TYPES[dtype], m, n, k, math.prod(batch)),
        *a_layout,
        *b_layout,
        *(c_pitch, c_stride, bias is not None, bias_stride, ACTIVATIONS[options.activation], allow_tf32),
    )
    plan = gemm_plan(library.site, problem.merged())
    addresses = a_address, b_address, c_address, library.locate(d)[0], bias_address
    plan.run(library.stream, options.alpha, options.beta, *addresses, call.workspace(plan.workspace_bytes))
