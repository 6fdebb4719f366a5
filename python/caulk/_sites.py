"""Where a call runs: its back end, its device and its threads."""

import os
import re
import warnings
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from . import _core

BACKEND_CPU, BACKEND_CUDA, BACKEND_HIP = range(3)  # As in caulk.h.
_LOADED_FILES = Path("/proc/self/maps")


class Site(NamedTuple):
    backend: int
    device: int
    threads: int = 1
    thread_owner: Literal["caulk", "torch", "xla"] = "caulk"


CPU = Site(BACKEND_CPU, 0)


def threads_from_environment(*names: str) -> int:
    """The first of these variables that holds a count, or else the processors that this process may use."""
    counts = (os.environ.get(name, "").partition(",")[0].strip() for name in names)
    given = next((int(count) for count in counts if count.isdecimal() and int(count) > 0), None)
    return min(given or len(os.sched_getaffinity(0)), _core.MAX_THREADS)


@cache
def gpu_site(device: int, is_amd: bool) -> Site:
    if is_amd:
        _warn_of_two_runtimes()
    return Site(BACKEND_HIP if is_amd else BACKEND_CUDA, device)


def _warn_of_two_runtimes() -> None:
    """A framework's wheel may bring its own copy, and one copy knows nothing of the other's streams."""
    loaded = _LOADED_FILES.read_text(errors="replace") if _LOADED_FILES.exists() else ""
    runtimes = sorted(set(re.findall(r"/.*/libamdhip64[^/\n]*$", loaded, re.MULTILINE)))
    if len(runtimes) > 1:
        warnings.warn(
            f"this process has several HIP runtimes ({', '.join(runtimes)}), so caulk's work may not follow "
            "the framework's. Import the framework first, and build caulk with its major version of ROCm",
            RuntimeWarning,
            stacklevel=2,
        )
