"""caulk.flax against Flax's own layers."""

import pytest

pytest.importorskip("flax.nnx")

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen, nnx, serialization
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.sharding import NamedSharding
from jax.sharding import PartitionSpec as P
from jax_support import assert_close, calls, normal, with_gradients

import caulk.flax

pytestmark = pytest.mark.usefixtures("jax_device")

CELLS = ["LSTMCell", "OptimizedLSTMCell", "GRUCell", "SimpleCell", "relu"]
INPUTS, HIDDEN = 3, 5
BIASED = {"bias_init": jax.nn.initializers.normal(0.5)}


def built(library, layer, kind, x, is_bidirectional=False, cell_options=None, **options):
    """The parameters, and a function of them, the inputs and a call's keywords."""
    cell_options = {
        **BIASED,
        **({"activation_fn": jax.nn.relu} if kind == "relu" else {}),
        **(cell_options or {}),
    }
    sizes = (HIDDEN,) if library is linen else (INPUTS, HIDDEN)
    cell_options |= {} if library is linen else {"rngs": nnx.Rngs(0)}
    halves = [
        layer(getattr(library, kind.replace("relu", "SimpleCell"))(*sizes, **cell_options), **options)
        for _ in range(1 + is_bidirectional)
    ]
    module = library.Bidirectional(*halves) if is_bidirectional else halves[0]
    if library is linen:
        return module.init(jax.random.key(0), x), module.apply
    graph, parameters, rest = nnx.split(module, nnx.Param, ...)
    return parameters, lambda parameters, x, **keywords: nnx.merge(graph, parameters, rest, copy=True)(
        x, **keywords
    )


def layers(library):
    return (caulk.flax.linen if library is linen else caulk.flax.nnx).RNN, library.RNN


def carry_for(kind, rows, seed):
    h = normal(seed, (*rows, HIDDEN))
    return (normal(seed + 1, h.shape), h) if "LSTM" in kind else h


@pytest.mark.parametrize("library", [linen, nnx], ids=["linen", "nnx"])
@settings(max_examples=12)
@given(data=st.data(), kind=st.sampled_from(CELLS), rows=st.sampled_from([(3,), (3,), (), (2, 2)]))
def test_parameters_outputs_and_gradients_are_flaxs(library, data, kind, rows):
    flags = {
        name: data.draw(st.booleans(), label=name)
        for name in ("time_major", "return_carry", "reverse", "keep_order")
    }
    is_bidirectional, has_lengths, has_carry, is_in_call = (data.draw(st.booleans()) for _ in range(4))
    steps = data.draw(st.integers(1, 5))
    x = normal(1, (steps, *rows, INPUTS) if flags["time_major"] else (*rows, steps, INPUTS))
    options, keywords = ({}, flags) if is_in_call or is_bidirectional else (flags, {})
    # Flax itself can pick the carry at a length only from one batch axis.
    if has_lengths and (len(rows) == 1 or not (flags["return_carry"] or is_bidirectional)):
        keywords["seq_lengths"] = jnp.asarray(
            np.random.default_rng(steps).integers(0, steps + 1, rows), "int32"
        )
    carries = tuple(carry_for(kind, rows, seed) for seed in (2, 4))
    carry = (carries if is_bidirectional else carries[0]) if has_carry else None

    def results(layer):
        parameters, apply = built(library, layer, kind, x, is_bidirectional, **options)

        def function(parameters, x, carry):
            return apply(parameters, x, initial_carry=carry, **keywords)

        return parameters, jax.jit(lambda *arrays: with_gradients(function, *arrays))(parameters, x, carry)

    ours, theirs = map(results, layers(library))
    assert jax.tree.structure(ours) == jax.tree.structure(theirs)
    assert_close(ours[0], theirs[0], 0)
    assert_close(ours[1], theirs[1])


@pytest.mark.parametrize("library", [linen, nnx], ids=["linen", "nnx"])
@pytest.mark.parametrize("kind", ["LSTMCell", "GRUCell"])
def test_dtype_may_differ_from_the_parameters(library, kind):
    x, keywords = normal(1, (2, 4, INPUTS)), {"return_carry": True, "seq_lengths": jnp.array([4, 2])}

    def results(layer):
        parameters, apply = built(library, layer, kind, x, cell_options={"dtype": jnp.bfloat16})
        return with_gradients(lambda *arrays: apply(*arrays, **keywords), parameters, x)

    ours, theirs = map(results, layers(library))
    assert [a.dtype for a in jax.tree.leaves(ours)] == [a.dtype for a in jax.tree.leaves(theirs)]
    assert_close(ours, theirs, 3e-2)


