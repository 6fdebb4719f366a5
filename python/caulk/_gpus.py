"""Which back end serves a framework's GPU."""

import re
import warnings
from functools import cache
from pathlib import Path

from . import _core
from ._plans import Site

_LOADED_FILES = Path("/proc/self/maps")


@cache
def gpu_site(device: int, is_amd: bool) -> Site:
    if is_amd:
        _warn_of_two_runtimes()
    return Site(_core.BACKEND_HIP if is_amd else _core.BACKEND_CUDA, device)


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
