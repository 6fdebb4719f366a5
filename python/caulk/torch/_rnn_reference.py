"""A network a step at a time in PyTorch's own operators, for forward mode and higher derivatives."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import layer_norm, linear

from .._network import FIRST_RECURRENT_MASK, Network, dropout_scale, weight_shapes
from ._rnn_checks import RnnInputs

_WORD = 0xFFFFFFFF


def run_by_steps(
    network: Network, inputs: RnnInputs, weights: Sequence[Tensor]
) -> tuple[Tensor, Tensor, Tensor | None]:
    device = inputs.x.device
    steps, rows = inputs.steps_and_rows(network.batch_first)
    wide = torch.promote_types(inputs.x.dtype, torch.float32)
    named = {name: weight.to(wide) for name, weight in zip(weight_shapes(network), weights, strict=True)}
    times = torch.arange(steps, device=device)[:, None, None]
    active = times < (steps if inputs.lengths is None else inputs.lengths[:, None])
    cuts = torch.zeros_like(active) if inputs.resets is None else inputs.resets[..., None] & active
    if inputs.mask is not None:
        active = active & inputs.mask[..., None]

    x = inputs.x.to(wide)
    if inputs.step_starts is not None:
        x = x[(inputs.step_starts[:, None] + torch.arange(rows, device=device)).clamp(0, len(x) - 1)]
    elif network.batch_first:
        x = x.transpose(0, 1)
    x = torch.where(active, x, 0)
    initial = [
        torch.zeros(shape, dtype=wide, device=device) if state is None else state.to(wide)
        for state, shape in zip((inputs.h, inputs.c), network.state_shapes(rows), strict=False)
    ]

    finals: list[list[Tensor]] = []
    with torch.autocast(device.type, enabled=False):
        for layer in range(network.layers):
            if layer > 0 and network.dropout > 0:
                kept = _kept(network.dropout, layer - 1, inputs.row_keys, x)
                x = torch.where(kept, x * dropout_scale(network.dropout), 0)
            halves = []
            for is_reversed in (False, True)[: network.directions]:
                suffix = f"_l{layer}_reverse" if is_reversed else f"_l{layer}"
                own = {
                    name.removesuffix(suffix): weight
                    for name, weight in named.items()
                    if name.endswith(suffix)
                }
                first = [state[len(finals)] for state in initial]
                if probability := network.recurrent_dropout:
                    number = FIRST_RECURRENT_MASK + len(finals)
                    kept = _kept(probability, number, inputs.row_keys, first[0][None])[0]
                    own["factors"] = kept.to(wide) * dropout_scale(probability)
                outputs, final = _sweep(network, own, x, first, active, cuts, is_reversed)
                halves.append(outputs)
                finals.append(final)
            x = torch.cat([outputs[0] for outputs in halves], -1)
    if network.cell_states:
        x = torch.cat([x, *(outputs[1] for outputs in halves)], -1)

    states = [torch.stack(entries) for entries in zip(*finals, strict=True)]
    if inputs.lengths is not None:
        is_bad = ((inputs.lengths < 0) | (inputs.lengths > steps))[:, None]
        x, *states = (torch.where(is_bad, torch.nan, result) for result in (x, *states))
    if inputs.step_starts is not None:
        positions = torch.arange(len(inputs.x), device=device)
        step = torch.searchsorted(inputs.step_starts, positions, right=True) - 1
        x = x[step, positions - inputs.step_starts[step]]
    elif network.batch_first:
        x = x.transpose(0, 1)
    h, *c = (state.to(inputs.state_dtype) for state in states)
    return x.to(inputs.x.dtype).contiguous(), h, c[0] if c else None


def _sweep(
    network: Network,
    weights: dict[str, Tensor],
    x: Tensor,
    states: list[Tensor],
    active: Tensor,
    cuts: Tensor,
    is_reversed: bool,
) -> tuple[list[Tensor], list[Tensor]]:
    """Gives h at every step, and c if it is asked for, and the final states."""
    from_input = linear(x, weights["weight_ih"]).unbind()
    outputs = {}
    for t in sorted(range(len(from_input)), reverse=is_reversed):
        if not is_reversed:
            states = [torch.where(cuts[t], 0, state) for state in states]
        advanced = _step(network, weights, from_input[t], *states)
        outputs[t] = [torch.where(active[t], new, 0) for new in advanced[: 1 + network.cell_states]]
        states = [torch.where(active[t], new, old) for new, old in zip(advanced, states, strict=True)]
        if is_reversed:
            states = [torch.where(cuts[t], 0, state) for state in states]
    return [torch.stack(steps) for steps in zip(*(outputs[t] for t in sorted(outputs)), strict=True)], states


def _step(
    network: Network, weights: dict[str, Tensor], from_input: Tensor, h: Tensor, c: Tensor | None = None
) -> list[Tensor]:
    def normed(values: Tensor, gain: str, bias: str) -> Tensor:
        if gain in weights:
            values = layer_norm(values, values.shape[-1:], eps=network.norm_epsilon or 1e-5) * weights[gain]
        return values + weights[bias] if bias in weights else values

    cell = network.cell
    from_state = linear(h * weights["factors"] if "factors" in weights else h, weights["weight_hh"])
    if network.norm == "sum":
        from_input, from_state = from_input + from_state, torch.zeros_like(from_state)
    from_input = normed(from_input, "gate_gain", "bias_ih")
    from_state = normed(from_state, "recurrent_gain", "bias_hh")
    if c is not None:
        i, f, g, o = (from_input + from_state).chunk(4, -1)
        c = normed(f.sigmoid() * c + i.sigmoid() * g.tanh(), "cell_gain", "cell_bias")
        if network.cell_clip:
            c = c.clamp(-network.cell_clip, network.cell_clip)
        h = o.sigmoid() * c.tanh()
        return [linear(h, weights["weight_hr"]) if "weight_hr" in weights else h, c]
    if cell == "gru":
        (input_r, input_z, input_n), (state_r, state_z, state_n) = (
            from_input.chunk(3, -1),
            from_state.chunk(3, -1),
        )
        n = (input_n + (input_r + state_r).sigmoid() * state_n).tanh()
        return [n + (input_z + state_z).sigmoid() * (h - n)]
    return [(torch.tanh if cell == "tanh" else torch.relu)(from_input + from_state)]


def _philox(counter: tuple[Any, Any, Any, Any], key: tuple[Any, Any]) -> tuple[Any, Any, Any, Any]:
    """Each 32-bit word is an integer or a tensor of int64, in which a product's bits survive its overflow."""
    for _ in range(10):
        first, second = 0xD2511F53 * counter[0], 0xCD9E8D57 * counter[2]
        counter = (
            ((second >> 32) & _WORD) ^ counter[1] ^ key[0],
            second & _WORD,
            ((first >> 32) & _WORD) ^ counter[3] ^ key[1],
            first & _WORD,
        )
        key = (key[0] + 0x9E3779B9) & _WORD, (key[1] + 0xBB67AE85) & _WORD
    return counter


def _kept(probability: float, layer: int, row_keys: Tensor | None, like: Tensor) -> Tensor:
    """The kernels' mask for [T, B, width], by the rule in docs/rnn.md."""
    steps, rows, width = like.shape
    times, positions, groups = (
        torch.arange(size, device=like.device) for size in (steps, rows, (width + 3) // 4)
    )
    keys = torch.zeros_like(positions) if row_keys is None else row_keys
    low, high, *_ = _philox((0, 0, layer, 0), (0, 0))
    words = _philox(
        (groups, positions[:, None] if row_keys is None else 0, times[:, None, None], 0),
        ((keys[:, None] & _WORD) ^ low, ((keys[:, None] >> 32) & _WORD) ^ high),
    )
    return torch.stack(words, -1).flatten(-2)[..., :width] >= int(probability * 2**32)
