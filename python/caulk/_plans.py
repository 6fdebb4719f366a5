"""Contexts and plans, kept so that a call with familiar sizes makes neither."""

from functools import cache, lru_cache
from typing import NamedTuple

from . import _core


class RnnProblem(NamedTuple):
    """A plan's description, apart from its largest steps and batch."""

    backend: int
    device: int
    cell: int
    dtype: int
    state_dtype: int
    mode: int
    bidirectional: bool
    bias: bool
    allow_tf32: bool
    input_size: int
    hidden_size: int
    projection_size: int
    layers: int
    max_scratch_bytes: int
    variant: str | None


@cache
def context(backend: int, device: int) -> _core.Context:
    return _core.Context(backend, device)


def rnn_plan(problem: RnnProblem, steps: int, batch: int) -> _core.RnnPlan:
    return _cached_rnn_plan(problem, _round_up(steps), _round_up(batch))


def _round_up(size: int) -> int:
    """To four significant bits, so that nearby sizes share a plan that is at most an eighth too large."""
    step = 1 << max(size.bit_length() - 4, 0)
    return max(-(-size // step) * step, 1)


@lru_cache(maxsize=256)
def _cached_rnn_plan(problem: RnnProblem, max_steps: int, max_batch: int) -> _core.RnnPlan:
    options = problem._asdict()
    device = context(options.pop("backend"), options.pop("device"))
    return _core.RnnPlan(device, max_steps=max_steps, max_batch=max_batch, **options)
