"""Makes an XLA handler a JAX primitive.

An `Operation` names the axes of its operands and results. Their shapes, their types under explicit sharding,
and how the operation is split over devices all follow from those names. An array that a call lacks is
`absent()`, which the handlers read as null.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, TypeAlias

import jax
import numpy as np
from jax._src import dispatch
from jax.experimental.custom_partitioning import ArrayMapping, SdyShardingRule, custom_partitioning
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jax.sharding import AbstractMesh, NamedSharding, PartitionSpec

from .. import _core
from .._plans import CPU, Site

Arrays: TypeAlias = Sequence[Any]  # of arrays, tracers, or their abstract values
Axes: TypeAlias = tuple[str, ...]
Dims: TypeAlias = Sequence[int | None]

# For a GPU that is not at hand to say what it needs: planning there meets the cap.
BLIND_WORKSPACE_BYTES = 64 << 20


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


class Operation(ABC):
    """The static part of a call. It must be hashable."""

    target: ClassVar[str]

    @abstractmethod
    def signature(self, operands: Arrays) -> Signature: ...

    @abstractmethod
    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        """The handler's attributes and the bytes of its workspace. Without a site, they suit any GPU."""

    @abstractmethod
    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]: ...

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """A tangent of None is zero."""
        raise NotImplementedError(f"{self.target} has no derivative")

    def transpose(self, cotangents: Arrays, operands: Arrays) -> Arrays:
        """A cotangent of None is zero."""
        raise NotImplementedError(f"{self.target} is not linear")

    def __call__(self, *operands: Any) -> list[Any]:
        # Under shard_map, what is shared must be cast, so that its gradient is summed over the shards.
        varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
        every = frozenset().union(*varying)
        cast = [
            jax.lax.pcast(operand, tuple(every - own), to="varying") if every - own else operand
            for operand, own in zip(operands, varying, strict=True)
        ]
        return list(_PRIMITIVES[self.target].bind(*cast, operation=self))


def _result_shapes(signature: Signature, operands: Arrays) -> list[jax.ShapeDtypeStruct]:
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


def _result_axes(signature: Signature) -> list[Axes | None]:
    return [None if result is None else result[0] for result in signature.results]


def result_types(*operands: Any, operation: Operation) -> list[Any]:
    signature = operation.signature(operands)
    splits = _splits(signature, list(zip(signature.operands, operands, strict=True)))
    like = next((operand for operand in operands if not operand.sharding.mesh.empty), operands[0])
    return [
        like.update(
            shape.shape,
            shape.dtype,
            weak_type=False,
            sharding=NamedSharding(like.sharding.mesh, _spec(splits, axes)),
        )
        for shape, axes in zip(_result_shapes(signature, operands), _result_axes(signature), strict=True)
    ]


def site_of(platform: str) -> Site | None:
    """A device to plan on. Planning here also makes the vendor's handle before anything runs."""
    if platform == "cpu":
        return CPU
    try:
        device = jax.local_devices(backend=platform)[0]
    except RuntimeError:
        return None
    return Site(_core.BACKEND_CUDA, device.local_hardware_id)


def _call(operation: Operation, platform: str, *operands: Any) -> list[Any]:
    """On one device, with the workspace as one more result."""
    fields, workspace_bytes = operation.plan(operands, site_of(platform))
    shapes = [
        *_result_shapes(operation.signature(operands), operands),
        jax.ShapeDtypeStruct((workspace_bytes,), np.uint8),
    ]
    attributes = {
        name: np.int64(value) if isinstance(value, int) else value for name, value in fields.items()
    }
    return list(jax.ffi.ffi_call(operation.target, shapes)(*operands, **attributes)[:-1])


