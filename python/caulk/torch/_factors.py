"""The operators that factor, and their gradients. They know only the lower triangle."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import _core
from .._folding import Folding
from .._shapes import CHOLESKY_TYPES, DENSITY_TYPES, broadcast, cholesky_batch
from ._matrices import diagonal, hermitian, identity, outer, real_type, solve_by_halves
from ._operator import Call, Dims, Forms, Operator, Tensors, with_leading_batch
from ._solves import inverse, solve
from ._tensors import TENSORS, check_alike, unbroadcast
from ._zeros import spoiled, where_used


class FactorOptions(NamedTuple):
    symmetrize: bool


class _Factor(Operator[FactorOptions]):
    """Without b, it has no x and no log determinant."""

    schema = (
        "cholesky(Tensor a, Tensor? jitter, Tensor? b, bool symmetrize)"
        " -> (Tensor factor, Tensor x, Tensor log_determinant, Tensor status)"
    )
    fixed = 3
    options_type = FactorOptions

    def output_forms(self, options: FactorOptions, tensors: Tensors) -> Forms:
        a, _, b = tensors
        batch = _checked_batch(*tensors)
        solved: Forms = (
            [None, None] if b is None else [((*batch, *b.shape[-2:]), a.dtype), (batch, real_type(a))]
        )
        return [((*batch, *a.shape[-2:]), a.dtype), *solved, (batch, torch.int32)]

    def launch(self, options: FactorOptions, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        return _core.cholesky(TENSORS, tensors, options.symmetrize, False, "")

    def flops(self, options: FactorOptions, tensors: Tensors) -> int:
        n, b = tensors[0].shape[-1], tensors[2]
        return int(
            math.prod(_checked_batch(*tensors)) * (n**3 // 3 + (0 if b is None else 2 * n * n * b.shape[-1]))
        )

    def reference(self, options: FactorOptions, tensors: Tensors) -> Tensors:
        a, jitter, b = tensors
        a = a.expand(*_checked_batch(*tensors), *a.shape[-2:])
        if options.symmetrize:
            a = hermitian(a)
        if jitter is not None:
            a = a + jitter[..., None, None] * identity(a)
        # A matrix that fails is replaced, so that it spoils no derivative that it shares with the others.
        status = torch.linalg.cholesky_ex(a.detach()).info
        has_failed = (status != 0)[..., None, None]
        factor = torch.linalg.cholesky_ex(torch.where(has_failed, identity(a), a)).L
        reported = torch.where(has_failed, torch.nan, factor).tril()
        if b is None:
            return reported, None, None, status
        x = torch.where(has_failed, torch.nan, solve_by_halves(factor, b))
        return reported, x, torch.where(status != 0, torch.nan, 2 * diagonal(factor).log().sum(-1)), status

    def sharing(self, call: Call, options: FactorOptions, tensors: Tensors) -> Tensors:
        """The outputs, by a call that factors a shared matrix once. Its factor is a view that repeats."""
        a, jitter, b = tensors
        if b is not None and a.shape[:-2] != b.shape[:-2]:
            batch = _checked_batch(*tensors)
            if folding := Folding(torch, _checked_batch(a, jitter, None), b.shape):
                lower, x, logarithms, status = call(options, (a, jitter, folding.fold(b)))
                each = folding.unfold(x), self.unfolded(logarithms, folding, batch), status.expand(batch)
                return lower.expand(*batch, -1, -1), *(output.contiguous() for output in each)
        return call(options, tensors)

    def unfolded(self, logarithms: Tensor, folding: Folding, batch: Sequence[int]) -> Any:
        return logarithms.expand(batch)

    def mapped(
        self, call: Call, size: int, dims: Dims, options: FactorOptions, tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        solved = None if tensors[2] is None else 0
        return self.sharing(call, options, with_leading_batch(dims, tensors, (2, 0, 2))), (
            0,
            solved,
            solved,
            0,
        )

    def kept(self, options: FactorOptions, outputs: Tensors) -> Tensors:
        return *outputs[:2], outputs[3]

    def gradients(
        self,
        options: FactorOptions,
        tensors: Tensors,
        kept: Tensors,
        cotangents: Tensors,
        wanted: Sequence[bool],
    ) -> Tensors:
        """That of a is Hermitian, whichever triangles were read."""
        return _summed(tensors, wanted, *self.unsummed_gradients(tensors, kept, cotangents, any(wanted[:2])))

    def unsummed_gradients(
        self, tensors: Tensors, kept: Tensors, cotangents: Tensors, wants_a: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        """The terms of those of a and b, for each of the batch."""
        (lower, x, status), (d_lower, dx, d_log, _) = kept, cotangents
        of_a = [*factor_gradient((), lower, d_lower)] if wants_a and d_lower is not None else []
        of_b: list[Tensor] = []
        if tensors[2] is None or (dx is None and d_log is None):
            return of_a, []
        has_failed = (status != 0)[..., None, None]
        lower = torch.where(has_failed, identity(lower), lower)
        if dx is not None:
            dx = spoiled(dx, has_failed)
            of_b += solve((), lower, dx)
            if wants_a:
                of_a.append(hermitian(outer(-of_b[0], where_used(x, dx, -2))))
        if wants_a and d_log is not None:
            of_a.append(spoiled(d_log[..., None, None], has_failed) * inverse((), lower)[0])
        return of_a, of_b


class _Density(_Factor):
    """In place of the log determinant, it has the log density at each of b's columns."""

    schema = (
        "gaussian_log_density(Tensor a, Tensor? jitter, Tensor b, bool symmetrize)"
        " -> (Tensor factor, Tensor x, Tensor log_density, Tensor status)"
    )

    def output_forms(self, options: FactorOptions, tensors: Tensors) -> Forms:
        a, _, b = tensors
        check_alike(DENSITY_TYPES, a=a, b=b)
        lower, x, _, status = super().output_forms(options, tensors)
        return [lower, x, ((*_checked_batch(*tensors), b.shape[-1]), a.dtype), status]

    def launch(self, options: FactorOptions, tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        if tensors[2].shape[-1] == 1:
            return _core.cholesky(TENSORS, tensors, options.symmetrize, False, "", gives_density=True)
        lower, x, log_determinant, status = super().launch(options, tensors, fills_gaps)
        return lower, x, _densities(tensors[2], x, log_determinant), status

    def reference(self, options: FactorOptions, tensors: Tensors) -> Tensors:
        lower, x, log_determinant, status = super().reference(options, tensors)
        finite = torch.where((status != 0)[..., None, None], 0, x)
        return lower, x, _densities(tensors[2], finite, log_determinant), status

    def unfolded(self, logarithms: Tensor, folding: Folding, batch: Sequence[int]) -> Any:
        return folding.unfold(logarithms[..., None, :])[..., 0, :]

    def unsummed_gradients(
        self, tensors: Tensors, kept: Tensors, cotangents: Tensors, wants_a: bool
    ) -> tuple[list[Tensor], list[Tensor]]:
        d_lower, dx, d_density, _ = cotangents
        of_a, of_b = super().unsummed_gradients(tensors, kept, (d_lower, dx, None, None), wants_a)
        if d_density is None:
            return of_a, of_b
        da, db = _density_gradient((), *kept[:2], d_density)
        return [*of_a, da], [*of_b, db]


class _FactorGradient(Operator[tuple[()]]):
    schema = "cholesky_gradient(Tensor factor, Tensor d_factor) -> Tensor"
    fixed = 2
    options_type = tuple

    def output_forms(self, options: tuple[()], tensors: Tensors) -> Forms:
        lower, d_lower = tensors
        check_alike(CHOLESKY_TYPES, factor=lower, d_factor=d_lower)
        batch = cholesky_batch(RuntimeError, "factor", lower.shape, d_lower.shape)
        return [((*batch, *lower.shape[-2:]), lower.dtype)]

    def launch(self, options: tuple[()], tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        return (_core.cholesky_gradient(TENSORS, tensors),)

    def flops(self, options: tuple[()], tensors: Tensors) -> int:
        return int(5 * max(tensor.numel() for tensor in tensors) * tensors[0].shape[-1] // 3)

    def reference(self, options: tuple[()], tensors: Tensors) -> Tensors:
        lower, has_failed = _unless_failed(tensors[0])
        product = (lower.mH @ spoiled(tensors[1].tril(), has_failed)).tril()
        half = torch.linalg.solve_triangular(lower.mH, (product + product.tril(-1).mH) / 2, upper=True)
        return (hermitian(torch.linalg.solve_triangular(lower, half, upper=False, left=False)),)

    def mapped(
        self, call: Call, size: int, dims: Dims, options: tuple[()], tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        return call(options, with_leading_batch(dims, tensors, (2, 2))), (0,)


class _DensityGradient(Operator[tuple[()]]):
    schema = "gaussian_gradient(Tensor factor, Tensor x, Tensor d_log_density) -> (Tensor da, Tensor db)"
    fixed = 3
    options_type = tuple

    def output_forms(self, options: tuple[()], tensors: Tensors) -> Forms:
        lower, x, weights = tensors
        check_alike(DENSITY_TYPES, factor=lower, x=x, d_log_density=weights)
        given = cholesky_batch(RuntimeError, "factor", lower.shape, x.shape)
        batch = broadcast(RuntimeError, factor=given, d_log_density=weights.shape[:-1])
        return [((*batch, *lower.shape[-2:]), x.dtype), ((*batch, *x.shape[-2:]), x.dtype)]

    def launch(self, options: tuple[()], tensors: tuple[Any, ...], fills_gaps: bool) -> Tensors:
        if tensors[1].shape[-1] == 1:
            return _core.gaussian_gradient(TENSORS, tensors)
        return [gradient.contiguous() for gradient in self.reference(options, tensors)]

    def flops(self, options: tuple[()], tensors: Tensors) -> int:
        return int(inverse.flops((), tensors) + 2 * tensors[1].numel() * tensors[0].shape[-1])

    def reference(self, options: tuple[()], tensors: Tensors) -> Tensors:
        lower, has_failed = _unless_failed(tensors[0])
        weights = spoiled(tensors[2][..., None, :], has_failed)
        x = torch.where((weights != 0) | tensors[1].isfinite(), tensors[1], 0)
        weighted = weights * x
        return hermitian(
            outer(weighted, x) - weights.sum(-1, keepdim=True) * inverse((), lower)[0]
        ) / 2, -weighted

    def mapped(
        self, call: Call, size: int, dims: Dims, options: tuple[()], tensors: Tensors
    ) -> tuple[Tensors, Dims]:
        return call(options, with_leading_batch(dims, tensors, (2, 2, 1))), (0, 0)


def _checked_batch(a: Tensor, jitter: Tensor | None, b: Tensor | None) -> tuple[int, ...]:
    check_alike(CHOLESKY_TYPES, a=a, b=b)
    if jitter is not None and (jitter.device != a.device or jitter.dtype != real_type(a)):
        raise RuntimeError(
            f"jitter must be {real_type(a)} on {a.device}, got {jitter.dtype} on {jitter.device}"
        )
    return cholesky_batch(
        RuntimeError, "a", a.shape, None if b is None else b.shape, () if jitter is None else jitter.shape
    )


def _unless_failed(lower: Tensor) -> tuple[Tensor, Tensor]:
    """Each factor, or the identity for one that failed; and which those are."""
    pivots = diagonal(lower)
    has_failed = ~((pivots > 0) & pivots.isfinite()).all(-1)[..., None, None]
    return torch.where(has_failed, identity(lower), lower.tril()), has_failed


def _densities(b: Tensor, x: Tensor, log_determinant: Tensor) -> Tensor:
    return ((b * x).sum(-2) + log_determinant[..., None] + b.shape[-2] * math.log(math.tau)).contiguous() / -2


def _summed(tensors: Tensors, wanted: Sequence[bool], of_a: list[Tensor], of_b: list[Tensor]) -> Tensors:
    a, jitter, b = tensors
    da, db = (reduce(torch.add, terms) if terms else None for terms in (of_a, of_b))
    return (
        unbroadcast(da, a) if wanted[0] and da is not None else None,
        unbroadcast(diagonal(da).sum(-1), jitter) if wanted[1] and da is not None else None,
        unbroadcast(db, b) if wanted[2] and db is not None else None,
    )


factor, density = _Factor(), _Density()
factor_gradient, _density_gradient = _FactorGradient(), _DensityGradient()
