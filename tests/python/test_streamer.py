"""caulk.Streamer."""

import subprocess
import sys
import threading
from functools import partial

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.testing import assert_close

from caulk import Streamer

LOOSELY = {"atol": 2e-5, "rtol": 1e-4}
MODULES = {
    "lstm": partial(nn.LSTM, 5, 16),
    "deep lstm": partial(nn.LSTM, 1, 37, 3, dropout=0.5),
    "projection": partial(nn.LSTM, 5, 24, 2, proj_size=7),
    "gru": partial(nn.GRU, 5, 21, 2, bias=False),
    "tanh": partial(nn.RNN, 5, 32),
    "relu": partial(nn.RNN, 5, 9, 2, nonlinearity="relu"),
}


@pytest.fixture(autouse=True)
def strict_and_without_gradients():
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
        yield


def arrays_of(module):
    return {name: tensor.numpy() for name, tensor in module.state_dict().items()}


def stepped(streamer, x):
    return torch.stack([torch.as_tensor(streamer.step(frame)) for frame in x])


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("form", MODULES)
def test_steps_and_runs_in_any_mix_give_what_the_module_does(device, form, dtype, batch):
    module = MODULES[form](device=device, dtype=dtype)
    streamer = Streamer(module, batch=batch)
    x = torch.randn(12, batch, module.input_size, device=device, dtype=dtype)
    parts = stepped(streamer, x[:3]), streamer.run(x[3:8]), streamer.run(x[:0]), streamer.run(x[8:9])
    assert_close((torch.cat([*parts, stepped(streamer, x[9:])]), streamer.state), module.eval()(x), **LOOSELY)


def test_a_run_may_be_longer_than_its_pieces(device):
    module, x = nn.GRU(2, 8, 2, device=device), torch.randn(2500, 2, 2, device=device)
    assert_close(Streamer(module, batch=2).run(x), module(x)[0], **LOOSELY)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_16_bit_module_takes_its_own_frames_and_keeps_fp32_states(device, dtype):
    module, x = nn.LSTM(5, 16, device=device, dtype=dtype), torch.randn(6, 1, 5, device=device, dtype=dtype)
    streamer = Streamer(module)
    assert_close(stepped(streamer, x), module.float()(x.float())[0].to(dtype), atol=0.02, rtol=0)
    assert streamer.state[0].dtype == torch.float32


@pytest.mark.parametrize(
    "kind", [nn.LSTMCell, nn.GRUCell, partial(nn.RNNCell, nonlinearity="relu", bias=False)]
)
def test_it_takes_a_cell_or_its_state_dict(kind):
    cell, x, state, expected = kind(3, 4), torch.randn(5, 2, 3), None, []
    for frame in x:
        state = cell(frame, state)
        expected.append(state[0] if isinstance(state, tuple) else state)
    assert_close(stepped(Streamer(cell, batch=2), x), torch.stack(expected), **LOOSELY)
    streamer = Streamer(arrays_of(cell), batch=2, nonlinearity=getattr(cell, "nonlinearity", None))
    assert_close(stepped(streamer, x.numpy()), torch.stack(expected), **LOOSELY)


def test_it_reads_pruned_and_parametrized_weights_as_they_are_now():
    module, x = parametrizations.weight_norm(nn.GRU(3, 4), "weight_ih_l0"), torch.randn(5, 1, 3)
    prune.l1_unstructured(module, "weight_hh_l0", 0.5)
    for parameter in module.parameters():
        parameter.mul_(2)
    assert_close(Streamer(module).run(x), module(x)[0], **LOOSELY)


