"""The named axes of an operation's operands and results.

Their shapes, their types under explicit sharding, and how the operation is split over devices all follow from
the names. An array that a call lacks is `absent()`, which the handlers read as null.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import jax
import numpy as np
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

Arrays: TypeAlias = Sequence[Any]  # of arrays, tracers, or their abstract values
Axes: TypeAlias = tuple[str, ...]


def absent() -> Any:
    return np.zeros(0, np.float32)


def is_absent(array: Any) -> bool:
    return bool(array.shape == (0,))


class Signature(NamedTuple):
    """None stands for an absent array."""

    operands: Sequence[Axes | None]
    results: Sequence[tuple[Axes, Any] | None]  # with their types
    splittable: Sequence[str]  # a result that lacks such an axis is a sum along it
    other_sizes: Sequence[tuple[str, int]] = ()  # of the axes that no operand has


def result_shapes(signature: Signature, operands: Arrays) -> list[jax.ShapeDtypeStruct]:
    sizes = dict(signature.other_sizes)
    for axes, operand in zip(signature.operands, operands, strict=True):
        sizes.update(zip(axes or (), operand.shape, strict=False))
    return [
        jax.ShapeDtypeStruct((0,), np.float32)
        if result is None
        else jax.ShapeDtypeStruct(tuple(sizes[axis] for axis in result[0]), result[1])
        for result in signature.results
    ]


def _splits(signature: Signature, arrays: Sequence[tuple[Axes | None, Any]]) -> dict[str, Axes]:
    """The mesh axes that each splittable axis is spread over, from the first array that spreads it."""
    splits: dict[str, Axes] = {}
    for axes, array in arrays:
        for axis, entry in zip(axes or (), getattr(array.sharding, "spec", ()), strict=False):
            names = (entry,) if isinstance(entry, str) else tuple(entry or ())
            is_free = all(name not in taken for name in names for taken in splits.values())
            if names and is_free and axis in signature.splittable:
                splits.setdefault(axis, names)
    return splits


def _spec(splits: dict[str, Axes], axes: Axes | None) -> PartitionSpec:
    return PartitionSpec(*(splits.get(axis) for axis in (("",) if axes is None else axes)))


def result_axes(signature: Signature) -> list[Axes | None]:
    return [None if result is None else result[0] for result in signature.results]


def result_types(signature: Signature, operands: Arrays) -> list[Any]:
    splits = _splits(signature, list(zip(signature.operands, operands, strict=True)))
    like = next((operand for operand in operands if not operand.sharding.mesh.empty), operands[0])
    return [
        like.update(
            shape.shape,
            shape.dtype,
            weak_type=False,
            sharding=NamedSharding(like.sharding.mesh, _spec(splits, axes)),
        )
        for shape, axes in zip(result_shapes(signature, operands), result_axes(signature), strict=True)
    ]


def partitioned(signature: Signature, call: Callable[..., list[Any]], *operands: Any) -> Any:
    """Has XLA run `call`, which is for one device, on each shard."""
    produced = result_axes(signature)

    def partition(mesh: Any, given: Any, results: Any) -> tuple[Any, ...]:
        splits = _splits(
            signature, list(zip([*signature.operands, *produced], [*given, *results], strict=True))
        )

        def on_shard(*shards: Any) -> list[Any]:
            # An explicit mesh around the call would leave its shardings on a shard's arrays.
            with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
                outputs = zip(call(*shards), produced, strict=True)
                return [summed(output, axes) for output, axes in outputs]

        def summed(output: Any, axes: Axes | None) -> Any:
            lacked = [] if axes is None else [names for axis, names in splits.items() if axis not in axes]
            return jax.lax.psum(output, sum(lacked, ())) if lacked else output

        def shardings(arrays: Sequence[Axes | None]) -> list[NamedSharding]:
            return [NamedSharding(mesh, _spec(splits, axes)) for axes in arrays]

        return mesh, on_shard, shardings(produced), tuple(shardings(signature.operands))

    inputs, outputs = (
        [("absent",) if axes is None else axes for axes in side] for side in (signature.operands, produced)
    )
    every = dict.fromkeys(axis for axes in inputs + outputs for axis in axes)
    rule = SdyShardingRule(
        tuple(ArrayMapping(*axes) for axes in inputs),
        tuple(ArrayMapping(*axes) for axes in outputs),
        reduction_factors=tuple(
            axis
            for axis in every
            if axis in signature.splittable and not any(axis in axes for axes in outputs)
        ),
        need_replication_factors=tuple(axis for axis in every if axis not in signature.splittable),
    )
    function = custom_partitioning(lambda *whole: call(*whole))
    function.def_partition(partition, sharding_rule=rule)
    return function(*operands)
