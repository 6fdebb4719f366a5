"""A network's weights as one vector: each layer's and direction's two matrices, then each one's biases.

A layer-normalised LSTM's gains and cell biases come last.
"""

import math
import operator
from collections.abc import Mapping
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from .._network import Network, Norm, Weights, checked_norm, norm_shapes, weight_shapes
from ..weights._equinox import entry_of as equinox_entry
from ..weights._layers import as_list

# W_ih, W_hh, b_ih and b_hh, each by layer times directions plus direction.
_Unpacked: TypeAlias = tuple[dict[int, Array], dict[int, Array], dict[int, Array], dict[int, Array]]


def network_of(
    cell: str,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool,
    norm: Norm | None = None,
) -> Network:
    sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
    for name, size in sizes.items():
        if operator.index(size) < 1:
            raise ValueError(f"{name} must be positive, got {size}")
    return Network(
        cell,
        int(input_size),
        int(hidden_size),
        0,
        int(num_layers),
        bool(bidirectional),
        True,
        norm="" if norm is None else checked_norm(norm),
    )


def _flat_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """In the order of the vector."""
    ranks = {"weight": 0, "bias": 1}
    return dict(sorted(weight_shapes(network).items(), key=lambda item: ranks.get(item[0].split("_")[0], 2)))


def flat_size(network: Network) -> int:
    return sum(math.prod(shape) for shape in weight_shapes(network).values())


def check_flat(weights: Array, network: Network) -> None:
    if weights.shape != (flat_size(network),):
        raise ValueError(f"weights must have shape ({flat_size(network)},), got {weights.shape}")


def flattened(weights: Any, network: Network) -> Array:
    """From one vector, a mapping named like a state dict, what `unpacked` gives, or Equinox's cells."""
    shapes = _flat_shapes(network)
    if isinstance(weights, Weights) and weights.cell != network.cell:
        raise ValueError(f"the weights are for the cell {weights.cell!r}, not {network.cell!r}")
    named = _named(weights, network)
    if named is None:
        return jnp.asarray(weights)
    if unexpected := sorted(named.keys() - shapes.keys()):
        raise ValueError(f"weights has an unexpected {unexpected[0]}")
    parts: list[Array] = []
    for name in shapes:
        if named.get(name) is None and not name.startswith("bias"):
            raise ValueError(f"weights lacks {name}")
        part = (
            jnp.zeros(shapes[name], parts[0].dtype) if named.get(name) is None else jnp.asarray(named[name])
        )
        if part.shape != shapes[name]:
            raise ValueError(f"{name} must have shape {shapes[name]}, got {part.shape}")
        parts.append(part.ravel())
    return jnp.concatenate(parts)


def _named(weights: Any, network: Network) -> Mapping[str, Any] | None:
    if isinstance(weights, Mapping):
        return {name + "_l0" * ("weight_ih" in weights): array for name, array in weights.items()}
    parts = as_list(weights)
    if parts and all(hasattr(part, "weight_ih") for part in parts):
        entries = [list(equinox_entry(cell, jnp)[1:]) for cell in parts]
    elif len(parts) == 4 and all(isinstance(part, Mapping) for part in parts):
        entries = [[part.get(index) for part in parts] for index in sorted(parts[0])]
    else:
        return None
    if len(entries) != (expected := network.layers * network.directions):
        raise ValueError(f"weights must have {expected} layers and directions, got {len(entries)}")
    return dict(
        zip(
            weight_shapes(network._replace(norm="")),
            (array for entry in entries for array in entry),
            strict=True,
        )
    )


def _uniform(rng: Array, network: Network) -> Array:
    bound = math.sqrt(1 / network.hidden_size)
    drawn = jax.random.uniform(rng, (flat_size(network._replace(norm="")),), jnp.float32, -bound, bound)
    norms = [jnp.full(shape, "gain" in name, jnp.float32) for name, shape in norm_shapes(network).items()]
    return jnp.concatenate([drawn, *norms])


def by_kind(weights: Array, network: Network) -> dict[str, dict[int, Array]]:
    """By a name without its layer, and then by layer times directions plus direction."""
    check_flat(weights, network)
    kinds: dict[str, dict[int, Array]] = {}
    start = 0
    for name, shape in _flat_shapes(network).items():
        entries = kinds.setdefault(name.partition("_l")[0], {})
        entries[len(entries)] = weights[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return kinds


def unpacked(weights: Array, network: Network) -> _Unpacked:
    kinds = by_kind(weights, network)
    return kinds["weight_ih"], kinds["weight_hh"], kinds["bias_ih"], kinds["bias_hh"]


def get_num_params_in_lstm(input_size: int, hidden_size: int, num_layers: int, bidirectional: bool) -> int:
    """As `jax.experimental.rnn.get_num_params_in_lstm`."""
    return flat_size(network_of("lstm", input_size, hidden_size, num_layers, bidirectional))


def init_lstm_weight(
    rng: Array,
    input_size: int,
    hidden_size: int,
    num_layers: int,
    bidirectional: bool,
    *,
    norm: Norm | None = None,
) -> Array:
    """As `jax.experimental.rnn.init_lstm_weight`. With a `norm`, its gains and cell biases follow."""
    return _uniform(rng, network_of("lstm", input_size, hidden_size, num_layers, bidirectional, norm))


def unpack_lstm_weights(
    weights: Array, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool
) -> _Unpacked:
    """As `jax.experimental.rnn.unpack_lstm_weights`."""
    return unpacked(weights, network_of("lstm", input_size, hidden_size, num_layers, bidirectional))


def get_num_params_in_gru(input_size: int, hidden_size: int, num_layers: int, bidirectional: bool) -> int:
    """As `get_num_params_in_lstm`."""
    return flat_size(network_of("gru", input_size, hidden_size, num_layers, bidirectional))


def init_gru_weight(
    rng: Array, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool
) -> Array:
    """As `init_lstm_weight`."""
    return _uniform(rng, network_of("gru", input_size, hidden_size, num_layers, bidirectional))


def unpack_gru_weights(
    weights: Array, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool
) -> _Unpacked:
    """As `unpack_lstm_weights`."""
    return unpacked(weights, network_of("gru", input_size, hidden_size, num_layers, bidirectional))


def get_num_params_in_rnn(input_size: int, hidden_size: int, num_layers: int, bidirectional: bool) -> int:
    """As `get_num_params_in_lstm`."""
    return flat_size(network_of("tanh", input_size, hidden_size, num_layers, bidirectional))


def init_rnn_weight(
    rng: Array, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool
) -> Array:
    """As `init_lstm_weight`."""
    return _uniform(rng, network_of("tanh", input_size, hidden_size, num_layers, bidirectional))


def unpack_rnn_weights(
    weights: Array, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool
) -> _Unpacked:
    """As `unpack_lstm_weights`."""
    return unpacked(weights, network_of("tanh", input_size, hidden_size, num_layers, bidirectional))
