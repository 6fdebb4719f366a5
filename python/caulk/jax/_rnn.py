"""Recurrent networks with the arguments of `jax.experimental.rnn.lstm`."""

from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from .._network import (
    Memory,
    Network,
    Norm,
    check_keywords,
    check_lengths,
    checked_clip,
    checked_epsilon,
    checked_probability,
    plain_cell,
    state_types,
)
from .._shapes import REAL_TYPES
from ._precision import allows_tf32
from ._rnn_operations import Forward
from ._signature import absent, is_absent
from ._weights import check_flat, flattened, network_of


def lstm(
    x: ArrayLike,
    h_0: ArrayLike | None,
    c_0: ArrayLike | None,
    weights: Any,
    seq_lengths: ArrayLike | None,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    precision: Any = None,
    *,
    key: Array | None = None,
    resets: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    recurrent_dropout: float = 0.0,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
    return_cell_states: bool = False,
    cell_clip: float | None = None,
    norm: Norm | None = None,
    eps: float = 1e-5,
) -> tuple[Array, ...]:
    """As `jax.experimental.rnn.lstm`: from x [B, T, I] to y and the final h and c.

    Args:
        x: It may lack the batch axis, and then so do the other arrays.
        weights: One vector, a mapping named like a `torch.nn` state dict, the parts that
            `unpack_lstm_weights` gives, or an Equinox cell for each layer and direction.
        h_0, c_0: [layers x directions, B, H], or None for zeros.
        seq_lengths: [B], each from 0 to T, or None for T. Past a row's length y is zero. A length out of
            range is an error, but in a GPU's memory it makes its row's results NaN.
        key: Draws the masks. Either kind of dropout needs it.
        resets: [B, T] of bool. True cuts a row before that step: the state that would cross the cut, in
            either direction, becomes zero.
        mask: [B, T] of bool. False skips a step: its x is ignored, its y is zero, and the state is kept.
        recurrent_dropout: The probability that a unit of h is dropped on its way into the recurrent
            product. A row has one mask for each layer and direction, the same at every step.
        return_cell_states: Gives a fourth result, laid out like y: the last layer's c at every step.
        cell_clip: Each new c is kept within plus and minus this.
        norm, eps: Make it layer-normalised, like `caulk.torch.LayerNormLSTM`. The weights are then named as
            that module's are, or are one vector from `init_lstm_weight` with the same `norm`.
        memory: "lean" keeps less for backward, which then recomputes the gates.
        max_scratch_bytes: A cap on the workspace of a call, met by working through time in chunks.
        variant: The name of the kernels to use, in place of the library's choice.
    """
    network = network_of("lstm", input_size, hidden_size, num_layers, bidirectional, norm)._replace(
        cell_clip=checked_clip("lstm", cell_clip),
        norm_epsilon=checked_epsilon(eps),
        cell_states=bool(return_cell_states),
    )
    call = _Call(dropout, recurrent_dropout, precision, key, resets, mask, memory, max_scratch_bytes, variant)
    y, h, c = _run(network, x, h_0, c_0, weights, seq_lengths, call)
    if not return_cell_states:
        return y, h, c
    y, cells = jnp.split(y, 2, -1)
    return y, h, c, cells


def gru(
    x: ArrayLike,
    h_0: ArrayLike | None,
    weights: Any,
    seq_lengths: ArrayLike | None,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    precision: Any = None,
    *,
    key: Array | None = None,
    resets: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    recurrent_dropout: float = 0.0,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, Array]:
    """As `lstm`, with one state. It is PyTorch's GRU, with gates r, z and n."""
    network = network_of("gru", input_size, hidden_size, num_layers, bidirectional)
    call = _Call(dropout, recurrent_dropout, precision, key, resets, mask, memory, max_scratch_bytes, variant)
    return _run(network, x, h_0, None, weights, seq_lengths, call)[:2]


def rnn(
    x: ArrayLike,
    h_0: ArrayLike | None,
    weights: Any,
    seq_lengths: ArrayLike | None,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    dropout: float,
    bidirectional: bool,
    precision: Any = None,
    *,
    nonlinearity: Literal["tanh", "relu"] = "tanh",
    key: Array | None = None,
    resets: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    recurrent_dropout: float = 0.0,
    memory: Memory = "fast",
    max_scratch_bytes: int | None = None,
    variant: str | None = None,
) -> tuple[Array, Array]:
    """As `lstm`, with one state."""
    network = network_of(plain_cell(nonlinearity), input_size, hidden_size, num_layers, bidirectional)
    call = _Call(dropout, recurrent_dropout, precision, key, resets, mask, memory, max_scratch_bytes, variant)
    return _run(network, x, h_0, None, weights, seq_lengths, call)[:2]


