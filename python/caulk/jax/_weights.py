"""A network's weights as one vector: each layer's and direction's two matrices, then each one's biases."""

import math
import operator
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array

from .._network import Network, weight_shapes

# W_ih, W_hh, b_ih and b_hh, each by layer times directions plus direction.
_Unpacked: TypeAlias = tuple[dict[int, Array], dict[int, Array], dict[int, Array], dict[int, Array]]


def network_of(cell: str, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool) -> Network:
    sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
    for name, size in sizes.items():
        if operator.index(size) < 1:
            raise ValueError(f"{name} must be positive, got {size}")
    return Network(cell, int(input_size), int(hidden_size), 0, int(num_layers), bool(bidirectional), True)


def flat_size(network: Network) -> int:
    return sum(math.prod(shape) for shape in weight_shapes(network).values())


def check_flat(weights: Array, network: Network) -> None:
    if weights.shape != (flat_size(network),):
        raise ValueError(f"weights must have shape ({flat_size(network)},), got {weights.shape}")


def _uniform(rng: Array, network: Network) -> Array:
    bound = math.sqrt(1 / network.hidden_size)
    return jax.random.uniform(rng, (flat_size(network),), jnp.float32, -bound, bound)


def _unpacked(weights: Array, network: Network) -> _Unpacked:
    check_flat(weights, network)
    kinds: dict[str, dict[int, Array]] = {"weight_ih": {}, "weight_hh": {}, "bias_ih": {}, "bias_hh": {}}
    start = 0
    for name, shape in sorted(weight_shapes(network).items(), key=lambda item: item[0].startswith("bias")):
        entries = kinds[name.partition("_l")[0]]
        entries[len(entries)] = weights[start : start + math.prod(shape)].reshape(shape)
        start += math.prod(shape)
    return kinds["weight_ih"], kinds["weight_hh"], kinds["bias_ih"], kinds["bias_hh"]


def get_num_params_in_lstm(input_size: int, hidden_size: int, num_layers: int, bidirectional: bool) -> int:
    """As `jax.experimental.rnn.get_num_params_in_lstm`."""
    return flat_size(network_of("lstm", input_size, hidden_size, num_layers, bidirectional))


def init_lstm_weight(
    rng: Array, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool
) -> Array:
    """As `jax.experimental.rnn.init_lstm_weight`."""
    return _uniform(rng, network_of("lstm", input_size, hidden_size, num_layers, bidirectional))


def unpack_lstm_weights(
    weights: Array, input_size: int, hidden_size: int, num_layers: int, bidirectional: bool
) -> _Unpacked:
    """As `jax.experimental.rnn.unpack_lstm_weights`."""
    return _unpacked(weights, network_of("lstm", input_size, hidden_size, num_layers, bidirectional))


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
    return _unpacked(weights, network_of("gru", input_size, hidden_size, num_layers, bidirectional))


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
    return _unpacked(weights, network_of("tanh", input_size, hidden_size, num_layers, bidirectional))
