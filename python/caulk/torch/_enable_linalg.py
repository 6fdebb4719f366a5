"""Sends PyTorch's own factorisation, solves and inverse to caulk.

Our kernels stand just before the device's own, so PyTorch's derivatives and transforms stay, and reach us
through the solves that they make. Only the factor's gradient is ours. Results are column-major, as PyTorch's.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache
from math import prod
from typing import Any

import torch
from torch import Size, Tensor
from torch._C import DispatchKey
from torch.autograd import profiler

from .. import _core
from .._linalg_choice import reason_to_leave
from .._sites import BACKEND_CPU, BACKEND_CUDA, BACKEND_HIP
from .._switch import TALLY
from ._dynamo import hidden_from_dynamo
from ._factors import factor_gradient
from ._operator import is_direct, needs_gradients
from ._tensors import PLAIN_TYPES, TENSORS, TYPE_NAMES

_ATEN: Any = torch.ops.aten
_FACTOR = _ATEN.linalg_cholesky_ex.default
_GPU = BACKEND_CUDA if torch.version.hip is None else BACKEND_HIP


@lru_cache(_core.KEPT_PLANS)
def _reason_by_size(is_cpu: bool, dtype: torch.dtype, a: Size, b: Size, is_left: bool) -> str | None:
    if min(len(a), len(b)) < 2:
        return "it has no matrices"
    batch, sides = max(prod(a[:-2]), prod(b[:-2])), b[-1 if is_left else -2]
    return reason_to_leave(BACKEND_CPU if is_cpu else _GPU, TYPE_NAMES.get(dtype), a[-1], batch, sides)


def _reason(a: Tensor, b: Tensor, is_left: bool = True) -> str | None:
    if not TENSORS.are_plain(PLAIN_TYPES, (a, b)):
        return "its tensors are not plain"
    return _reason_by_size(a.is_cpu, a.dtype, a.shape, b.shape, is_left)


# Each of these gives its operator's results, or the reason why it leaves the call.


def _factor(a: Tensor, *, upper: bool = False, check_errors: bool = False) -> Any:
    if reason := _reason(a, a):
        return reason
    factor, _, _, info = _core.cholesky(TENSORS, (a, None, None), False, upper, "", False, True)
    if (check_errors or a.is_cpu) and (info.any() if info.dim() else info):
        return "a matrix is not positive definite"
    return factor, info


def _solve(b: Tensor, factor: Tensor, upper: bool = False) -> Any:
    return _reason(factor, b) or _core.cholesky_solve(TENSORS, (factor.mT if upper else factor, b), "", True)


def _triangular(a: Tensor, b: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False) -> Any:
    return _reason(a, b, left) or _core.solve_triangular(TENSORS, (a, b), upper, left, unitriangular, True)


def _inverse(factor: Tensor, upper: bool = False) -> Any:
    if reason := _reason(factor, factor):
        return reason
    if factor.is_cpu and not factor.diagonal(0, -2, -1).all():  # Only there is it an error.
        return "a factor is singular"
    return _core.cholesky_inverse(TENSORS, (factor.mT if upper else factor,), True)


def _before_the_device(op: Any, ours: Callable[..., Any]) -> Callable[..., Any]:
    name = op.overloadpacket.__name__

    def kernel(keys: Any, *arguments: Any, **options: Any) -> Any:
        try:
            if profiler._is_profiler_enabled:
                with torch._C._profiler._RecordFunctionFast(f"caulk::{name}"):
                    results = ours(*arguments, **options)
            else:
                results = ours(*arguments, **options)
        except (RuntimeError, TypeError, ValueError) as error:  # PyTorch has its own words for these.
            results = str(error).partition("\n")[0]
        is_left = type(results) is str
        if TALLY.is_on:
            TALLY.add(_described(name, arguments), results if is_left else None)
        return (
            op.redispatch(keys.remove(DispatchKey.BackendSelect), *arguments, **options)
            if is_left
            else results
        )

    return hidden_from_dynamo(kernel)


def _described(name: str, arguments: tuple[Any, ...]) -> str:
    shapes = ", ".join(str([*t.shape]) for t in arguments if isinstance(t, Tensor))
    place = f"in {str(arguments[0].dtype).removeprefix('torch.')} on {arguments[0].device}"
    return f"torch.{name.replace('linalg_', 'linalg.')}({shapes}) {place}"


_factor_or_leave = _before_the_device(_FACTOR, _factor)


class CaulkCholesky(torch.autograd.Function):
    """Users see this name in `grad_fn`."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, keys: Any, options: dict[str, bool]) -> Any:
        results = _factor_or_leave(keys, a, **options)
        ctx.is_upper = options.get("upper", False)
        ctx.save_for_backward(results[0])
        ctx.set_materialize_grads(False)
        return results

    @staticmethod
    def backward(ctx: Any, d_factor: Tensor | None, _: None) -> tuple[Tensor | None, None, None]:
        if d_factor is None:
            return None, None, None
        (factor,) = ctx.saved_tensors
        given = (factor.mT, d_factor.mT) if ctx.is_upper else (factor, d_factor)
        return factor_gradient((), *given)[0], None, None


_apply_node: Callable[..., Any] = super(torch.autograd.Function, CaulkCholesky).apply


def _with_our_gradient(theirs: Any, device: DispatchKey) -> Callable[..., Any]:
    below = torch._C.DispatchKeySet(device)

    def kernel(keys: Any, a: Tensor, **options: bool) -> Any:
        if is_direct((a,)):
            if not needs_gradients((a,)):
                return _factor_or_leave(below, a, **options)
            if _reason(a, a) is None:
                return _apply_node(a, below, options)
        return theirs.call_boxed(keys, a, **options)

    return hidden_from_dynamo(kernel)


def kernels() -> Iterator[tuple[Any, str, Callable[..., Any], bool]]:
    """Each with its operator and key, and whether it takes the set of keys."""
    for key, device in (("AutogradCPU", DispatchKey.CPU), ("AutogradCUDA", DispatchKey.CUDA)):
        yield _FACTOR, key, _with_our_gradient(torch.library.get_kernel(_FACTOR, key), device), True
    ours: dict[Any, Callable[..., Any]] = {
        _FACTOR: _factor,
        _ATEN.cholesky_solve.default: _solve,
        _ATEN.linalg_solve_triangular.default: _triangular,
        _ATEN.cholesky_inverse.default: _inverse,
    }
    for op, kernel in ours.items():
        yield op, "BackendSelect", _before_the_device(op, kernel), True
