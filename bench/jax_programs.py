"""The JAX models of programs.py. Flax's changes one import, and the smoother gets `caulk.jax.enable()`."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen
from jax.scipy.linalg import cho_solve
from program import Program
from timing import Work

import caulk.jax
from caulk.flax.linen import RNN


def compiled(function: Callable[[Any, Any], Any], parameters: Any, inputs: Any, trains: bool) -> Work:
    def loss(parameters: Any, inputs: Any) -> Any:
        return sum(jnp.square(result).mean() for result in jax.tree.leaves(function(parameters, inputs)))

    # The lambda is new, so JAX has no lowering of it from before caulk was enabled.
    step = jax.grad(loss) if trains else lambda *arguments: function(*arguments)
    executable = jax.jit(step).lower(parameters, inputs).compile()
    return lambda: jax.tree.leaves(jax.block_until_ready(executable(parameters, inputs)))


class Stack(linen.Module):
    layer: Any

    @linen.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for _ in range(2):
            x = self.layer(linen.OptimizedLSTMCell(512))(x)
        return x


class LanguageModel(linen.Module):
    layer: Any

    @linen.compact
    def __call__(self, tokens: jax.Array) -> Any:
        return linen.log_softmax(linen.Dense(10_000)(Stack(self.layer)(linen.Embed(10_000, 512)(tokens))))


def language_model(device: str, trains: bool) -> Program:
    with jax.default_device(jax.devices(device)[0]):
        key = jax.random.key(0)
        tokens = jax.random.randint(key, (32, 128) if device == "cuda" else (2, 32), 0, 10_000)
        parameters = jax.jit(LanguageModel(linen.RNN).init)(key, tokens[:1, :1])
        of_stack = {"params": parameters["params"]["Stack_0"]}
        return Program(
            compiled(LanguageModel(linen.RNN).apply, parameters, tokens, trains),
            compiled(LanguageModel(RNN).apply, parameters, tokens, trains),
            compiled(Stack(linen.RNN).apply, of_stack, jnp.ones((*tokens.shape, 512)), trains),
        )


def solve(matrix: jax.Array, sides: jax.Array) -> Any:
    return cho_solve((jnp.linalg.cholesky(matrix), True), sides)


def smooth(system: dict[str, jax.Array], observations: jax.Array) -> Any:
    """The Rauch-Tung-Striebel smoother's means for one series, which has a system of its own."""
    move, view = system["move"], system["view"]
    identity = jnp.eye(len(move))

    def predict(mean: jax.Array, covariance: jax.Array) -> tuple[jax.Array, jax.Array]:
        return move @ mean, move @ covariance @ move.T + identity

    def update(state: tuple[jax.Array, jax.Array], observation: jax.Array) -> Any:
        mean, covariance = predict(*state)
        seen = view @ covariance
        gain = solve(seen @ view.T + identity, seen).T
        state = mean + gain @ (observation - view @ mean), covariance - gain @ seen
        return state, state

    def look_back(later: jax.Array, state: tuple[jax.Array, jax.Array]) -> Any:
        mean, covariance = predict(*state)
        smoothed = state[0] + solve(covariance, move @ state[1]).T @ (later - mean)
        return smoothed, smoothed

    (last, _), (means, covariances) = jax.lax.scan(update, (jnp.zeros(len(move)), identity), observations)
    return jax.lax.scan(look_back, last, (means[:-1], covariances[:-1]), reverse=True)[1]


def solves_alone(matrix: jax.Array, observations: jax.Array) -> Any:
    """As many as `smooth` has. Each matrix is another, so that its factorisation stays in the loop."""
    scales = 1 + jnp.square(jnp.tile(observations[:, 0], 2)[1:])
    return jax.lax.scan(lambda sides, scale: (solve(scale * matrix, sides), None), matrix, scales)[0]


def kalman_smoother(device: str, trains: bool) -> Program:
    series, steps, size = (1024 if device == "cuda" else 32), 50, 16
    with jax.default_device(jax.devices(device)[0]), jax.default_matmul_precision("highest"):
        move, view = 0.2 * jax.random.normal(jax.random.key(0), (2, series, size, size))
        observations = jax.random.normal(jax.random.key(1), (series, steps, size))

        def whole() -> Work:
            return compiled(jax.vmap(smooth), {"move": move, "view": view}, observations, trains)

        theirs = whole()
        alone = compiled(jax.vmap(solves_alone), move @ move.mT + jnp.eye(size), observations, trains)
        with caulk.jax.enable():
            return Program(theirs, whole(), alone)


PROGRAMS: dict[str, Callable[[str, bool], Program]] = {
    "Flax": language_model,
    "Kalman smoother": kalman_smoother,
}
