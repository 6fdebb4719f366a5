"""Other libraries' weights, each against that library's own output."""

import io
import os
import subprocess
import sys
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

import caulk
from caulk.weights import from_equinox, from_flax, from_keras, from_onnx

X = np.random.default_rng(0).standard_normal((6, 2, 3), dtype="float32")  # [T, B, I]


def assert_computes(weights, expected):
    function = {"lstm": caulk.lstm, "gru": caulk.gru}.get(weights.cell, caulk.rnn)
    np.testing.assert_allclose(function(X, weights)[0], expected, atol=2e-5, rtol=1e-4)
    if "weight_ih_l0_reverse" not in weights:
        np.testing.assert_allclose(
            caulk.Streamer(weights, batch=2).step(X[0]), expected[0], atol=2e-5, rtol=1e-4
        )


def noise(like):
    """Biases start as zeros, which would hide their order."""
    return (
        np.random.default_rng(like.size + int(1e6 * abs(float(like.sum()))))
        .uniform(-1, 1, like.shape)
        .astype("float32")
    )


def test_none_of_the_libraries_is_imported():
    code = "import caulk, sys; assert not {'keras', 'onnx', 'flax', 'equinox', 'torch'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture
def keras():
    os.environ["KERAS_BACKEND"] = "torch"
    os.environ["KERAS_TORCH_DEVICE"] = "cpu"
    return pytest.importorskip("keras")


def sequential(keras, layers):
    model = keras.Sequential([keras.Input((None, 3)), *layers])
    model.set_weights([noise(weight) for weight in model.get_weights()])
    return model


WHOLE = {"return_sequences": True}
KERAS_FORMS = {
    "lstm": lambda k: [k.LSTM(4, **WHOLE), k.Dropout(0.5), k.LSTM(4, use_bias=False, **WHOLE)],
    "gru": lambda k: [k.GRU(5, **WHOLE)],
    "gru without bias": lambda k: [k.GRU(5, use_bias=False, **WHOLE)],
    "tanh": lambda k: [k.SimpleRNN(4, **WHOLE)],
    "relu": lambda k: [k.SimpleRNN(4, activation="relu", **WHOLE)],
    "cells": lambda k: [k.RNN([k.GRUCell(4), k.GRUCell(4)], **WHOLE)],
    "bidirectional": lambda k: [k.Bidirectional(k.LSTM(4, **WHOLE)) for _ in range(2)],
}


@pytest.mark.parametrize("form", KERAS_FORMS)
def test_keras(keras, form):
    model = sequential(keras, KERAS_FORMS[form](keras.layers))
    assert_computes(from_keras(model), model(X.swapaxes(0, 1)).detach().numpy().swapaxes(0, 1))


@pytest.mark.parametrize(
    ("cause", "layers"),
    [
        ("reset_after=False", lambda k: [k.GRU(4, reset_after=False)]),
        ("recurrent_activation='hard_sigmoid'", lambda k: [k.LSTM(4, recurrent_activation="hard_sigmoid")]),
        ("activation='relu'", lambda k: [k.LSTM(4, activation="relu")]),
        ("activation='elu'", lambda k: [k.SimpleRNN(4, activation="elu")]),
        ("go_backwards=True", lambda k: [k.LSTM(4, go_backwards=True)]),
        ("merge_mode='sum'", lambda k: [k.Bidirectional(k.GRU(4), merge_mode="sum")]),
        ("is a Dense", lambda k: [k.GRU(4), k.Dense(2)]),
        ("differ in cell, size", lambda k: [k.GRU(4, **WHOLE), k.GRU(5)]),
    ],
)
def test_keras_forms_are_refused_by_name(keras, cause, layers):
    with pytest.raises(ValueError, match=cause):
        from_keras(sequential(keras, layers(keras.layers)))


def onnx_model(kind, directions=1, peepholes=False, **options):
    rows = {"LSTM": 16, "GRU": 12, "RNN": 4}[kind]
    shapes = {"w": (rows, 3), "r": (rows, 4), "b": (2 * rows,), **({"p": (12,)} if peepholes else {})}
    stored = [
        onnx.numpy_helper.from_array(noise(np.zeros((directions, *shape))), name)
        for name, shape in shapes.items()
    ]
    inputs = ["x", "w", "r", "b", *(["", "", "", "p"] if peepholes else [])]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(kind, inputs, ["y"], name="layer", hidden_size=4, **options)],
        kind,
        [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, X.shape)],
        [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        stored,
    )
    return onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 14)], ir_version=8)


@pytest.mark.parametrize("directions", [1, 2])
@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN", "Relu"])
def test_onnx(kind, directions, tmp_path):
    options = {"GRU": {"linear_before_reset": 1}, "Relu": {"activations": ["Relu"] * directions}}.get(
        kind, {}
    )
    direction = "forward" if directions == 1 else "bidirectional"
    onnx.save(
        onnx_model(kind.replace("Relu", "RNN"), directions, direction=direction, **options),
        tmp_path / "a.onnx",
    )
    (y,) = onnxruntime.InferenceSession(tmp_path / "a.onnx").run(None, {"x": X})
    assert_computes(from_onnx(tmp_path / "a.onnx"), y.swapaxes(1, 2).reshape(6, 2, -1))


