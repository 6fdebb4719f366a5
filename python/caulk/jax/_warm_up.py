import jax
import jax.numpy as jnp

from .._shapes import REAL_TYPES
from .._warm_up import load_kernels
from ._gemm import gemm
from ._primitive import site_of_gpu


def warm_up(device: jax.Device | None = None) -> None:
    """Makes the vendor's handle and loads caulk's kernels, by default on each of this process's GPUs."""
    for each in jax.local_devices() if device is None else [device]:
        if each.platform == "gpu":
            load_kernels(site_of_gpu(each))
            # The vendor loads its own kernels as they are first launched.
            for dtype in {jax.dtypes.canonicalize_dtype(jnp.dtype(name)) for name in REAL_TYPES}:
                ones = jnp.ones((64, 64), dtype, device=each)
                gemm(ones, ones).block_until_ready()
