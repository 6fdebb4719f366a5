"""What programs.py asks of one whole program in one mode."""

from contextlib import nullcontext
from typing import NamedTuple

from timing import Setting, Work


class Program(NamedTuple):
    """The first two give arrays. The clock waits for PyTorch's work, and JAX's waits for itself."""

    without_caulk: Work
    with_caulk: Work
    operations: Work  # These are just the calls that caulk can take, made without it.
    setting: Setting = nullcontext  # `with_caulk` runs in this.
