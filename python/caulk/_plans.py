"""Descriptions, and their plans, kept so that a call with familiar sizes makes none.

native/plans.cpp reads the fields by name, from here or from an XLA call's attributes.
"""

import os
from functools import lru_cache
from typing import Literal, NamedTuple

from . import _core

KEPT_PLANS = 256

# By the names that NumPy, PyTorch and JAX share.
REAL_TYPES = {"float32": _core.F32, "float16": _core.F16, "bfloat16": _core.BF16, "float64": _core.F64}
CHOLESKY_TYPES = {
    "float32": _core.F32,
    "float64": _core.F64,
    "complex64": _core.C64,
    "complex128": _core.C128,
}
REAL_PART = {"float32": "float32", "float64": "float64", "complex64": "float32", "complex128": "float64"}


class Site(NamedTuple):
    backend: int
    device: int
    threads: int = 1
    thread_owner: Literal["caulk", "torch", "xla"] = "caulk"


CPU = Site(_core.BACKEND_CPU, 0)


def threads_from_environment(*names: str) -> int:
    """The first of these variables that holds a count, or else the processors that this process may use."""
    counts = (os.environ.get(name, "").partition(",")[0].strip() for name in names)
    given = next((int(count) for count in counts if count.isdecimal() and int(count) > 0), None)
    return min(given or len(os.sched_getaffinity(0)), _core.MAX_THREADS)


class RnnProblem(NamedTuple):
    cell: int
    input_size: int
    hidden_size: int
    projection_size: int
    layers: int
    bidirectional: bool
    bias: bool
    dtype: int
    state_dtype: int
    mode: int
    allow_tf32: bool
    max_steps: int
    max_batch: int
    max_scratch_bytes: int = 0
    variant: str = ""


class CholeskyProblem(NamedTuple):
    dtype: int
    n: int
    max_batch: int
    variant: str = ""


class GemmProblem(NamedTuple):
    """Row-major, with a dense result. A `_stride` is from one matrix of the batch to the next."""

    dtype: int
    m: int
    n: int
    k: int
    batch: int
    transpose_a: bool
    a_pitch: int
    a_stride: int
    transpose_b: bool
    b_pitch: int
    b_stride: int
    c_pitch: int  # 0 for no C
    c_stride: int
    bias: bool
    bias_stride: int
    activation: int
    allow_tf32: bool
    max_scratch_bytes: int = 0

    def merged(self) -> "GemmProblem":
        """As one tall product, where the batch shares B and the other matrices lie end to end."""
        is_tall = (
            self.batch > 1
            and not (self.transpose_a or self.b_stride or self.bias_stride)
            and self.a_stride == self.m * self.a_pitch
            and self.c_stride == self.m * self.c_pitch
        )
        return self._replace(m=self.batch * self.m, batch=1) if is_tall else self


def round_up(size: int) -> int:
    """To four significant bits, so that nearby sizes share a plan that is at most an eighth too large."""
    step = 1 << max(size.bit_length() - 4, 0)
    return max(-(-size // step) * step, 1)


@lru_cache(KEPT_PLANS)
def rnn_plan(site: Site, problem: RnnProblem) -> _core.RnnPlan:
    return _core.RnnPlan(*site, problem._asdict())


@lru_cache(KEPT_PLANS)
def cholesky_plan(site: Site, problem: CholeskyProblem) -> _core.CholeskyPlan:
    return _core.CholeskyPlan(*site, problem._asdict())


@lru_cache(KEPT_PLANS)
def gemm_plan(site: Site, problem: GemmProblem) -> _core.GemmPlan:
    return _core.GemmPlan(*site, problem._asdict())