def test_a_model_has_the_same_checkpoint_and_takes_one_call_a_layer():
    def model(layer):
        class Model(linen.Module):
            @linen.compact
            def __call__(self, x):
                boxed = linen.with_partitioning(linen.initializers.lecun_normal(), (None, None))
                shared = layer(linen.GRUCell(INPUTS, kernel_init=boxed))
                return layer(linen.LSTMCell(HIDDEN))(
                    shared(shared(x)), seq_lengths=jnp.array([[1, 2], [3, 4]])
                )

        return Model()

    x, (ours, theirs) = normal(1, (2, 2, 4, INPUTS)), map(model, layers(linen))
    variables = theirs.init(jax.random.key(0), x)
    assert serialization.to_bytes(ours.init(jax.random.key(0), x)) == serialization.to_bytes(variables)
    assert_close(ours.apply(variables, x), theirs.apply(variables, x))
    assert calls(lambda *arrays: ours.apply(*arrays), variables, x) == ["rnn"] * 3
    with pytest.raises(Exception, match="kernel"):
        ours.apply({}, x)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("library", [linen, nnx], ids=["linen", "nnx"])
def test_a_reset_cuts_a_row_in_either_direction(library, reverse):
    x, lengths = normal(1, (2, 6, INPUTS)), jnp.array([5, 6])
    options = {"reverse": reverse, "keep_order": True, "return_carry": True}
    (parameters, ours), (_, theirs) = (
        built(library, layer, "LSTMCell", x, **options) for layer in layers(library)
    )
    carry, y = ours(parameters, x, seq_lengths=lengths, resets=jnp.zeros((2, 6), bool).at[0, 2].set(True))
    pieces = [theirs(parameters, part) for part in (x[0, :2], x[0, 2:5], x[1])]
    assert_close([y[0, :2], y[0, 2:5], y[1]], [piece[1] for piece in pieces])
    assert_close([state[0] for state in carry], pieces[0 if reverse else 1][0])


@pytest.mark.parametrize("library", [linen, nnx], ids=["linen", "nnx"])
@pytest.mark.filterwarnings("ignore:this RNN runs")
def test_what_caulk_does_not_compute_runs_as_in_flax_with_one_warning(library):
    x, options = normal(1, (2, 4, INPUTS)), {"gate_fn": jax.nn.hard_sigmoid}
    (parameters, ours), (_, theirs) = (
        built(library, layer, "GRUCell", x, cell_options=options) for layer in layers(library)
    )
    with pytest.warns(UserWarning, match="as Flax runs it.*gate_fn=hard_sigmoid") as caught:
        y = ours(parameters, x)
    assert [warning.category for warning in caught].count(UserWarning) == 1
    assert_close(y, theirs(parameters, x), 0)
    with pytest.raises(ValueError, match="resets needs caulk's kernels"):
        ours(parameters, x, resets=jnp.zeros((2, 4), bool))


def test_a_gate_whose_kernel_is_transposed_is_refused():
    x, layer = normal(1, (2, 4, INPUTS)), caulk.flax.linen.RNN(linen.GRUCell(HIDDEN))
    variables = layer.init(jax.random.key(0), x)
    gate = variables["params"]["cell"]["iz"]
    gate["kernel"] = gate["kernel"].T
    with pytest.raises(ValueError, match=r"kernels of one shape.*'iz': \(5, 3\)"):
        layer.apply(variables, x)


def test_a_sharded_batch_stays_sharded():
    devices = jax.devices("cpu")
    sharding = NamedSharding(jax.sharding.Mesh(devices, "rows"), P("rows"))
    x, lengths = np.asarray(normal(1, (2 * len(devices), 4, INPUTS))), np.arange(2 * len(devices)) % 4 + 1

    def step(layer):
        parameters, apply = built(linen, layer, "GRUCell", x, is_bidirectional=True)
        function = jax.jit(
            jax.grad(lambda p, x, lengths: jnp.sin(apply(p, x, seq_lengths=lengths)).sum(), (0, 1))
        )
        given = jax.device_get(parameters), *jax.device_put((x, lengths), sharding)
        return function(*given), function.lower(*given).compile().as_text()

    (ours, program), (theirs, _) = map(step, layers(linen))
    assert len(devices) > 1
    assert_close(ours, theirs)
    assert ours[1].sharding.is_equivalent_to(sharding, 3)
    assert "all-gather" not in program