def exported(module, is_new):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if is_new:
            return torch.onnx.export(
                module.eval(), (torch.from_numpy(X),), optimize=False, verbose=False
            ).model_proto
        file = io.BytesIO()
        torch.onnx.export(module, (torch.from_numpy(X),), file, dynamo=False, do_constant_folding=False)
        return onnx.load_from_string(file.getvalue())


@pytest.mark.parametrize("is_new", [False, True])
def test_a_stack_that_pytorch_exported_gives_back_its_state_dict(is_new):
    module = torch.nn.LSTM(3, 4, 2, bidirectional=True)
    weights = {name: torch.from_numpy(array) for name, array in from_onnx(exported(module, is_new)).items()}
    torch.testing.assert_close(weights, dict(module.state_dict()), atol=0, rtol=0)


def test_onnx_nodes_that_are_no_stack_must_be_chosen():
    class Two(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.second = torch.nn.GRU(3, 3), torch.nn.GRU(3, 3)

        def forward(self, x):
            return self.second(self.first(x)[0].sin())[0]

    module = Two()
    model = exported(module, False)
    with pytest.raises(ValueError, match=r"not one stack.*'/second/GRU'"):
        from_onnx(model)
    with pytest.raises(ValueError, match="no recurrent node 'third'"):
        from_onnx(model, "third")
    assert_computes(from_onnx(model, "/second/GRU"), module.second(torch.from_numpy(X))[0].detach())


@pytest.mark.parametrize(
    ("cause", "kind", "options"),
    [
        ("peepholes", "LSTM", {"peepholes": True}),
        ("a clip", "LSTM", {"clip": 3.0}),
        ("input_forget", "LSTM", {"input_forget": 1}),
        ("reverse direction", "RNN", {"direction": "reverse"}),
        ("linear_before_reset=0", "GRU", {}),
        ("hardsigmoid", "LSTM", {"activations": ["HardSigmoid", "Tanh", "Tanh"]}),
    ],
)
def test_onnx_forms_are_refused_by_name(cause, kind, options):
    with pytest.raises(ValueError, match=f"the node 'layer' has .*{cause}"):
        from_onnx(onnx_model(kind, **options))


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with jax.default_matmul_precision("highest"):
        yield jax


@pytest.fixture
def flax(jax):
    pytest.importorskip("flax.nnx")
    return pytest.importorskip("flax")


@pytest.mark.parametrize("is_bidirectional", [False, True])
@pytest.mark.parametrize("kind", ["LSTMCell", "OptimizedLSTMCell", "GRUCell", "SimpleCell", "relu"])
def test_flax(jax, flax, kind, is_bidirectional):
    options = {"activation_fn": jax.nn.relu} if kind == "relu" else {}
    kind = kind.replace("relu", "SimpleCell")

    def network(library, *sizes, **more):
        halves = [library.RNN(getattr(library, kind)(*sizes, **options, **more)) for _ in range(2)]
        return library.Bidirectional(*halves) if is_bidirectional else halves[0]

    module = network(flax.linen, 4)
    variables = jax.tree.map(noise, module.init(jax.random.key(0), X, time_major=True))
    assert_computes(from_flax(module, variables), module.apply(variables, X, time_major=True))
    module = network(flax.nnx, 3, 4, bias_init=jax.nn.initializers.normal(1), rngs=flax.nnx.Rngs(0))
    assert_computes(from_flax(module), module(X, time_major=True))


def test_flax_forms_are_refused_by_name(jax, flax):
    linen = flax.linen
    for cause, module in {
        "gate_fn=hard_sigmoid": linen.LSTMCell(4, gate_fn=jax.nn.hard_sigmoid),
        "activation_fn=relu": linen.GRUCell(4, activation_fn=jax.nn.relu),
        "residual=True": linen.SimpleCell(4, residual=True),
        "not this MGUCell": linen.MGUCell(4),
        "reverse=True": linen.RNN(linen.GRUCell(4), reverse=True),
        "a merge_fn": linen.Bidirectional(None, None, merge_fn=max),
        "not those of a Flax gru cell": linen.GRUCell(4),
    }.items():
        with pytest.raises(ValueError, match=cause):
            from_flax(module, {})


@pytest.mark.parametrize("use_bias", [False, True])
@pytest.mark.parametrize("kind", ["LSTMCell", "GRUCell"])
def test_equinox(jax, kind, use_bias):
    equinox = pytest.importorskip("equinox")
    cells = [getattr(equinox.nn, kind)(size, 4, use_bias, key=jax.random.key(size)) for size in (3, 4)]
    y = X
    for cell in cells:
        state, rows = np.zeros((2, 4), "float32"), []
        state = (state, state) if kind == "LSTMCell" else state
        for x in y:
            state = jax.vmap(cell)(x, state)
            rows.append(jax.tree.leaves(state)[0])
        y = np.stack(rows)
    assert_computes(from_equinox(cells), y)
    with pytest.raises(ValueError, match="and not Linear"):
        from_equinox(equinox.nn.Linear(3, 4, key=jax.random.key(0)))
