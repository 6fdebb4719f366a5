"""A batch that is sharded over host devices, in each of JAX's three ways."""

import re
from itertools import product

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jax_support import assert_close, normal

import caulk.jax

SIZES = (3, 8, 2)


def network(weights, x, key=None):
    lengths = (4 * abs(x[:, 0, 0])).astype("int32").clip(max=x.shape[1])
    return caulk.jax.lstm(x, None, None, weights, lengths, *SIZES, 0 if key is None else 0.5, False, key=key)[
        0
    ]


def solver(b, x):
    a = caulk.jax.gemm(x, x.mT, jnp.eye(5))
    solution, log_determinant, _ = caulk.jax.spd_solve(a, x, jitter=0.1)
    return caulk.jax.cho_solve((caulk.jax.cholesky(a), True), b) + solution * log_determinant[:, None, None]


def layer(weights, x):
    return caulk.jax.gemm(x, weights, bias=weights[0], activation="gelu_tanh")


def mapped_network(weights, x):
    return jax.vmap(network, (None, 0), 1)(weights, jnp.stack([x, 2 * x]))


WEIGHTS = (caulk.jax.get_num_params_in_lstm(*SIZES, False),)
MODELS = {
    "vmap beside the batch": (mapped_network, WEIGHTS),
    "vmap over the batch": (lambda w, x: jax.vmap(lambda row: network(w, row[None]))(x), WEIGHTS),
    "an ensemble of each row": (lambda w, x: jax.vmap(lambda r: network(w * r[0, 0], r[None]))(x), WEIGHTS),
    "an ensemble of the batch": (lambda w, x: jax.vmap(network, (0, None), 1)(w, x), (2, *WEIGHTS)),
    "gemm along a sequence": (lambda w, x: layer(w, x.swapaxes(0, 1)).swapaxes(0, 1), (3, 6)),
    "one jitter": (lambda j, x: caulk.jax.spd_solve(jax.lax.stop_gradient(x @ x.mT), x, jitter=1 + j)[0], ()),
    "lstm": (network, WEIGHTS),
    "dropout": (
        lambda w, x: network(w, x, jax.random.key(0)),
        WEIGHTS,
    ),
    "cholesky": (solver, (5, 3)),
    "batched gemm": (layer, (3, 6)),
    "gemm": (lambda w, x: layer(w, x[:, 0]), (3, 6)),
}


def step_of(model):
    return jax.jit(jax.value_and_grad(lambda weights, x: jnp.sin(model(weights, x)).sum(), (0, 1)))


# Under shard_map a key is the caller's to split.
@pytest.mark.parametrize(
    ("name", "way"),
    [
        pair
        for pair in product(MODELS, ["automatic", "explicit", "shard_map"])
        if pair != ("dropout", "shard_map")
    ],
)
def test_training_gathers_nothing_and_agrees_with_one_device(name, way):
    model, shape = MODELS[name]
    with jax.default_device(jax.devices("cpu")[0]):
        weights, x = normal(0, shape) / 3, normal(1, (8, 5, 3))
        expected = step_of(model)(weights, x)
    kind = AxisType.Auto if way == "automatic" else AxisType.Explicit
    mesh = jax.make_mesh((4,), ("rows",), (kind,), devices=jax.devices("cpu"))
    if way == "shard_map":
        model = jax.shard_map(model, mesh=mesh, in_specs=(P(), P("rows")), out_specs=P("rows"))
    arrays = [
        jax.device_put(np.asarray(a), NamedSharding(mesh, spec))
        for a, spec in ((weights, P()), (x, P("rows")))
    ]
    with jax.set_mesh(mesh):
        lowered = step_of(model).lower(*arrays)
        assert not re.search("manual_axes=.*tensor<0x", lowered.as_text()), "a shard_map has an empty input"
        compiled = lowered.compile()
        got = compiled(*arrays)
    assert_close(got, expected)
    assert got[1][1].sharding.shard_shape(x.shape) == (2, 5, 3)
    for collective in ("all-gather", "all-to-all", "collective-permute"):
        assert collective not in compiled.as_text()


@pytest.mark.parametrize("spec", [P(None, "x"), P("y", None, "x"), P(("x", "y"))])
def test_any_other_sharding_is_still_right(spec):
    mesh = jax.make_mesh((2, 2), ("x", "y"), (AxisType.Auto,) * 2, devices=jax.devices("cpu"))
    x = np.asarray(normal(0, (4, 6, 6)))

    @jax.jit
    def run(x):
        return (
            caulk.jax.gemm(x, x.mT),
            caulk.jax.cholesky(caulk.jax.gemm(x, x.mT, jnp.eye(6))),
            network(jnp.ones(WEIGHTS) / 9, x[..., :3]),
        )

    with jax.default_device(jax.devices("cpu")[0]):
        assert_close(run(jax.device_put(x, NamedSharding(mesh, spec))), run(x))


def test_per_sample_gradients_of_an_explicitly_sharded_batch():
    mesh = jax.make_mesh((4,), ("rows",), (AxisType.Explicit,), devices=jax.devices("cpu"))
    weights, x = np.asarray(normal(0, WEIGHTS)) / 3, np.asarray(normal(1, (8, 1, 5, 3)))
    each = jax.jit(jax.vmap(jax.grad(lambda w, x: network(w, x).sum()), (None, 0)))
    with jax.set_mesh(mesh):
        got = each(weights, jax.device_put(x, P("rows")))
    with jax.default_device(jax.devices("cpu")[0]):
        assert_close(got, each(weights, x))