def _partitioned(operation: Operation, platform: str, *operands: Any) -> Any:
    signature = operation.signature(operands)
    result_axes = _result_axes(signature)

    def partition(mesh: Any, given: Any, results: Any) -> tuple[Any, ...]:
        splits = _splits(
            signature, list(zip([*signature.operands, *result_axes], [*given, *results], strict=True))
        )

        def on_shard(*shards: Any) -> list[Any]:
            # An explicit mesh around the call would leave its shardings on a shard's arrays.
            with jax.sharding.use_abstract_mesh(AbstractMesh((), ())):
                outputs = zip(_call(operation, platform, *shards), result_axes, strict=True)
                return [summed(output, axes) for output, axes in outputs]

        def summed(output: Any, axes: Axes | None) -> Any:
            lacked = [] if axes is None else [names for axis, names in splits.items() if axis not in axes]
            return jax.lax.psum(output, sum(lacked, ())) if lacked else output

        def shardings(arrays: Sequence[Axes | None]) -> list[NamedSharding]:
            return [NamedSharding(mesh, _spec(splits, axes)) for axes in arrays]

        return mesh, on_shard, shardings(result_axes), tuple(shardings(signature.operands))

    inputs, outputs = (
        [("absent",) if axes is None else axes for axes in side] for side in (signature.operands, result_axes)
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
    function = custom_partitioning(lambda *whole: _call(operation, platform, *whole))
    function.def_partition(partition, sharding_rule=rule)
    return function(*operands)


def _lower(platform: str, ctx: Any, *values: Any, operation: Operation) -> Any:
    is_alone = getattr(ctx.module_context.axis_context, "num_devices", None) == 1
    function = partial(_call if is_alone else _partitioned, operation, platform)
    return mlir.lower_fun(function, multiple_results=True)(ctx, *values)


def _mapped(axis: Any, operands: Arrays, dims: Dims, *, operation: Operation) -> tuple[Arrays, Dims]:
    lacking = [
        np.delete(x.shape, () if dim is None else dim).tolist() == [0]
        for x, dim in zip(operands, dims, strict=True)
    ]
    operands = [absent() if lacks else operand for operand, lacks in zip(operands, lacking, strict=True)]
    dims = [None if lacks else dim for dim, lacks in zip(dims, lacking, strict=True)]
    if all(dim is None for dim in dims):
        results = operation(*operands)
        return results, [None] * len(results)
    outputs, out_dims = operation.mapped(axis.size, operands, dims)
    return outputs, list(out_dims)


def _without_zeros(values: Arrays) -> list[Any]:
    return [None if isinstance(value, ad.Zero) or is_absent(value) else value for value in values]


def _jvp(operands: Arrays, tangents: Arrays, *, operation: Operation) -> tuple[Arrays, Arrays]:
    with jax.numpy_rank_promotion("allow"):
        results, derivatives = operation.jvp(operands, _without_zeros(tangents))
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if derivative is None else derivative
        for result, derivative in zip(results, derivatives, strict=True)
    ]


def transposed(rule: Callable[[Arrays, Arrays], Arrays], cotangents: Arrays, operands: Arrays) -> list[Any]:
    """Applies a transposition rule, and gives each cotangent the sharding that its operand has."""
    cotangents = _without_zeros(cotangents)
    if all(cotangent is None for cotangent in cotangents):
        return [None] * len(operands)
    results = list(rule(cotangents, operands))
    for index, (result, operand) in enumerate(zip(results, operands, strict=True)):
        if result is None or not ad.is_undefined_primal(operand):
            results[index] = None
        elif jax.typeof(result).sharding.spec != operand.aval.sharding.spec:
            results[index] = jax.sharding.reshard(result, operand.aval.sharding)
    return results


def _define(target: str) -> Primitive:
    primitive = Primitive(target)
    primitive.multiple_results = True
    primitive.def_abstract_eval(result_types)
    dispatch.simple_impl(primitive)
    dispatch.prim_requires_devices_during_lowering.add(primitive)  # as custom_partitioning does
    for platform in ("cpu", "cuda"):
        mlir.register_lowering(primitive, partial(_lower, platform), platform=platform)
    batching.fancy_primitive_batchers[primitive] = _mapped
    ad.primitive_jvps[primitive] = _jvp
    ad.primitive_transposes[primitive] = lambda cotangents, *operands, operation: transposed(
        operation.transpose, cotangents, operands
    )
    return primitive


def _register() -> dict[str, Primitive]:
    handlers = _core.xla_handlers()
    if not handlers:
        raise ImportError("caulk was built without jaxlib's headers, which need Python 3.12 or later")
    for (target, platform), stages in handlers.items():
        jax.ffi.register_ffi_target(target, stages, platform=platform)
    return {target: _define(target) for target, platform in handlers if platform == "cpu"}


_PRIMITIVES = _register()
