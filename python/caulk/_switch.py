"""What `enable()` is in either framework: a switch for the whole process, and a tally of what it did."""

import threading
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from types import TracebackType


class Switch:
    """`install` makes the changes, and pushes what undoes each."""

    def __init__(self, install: Callable[[ExitStack], None]) -> None:
        self._install, self._lock = install, threading.RLock()
        self._undo: ExitStack | None = None

    def enable(self) -> "Enabled":
        with self._lock:
            was_on = self._undo is not None
            if not was_on:
                with ExitStack() as undo:
                    self._install(undo)
                    self._undo = undo.pop_all()
            return Enabled(None if was_on else self.disable)

    def disable(self) -> None:
        with self._lock:
            undo, self._undo = self._undo, None
            if undo is not None:
                undo.close()


class Enabled:
    """As a context manager, it leaves the switch as `enable()` found it."""

    def __init__(self, restore: Callable[[], None] | None) -> None:
        self._restore = restore

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, traceback: TracebackType | None) -> None:
        if self._restore is not None:
            self._restore()


class Tally:
    """Counts calls by what they were, and by why caulk left them if it did. It counts only when it is on."""

    def __init__(self) -> None:
        self.is_on = False
        self._calls: Counter[tuple[str, str | None]] = Counter()
        self._lock = threading.Lock()

    def add(self, call: str, reason: str | None) -> None:
        with self._lock:
            self._calls[call, reason] += 1

    def report(self) -> str:
        with self._lock:
            calls = self._calls.most_common()
        taken = [f"{count:10}  {call}" for (call, reason), count in calls if reason is None]
        left = [f"{count:10}  {call}: {reason}" for (call, reason), count in calls if reason is not None]
        if not calls:
            return "caulk saw no recurrent network, factorisation or solve in this process."
        return "\n".join(
            ["caulk took:", *(taken or ["      none"]), "caulk left:", *(left or ["      none"])]
        )


TALLY = Tally()
