"""Small things about batches of square matrices, in PyTorch's own operators."""

import torch
from torch import Tensor

from .._shapes import REAL_PART
from ._tensors import TYPE_NAMES


def real_type(a: Tensor) -> torch.dtype:
    dtype: torch.dtype = getattr(torch, REAL_PART[TYPE_NAMES[a.dtype]])
    return dtype


def hermitian(a: Tensor) -> Tensor:
    return (a + a.mH) / 2


def diagonal(a: Tensor) -> Tensor:
    return a.diagonal(0, -2, -1).real


def identity(like: Tensor) -> Tensor:
    return torch.eye(like.shape[-1], dtype=like.dtype, device=like.device)


def outer(u: Tensor, v: Tensor) -> Tensor:
    """u v^H. A batched product is slow where it has nothing to add up."""
    return u * v.mH if u.shape[-1] == 1 else u @ v.mH


def usable(factor: Tensor) -> tuple[Tensor, Tensor]:
    """What is read of each factor, or the identity for one that has no inverse; and which those are."""
    lower = factor.tril()
    has_failed = (~lower.isfinite().all(-1) | (lower.diagonal(0, -2, -1) == 0)).any(-1)[..., None, None]
    return torch.where(has_failed, identity(factor), lower), has_failed


def solve_by_halves(factor: Tensor, b: Tensor) -> Tensor:
    half = torch.linalg.solve_triangular(factor, b, upper=False)
    x: Tensor = torch.linalg.solve_triangular(factor.mH, half, upper=True)
    return x
