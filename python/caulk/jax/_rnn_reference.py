"""A network a step at a time in JAX's own operations, for forward mode and higher derivatives."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .._network import FIRST_RECURRENT_MASK, Network, dropout_scale
from ._signature import absent, is_absent
from ._weights import by_kind


def run_by_steps(network: Network, state_dtype: str, *operands: Any) -> list[Any]:
    """From forward's operands, which may have several axes of rows, to y, h and c."""
    given, flat, lengths, marks, row_keys, *initial = operands
    wide, steps = jnp.promote_types(given.dtype, jnp.float32), given.shape[-2]
    precision = jax.lax.Precision.HIGHEST if network.strict else jax.lax.Precision.DEFAULT
    weights = by_kind(flat.astype(wide), network)

    x = jnp.moveaxis(given, -2, 0).astype(wide)
    times = jnp.arange(steps).reshape(steps, *[1] * (x.ndim - 1))
    active = times < (steps if is_absent(lengths) else lengths[..., None])
    cuts = jnp.zeros_like(active)
    if not is_absent(marks):
        has_mask = marks.ndim == given.ndim
        flags = jnp.moveaxis(marks if has_mask else marks[..., None], -2, 0)
        if not has_mask or flags.shape[-1] == 2:
            cuts = flags[..., -1:] & active
        if has_mask:
            active = active & flags[..., :1]
    x = jnp.where(active, x, 0)

    finals: list[list[Any]] = []
    for layer in range(network.layers):
        if layer > 0 and network.dropout > 0:
            kept = _kept(network.dropout, layer - 1, row_keys, times, x.shape[-1])
            x = jnp.where(kept, x * dropout_scale(network.dropout), 0)
        halves = []
        for is_reversed in (False, True)[: network.directions]:
            own = {kind: entries[len(finals)] for kind, entries in weights.items()}
            if probability := network.recurrent_dropout:
                number = FIRST_RECURRENT_MASK + len(finals)
                kept = _kept(probability, number, row_keys, jnp.uint32(0), network.hidden_size)
                own["factors"] = kept.astype(wide) * dropout_scale(probability)
            from_input = jnp.matmul(x, own["weight_ih"].T, precision=precision)
            zeros = jnp.zeros_like(from_input.sum(0)[..., : network.hidden_size])
            states = [
                zeros if is_absent(state) else zeros + state[len(finals)].astype(wide)
                for state in initial[: len(network.state_shapes())]
            ]
            step = partial(_step, network, own, precision, is_reversed)
            final, y = jax.lax.scan(step, states, (from_input, active, cuts), reverse=is_reversed)
            halves.append(y)
            finals.append(final)
        x = jnp.concatenate([outputs[0] for outputs in halves], -1)
    if network.cell_states:
        x = jnp.concatenate([x, *(outputs[1] for outputs in halves)], -1)

    results = [x, *(jnp.stack(entries) for entries in zip(*finals, strict=True))]
    if not is_absent(lengths):
        spoiler = jnp.where((lengths < 0) | (lengths > steps), jnp.nan, 1).astype(wide)[..., None]
        results = [result * spoiler for result in results]
    y, *states = results
    return [jnp.moveaxis(y, 0, -2).astype(given.dtype), *(s.astype(state_dtype) for s in states), absent()][
        :3
    ]


def _step(
    network: Network,
    weights: dict[str, Any],
    precision: Any,
    is_reversed: bool,
    states: list[Any],
    inputs: Any,
) -> tuple[list[Any], Any]:
    from_input, is_active, is_cut = inputs
    if not is_reversed:
        states = [jnp.where(is_cut, 0, state) for state in states]
    from_state = jnp.matmul(
        states[0] * weights.get("factors", 1), weights["weight_hh"].T, precision=precision
    )
    advanced = _advanced(network, weights, from_input, from_state, *states)
    states = [jnp.where(is_active, new, old) for new, old in zip(advanced, states, strict=True)]
    if is_reversed:
        states = [jnp.where(is_cut, 0, state) for state in states]
    return states, [jnp.where(is_active, new, 0) for new in advanced[: 1 + network.cell_states]]


def _advanced(
    network: Network, weights: dict[str, Any], from_input: Any, from_state: Any, h: Any, c: Any = None
) -> list[Any]:
    def normed(values: Any, gain: str, bias: str) -> Any:
        if gain in weights:
            centred = values - values.mean(-1, keepdims=True)
            variance = jnp.square(centred).mean(-1, keepdims=True)
            values = centred * jax.lax.rsqrt(variance + network.norm_epsilon) * weights[gain]
        return values + weights.get(bias, 0)

    cell, sigmoid = network.cell, jax.nn.sigmoid
    if network.norm == "sum":
        from_input, from_state = from_input + from_state, jnp.zeros_like(from_state)
    from_input = normed(from_input, "gate_gain", "bias_ih")
    from_state = normed(from_state, "recurrent_gain", "bias_hh")
    if cell == "lstm":
        i, f, g, o = jnp.split(from_input + from_state, 4, -1)
        c = normed(sigmoid(f) * c + sigmoid(i) * jnp.tanh(g), "cell_gain", "cell_bias")
        if network.cell_clip:
            c = c.clip(-network.cell_clip, network.cell_clip)
        return [sigmoid(o) * jnp.tanh(c), c]
    if cell == "gru":
        input_r, input_z, input_n = jnp.split(from_input, 3, -1)
        state_r, state_z, state_n = jnp.split(from_state, 3, -1)
        n = jnp.tanh(input_n + sigmoid(input_r + state_r) * state_n)
        return [n + sigmoid(input_z + state_z) * (h - n)]
    return [jnp.tanh(from_input + from_state) if cell == "tanh" else jax.nn.relu(from_input + from_state)]


def _wide_product(factor: int, word: Any) -> tuple[Any, Any]:
    """Its high and low words, from 16-bit halves, since JAX may have no 64-bit integers."""
    high, low = np.uint32(factor >> 16), np.uint32(factor & 0xFFFF)
    first = (word >> 16) * low + ((word & 0xFFFF) * low >> 16)
    second = (word & 0xFFFF) * high + (first & 0xFFFF)
    return (word >> 16) * high + (first >> 16) + (second >> 16), word * np.uint32(factor)


def _philox(counter: list[Any], key: list[Any]) -> list[Any]:
    def one_round(_: Any, words: list[Any]) -> list[Any]:
        first, second = _wide_product(0xD2511F53, words[0]), _wide_product(0xCD9E8D57, words[2])
        mixed = [second[0] ^ words[1] ^ words[4], second[1], first[0] ^ words[3] ^ words[5], first[1]]
        return [*mixed, words[4] + np.uint32(0x9E3779B9), words[5] + np.uint32(0xBB67AE85)]

    zeros = jnp.zeros_like(sum([*counter, *key]))
    return list(jax.lax.fori_loop(0, 10, one_round, [zeros + word for word in (*counter, *key)])[:4])


def _kept(probability: float, layer: int, row_keys: Any, times: Any, width: int) -> Any:
    """The kernels' mask at those times, by the rule in docs/rnn.md."""
    zero, groups = jnp.uint32(0), jnp.arange((width + 3) // 4, dtype=jnp.uint32)
    low, high, *_ = _philox([zero, zero, jnp.uint32(layer), zero], [zero, zero])
    words = _philox(
        [groups, zero, times.astype(jnp.uint32), zero], [row_keys[..., :1] ^ low, row_keys[..., 1:] ^ high]
    )
    draws = jax.lax.collapse(jnp.stack(words, -1), -2)[..., :width]
    return draws >= np.uint32(min(int(probability * 2**32), 2**32 - 1))
