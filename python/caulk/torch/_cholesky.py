"""Factorisations and solves, with PyTorch's signatures."""

from typing import NamedTuple

import torch
from torch import Tensor

from .._shapes import CHOLESKY_TYPES, DENSITY_TYPES, check_square, density_batch
from . import _factors
from ._matrices import real_type
from ._solves import TriangularOptions, inverse, solve, triangular
from ._tensors import check_alike, check_tensors

_AS_GIVEN, _SYMMETRIZED = _factors.FactorOptions(False), _factors.FactorOptions(True)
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
    factor, _, _, info = _factors.factor(_AS_GIVEN, input.mT if upper else input, None, None)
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
    lower = input2.mH if upper and input2.dim() >= 2 else input2
    return _delivered(solve.sharing(solve.call, (), lower, input), out)


def solve_triangular(
    A: Tensor,
    B: Tensor,
    *,
    upper: bool,
    left: bool = True,
    unitriangular: bool = False,
    out: Tensor | None = None,
) -> Tensor:
    """As `torch.linalg.solve_triangular`."""
    check_tensors(A=A, B=B)
    options = TriangularOptions(bool(upper), bool(left), bool(unitriangular))
    return _delivered(triangular.sharing(triangular.call, options, _widened(A), _widened(B)), out)


def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """As `torch.cholesky_inverse`, but it never waits, so a zero on the diagonal gives infinity or NaN."""
    check_tensors(input=input)
    input = _widened(input)
    check_square(RuntimeError, "input", input.shape)
    return _delivered(inverse((), input.mH if upper else input)[0], out)


def spd_solve(a: Tensor, b: Tensor, *, jitter: float | Tensor = 0) -> tuple[Tensor, Tensor, Tensor]:
    """With A = (a + a^H) / 2 + jitter I, gives the solution of A x = b, log det A, and a status, in one pass.

    b is [..., n, k], or one vector [n], and jitter is a number or [...]. A status is 0, or the order of the
    first leading minor that is not positive definite, and then that matrix's other results are NaN.
    """
    check_tensors(a=a, b=b)
    a, b = _widened(a), _widened(b)
    check_alike(CHOLESKY_TYPES, a=a, b=b)
    tensors = a, _jitters(jitter, a), b[:, None] if b.dim() == 1 else b
    _, x, log_determinant, status = _factors.factor.sharing(_factors.factor.call, _SYMMETRIZED, tensors)
    return x[..., 0] if b.dim() == 1 else x, log_determinant, status


def gaussian_log_density(
    covariance: Tensor, residual: Tensor, *, jitter: float | Tensor = 0
) -> tuple[Tensor, Tensor]:
    """A centred Gaussian's log density at residual [..., n], and a status. The rest is as in `spd_solve`."""
    check_tensors(covariance=covariance, residual=residual)
    a, b = _widened(covariance), _widened(residual)
    check_alike(DENSITY_TYPES, covariance=a, residual=b)
    jitters = _jitters(jitter, a)
    density_batch(RuntimeError, a.shape, b.shape, () if jitters is None else jitters.shape)
    tensors = a, jitters, b.unsqueeze(-1)
    _, _, density, status = _factors.density.sharing(_factors.density.call, _SYMMETRIZED, tensors)
    return density.squeeze(-1), status


def _jitters(jitter: float | Tensor, a: Tensor) -> Tensor | None:
    if isinstance(jitter, Tensor):
        return jitter
    return None if jitter == 0 else a.new_full((), jitter, dtype=real_type(a))


def _widened(tensor: Tensor) -> Tensor:
    """Under autocast, which leaves 16-bit products about, a factorisation is done in fp32."""
    is_cast = torch._C._is_any_autocast_enabled() and tensor.dtype in (torch.float16, torch.bfloat16)
    return tensor.float() if is_cast else tensor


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
