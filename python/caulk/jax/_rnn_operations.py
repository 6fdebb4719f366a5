"""The recurrent primitives.

Differentiating forward gives a linear map of the tangents, whose transpose is backward. So `vmap` has already
merged its calls when `grad` sees them, and only the gradients that are wanted are made. Whatever else is
asked of that map, or of backward, is worked out from the network in JAX's own operations.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from .. import _core
from .._network import Network
from .._sites import CPU, Site
from ._primitive import (
    BLIND_WORKSPACE_BYTES,
    Dims,
    Operation,
    result_types_of,
    transposed,
    unmapped,
    without_zeros,
)
from ._rnn_reference import run_by_steps
from ._signature import Arrays, Axes, Signature, absent, is_absent, result_axes, result_shapes

_DIFFERENTIABLE = (0, 1, 5, 6)  # x, weights, h and c, among forward's operands


class _Axes:
    """Each `vmap` adds an axis of rows. Only the handlers merge them, so that each keeps its sharding.

    The weights of an ensemble have the first few of those axes too.
    """

    def __init__(self, operands: Arrays) -> None:
        x, weights, _, marks = operands[:4]
        self.rows = rows = tuple(f"row{index}" for index in range(x.ndim - 2))
        self.weights = (*rows[: weights.ndim - 1], "weight")
        self.x, self.y = (*rows, "step", "input"), (*rows, "step", "output")
        self.state, self.saved = ("entry", *rows, "unit"), ("step", *rows, "byte")
        # x, weights, lengths, marks and row_keys, which both passes take first.
        self.common = self.x, self.weights, rows, (*rows, "step", "flag")[: marks.ndim], (*rows, "word")


@dataclass(frozen=True)
class _Recurrent(Operation):
    network: Network  # Its mode is the one for training, which forward takes up only under differentiation.
    state_dtype: str

    def plan_pass(
        self, network: Network, operands: Arrays, site: Site | None, is_backward: bool
    ) -> tuple[dict[str, Any], int]:
        x, network = operands[0], network._replace(members=math.prod(operands[1].shape[:-1]))
        sizes = max(x.shape[-2], 1), max(math.prod(x.shape[:-2]), network.members)
        attributes = network.attributes(x.dtype.name, self.state_dtype, *sizes)
        if site is not None:
            _, forward, backward, _ = _core.plan("rnn", site, attributes)
            return attributes, backward if is_backward else forward
        # What does not shrink with the chunks is of much the same size on every back end.
        _, forward, backward, _ = _core.plan(
            "rnn", CPU, {**attributes, "variant": "", "max_scratch_bytes": 0}
        )
        size = network.max_scratch_bytes or 2 * max(forward, backward) + BLIND_WORKSPACE_BYTES
        return {**attributes, "max_scratch_bytes": size}, size

    def sizes(self) -> list[tuple[str, int]]:
        entries, units = self.network.state_shapes()[0]
        return [("output", self.network.y_size), ("entry", entries), ("unit", units)]

    def mapped(self, size: int, operands: Arrays, dims: Dims) -> tuple[Arrays, Dims]:
        """As one call with more rows: an ensemble, if each has weights or their gradient of its own."""
        signature = self.signature(unmapped(operands, dims))
        results = result_axes(signature)
        if size == 0:
            shapes = result_shapes(signature, unmapped(operands, dims))
            return [jnp.zeros((0, *result.shape), result.dtype) for result in shapes], [0] * len(results)
        shared = None if dims[1] is not None or signature.operands[1] in results else ("weight",)
        if shared is None and self.network.norm:  # That has no ensembles.
            return self._in_turn(operands, dims), [0] * len(results)

        def place(axes: Axes) -> int:
            return axes.index("row0") if "row0" in axes else 0

        def beside_rows(x: Any, dim: int | None, axes: Axes | None) -> Any:
            if axes is None or axes == shared:
                return x
            x = jnp.broadcast_to(x, (size, *x.shape)) if dim is None else x
            return jnp.moveaxis(x, dim or 0, place(axes))

        outputs = self(
            *(beside_rows(*entry) for entry in zip(operands, dims, signature.operands, strict=True))
        )
        return outputs, [None if axes is None else place(axes) for axes in results]

    def _in_turn(self, operands: Arrays, dims: Dims) -> Arrays:
        pairs = enumerate(zip(operands, dims, strict=True))
        mapped = {index: jnp.moveaxis(x, dim, 0) for index, (x, dim) in pairs if dim is not None}
        return list(jax.lax.map(lambda own: self(*(own.get(i, x) for i, x in enumerate(operands))), mapped))

    def by_steps(self, operands: Arrays, *differentiable: Any) -> list[Any]:
        """y, h and c, from forward's operands with four in place of those that have derivatives."""
        x, weights, *states = differentiable
        arrays = x, weights, *operands[2:5], *states
        axes = [None if is_absent(array) else int(index >= 5) for index, array in enumerate(arrays)]
        run = partial(run_by_steps, self.network, self.state_dtype)
        for _ in weights.shape[:-1]:
            run = jax.vmap(run, axes, [0, 1, 1 if self.network.cell == "lstm" else None])
        with jax.numpy_rank_promotion("allow"):
            return run(*arrays)


def _present(axes: tuple[Axes, ...], operands: Arrays) -> list[Axes | None]:
    return [None if is_absent(operand) else own for own, operand in zip(axes, operands, strict=True)]


