"""What programs.py asks of one whole program in one mode."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple


class Work(NamedTuple):
    run: Callable[[], Sequence[Any]]  # It waits for its results, which are arrays.
    setting: Callable[[], AbstractContextManager[object]] = nullcontext  # It is entered outside the timing.


class Program(NamedTuple):
    without_caulk: Work
    with_caulk: Work
    operations: Work  # These are just the calls that caulk can take, made without it.
