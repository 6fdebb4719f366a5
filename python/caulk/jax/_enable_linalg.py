"""Lowers JAX's own factorisation and triangular solve to caulk. Their derivatives and batching stay JAX's."""

import math
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from jax._src.interpreters import mlir as lowerings
from jax.interpreters import mlir
from jax.lax import linalg

from .._linalg_choice import reason_to_leave
from .._switch import TALLY
from ._factors import Factor
from ._primitive import call_on_one_device, is_on_one_device, site_of
from ._signature import absent
from ._solves import Triangular

_LEAST_ENTRIES_ON_THE_CPU = 4096


def _factor(platform: str, a: Any) -> Any:
    return call_on_one_device(Factor(False), platform, a, absent(), absent())[0]


def _triangular(platform: str, a: Any, b: Any, **options: bool) -> Any:
    return call_on_one_device(Triangular(**{name: bool(on) for name, on in options.items()}), platform, a, b)[
        0
    ]


def _reason(platform: str, ctx: Any, is_left: bool) -> str | None:
    if ctx.module_context.lowering_parameters.for_export:
        return "an exported program must run without caulk"
    if not is_on_one_device(ctx) or (site := site_of(platform)) is None:
        return "it is for several devices, or for one that is not here"
    a, b = ctx.avals_in[0], ctx.avals_in[-1]
    if platform == "cpu" and a.size < _LEAST_ENTRIES_ON_THE_CPU:
        return "LAPACK takes less time to start on so few entries"
    sides = b.shape[-1 if is_left else -2]
    return reason_to_leave(site.backend, a.dtype.name, a.shape[-1], math.prod(a.shape[:-2]), sides)


def _rule(platform: str, ours: Callable[..., Any], theirs: Any) -> Callable[..., Any]:
    def rule(ctx: Any, *values: Any, **options: Any) -> Any:
        reason = _reason(platform, ctx, options.get("left_side", True))
        if TALLY.is_on:
            shapes = ", ".join(str([*operand.shape]) for operand in ctx.avals_in)
            TALLY.add(
                f"jax.lax.linalg.{ctx.primitive}({shapes}) in {ctx.avals_in[0].dtype} on {platform}", reason
            )
        if reason is not None:
            return theirs(ctx, *values, **options)
        return mlir.lower_fun(partial(ours, platform), multiple_results=False)(ctx, *values, **options)

    return rule


def install(undo: ExitStack) -> None:
    taken: list[tuple[Any, Callable[..., Any]]] = [
        (linalg.cholesky_p, _factor),
        (linalg.triangular_solve_p, _triangular),
    ]
    for platform in ("cpu", "cuda"):
        rules = lowerings._platform_specific_lowerings[platform]
        for primitive, ours in taken:
            if primitive in rules:
                undo.callback(rules.__setitem__, primitive, rules[primitive])
            else:
                undo.callback(rules.pop, primitive)
            theirs = rules.get(primitive, lowerings._lowerings[primitive]).rule
            mlir.register_lowering(primitive, _rule(platform, ours, theirs), platform=platform)
