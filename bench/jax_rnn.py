"""caulk.jax and caulk.flax beside JAX's and Flax's own networks, under jit, in fp32 with TF32 allowed."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import numpy as np
from flax import linen
from suites import MODES, SHAPES, Shape, check
from tables import Options, Table, means_and_least
from timing import Rounds, queued_calls

import caulk.jax
from caulk.flax.linen import RNN

CELLS = {"LSTM": linen.OptimizedLSTMCell, "GRU": linen.GRUCell}

# It has each side's network, the arrays that they take, and the cotangent of their result.
Contest = tuple[Mapping[str, Callable[..., Any]], Sequence[Any], Any]


def uniform(*shape: int, bound: float = 1) -> Any:
    return jax.device_put((np.random.default_rng(shape).random(shape, np.float32) * 2 - 1) * bound)


def compiled(contest: Contest, mode: str) -> dict[str, Callable[[], Any]]:
    networks, arrays, cotangent = contest

    def step(network: Callable[..., Any], dy: Any, *given: Any) -> Any:
        return network(*given) if mode == "inference" else jax.vjp(network, *given)[1](dy)

    lowered = {
        name: jax.jit(partial(step, network)).lower(cotangent, *arrays) for name, network in networks.items()
    }
    return {name: partial(each.compile(), cotangent, *arrays) for name, each in lowered.items()}


def gains(contests: Sequence[Contest], mode: str, tolerance: float, options: Options) -> list[float]:
    """Compiling takes most of the time, so threads do all of it beforehand."""
    with ThreadPoolExecutor(8) as pool:
        pairs = list(pool.map(partial(compiled, mode=mode), contests))
    for works in pairs:
        ours, theirs = (jax.tree.leaves(jax.device_get(works[name]())) for name in ("caulk", "peer"))
        check("caulk", ours, theirs, tolerance)
    return [Rounds(works, options.seconds, queued_calls, jax.block_until_ready).gain() for works in pairs]


def compare(label: str, contest: Callable[[Shape], Contest], tolerance: float, options: Options) -> Table:
    contests = [contest(shape) for shape in SHAPES[options.device]]
    table = Table("frameworks", ["against", *MODES, "least"])
    table.add(label, *means_and_least(*(gains(contests, mode, tolerance, options) for mode in MODES)))
    return table


def against_jax(options: Options) -> Iterator[Table]:
    from jax.experimental import rnn  # It exists only beside a GPU.

    def contest(shape: Shape) -> Contest:
        hidden, batch, steps = shape

        def run(lstm: Callable[..., Any], *arrays: Any) -> Any:
            return lstm(*arrays, np.full(batch, steps, np.int32), hidden, hidden, 1, 0.0, False)[0]

        x, state = uniform(batch, steps, hidden), uniform(1, batch, hidden)
        weights = uniform(caulk.jax.get_num_params_in_lstm(hidden, hidden, 1, False), bound=hidden**-0.5)
        return (
            {"caulk": partial(run, caulk.jax.lstm), "peer": partial(run, rnn.lstm)},
            (x, state, state, weights),
            x,
        )

    yield compare("`jax.experimental.rnn.lstm`", contest, 4e-3, options)


def against_flax(options: Options) -> Iterator[Table]:
    def contest(cell: str, shape: Shape) -> Contest:
        hidden, batch, steps = shape
        ours, theirs = (layer(CELLS[cell](hidden)) for layer in (RNN, linen.RNN))
        x = uniform(batch, steps, hidden)
        leaves, tree = jax.tree.flatten(jax.eval_shape(theirs.init, jax.random.key(0), x))
        random = np.random.default_rng(0)
        weights = [random.uniform(-1, 1, leaf.shape).astype(np.float32) * hidden**-0.5 for leaf in leaves]
        return (
            {"caulk": ours.apply, "peer": theirs.apply},
            (jax.tree.unflatten(tree, jax.device_put(weights)), x),
            x,
        )

    for cell in CELLS:
        yield compare(f"Flax's {cell} on the {options.processor}", partial(contest, cell), 5e-3, options)