class _Call(NamedTuple):
    """The options that every cell has."""

    dropout: float
    recurrent_dropout: float
    precision: Any
    key: Array | None
    resets: ArrayLike | None
    mask: ArrayLike | None
    memory: Memory
    max_scratch_bytes: int | None
    variant: str | None


def _checked(name: str, given: ArrayLike | None, shape: tuple[int, ...], *dtypes: str) -> Any:
    if given is None:
        return absent()
    array = jnp.asarray(given)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {array.shape}")
    if array.dtype.name not in dtypes:
        raise TypeError(f"{name} must be {' or '.join(dtypes)}, got {array.dtype}")
    return array


def _lengths(given: ArrayLike | None, rows: tuple[int, ...], steps: int) -> Any:
    if given is None:
        return absent()
    # JAX would narrow a NumPy array's integers, and wrap them.
    is_on_host = not any(isinstance(leaf, Array) for leaf in jax.tree.leaves(given))
    lengths = np.asanyarray(given) if is_on_host else jnp.asarray(given)
    if not jnp.issubdtype(lengths.dtype, jnp.integer) or np.ma.is_masked(lengths):
        raise TypeError(f"seq_lengths must hold integers, with no mask, got {lengths.dtype}")
    if is_on_host:
        check_lengths(ValueError, "seq_lengths", np.ravel(lengths).tolist(), steps)
    if lengths.dtype != jnp.int32:  # What is out of range stays so.
        own, narrow = np.iinfo(lengths.dtype), np.iinfo(np.int32)
        lengths = lengths.clip(max(own.min, narrow.min), min(own.max, narrow.max)).astype(np.int32)
    return _checked("seq_lengths", lengths, rows, "int32")


def _marks(call: _Call, shape: tuple[int, ...]) -> Any:
    """As native/joined.hpp has them."""
    mask, resets = _checked("mask", call.mask, shape, "bool"), _checked("resets", call.resets, shape, "bool")
    if call.mask is None:
        return resets
    return jnp.stack([mask] if call.resets is None else [mask, resets], -1)


def _row_keys(network: Network, key: Array | None, rows: tuple[int, ...]) -> Any:
    """A key for each row, so that its masks do not depend on how rows are sharded or mapped."""
    for name in ("dropout", "recurrent_dropout"):
        if key is None and (probability := getattr(network, name)):
            raise ValueError(
                f"{name} is {probability}, so it needs a key: pass key=jax.random.key(...), or a {name} of 0"
            )
    if key is not None and (network.recurrent_dropout or (network.dropout and network.layers > 1)):
        return jax.random.bits(key, (*rows, 2), jnp.uint32)
    return absent()


def _run(
    network: Network,
    given: ArrayLike,
    h_0: ArrayLike | None,
    c_0: ArrayLike | None,
    weights: Any,
    seq_lengths: ArrayLike | None,
    call: _Call,
) -> tuple[Array, Array, Array]:
    check_keywords(call.memory, call.max_scratch_bytes, call.variant)
    x, flat = jnp.asarray(given), flattened(weights, network)
    if x.ndim not in (2, 3) or x.shape[-1] != network.input_size:
        raise ValueError(
            f"x must have shape [batch, steps, {network.input_size}], or no batch, got {x.shape}"
        )
    if x.dtype.name not in REAL_TYPES or flat.dtype != x.dtype:
        raise TypeError(f"x is {x.dtype} and weights {flat.dtype}, but they must be one floating type")
    check_flat(flat, network)
    rows, steps = x.shape[:-2], x.shape[-2]
    allowed, states = state_types(x.dtype.name), []
    for name, state in (("h_0", h_0), ("c_0", c_0)):
        states.append(_checked(name, state, network.state_shapes(*rows)[0], *allowed))
        allowed = allowed if state is None else (states[-1].dtype.name,)
    network = network._replace(
        dropout=checked_probability("dropout", float(call.dropout)),
        recurrent_dropout=checked_probability("recurrent_dropout", call.recurrent_dropout),
        mode=call.memory,
        max_scratch_bytes=call.max_scratch_bytes or 0,
        variant=call.variant or "",
        strict=not allows_tf32(call.precision),
    )
    marks = [
        _lengths(seq_lengths, rows, steps),
        _marks(call, (*rows, steps)),
        _row_keys(network, call.key, rows),
    ]
    forward = Forward(network, allowed[0])
    if rows:
        y, h, c, _ = forward(x, flat, *marks, *states)
        return y, h, c
    marks = [mark if is_absent(mark) else mark[None] for mark in marks]
    y, h, c, _ = forward(x[None], flat, *marks, *(s if is_absent(s) else s[:, None] for s in states))
    return y[0], h[:, 0], c if is_absent(c) else c[:, 0]
