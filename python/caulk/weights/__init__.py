"""Turns other libraries' recurrent weights into ours: NumPy arrays, named like a `torch.nn` state dict.

None of those libraries is needed but the one that the weights come from. A form that caulk does not compute
raises a ValueError that names it.
"""

from .._network import Weights
from ._equinox import from_equinox
from ._flax import from_flax
from ._keras import from_keras
from ._onnx import from_onnx

__all__ = ["Weights", "from_equinox", "from_flax", "from_keras", "from_onnx"]
