"""How the CPU's benchmarks compare works on a machine whose speed drifts."""

import ctypes
import statistics
import time
from collections.abc import Callable, Sequence

from suites import Row
from torch import Tensor

Work = Callable[[], Sequence[Tensor]]


def keep_freed_memory() -> None:
    """Otherwise glibc gives large arrays back to the system, and every call pays for new pages."""
    trim_threshold, most_mappings = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(most_mappings, 0)


class Rounds:
    """The works take turns. A turn is a few calls, so that caches are warm, and counts as its fastest."""

    def __init__(self, works: dict[str, Work], seconds: float) -> None:
        self.rounds: list[Row] = []
        end = time.perf_counter() + seconds
        while len(self.rounds) < 5 or time.perf_counter() < end:
            self.rounds.append({name: self._turn(work) for name, work in works.items()})

    @staticmethod
    def _turn(work: Work) -> float:
        times: list[float] = []
        while len(times) < 2 or sum(times) < 0.01:
            start = time.perf_counter()
            work()
            times.append(time.perf_counter() - start)
        return 1e6 * min(times)

    def microseconds(self, *names: str) -> Row:
        return {name: statistics.median(each[name] for each in self.rounds) for name in names}

    def ratio(self, name: str, other: str) -> float:
        """Within a round, so that a machine whose speed drifts favours neither."""
        return statistics.median(each[name] / each[other] for each in self.rounds)


def show(label: str, row: Row) -> None:
    figures = (
        f"{key} {value:.2f}" if key.startswith("x ") else f"{key} {value:.0f}" for key, value in row.items()
    )
    print(f"{label:34}", "  ".join(figures), flush=True)
