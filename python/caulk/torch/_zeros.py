"""For derivative rules, in which a cotangent of zero must give zero even beside NaN."""

import torch
from torch import Tensor


def where_used(factor: Tensor, cotangent: Tensor, along: int) -> Tensor:
    """A product's factor, without what is not finite in a row or column whose cotangent is all zero."""
    used = (cotangent != 0).any(along, keepdim=True)
    if used.shape[:-2] != factor.shape[:-2]:
        used = used.sum_to_size(*factor.shape[:-2], *used.shape[-2:]) != 0
    return torch.where(used | factor.isfinite(), factor, 0)


def unless_zero(cotangent: Tensor, gradient: Tensor) -> Tensor:
    """Of an elementwise function. Only NaN is replaced, so that higher derivatives stay as they are."""
    return torch.where((cotangent == 0) & gradient.isnan(), 0, gradient)


def spoiled(cotangent: Tensor, has_failed: Tensor) -> Tensor:
    """For the results of a matrix that has failed, which are NaN: so is a gradient that something uses.

    A cotangent of NaN counts as unused there. It is what the caller's own rules make of 0 x NaN.
    """
    is_used = cotangent.abs() > 0
    return torch.where(has_failed, torch.where(is_used, torch.nan, torch.zeros_like(cotangent)), cotangent)