@dataclass(frozen=True)
class Forward(_Recurrent):
    """From the common operands, h and c to y, h, c and the saved array."""

    target = "caulk_rnn"

    trains: bool = False

    @property
    def _as_run(self) -> Network:
        return self.network if self.trains else self.network._replace(mode="inference")

    def signature(self, operands: Arrays) -> Signature:
        network, dtype, axes = self._as_run, operands[0].dtype, _Axes(operands)
        state = axes.state, jnp.dtype(self.state_dtype)
        return Signature(
            _present((*axes.common, axes.state, axes.state), operands),
            [
                (axes.y, dtype),
                state,
                state if network.cell == "lstm" else None,
                (axes.saved, np.uint8) if self.trains else None,
            ],
            splittable=axes.rows,
            other_sizes=[*self.sizes(), ("byte", network.saved_row_bytes(dtype.name))],
        )

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        return self.plan_pass(self._as_run, operands, site, is_backward=False)

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        *results, saved = replace(self, trains=True)(*operands)
        given = [absent() if tangents[index] is None else tangents[index] for index in _DIFFERENTIABLE]
        derivatives = _tangents.bind(*operands, saved, *given, operation=replace(self, trains=False))
        return [*results, saved if self.trains else _like_absent(results[0])], [*derivatives, None]


@dataclass(frozen=True)
class _Backward(_Recurrent):
    """From the common operands, the saved array, dy, dh, dc, h and c to the gradients of x, weights, h and c.

    Only its own derivatives read h and c.
    """

    target = "caulk_rnn_backward"

    wanted: tuple[bool, ...]

    def signature(self, operands: Arrays) -> Signature:
        dtype, axes = operands[0].dtype, _Axes(operands)
        state = axes.state, jnp.dtype(self.state_dtype)
        results = zip([(axes.x, dtype), (axes.weights, dtype), state, state], self.wanted, strict=True)
        return Signature(
            _present((*axes.common, axes.saved, axes.y, *[axes.state] * 4), operands),
            [result if is_wanted else None for result, is_wanted in results],
            splittable=axes.rows,
            other_sizes=self.sizes(),
        )

    def plan(self, operands: Arrays, site: Site | None) -> tuple[dict[str, Any], int]:
        return self.plan_pass(self.network, operands, site, is_backward=True)

    def jvp(self, operands: Arrays, tangents: Arrays) -> tuple[Arrays, Arrays]:
        def gradients(*given: Any) -> list[Any]:
            x, weights, _, _, _, _, *cotangents, h, c = given
            results, pull_back = jax.vjp(partial(self.by_steps, given), x, weights, h, c)
            return list(pull_back([_or_zeros(*pair) for pair in zip(cotangents, results, strict=True)]))

        derivatives = zip(_derivatives(gradients, operands, tangents), self.wanted, strict=True)
        return self(*operands), [derivative if is_wanted else None for derivative, is_wanted in derivatives]


def _or_zeros(array: Any, like: Any) -> Any:
    return jnp.zeros_like(like) if is_absent(array) else array


def _derivatives(function: Callable[..., list[Any]], operands: Arrays, tangents: Arrays) -> list[Any]:
    """Of its results, along the tangents that are not None."""
    given = {index: tangent for index, tangent in enumerate(tangents) if tangent is not None}

    def of_varied(varied: dict[int, Any]) -> list[Any]:
        return function(*(varied.get(index, operand) for index, operand in enumerate(operands)))

    return list(jax.jvp(of_varied, [{index: operands[index] for index in given}], [given])[1])


def _like_absent(array: Any) -> Any:
    """Absent, and varying over the same shards."""
    return jnp.zeros_like(array, np.float32, (0,))


def _run_backward(forward: Forward, cotangents: Arrays, operands: Arrays) -> Arrays:
    *common, h, c, saved = operands[:-4]
    wanted = tuple(ad.is_undefined_primal(tangent) for tangent in operands[-4:])
    gradients = _Backward(forward.network, forward.state_dtype, wanted)(
        *common, saved, *(absent() if cotangent is None else cotangent for cotangent in cotangents), h, c
    )
    return [*[None] * (len(operands) - 4), *gradients]


def _push_forward(*operands: Any, operation: Forward) -> list[Any]:
    tangents = [None if is_absent(tangent) else tangent for tangent in operands[-4:]]
    primals = [operands[index] for index in _DIFFERENTIABLE]
    return _derivatives(partial(operation.by_steps, operands), primals, tangents)


def _map_tangents(axis: Any, operands: Arrays, dims: Dims, *, operation: Forward) -> tuple[Arrays, Dims]:
    return jax.vmap(partial(_push_forward, operation=operation), tuple(dims), axis_size=axis.size)(
        *operands
    ), [0] * 3


def _differentiate_tangents(
    operands: Arrays, tangents: Arrays, *, operation: Forward
) -> tuple[Arrays, Arrays]:
    function = partial(_push_forward, operation=operation)
    return _tangents.bind(*operands, operation=operation), _derivatives(
        function, operands, without_zeros(tangents)
    )


# From forward's operands, the saved array and four tangents to the tangents of y, h and c.
_tangents = Primitive("caulk_rnn_tangents")
_tangents.multiple_results = True
_tangents.def_abstract_eval(
    lambda *operands, operation: result_types_of(*operands[:7], operation=operation)[:3]
)
_tangents.def_impl(_push_forward)
mlir.register_lowering(_tangents, mlir.lower_fun(_push_forward, multiple_results=True))
batching.fancy_primitive_batchers[_tangents] = _map_tangents
ad.primitive_jvps[_tangents] = _differentiate_tangents
ad.primitive_transposes[_tangents] = lambda cotangents, *operands, operation: transposed(
    partial(_run_backward, operation), cotangents, operands
)
