"""Makes an XLA handler a JAX primitive."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, ClassVar, TypeAlias

import jax
import numpy as np
from jax._src import dispatch
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .. import _core
from .._sites import BACKEND_CPU, Site, gpu_site, threads_from_environment
from ._signature import Arrays, Signature, absent, is_absent, partitioned, result_shapes, result_types

Dims: TypeAlias = Sequence[int | None]

# For a GPU that is not at hand to say what it needs: planning there meets the cap.
BLIND_WORKSPACE_BYTES = 64 << 20

# XLA does not tell the size of its pool until a call runs, so this reads what it reads.
_CPU = Site(BACKEND_CPU, 0, threads_from_environment("PJRT_NPROC", "NPROC"), "xla")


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

    @abstractmethod
    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        """A tangent of None is zero."""

    def transpose(self, cotangents: Arrays, operands: Arrays) -> Arrays:
        """A cotangent of None is zero."""
        raise NotImplementedError(f"{self.target} is not linear")

    def __call__(self, *operands: Any) -> list[Any]:
        if jax.sharding.get_abstract_mesh().manual_axes:
            # Made afresh, or they become inputs of the shard_map. An empty one crashes JAX 0.11.2's compiler.
            operands = tuple(jax.numpy.zeros(0, x.dtype) if is_absent(x) else x for x in operands)
        # Under shard_map, what is shared must be cast, so that its gradient is summed over the shards.
        varying = [jax.typeof(operand).manual_axis_type.varying for operand in operands]
        every = frozenset().union(*varying)
        cast = [
            jax.lax.pcast(operand, tuple(every - own), to="varying") if every - own else operand
            for operand, own in zip(operands, varying, strict=True)
        ]
        return list(_PRIMITIVES[self.target].bind(*cast, operation=self))


def result_types_of(*operands: Any, operation: Operation) -> list[Any]:
    return result_types(operation.signature(operands), operands)


def site_of(platform: str) -> Site | None:
    """A device to plan on. Planning here also makes the vendor's handle before anything runs."""
    if platform == "cpu":
        return _CPU
    try:
        device = jax.local_devices(backend=platform)[0]
    except RuntimeError:
        return None
    return site_of_gpu(device)


def site_of_gpu(device: Any) -> Site:
    """JAX calls the platform of either vendor's "gpu"."""
    return gpu_site(device.local_hardware_id, "rocm" in device.client.platform_version.lower())


def call_on_one_device(operation: Operation, platform: str, *operands: Any) -> list[Any]:
    """The workspace is one more result."""
    fields, workspace_bytes = operation.plan(operands, site_of(platform))
    if platform == "cpu":
        fields = {**fields, "threads": _CPU.threads}
    shapes = [
        *result_shapes(operation.signature(operands), operands),
        jax.ShapeDtypeStruct((workspace_bytes,), np.uint8),
    ]
    attributes = {
        name: np.int64(value) if isinstance(value, int) else value for name, value in fields.items()
    }
    return list(jax.ffi.ffi_call(operation.target, shapes)(*operands, **attributes)[:-1])


def is_on_one_device(ctx: Any) -> bool:
    return getattr(ctx.module_context.axis_context, "num_devices", None) == 1


def _lower(platform: str, ctx: Any, *values: Any, operation: Operation) -> Any:
    function = partial(call_on_one_device, operation, platform)
    if not is_on_one_device(ctx):
        function = partial(partitioned, operation.signature(ctx.avals_in), function)
    return mlir.lower_fun(function, multiple_results=True)(ctx, *values)


def unmapped(operands: Arrays, dims: Dims) -> list[jax.ShapeDtypeStruct]:
    """As each of the calls under a `vmap` sees them."""
    return [
        jax.ShapeDtypeStruct([size for axis, size in enumerate(x.shape) if axis != dim], x.dtype)
        for x, dim in zip(operands, dims, strict=True)
    ]


def _mapped(axis: Any, operands: Arrays, dims: Dims, *, operation: Operation) -> tuple[Arrays, Dims]:
    lacking = [is_absent(x) for x in unmapped(operands, dims)]
    operands = [absent() if lacks else operand for operand, lacks in zip(operands, lacking, strict=True)]
    dims = [None if lacks else dim for dim, lacks in zip(dims, lacking, strict=True)]
    if all(dim is None for dim in dims):
        results = operation(*operands)
        return results, [None] * len(results)
    outputs, out_dims = operation.mapped(axis.size, operands, dims)
    return outputs, list(out_dims)


def without_zeros(values: Arrays) -> list[Any]:
    return [None if isinstance(value, ad.Zero) or is_absent(value) else value for value in values]


def _jvp(operands: Arrays, tangents: Arrays, *, operation: Operation) -> tuple[Arrays, Arrays]:
    with jax.numpy_rank_promotion("allow"):
        results, derivatives = operation.jvp(operands, without_zeros(tangents))
    return results, [
        ad.Zero(jax.typeof(result).to_tangent_aval()) if derivative is None else derivative
        for result, derivative in zip(results, derivatives, strict=True)
    ]


def transposed(rule: Callable[[Arrays, Arrays], Arrays], cotangents: Arrays, operands: Arrays) -> list[Any]:
    """Applies a transposition rule, and gives each cotangent the sharding that its operand has."""
    cotangents = without_zeros(cotangents)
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
    primitive.def_abstract_eval(result_types_of)
    dispatch.simple_impl(primitive)
    dispatch.prim_requires_devices_during_lowering.add(primitive)  # as custom_partitioning does
    for platform in ("cpu", "cuda", "rocm"):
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
