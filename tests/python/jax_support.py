"""What the JAX tests share."""

import re

import jax
import jax.numpy as jnp
import numpy as np


def normal(seed, shape, dtype="float32"):
    parts = np.random.default_rng(seed).normal(size=(*shape, 2))
    return jnp.asarray(parts @ [1, 1j if "complex" in str(dtype) else 0], dtype)


def with_gradients(function, *arrays):
    """Its outputs, and the gradients of a fixed weighted sum of them."""
    outputs, pull_back = jax.vjp(function, *arrays)
    weights = jax.tree.map(lambda y: normal(1, y.shape, "bfloat16").astype(y.dtype), outputs)
    return outputs, pull_back(weights)


def assert_close(got, expected, tolerance=1e-5):
    for ours, theirs in zip(jax.tree.leaves(got), jax.tree.leaves(expected), strict=True):
        ours, theirs = (np.asarray(x).astype("complex128") for x in (ours, theirs))
        assert ours.shape == theirs.shape
        assert np.linalg.norm(ours - theirs) <= tolerance * max(np.linalg.norm(theirs), theirs.size**0.5)


def calls(function, *arrays):
    """caulk's calls in the lowered program, and its loops."""
    return re.findall(
        r"(?:custom_call @caulk_|stablehlo\.(?=while))(\w+)", jax.jit(function).lower(*arrays).as_text()
    )
