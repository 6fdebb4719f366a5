"""The recurrent networks in JAX, against `lstm_ref` and `torch.nn`."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.experimental import rnn as theirs
from jax_support import assert_close, calls, normal, with_gradients

import caulk.jax

pytestmark = pytest.mark.usefixtures("jax_device")

SIZES = (3, 8, 2)  # input, hidden, layers


def weights_for(seed=0):
    return normal(seed, (caulk.jax.get_num_params_in_lstm(*SIZES, False),)) / 3


def run(x, weights, lengths=None, dropout=0.0, **keywords):
    return caulk.jax.lstm(x, None, None, weights, lengths, *SIZES, dropout, False, **keywords)[0]


def loss(weights, x, **keywords):
    return jnp.sin(run(x, weights, **keywords)).sum()


@settings(max_examples=10)
@given(st.data())
def test_outputs_and_gradients_against_lstm_ref(data):
    inputs, hidden, layers, rows, steps = (data.draw(st.integers(1, most)) for most in (9, 20, 2, 4, 6))
    both_ways, memory = data.draw(st.booleans()), data.draw(st.sampled_from(["fast", "lean"]))
    lengths = jnp.array([data.draw(st.integers(1, steps)) for _ in range(rows)], "int32")
    sizes = inputs, hidden, layers
    weights = theirs.init_lstm_weight(jax.random.key(0), *sizes, both_ways)
    h, c = (normal(seed, (layers * (1 + both_ways), rows, hidden)) for seed in (2, 3))
    arrays = normal(4, (rows, steps, inputs)), h, c, weights

    def reference(x, h, c, weights):
        return theirs.lstm_ref(
            x, h, c, *theirs.unpack_lstm_weights(weights, *sizes, both_ways), lengths, *sizes, 0.0, both_ways
        )

    got = jax.jit(
        lambda *arrays: with_gradients(
            lambda *a: caulk.jax.lstm(*a, lengths, *sizes, 0.0, both_ways, memory=memory), *arrays
        )
    )
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(lambda *arrays: with_gradients(reference, *arrays))(*map(np.asarray, arrays))
    assert_close(got(*arrays), expected)


def test_the_weight_helpers_are_jaxs():
    sizes = 3, 5, 2, True
    weights = caulk.jax.init_lstm_weight(jax.random.key(1), *sizes)
    assert (weights == theirs.init_lstm_weight(jax.random.key(1), *sizes)).all()
    assert_close(
        caulk.jax.unpack_lstm_weights(weights, *sizes), theirs.unpack_lstm_weights(weights, *sizes), 0
    )


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float16", 4e-3), ("bfloat16", 3e-2)])
@pytest.mark.parametrize("kind", ["gru", "rnn"])
def test_the_other_cells_and_types_against_torch(kind, dtype, tolerance):
    sizes = 3, 8, 2, True
    weights = getattr(caulk.jax, f"init_{kind}_weight")(jax.random.key(0), *sizes).astype(dtype)
    x, h = normal(1, (2, 5, 3), dtype), normal(2, (4, 2, 8), dtype)
    (y, final), (dx, dh, d_weights) = with_gradients(
        lambda *a: getattr(caulk.jax, kind)(*a, None, *sizes[:3], 0, True), x, h, weights
    )

    def tensor(array):
        return torch.tensor(np.asarray(array).astype("float64"), requires_grad=True)

    def listed(flat):
        unpacked = getattr(caulk.jax, f"unpack_{kind}_weights")(flat, *sizes)
        return [part[entry] for entry in range(4) for part in unpacked]

    module = getattr(torch.nn, kind.upper())(*sizes[:3], bidirectional=True, batch_first=True).double()
    module.load_state_dict(dict(zip(module.state_dict(), map(tensor, listed(weights)), strict=True)))
    outputs = module(*(given := (tensor(x), tensor(h))))
    gradients = torch.autograd.grad(
        outputs, [*given, *module.parameters()], [tensor(normal(1, t.shape, "bfloat16")) for t in outputs]
    )
    assert_close(
        [y, final, dx, dh, *listed(d_weights)],
        [t.detach().numpy() for t in (*outputs, *gradients)],
        tolerance,
    )


def test_vmap_over_inputs_is_one_call_in_each_pass():
    xs, weights, lengths = (
        normal(1, (2, 4, 5, 3)),
        weights_for(),
        jnp.array([[5, 0], [1, 2], [3, 4], [5, 0]]),
    )

    def mapped(xs, weights):
        return jax.vmap(lambda x, lengths: run(x, weights, lengths), (1, 0))(xs, lengths)

    def looped(xs, weights):
        return jnp.stack([run(xs[:, i], weights, lengths[i]) for i in range(4)])

    assert_close(with_gradients(mapped, xs, weights), with_gradients(looped, xs, weights))
    assert calls(lambda *arrays: with_gradients(mapped, *arrays), xs, weights) == ["rnn", "rnn_backward"]


def test_vmap_over_four_models_and_per_sample_gradients_equal_loops():
    xs, models = normal(1, (4, 2, 5, 3)), jnp.stack([weights_for(seed) for seed in range(4)])
    step = jax.value_and_grad(loss)
    for weights_axis, x_axis in ((0, None), (None, 0)):
        got = jax.vmap(step, (weights_axis, x_axis))(
            models if x_axis is None else models[0], xs[0] if x_axis is None else xs
        )
        each = [step(models[i], xs[0]) if x_axis is None else step(models[0], xs[i]) for i in range(4)]
        assert_close(got, jax.tree.map(lambda *leaves: jnp.stack(leaves), *each))
    assert_close(
        jax.grad(lambda w: jax.vmap(loss, (0, None))(w, xs[0]).sum())(models)[2], step(models[2], xs[0])[1]
    )
    assert_close(
        jax.jacrev(run)(xs[0], models[0]).sum((0, 1, 2)), jax.grad(lambda x: run(x, models[0]).sum())(xs[0])
    )


def test_an_ensemble_is_one_call_in_each_pass_however_it_is_nested():
    xs, models = normal(1, (3, 2, 5, 3)), normal(2, (2, 3, len(weights_for()))) / 3
    keys, lengths = jax.random.split(jax.random.key(0), 2), jnp.array([5, 2])

    def one(weights, x, key):
        return run(x, weights, lengths, 0.3, key=key)

    def mapped(models, xs):
        return jax.vmap(jax.vmap(one, (0, 0, None)), (0, None, 0))(models, xs, keys)

    def looped(models, xs):
        return jnp.array([[one(models[i, j], xs[j], keys[i]) for j in range(3)] for i in range(2)])

    def shared(models, xs):
        return jax.vmap(jax.vmap(one, (0, None, None)), (None, 0, None))(models[0], xs, keys[0])

    assert_close(with_gradients(mapped, models, xs), with_gradients(looped, models, xs))
    assert_close(jnp.diagonal(shared(models, xs)).transpose(3, 0, 1, 2), looped(models, xs)[0])
    for function in (mapped, shared):
        program = jax.jit(lambda *arrays, function=function: with_gradients(function, *arrays))
        assert [name for name in calls(program, models, xs) if "rnn" in name] == ["rnn", "rnn_backward"]
        assert " scan[" not in str(program.trace(models, xs).jaxpr)
    assert_close(*(jax.jvp(function, (models, xs), (-models, xs)) for function in (mapped, looped)))
    assert mapped(models[:, :0], xs[:0]).shape == (2, 0, 2, 5, 8)


def test_scan_and_checkpoint_over_chunks_equal_the_whole():
    x, weights, resets = normal(1, (2, 12, 3)), weights_for(), normal(2, (2, 12)) > 1

    def chunked(x, weights):
        @jax.checkpoint
        def step(states, chunk):
            y, *states = caulk.jax.lstm(chunk[0], *states, weights, None, *SIZES, 0.0, False, resets=chunk[1])
            return states, y

        chunks = [array.reshape(2, 3, 4, *array.shape[2:]).swapaxes(0, 1) for array in (x, resets)]
        return (
            jax.lax.scan(step, [jnp.zeros((2, 2, 8), "float32")] * 2, chunks)[1]
            .swapaxes(0, 1)
            .reshape(2, 12, 8)
        )

    assert_close(
        with_gradients(jax.jit(chunked), x, weights),
        with_gradients(lambda *a: run(*a, resets=resets), x, weights),
    )


def test_a_reset_starts_a_row_again():
    x, weights = normal(1, (2, 4, 3)), weights_for()
    y = run(x, weights, resets=jnp.zeros((2, 4), bool).at[0, 2].set(True))
    assert_close([y[0, 2:], y[1]], [run(x[:1, 2:], weights)[0], run(x, weights)[1]])


def test_dropout_follows_its_key_through_backward_and_vmap():
    x, weights = normal(1, (2, 5, 3), "float64"), weights_for().astype("float64")
    keys = jax.random.split(jax.random.key(0), 3)

    def dropped(key, x=x):
        return run(x, weights, dropout=0.5, key=key)

    assert (dropped(keys[0]) == dropped(keys[0])).all()
    assert not jnp.allclose(dropped(keys[0]), dropped(keys[1]))
    assert_close(jax.vmap(dropped)(keys), jnp.stack([dropped(key) for key in keys]))
    assert calls(jax.vmap(dropped), keys).count("rnn") == 1
    direction, along = normal(2, x.shape, "float64"), lambda x: dropped(keys[0], x).sum()
    assert_close(
        jnp.vdot(jax.grad(along)(x), direction),
        (along(x + 1e-6 * direction) - along(x - 1e-6 * direction)) / 2e-6,
    )


def test_weights_may_be_a_tree_and_a_row_may_come_alone():
    x, flat, lengths = normal(1, (2, 5, 3)), weights_for(), jnp.array([5, 2])
    parts = caulk.jax.unpack_lstm_weights(flat, *SIZES, False)
    stems = "weight_ih", "weight_hh", "bias_ih", "bias_hh"
    named = {
        f"{stem}_l{layer}": part[layer] for stem, part in zip(stems, parts, strict=True) for layer in (0, 1)
    }
    expected = caulk.jax.unpack_lstm_weights(jax.grad(loss)(flat, x), *SIZES, False)
    assert_close(jax.grad(loss)(parts, x), expected)
    assert_close(jax.grad(loss)(named, x)["bias_hh_l1"], expected[3][1])

    def alone(x, length, h):
        return caulk.jax.lstm(x, h, h, named, length, *SIZES, 0, False)

    h = normal(2, (2, 2, 8))
    mapped = jax.vmap(alone, (0, 0, 1), (0, 1, 1))
    assert_close(mapped(x, lengths, h), caulk.jax.lstm(x, h, h, flat, lengths, *SIZES, 0, False))
    assert calls(mapped, x, lengths, h) == ["rnn"]


def test_an_equinox_cell_trains_as_its_own_scan_does():
    equinox = pytest.importorskip("equinox")
    cell, x = equinox.nn.GRUCell(3, 8, dtype="float32", key=jax.random.key(0)), normal(1, (2, 5, 3))

    def ours(cell, row):
        return caulk.jax.gru(row, None, cell, None, 3, 8, 1, 0, False)[0]

    def theirs(cell, row):
        return jax.lax.scan(lambda h, x: (cell(x, h),) * 2, jnp.zeros(8, "float32"), row)[1]

    assert_close(*(with_gradients(jax.vmap(each, (None, 0)), cell, x) for each in (ours, theirs)))


def with_options(kind):
    """A function of x, the weights and a state, and those. Only the plain cell has dropout."""
    sizes = 2, 3, 2 if kind == "rnn" else 1
    weights = getattr(caulk.jax, f"init_{kind}_weight")(jax.random.key(0), *sizes, True).astype("float64")
    keywords = {"key": jax.random.key(1), "resets": normal(2, (3, 4)) > 0.5}

    def function(x, weights, h):
        states = (h, None) if kind == "lstm" else (h,)
        return getattr(caulk.jax, kind)(
            x, *states, weights, jnp.array([4, 0, 3]), *sizes, 0.3, True, **keywords
        )

    return function, (normal(1, (3, 4, 2), "float64"), weights, normal(3, (2 * sizes[2], 3, 3), "float64"))


@pytest.mark.parametrize("kind", ["lstm", "gru", "rnn"])
def test_forward_mode_and_second_derivatives_agree_with_differences(kind):
    function, arrays = with_options(kind)
    along = tuple(normal(4, array.shape, "float64") for array in arrays)

    @jax.jit
    def results_and_gradients(*arrays):
        results, pull_back = jax.vjp(function, *arrays)
        return results, pull_back(jax.tree.map(jnp.cos, results))

    after, before = (
        results_and_gradients(*(array + size * change for array, change in zip(arrays, along, strict=True)))
        for size in (1e-6, -1e-6)
    )
    derivatives = jax.jit(lambda *arrays: jax.jvp(results_and_gradients, arrays, along)[1])(*arrays)
    assert_close(derivatives, jax.tree.map(lambda a, b: (a - b) / 2e-6, after, before), 1e-7)


def test_every_way_to_a_hessian_agrees():
    function, (x, weights, h) = with_options("gru")

    def total(x):
        return jnp.sin(
            jax.vmap(jax.checkpoint(function), (0, None, None))(jnp.stack([x, -x]), weights, h)[0]
        ).sum()

    ways = [
        jax.jit(outer(inner(total)))(x)
        for outer in (jax.jacfwd, jax.jacrev)
        for inner in (jax.jacfwd, jax.jacrev)
    ]
    assert_close(ways[1:], ways[:1] * 3, 1e-10)
    assert abs(ways[0]).max() > 0.01


def test_empty_input_has_zero_gradients():
    for shape in ((0, 5, 3), (2, 0, 3)):
        assert not jax.grad(loss)(weights_for(), jnp.zeros(shape, "float32")).any()


def test_the_workspace_is_xlas_and_meets_a_cap():
    x, weights = normal(1, (16, 400, 3)), weights_for()

    def temporary_bytes(cap):
        return (
            jax.jit(lambda x: run(x, weights, max_scratch_bytes=cap))
            .lower(x)
            .compile()
            .memory_analysis()
            .temp_size_in_bytes
        )

    assert 50_000 < temporary_bytes(600_000) < 610_000 < temporary_bytes(None)
    assert_close(run(x, weights, max_scratch_bytes=600_000), run(x, weights))


@pytest.mark.parametrize("platform", ["cuda", "rocm"])
def test_it_lowers_for_a_gpu_with_or_without_one(platform):
    traced = jax.jit(jax.grad(loss)).trace(weights_for(), normal(1, (2, 5, 3)))
    assert "caulk_rnn_backward" in traced.lower(lowering_platforms=(platform,)).as_text()


def test_precision_decides_on_tf32(jax_device):
    if "rocm" in jax_device.client.platform_version:
        pytest.skip("few AMD GPUs have TF32")
    sizes = 256, 256, 1
    x, weights = normal(1, (64, 20, 256)), caulk.jax.init_lstm_weight(jax.random.key(0), *sizes, False)
    strict, coarse = (
        caulk.jax.lstm(x, None, None, weights, None, *sizes, 0, False, precision)[0]
        for precision in (None, "tensorfloat32")
    )
    error = jnp.linalg.norm(coarse - strict) / jnp.linalg.norm(strict)
    assert 1e-5 < error < 2e-3 if jax_device.platform == "gpu" else error == 0


X = np.zeros((2, 5, 3), "float32")


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (ValueError, "needs a key", lambda w: run(X, w, dropout=0.1)),
        (ValueError, "dropout must be", lambda w: run(X, w, dropout=2)),
        (ValueError, "x must have shape", lambda w: run(X[0, 0], w)),
        (ValueError, "weights must have shape", lambda w: run(X, w[1:])),
        (TypeError, "x is float16 and weights float32", lambda w: run(X.astype("float16"), w)),
        (TypeError, "seq_lengths must hold integers", lambda w: run(X, w, X[:, 0, 0])),
        (ValueError, "seq_lengths must have shape", lambda w: run(X, w, [1])),
        (TypeError, "resets must be bool", lambda w: run(X, w, resets=X[..., 0])),
        (ValueError, "c_0 must have shape", lambda w: caulk.jax.lstm(X, None, X, w, None, *SIZES, 0, False)),
        (ValueError, "memory must be", lambda w: run(X, w, memory="small")),
        (caulk.Error, "this back end has", lambda w: run(X, w, variant="fastest")),
        (ValueError, "weights lacks weight_hh_l0", lambda _: run(X, {"weight_ih_l0": np.ones((32, 3))})),
        (
            ValueError,
            r"weight_ih_l0 must have shape \(32, 3\)",
            lambda _: run(X, {"weight_ih": np.ones((3, 32))}),
        ),
        (ValueError, "unexpected kernel", lambda w: run(X, {"kernel": w})),
    ],
)
def test_bad_input_is_named(error, cause, call):
    with pytest.raises(error, match=cause):
        call(weights_for())
