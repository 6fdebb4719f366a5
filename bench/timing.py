"""How the benchmarks in Python compare works on a machine whose speed drifts. Times are in microseconds."""

import statistics
import time
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

Work = Callable[[], Any]
Wait = Callable[[Any], object]  # It is given the last call's results.
Setting = Callable[[], AbstractContextManager[object]]

_TURN_SECONDS = 0.005


def wait_for_torch(_results: object) -> None:
    if torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()


def _seconds(work: Work, calls: int, wait: Wait) -> float:
    start = time.perf_counter()
    for _ in range(calls - 1):
        work()
    wait(work())
    return (time.perf_counter() - start) / calls


def fastest_call(work: Work, wait: Wait) -> float:
    """Each call is waited for. A short one is repeated, so that caches are warm."""
    times = [_seconds(work, 1, wait)]
    while sum(times) < _TURN_SECONDS * (10 if len(times) == 1 else 1):
        times.append(_seconds(work, 1, wait))
    return 1e6 * min(times)


def queued_calls(work: Work, wait: Wait) -> float:
    """Calls are queued back to back, so the host's time counts only where it is the longer."""
    return 1e6 * _seconds(work, int(_TURN_SECONDS / _seconds(work, 2, wait)) + 1, wait)


class Rounds:
    """The works take turns, and each counts by its median. A work's setting is entered outside the timing."""

    def __init__(
        self,
        works: Mapping[str, Work],
        seconds: float,
        turn: Callable[[Work, Wait], float] = fastest_call,
        wait: Wait = wait_for_torch,
        settings: Mapping[str, Setting] | None = None,
    ) -> None:
        def timed(name: str) -> float:
            with (settings or {}).get(name, nullcontext)():
                return turn(works[name], wait)

        self._rounds: list[dict[str, float]] = []
        end = time.perf_counter() + seconds
        while len(self._rounds) < 3 or time.perf_counter() < end:
            self._rounds.append({name: timed(name) for name in works})

    def __getitem__(self, name: str) -> float:
        return statistics.median(each[name] for each in self._rounds)

    def gain(self, over: str = "peer", of: str = "caulk") -> float:
        """It is taken within each round, so that a drift favours neither."""
        return statistics.median(each[over] / each[of] for each in self._rounds)


def as_graph(work: Work, repeats: int = 1) -> Work:
    """The work must use PyTorch's current stream."""
    work()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(repeats):
            work()
    return graph.replay
