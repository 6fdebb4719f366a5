"""Factorisations and solves. The operators know only the lower triangle."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._shapes import CHOLESKY_TYPES, REAL_PART, check_square, cholesky_batch
from ._operator import Call, Dims, Forms, Operator, Tensors, with_leading_batch
from ._tensors import TENSORS, TYPE_NAMES, check_alike, check_tensors
from ._zeros import spoiled, where_used


class _FactorOptions(NamedTuple):
    symmetrize: bool


class _Factor(Operator[_FactorOptions]):
    """Without b, it has no x and no log determinant."""

    schema = (
        "cholesky(Tensor a, Tensor? jitter, Tensor? b, bool symmetrize)"
        " -> (Tensor factor, Tensor x, Tensor log_determinant, Tensor status)"
    )
    fixed = 3
    options_type = _FactorOptions

    def output_forms(self, options: _FactorOptions, tensors: Tensors) -> Forms:
        a, _, b = tensors
        batch = _checked_batch(*tensors)
        solved: Forms = (
            [None, None] if b is None else [((*batch, *b.shape[-2:]), a.dtype), (batch, _real_type(a))]
        )
        return [((*batch, *a.shape[-2:]), a.dtype), *solved, (batch, torch.int32)]

    def launch(self, options: _FactorOptions, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        return _core.cholesky(TENSORS, tensors, options.symmetrize, False, "")

    def flops(self, options: _FactorOptions, tensors: Tensors) -> int:
        n, b = tensors[0].shape[-1], tensors[2]
        return int(
            math.prod(_checked_batch(*tensors)) * (n**3 // 3 + (0 if b is None else 2 * n * n * b.shape[-1]))
        )

    def reference(self, options: _FactorOptions, tensors: Tensors) -> Tensors:
        a, jitter, b = tensors
        a = a.expand(*_checked_batch(*tensors), *a.shape[-2:])
        if options.symmetrize:
            a = _hermitian(a)
        if jitter is not None:
            a = a + jitter[..., None, None] * _identity(a)
        # A matrix that fails is replaced, so that it spoils no derivative that it shares with the others.
        status = torch.linalg.cholesky_ex(a.detach()).info
        has_failed = (status != 0)[..., None, None]
        factor = torch.linalg.cholesky_ex(torch.where(has_failed, _identity(a), a)).L
        reported = torch.where(has_failed, torch.nan, factor).tril()
        if b is None:
            return reported, None, None, status
        x = torch.where(has_failed, torch.nan, _solve_by_halves(factor, b))
        return reported, x, torch.where(status != 0, torch.nan, 2 * _diagonal(factor).log().sum(-1)), status

    def mapped(
        self, call: Call, size: int, dims: Dims, options: _FactorOptions, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        solved = None if tensors[2] is None else 0
        return call(options, with_leading_batch(dims, tensors, (2, 0, 2))), (0, solved, solved, 0)

    def kept(self, options: _FactorOptions, outputs: Tensors) -> Tensors:
        return *outputs[:2], outputs[3]

    def gradients(
        self,
        options: _FactorOptions,
        tensors: Tensors,
        kept: Tensors,
        cotangents: Tensors,
        wanted: Sequence[bool],
    ) -> Tensors:
        """That of a is Hermitian, whichever triangles were read."""
        (a, jitter, b), (factor, x, status), (d_factor, dx, d_log, _) = tensors, kept, cotangents
        has_failed, identity = (status != 0)[..., None, None], _identity(a)
        factor = torch.where(has_failed, identity, factor)
        db, terms = None, []
        if b is not None and dx is not None:
            dx = spoiled(dx, has_failed)
            (db,) = _solve((), factor, dx)
        if wanted[0] or wanted[1]:
            if db is not None:
                terms.append(-db @ where_used(x, dx, -2).mH)
            if b is not None and d_log is not None:
                terms.append(spoiled(d_log[..., None, None], has_failed) * _solve((), factor, identity)[0])
            if d_factor is not None:
                lower = (factor.mH @ spoiled(d_factor.tril(), has_failed)).tril()
                middle = (lower + lower.tril(-1).mH) / 2
                half = torch.linalg.solve_triangular(factor.mH, middle, upper=True)
                terms.append(torch.linalg.solve_triangular(factor, half, upper=False, left=False))
        da = _hermitian(sum(terms[1:], terms[0])) if terms else None
        return (
            da.sum_to_size(a.shape) if wanted[0] and da is not None else None,
            _diagonal(da).sum(-1).sum_to_size(jitter.shape) if wanted[1] and da is not None else None,
            db.sum_to_size(b.shape) if wanted[2] and db is not None else None,
        )


class _Solve(Operator[tuple[()]]):
    schema = "cholesky_solve(Tensor factor, Tensor b) -> Tensor"
    fixed = 2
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
        lower, has_failed = _usable(tensors[0])
        return (torch.where(has_failed, torch.nan, _solve_by_halves(lower, tensors[1])),)

    def mapped(
        self, call: Call, size: int, dims: Dims, options: tuple[()], tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        return call(options, with_leading_batch(dims, tensors, (2, 2))), (0,)

    def kept(self, options: tuple[()], outputs: Tensors) -> Tensors:
        return outputs

    def gradients(
        self, options: tuple[()], tensors: Tensors, kept: Tensors, cotangents: Tensors, wanted: Sequence[bool]
    ) -> Tensors:
        (factor, b), (x,), (dx,) = tensors, kept, cotangents
        if dx is None:
            return None, None
        lower, has_failed = _usable(factor)
        dx = spoiled(dx, has_failed)
        (db,) = self((), lower, dx)
        return (
            (-2 * _hermitian(db @ where_used(x, dx, -2).mH) @ lower).tril().sum_to_size(factor.shape)
            if wanted[0]
            else None,
            db.sum_to_size(b.shape) if wanted[1] else None,
        )


def _checked_batch(a: Tensor, jitter: Tensor | None, b: Tensor | None) -> tuple[int, ...]:
    check_alike(CHOLESKY_TYPES, a=a, b=b)
    if jitter is not None and (jitter.device != a.device or jitter.dtype != _real_type(a)):
        raise RuntimeError(
            f"jitter must be {_real_type(a)} on {a.device}, got {jitter.dtype} on {jitter.device}"
        )
    return cholesky_batch(
        RuntimeError, "a", a.shape, None if b is None else b.shape, () if jitter is None else jitter.shape
    )


def _widened(tensor: Tensor) -> Tensor:
    """Under autocast, which leaves 16-bit products about, a factorisation is done in fp32."""
    is_cast = torch._C._is_any_autocast_enabled() and tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if is_cast else tensor


def _real_type(a: Tensor) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, REAL_PART[TYPE_NAMES[a.dtype]])
    return dtype


def _hermitian(a: Tensor) -> Tensor:
    return (a + a.mH) / 2


def _diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1).real


def _identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def _usable(factor: Tensor) -> tuple[Tensor, Tensor]:
    """What is read of each factor, or the identity for one that has no inverse; and which those are."""
    lower = factor.tril()
    has_failed = (~lower.isfinite().all(-1) | (lower.diagonal(0, -2, -1) == 0)).any(-1)[..., None, None]
    return torch.where(has_failed, _identity(factor), lower), has_failed


def _solve_by_halves(factor: Tensor, b: Tensor) -> Any:
    return torch.linalg.solve_triangular(
        factor.mH, torch.linalg.solve_triangular(factor, b, upper=False), upper=True
    )


def _delivered(result: Tensor, out: Tensor | None) -> Tensor:
    if out is None:
        return result
    if result.requires_grad:
        raise RuntimeError("functions with out= arguments don't support automatic differentiation")
    if out.device != result.device or not torch.can_cast(result.dtype, out.dtype):
        raise RuntimeError(
            f"out must take {result.dtype} on {result.device}, got {out.dtype} on {out.device}"
        )
    return (out if out.shape == result.shape else out.resize_(result.shape)).copy_(result)


_factor, _solve = _Factor(), _Solve()
_AS_GIVEN, _SYMMETRIZED = _FactorOptions(False), _FactorOptions(True)
_TYPES = {getattr(torch, name) for name in CHOLESKY_TYPES}


class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor


def cholesky_ex(
    input: Tensor,
    *,
    upper: bool = False,
    check_errors: bool = False,
    out: tuple[Tensor, Tensor] | None = None,
) -> CholeskyResult:
    """As `torch.linalg.cholesky_ex`."""
    if (
        not isinstance(input, Tensor)
        or input.dtype not in _TYPES
        or len(shape := input.shape) < 2
        or shape[-1] != shape[-2]
    ):
        check_tensors(input=input)
        input = _widened(input)
        check_square(RuntimeError, "input", input.shape)
        check_alike(CHOLESKY_TYPES, input=input)
    # The transpose of a Hermitian matrix is its conjugate, whose lower factor is the transpose of U.
    factor, _, _, info = _factor(_AS_GIVEN, input.mT if upper else input, None, None)
    if check_errors:
        torch.ops.aten._linalg_check_errors(info, "linalg.cholesky", is_matrix=input.dim() == 2)
    factor = factor.mT if upper else factor
    if out is not None:
        factor_out, info_out = out
        factor, info = _delivered(factor, factor_out), _delivered(info, info_out)
    return CholeskyResult(factor, info)


def cholesky(input: Tensor, *, upper: bool = False, out: Tensor | None = None) -> Tensor:
    """As `torch.linalg.cholesky`. To raise its error, it waits for a GPU."""
    return _delivered(cholesky_ex(input, upper=upper, check_errors=True).L, out)


def cholesky_solve(
    input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None
) -> Tensor:
    """As `torch.cholesky_solve`: `input` is b, and `input2` the factor."""
    check_tensors(input=input, input2=input2)
    input, input2 = _widened(input), _widened(input2)
    return _delivered(_solve((), input2.mH if upper and input2.dim() >= 2 else input2, input)[0], out)


def spd_solve(a: Tensor, b: Tensor, *, jitter: float | Tensor = 0) -> tuple[Tensor, Tensor, Tensor]:
    """With A = (a + a^H) / 2 + jitter I, gives the solution of A x = b, log det A, and a status, in one pass.

    b is [..., n, k], or one vector [n], and jitter is a number or [...]. A status is 0, or the order of the
    first leading minor that is not positive definite, and then that matrix's other results are NaN.
    """
    check_tensors(a=a, b=b)
    a, b = _widened(a), _widened(b)
    check_alike(CHOLESKY_TYPES, a=a, b=b)
    jitters = jitter if isinstance(jitter, Tensor) else None
    if not isinstance(jitter, Tensor) and jitter != 0:
        jitters = a.new_full((), jitter, dtype=_real_type(a))
    _, x, log_determinant, status = _factor(_SYMMETRIZED, a, jitters, b[:, None] if b.dim() == 1 else b)
    return x[..., 0] if b.dim() == 1 else x, log_determinant, status
