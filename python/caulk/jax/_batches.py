"""For the operations that broadcast. An operand has all of a call's batch axes, or has none and is shared."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.interpreters import batching
from jax.sharding import NamedSharding, PartitionSpec

from ._primitive import Dims, unmapped
from ._signature import Arrays, Axes, is_absent


def promoted(allowed: Collection[str], **arrays: Any) -> list[Any]:
    """To one floating type, as `jax.numpy` would. None stays None."""
    given = {name: jnp.asarray(array) for name, array in arrays.items() if array is not None}
    dtype = jnp.result_type(*given.values())
    if not jnp.issubdtype(dtype, jnp.inexact):
        dtype = jnp.dtype("float64" if dtype.itemsize == 8 else "float32")
    if dtype.name not in allowed:
        types = ", ".join(f"{name} is {array.dtype}" for name, array in given.items())
        raise TypeError(f"the types must promote to one of {', '.join(allowed)}, but {types}")
    return [given[name].astype(dtype) if name in given else None for name in arrays]


def batch_axes(operands: Arrays, ranks: Sequence[int]) -> Axes:
    """`ranks` counts each operand's axes that are not batch axes."""
    count = max(x.ndim - rank for x, rank in zip(operands, ranks, strict=True) if not is_absent(x))
    return tuple(f"batch{index}" for index in range(count))


def axes_of(operand: Any, batch: Axes, *own: str) -> Axes | None:
    if is_absent(operand):
        return None
    return own if operand.ndim == len(own) else (*batch, *own)


def shared_or_whole(array: Any, batch: Sequence[int], *own: int) -> Any:
    """Broadcasts an array that may have any batch shape, and may lack some of its own axes too."""
    if all(size == 1 for size in array.shape[: -len(own)]):
        return jnp.broadcast_to(array.reshape(array.shape[-len(own) :]), own)
    return jnp.broadcast_to(array, (*batch, *own))


def with_leading_batch(
    size: int, operands: Arrays, dims: Dims, ranks: Sequence[int], can_share: bool = True
) -> list[Any]:
    """Makes the mapped axis the first batch axis."""
    single = zip(unmapped(operands, dims), ranks, strict=True)
    batch = max((x.shape[: x.ndim - rank] for x, rank in single if not is_absent(x)), key=len)

    def moved(x: Any, dim: int | None, rank: int) -> Any:
        if dim is None and (is_absent(x) or (can_share and x.ndim == rank)):
            return x
        x = x[None] if dim is None else jnp.moveaxis(x, dim, 0)
        x = jnp.expand_dims(x, range(1, len(batch) + rank + 2 - x.ndim))
        return jnp.broadcast_to(x, (size, *batch, *x.shape[1 + len(batch) :]))

    return [moved(*row) for row in zip(operands, dims, ranks, strict=True)]


def map_alike(
    primitive: Any, axis: Any, operands: Arrays, dims: Dims, **options: Any
) -> tuple[Any, int | None]:
    """The `vmap` rule of a primitive whose operands and one result all have the same shape."""
    if all(dim is None for dim in dims):
        return primitive.bind(*operands, **options), None
    leading = partial(batching.bdim_at_front, size=axis.size, mesh_axis=axis.explicit_mesh_axis)
    return primitive.bind(*map(leading, operands, dims), **options), 0


def is_split(array: Any) -> bool:
    """Whether its type says that it is sharded. Such axes cannot be merged."""
    return any(jax.typeof(array).sharding.spec)


def summed_to(array: Any, rank: int) -> Any:
    """The cotangent of an operand with this many axes."""
    return array.sum(range(array.ndim - rank)) if array.ndim > rank else array


def spread(array: Any, shape: Sequence[int], like: Any) -> Any:
    """Broadcast to the shape, with its leading axes sharded as the type of `like` says."""
    sharding = jax.typeof(like).sharding
    if not any(sharding.spec[: len(shape)]):
        return jnp.broadcast_to(array, shape)
    wanted = NamedSharding(sharding.mesh, PartitionSpec(*sharding.spec[: len(shape)]))
    if array.shape == tuple(shape):
        return jax.sharding.reshard(array, wanted)
    return jnp.broadcast_to(array, shape, out_sharding=wanted)
