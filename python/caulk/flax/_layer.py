"""What Flax's `RNN` computes, in either of its interfaces."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._shapes import REAL_TYPES
from ..jax import gru, lstm, rnn
from ..weights._flax import by_gate


class Options(NamedTuple):
    return_carry: bool
    time_major: bool
    reverse: bool
    keep_order: bool

    @staticmethod
    def of(layer: Any, given: Mapping[str, bool | None]) -> "Options":
        chosen = (getattr(layer, name) if given[name] is None else given[name] for name in Options._fields)
        return Options(*map(bool, chosen))

    def shape_of_a_step(self, inputs: Any) -> tuple[int, ...]:
        shape: tuple[int, ...] = jnp.shape(inputs)
        return shape[1:] if self.time_major else shape[:-2] + shape[-1:]


def check_types(cell: Any, inputs: Any) -> None:
    dtype = jnp.result_type(inputs, cell.param_dtype) if cell.dtype is None else jnp.dtype(cell.dtype)
    if dtype.name not in REAL_TYPES:
        raise ValueError(f"caulk's networks have no {dtype.name}")


def leave_to_flax(reason: ValueError, resets: Any) -> None:
    if resets is not None:
        raise ValueError(f"resets needs caulk's kernels, but {reason}") from None
    warnings.warn(f"this RNN runs as Flax runs it, since {reason}", stacklevel=3)


def run(
    cell: str,
    parameters: Mapping[str, Any],
    dtype: Any,
    options: Options,
    inputs: Any,
    carry: Any,
    seq_lengths: Any,
    resets: Any,
) -> Any:
    """The carry is h, or an LSTM's (c, h). With no `dtype` the types are promoted, as in Flax."""
    x, states = jnp.asarray(inputs), jax.tree.leaves(carry)[::-1]
    if x.ndim < 2:
        raise ValueError(f"inputs must have an axis of time and one of features, got shape {x.shape}")
    rows = options.shape_of_a_step(x)[:-1]
    if resets is not None and jnp.shape(resets) != x.shape[:-1]:
        raise ValueError(f"resets must have shape {x.shape[:-1]}, got {jnp.shape(resets)}")
    if options.time_major:
        x, resets = jnp.moveaxis(x, 0, -2), None if resets is None else jnp.moveaxis(resets, 0, -1)

    gates = by_gate(cell, parameters, jnp)
    dtype = jnp.result_type(x, *gates[0], states[0]) if dtype is None else jnp.result_type(dtype)
    # With all the parts in one join, XLA's CPU threads can share the transposes.
    weights = jnp.concatenate([part.astype(dtype).ravel() for tensor in gates for part in tensor])
    sizes = gates[0][0].shape[1], gates[1][0].shape[1]
    result_type = dtype if cell in ("tanh", "relu") else jnp.result_type(dtype, *states)
    wide = jnp.promote_types(dtype, jnp.float32)
    states = [jnp.broadcast_to(state.astype(wide), (*rows, state.shape[-1])) for state in states]
    lengths = None if seq_lengths is None else jnp.broadcast_to(jnp.asarray(seq_lengths), rows)

    # The primitive makes the maps one call, in which each axis keeps its sharding.
    each = partial(_run_row, cell, weights, sizes, options)
    for _ in rows:
        each = jax.vmap(each)
    y, final = jax.tree.map(
        lambda result: result.astype(result_type), each(x.astype(dtype), states, lengths, resets)
    )
    y = jnp.moveaxis(y, -2, 0) if options.time_major else y
    return (jax.tree.unflatten(jax.tree.structure(carry), final[::-1]), y) if options.return_carry else y


def _run_row(
    cell: str,
    weights: Any,
    sizes: tuple[int, int],
    options: Options,
    x: Any,
    states: list[Any],
    length: Any,
    resets: Any,
) -> tuple[Any, list[Any]]:
    steps, cuts = len(x), resets
    network: Any = {"lstm": lstm, "gru": gru}.get(cell) or partial(rnn, nonlinearity=cell)  # type: ignore[arg-type]

    def flipped(array: Any) -> Any:
        return array[::-1] if length is None else array[(length - 1 - jnp.arange(steps)) % steps]

    if options.reverse:
        x = flipped(x)
        cuts = None if resets is None else jnp.pad(flipped(resets)[:-1], (1, 0))

    def up_to(last: Any) -> tuple[Any, list[Any]]:
        y, *final = network(
            x, *(state[None] for state in states), weights, last, *sizes, 1, 0, False, resets=cuts
        )
        return y, [state[0] for state in final]

    # Flax's outputs go on past a row's length, so its carry takes a call of its own, unless y holds it. Under
    # `jit`, a call whose results nothing uses is dropped. Flax reads a length of 0 as the whole row.
    y, final = up_to(None)
    if length is not None and options.return_carry:
        last = jnp.where(length == 0, steps, length)
        if len(states) == 1 and y.dtype == states[0].dtype:
            final = [y.at[last - 1].get(mode="fill", wrap_negative_indices=False)]
        else:
            final = up_to(last)[1]
    if options.reverse and resets is not None:
        final = [jnp.where(resets[0], 0, state) for state in final]
    return flipped(y) if options.reverse and options.keep_order else y, final
