"""Recurrent networks on CPUs and GPUs, in memory that the caller owns.

`caulk.torch` has the PyTorch modules. This package itself needs no framework.
"""

from ._core import Error
from ._core import version as __version__

__all__ = ["Error", "__version__"]