def test_it_needs_only_numpy():
    code = """
import sys, numpy, caulk
weights = {"weight_ih_l0": numpy.ones((1, 1)), "weight_hh_l0": numpy.ones((1, 1))}
streamer = caulk.Streamer(weights, nonlinearity="relu")
assert [streamer.step(numpy.ones((1, 1))).item() for _ in range(3)] == [1, 2, 3]
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code], check=True)


def test_frames_may_be_of_either_library_and_any_strides():
    module, x = nn.LSTM(3, 4), torch.randn(2, 3)
    expected = module(x[None])[0][0].numpy()
    unaligned = np.frombuffer(b" " + x.numpy().tobytes(), "float32", offset=1).reshape(2, 3)
    awkward = np.asfortranarray(x), x.numpy()[::-1].copy()[::-1], x.numpy().astype(">f4"), unaligned
    for weights in (module, arrays_of(module)):
        for frame in (x, x.numpy(), x.T.contiguous().T, nn.Parameter(x), *awkward):
            y = Streamer(weights, batch=2).step(frame)
            assert type(y) is (torch.Tensor if torch.is_tensor(frame) else np.ndarray)
            np.testing.assert_allclose(y, expected, atol=1e-6)


def test_the_weights_are_copied_and_results_are_the_callers(device):
    module, x = nn.LSTM(3, 4, device=device), torch.randn(4, 1, 3, device=device)
    streamer, expected = Streamer(module), module(x)[0]
    for parameter in module.parameters():
        parameter.fill_(torch.nan)
    streamer.step(x[0]).zero_()
    streamer.state[0].zero_()
    assert_close(streamer.run(x[1:]), expected[1:], **LOOSELY)
    assert "a copy of the weights" in repr(streamer)


@pytest.mark.parametrize("rows", [1, -2, [1], (1,), np.array([False, True, False]), torch.tensor([1])])
def test_rows_are_independent_and_reset_singly(device, rows):
    module, x = nn.LSTM(3, 4, 2, device=device), torch.randn(6, 3, 3, device=device)
    streamer, spoilt = Streamer(module, batch=3), x.clone()
    spoilt[1, 1] = torch.nan
    stepped(streamer, spoilt[:2])
    streamer.reset([])
    streamer.reset(rows)
    expected = module(x)[0][2:]
    expected[:, 1] = module(x[2:, 1])[0]
    assert_close(stepped(streamer, x[2:]), expected, **LOOSELY)
    streamer.reset()
    assert_close(streamer.run(x), module(x)[0], **LOOSELY)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU])
def test_a_saved_state_resumes_in_another_streamer(kind):
    module, x = kind(3, 4, 2), torch.randn(6, 1, 3)
    with torch.inference_mode():
        first = Streamer(module)
    second = Streamer(arrays_of(module))
    first.run(x[:3])
    second.state = first.state
    first.reset()
    first.state = second.state
    assert_close(stepped(first, x[3:]), stepped(second, x[3:]), atol=0, rtol=0)
    assert_close(first.state, module(x)[1], **LOOSELY)


def test_what_is_wrong_is_named_and_leaves_the_state(device):
    streamer = Streamer(nn.LSTM(3, 4, device=device), batch=2)
    x = torch.randn(2, 3, device=device)
    streamer.step(x)
    h, c = streamer.state
    host = np.ones((2, 3), "float32")
    wrong = [
        (ValueError, r"shape \(2, 3\), got \(3,\)", lambda: streamer.step(x[0])),
        (ValueError, r"shape \(2, 3\), got \(1, 3\)", lambda: streamer.step(x[:1])),
        (ValueError, r"shape \(T, 2, 3\), got \(2, 3\)", lambda: streamer.run(x)),
        (ValueError, "shape|device", lambda: streamer.step(host.T.copy())),
        (TypeError, "must be float32, got float64", lambda: streamer.step(x.double())),
        ((TypeError, ValueError), "must be float32|device", lambda: streamer.step(host.astype("int32"))),
        (TypeError, "masked", lambda: streamer.step(np.ma.masked_greater(host, 0))),
        (TypeError, "must be an array, got list", lambda: streamer.step(host.tolist())),
        (TypeError, "plain, dense", lambda: streamer.step(x.to("meta"))),
        (IndexError, "index 2", lambda: streamer.reset([0, 2])),
        (TypeError, "a pair", lambda: setattr(streamer, "state", h)),
        (ValueError, "c must have shape", lambda: setattr(streamer, "state", (2 * h, c[0]))),
    ]
    for error, words, call in wrong:
        with pytest.raises(error, match=words):
            call()
    assert_close(streamer.state, (h, c), atol=0, rtol=0)


def test_wrong_networks_are_refused_with_the_reason():
    gru = arrays_of(nn.GRU(3, 4))
    for words, weights, keywords in [
        ("reverse direction starts from the last frame", nn.GRU(3, 4, bidirectional=True), {}),
        ("got Linear", nn.Linear(3, 4), {}),
        ("module or a mapping", "model.pt", {}),
        ("must have a matrix weight_hh_l0", {}, {}),
        ("weight_hh_l0 must have shape", {**gru, "weight_hh_l0": gru["weight_hh_l0"].T}, {}),
        ("must have shape", {**gru, "weight_ih_l0": gru["weight_ih_l0"].T}, {}),
        ("bias_hh_l0 must be float32", {**gru, "bias_hh_l0": np.zeros(12)}, {}),
        ("batch must be", gru, {"batch": 0}),
        ("weight_dtype must be", gru, {"weight_dtype": "int8"}),
        ("for the cell 'gru'", gru, {"nonlinearity": "relu"}),
        ("for the cell 'relu'", nn.RNN(3, 4, nonlinearity="relu"), {"nonlinearity": "tanh"}),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            Streamer(weights, **keywords)


@pytest.mark.parametrize("batch", [1, 5])
@pytest.mark.parametrize("narrow", [np.float16, "bfloat16", torch.bfloat16])
def test_narrow_weights_are_rounded_and_nothing_else_is(device, narrow, batch):
    module, x = nn.LSTM(70, 40, 2, device=device), torch.randn(6, batch, 70, device=device)
    streamer, exact = Streamer(module, batch=batch, weight_dtype=narrow), module(x)[0]
    y = torch.cat([stepped(streamer, x[:3]), streamer.run(x[3:])])
    assert (y.dtype, streamer.state[0].dtype) == (torch.float32, torch.float32)
    assert 1e-6 < (y - exact).abs().max() < 5e-3
    if device.type == "cpu":
        for matrix in (parameter for parameter in module.parameters() if parameter.dim() == 2):
            matrix.copy_(matrix.to(torch.float16 if narrow is np.float16 else torch.bfloat16))
        assert_close(y, module(x)[0], atol=1e-6, rtol=0)


def test_a_weight_that_fp16_cannot_hold_is_refused(device):
    module = nn.GRU(3, 4, device=device)
    module.weight_hh_l0[1, 1] = 7e4
    with pytest.raises((ValueError, RuntimeError), match=r"70000.*cannot"):
        Streamer(module, weight_dtype="float16")


def test_a_second_thread_is_refused_while_one_is_running():
    streamer, x = Streamer(nn.LSTM(1, 256)), np.zeros((20000, 1, 1), "float32")
    runner, errors = threading.Thread(target=streamer.run, args=(x,)), set()
    runner.start()
    while runner.is_alive():
        try:
            streamer.run(x[:0])
        except RuntimeError as error:
            errors.add(str(error))
    assert errors == {"another thread is using this Streamer"}
    assert streamer.step(x[0]).shape == (1, 256)


def test_a_step_can_be_captured(gpu):
    module, x = nn.LSTM(8, 32, 2, device=gpu), torch.randn(5, 4, 8, device=gpu)
    streamer, frame, graph, rows = Streamer(module, batch=4), x[0].clone(), torch.cuda.CUDAGraph(), []
    streamer.step(frame)
    with torch.cuda.graph(graph):
        y = streamer.step(frame)
    streamer.reset()
    for given in x:
        frame.copy_(given)
        graph.replay()
        rows.append(y.clone())
    assert_close(torch.stack(rows), module(x)[0], **LOOSELY)


def test_it_runs_on_cupy(gpu):
    cupy = pytest.importorskip("cupy")
    module, x = nn.GRU(3, 4), torch.randn(5, 2, 3)
    streamer = Streamer({name: cupy.asarray(array) for name, array in arrays_of(module).items()}, batch=2)
    streamer.step(cupy.ones((2, 3), "float32"))
    streamer.reset([0, 1])
    np.testing.assert_allclose(streamer.run(cupy.asarray(x.numpy())).get(), module(x)[0], atol=1e-5)
