"""The operators that take a triangular matrix."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._folding import COLUMNS, ROWS, Along, Folding
from .._shapes import CHOLESKY_TYPES, cholesky_batch, triangular_batch
from ._matrices import hermitian, identity, outer, solve_by_halves, usable
from ._operator import Call, Dims, Forms, Operator, Options, Tensors, with_leading_batch
from ._tensors import TENSORS, check_alike, unbroadcast
from ._zeros import spoiled, where_used


class _Solver(Operator[Options]):
    """From a matrix and b to x."""

    fixed = 2

    def sides_along(self, options: Options) -> Along:
        return COLUMNS

    def sharing(self, call: Call, options: Options, a: Tensor, b: Tensor) -> Any:
        """Gives x, by a call in which no matrix is shared."""
        if a.shape[:-2] != b.shape[:-2]:
            self.output_forms(options, (a, b))
            if folding := Folding(torch, a.shape[:-2], b.shape, self.sides_along(options)):
                return folding.unfold(call(options, (a, folding.fold(b)))[0]).contiguous()
        return call(options, (a, b))[0]

    def mapped(
        self, call: Call, size: int, dims: Dims, options: Options, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        return (self.sharing(call, options, *with_leading_batch(dims, tensors, (2, 2))),), (0,)

    def kept(self, options: Options, outputs: Tensors) -> Tensors:
        return outputs


class _Solve(_Solver[tuple[()]]):
    schema = "cholesky_solve(Tensor factor, Tensor b) -> Tensor"
    options_type = tuple

    def output_forms(self, options: tuple[()], tensors: Tensors) -> Forms:
        factor, b = tensors
        check_alike(CHOLESKY_TYPES, factor=factor, b=b)
        return [((*cholesky_batch(RuntimeError, "factor", factor.shape, b.shape), *b.shape[-2:]), b.dtype)]

    def launch(self, options: tuple[()], tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        return (_core.cholesky_solve(TENSORS, tensors, ""),)

    def flops(self, options: tuple[()], tensors: Tensors) -> int:
        factor, b = tensors
        return 2 * math.prod(
            (*cholesky_batch(RuntimeError, "factor", factor.shape, b.shape), *factor.shape[-2:], b.shape[-1])
        )

    def reference(self, options: tuple[()], tensors: Tensors) -> Tensors:
        lower, has_failed = usable(tensors[0])
        return (torch.where(has_failed, torch.nan, solve_by_halves(lower, tensors[1])),)

    def gradients(
        self, options: tuple[()], tensors: Tensors, kept: Tensors, cotangents: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        (factor, b), (x,), (dx,) = tensors, kept, cotangents
        if dx is None:
            return None, None
        lower, has_failed = usable(factor)
        dx = spoiled(dx, has_failed)
        (db,) = self((), lower, dx)
        return (
            unbroadcast((-2 * hermitian(outer(db, where_used(x, dx, -2))) @ lower).tril(), factor)
            if wanted[0]
            else None,
            unbroadcast(db, b) if wanted[1] else None,
        )


class TriangularOptions(NamedTuple):
    upper: bool
    left: bool
    unitriangular: bool


class _Triangular(_Solver[TriangularOptions]):
    schema = "solve_triangular(Tensor A, Tensor B, bool upper, bool left, bool unitriangular) -> Tensor"
    options_type = TriangularOptions

    def sides_along(self, options: TriangularOptions) -> Along:
        return COLUMNS if options.left else ROWS

    def output_forms(self, options: TriangularOptions, tensors: Tensors) -> Forms:
        a, b = tensors
        check_alike(CHOLESKY_TYPES, A=a, B=b)
        batch = triangular_batch(RuntimeError, a.shape, b.shape, options.left, "AB")
        return [((*batch, *b.shape[-2:]), b.dtype)]

    def launch(self, options: TriangularOptions, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        return (_core.solve_triangular(TENSORS, tensors, *options),)

    def flops(self, options: TriangularOptions, tensors: Tensors) -> int:
        a, b = tensors
        batch = triangular_batch(RuntimeError, a.shape, b.shape, options.left)
        return int(math.prod((*batch, a.shape[-1], *b.shape[-2:])))

    def reference(self, options: TriangularOptions, tensors: Tensors) -> Tensors:
        return (torch.linalg.solve_triangular(*tensors, **options._asdict()),)

    def gradients(
        self,
        options: TriangularOptions,
        tensors: Tensors,
        kept: Tensors,
        cotangents: Tensors,
        wanted: Sequence[bool],
    ) -> Tensors:
        (a, b), (x,), (dx,), (upper, left, unitriangular) = tensors, kept, cotangents, options
        if dx is None:
            return None, None
        if not unitriangular:
            pivots = a.diagonal(0, -2, -1)
            dx = spoiled(dx, ((pivots == 0) | ~pivots.isfinite()).any(-1)[..., None, None])
        unknowns = -2 if left else -1
        db = where_used(self(options._replace(upper=not upper), a.mH, dx)[0], dx, unknowns)
        da = None
        if wanted[0]:
            x = where_used(x, dx, unknowns)
            da = unbroadcast(outer(-db, x) if left else outer(x.mH, -db.mH), a)
            da = da.triu(int(unitriangular)) if upper else da.tril(-int(unitriangular))
        return da, unbroadcast(db, b) if wanted[1] else None


class _Inverse(Operator[tuple[()]]):
    schema = "cholesky_inverse(Tensor factor) -> Tensor"
    fixed = 1
    options_type = tuple

    def output_forms(self, options: tuple[()], tensors: Tensors) -> Forms:
        (factor,) = tensors
        check_alike(CHOLESKY_TYPES, factor=factor)
        cholesky_batch(RuntimeError, "factor", factor.shape)
        return [(factor.shape, factor.dtype)]

    def launch(self, options: tuple[()], tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        return (_core.cholesky_inverse(TENSORS, tensors),)

    def flops(self, options: tuple[()], tensors: Tensors) -> int:
        return int(2 * tensors[0].numel() * tensors[0].shape[-1] // 3)

    def reference(self, options: tuple[()], tensors: Tensors) -> Tensors:
        return solve.reference((), (tensors[0], identity(tensors[0])))

    def mapped(
        self, call: Call, size: int, dims: Dims, options: tuple[()], tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        return call(options, with_leading_batch(dims, tensors, (2,))), (0,)

    def kept(self, options: tuple[()], outputs: Tensors) -> Tensors:
        return outputs

    def gradients(
        self, options: tuple[()], tensors: Tensors, kept: Tensors, cotangents: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        (factor,), (result,), (d_result,) = tensors, kept, cotangents
        if d_result is None:
            return (None,)
        lower, has_failed = usable(factor)
        result = torch.where(has_failed, lower, result)
        return ((-2 * result @ hermitian(spoiled(d_result, has_failed)) @ (result @ lower)).tril(),)


solve, triangular, inverse = _Solve(), _Triangular(), _Inverse()
