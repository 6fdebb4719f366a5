"""The modules as modules: state, randomness, precision, memory and errors."""

import copy
import io
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from torch.nn.utils import prune
from torch.nn.utils.rnn import PackedSequence, pack_sequence
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import caulk
from caulk.torch import GRU, LSTM, RNN, convert


def test_state_dicts_go_both_ways_and_modules_copy_and_pickle(device):
    options = {"num_layers": 2, "bidirectional": True, "proj_size": 3}
    theirs, ours = torch.nn.LSTM(4, 6, **options), LSTM(4, 6, memory="lean", **options)
    ours.load_state_dict(theirs.state_dict())
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(5, 2, 4)
    file = io.BytesIO()
    torch.save(ours, file)
    file.seek(0)
    for module in (ours, copy.deepcopy(ours), torch.load(file, weights_only=False)):
        assert module.memory == "lean"
        assert_close(module.to(device)(x.to(device))[0].cpu(), theirs(x)[0])


@pytest.mark.parametrize(
    ("kind", "args"),
    [("LSTM", (3, 4, 2, False, True, 0.5, True, 2)), ("GRU", (3, 4)), ("RNN", (3, 4, 2, "relu", False))],
)
def test_attributes_and_initial_values_are_torchs(kind, args):
    modules = []
    for package in (caulk.torch, torch.nn):
        torch.manual_seed(0)
        modules.append(getattr(package, kind)(*args))
    ours, theirs = modules
    assert repr(ours) == repr(theirs).removesuffix(")") + ", kernels=caulk)"
    assert_close(ours.all_weights, theirs.all_weights)
    for name, value in vars(theirs).items():
        assert name.startswith("_") or getattr(ours, name) == value


def test_convert_keeps_parameters_hooks_and_parametrizations(device):
    class Custom(torch.nn.GRU):
        pass

    lstm, gru = torch.nn.LSTM(3, 4, 2, proj_size=2), torch.nn.GRU(3, 4)
    torch.nn.utils.parametrizations.weight_norm(gru, "weight_hh_l0")
    lstm.register_forward_hook(lambda _, __, output: (2 * output[0], output[1]))
    inner = torch.nn.Sequential(torch.nn.RNN(3, 4, nonlinearity="relu"))
    model = torch.nn.ModuleList([lstm, gru, inner, Custom(3, 4)]).to(device)
    x, parameters = torch.randn(5, 2, 3, device=device), list(model.named_parameters())
    expected = [module(x) for module in model]

    assert convert(model, memory="lean") is model
    assert [type(lstm), type(gru).__base__, type(inner[0]), type(model[3])] == [LSTM, GRU, RNN, Custom]
    assert [(name, id(p)) for name, p in model.named_parameters()] == [
        (name, id(p)) for name, p in parameters
    ]
    assert lstm.memory == "lean"
    assert_close([module(x) for module in model], expected, atol=1e-5, rtol=1e-4)
    assert type(convert(torch.nn.GRU(3, 4))) is GRU


def test_pruning_and_meta_tensors_work():
    gru, x = GRU(3, 4), torch.randn(5, 2, 3)
    prune.l1_unstructured(gru, "weight_hh_l0", 0.5)
    gru(x)[0].sum().backward()
    assert torch.equal(gru.weight_hh_l0_orig.grad != 0, gru.weight_hh_l0_mask.bool())
    assert GRU(3, 4, device="meta")(x.to("meta"))[0].shape == (5, 2, 4)


def test_parameters_are_read_at_each_call(device):
    gru, x = GRU(3, 4, device=device), torch.randn(5, 2, 3, device=device)
    before = gru(x)[0]
    gru.weight_hh_l0 = torch.nn.Parameter(gru.weight_hh_l0.detach().t().contiguous().t())
    assert torch.equal(gru(x)[0], before)
    torch.nn.utils.parametrizations.weight_norm(gru, "weight_ih_l0")
    gru(x)[0].sum().backward()
    assert gru.parametrizations.weight_ih_l0.original0.grad.abs().sum() > 0


def test_only_the_wanted_gradients_are_made_and_twice_gives_the_same_bits(device):
    lstm = LSTM(5, 5, device=device).eval()
    lstm.weight_ih_l0.requires_grad_(False)
    loss = lstm(torch.randn(2, 3, 5, device=device))[1][1].sum()
    first, second = (torch.autograd.grad(loss, lstm.weight_hh_l0, retain_graph=True)[0] for _ in range(2))
    assert first.abs().sum() > 0
    assert torch.equal(first, second)


def test_an_empty_batch_has_zero_gradients(device):
    lstm = LSTM(3, 4, 2, device=device)
    y, (h, _) = lstm(torch.randn(5, 0, 3, device=device))
    assert (y.shape, h.shape) == ((5, 0, 4), (2, 0, 4))
    y.sum().backward()
    assert not any(parameter.grad.any() for parameter in lstm.parameters())


def test_dropout_follows_the_generator(device):
    lstm, x = LSTM(3, 8, 2, dropout=0.5, device=device), torch.randn(5, 4, 3, device=device)
    generator = torch.cuda if device.type == "cuda" else torch
    state = generator.get_rng_state()
    first, second = lstm(x)[0], lstm(x)[0]
    generator.set_rng_state(state)
    assert not torch.equal(first, second)
    assert torch.equal(lstm(x)[0], first)
    lstm.eval()
    assert torch.equal(lstm(x)[0], lstm(x)[0])


def test_a_gru_with_dropout_learns_to_remember(device):
    gru, readout = GRU(1, 24, 2, dropout=0.2, device=device), torch.nn.Linear(24, 1, device=device)
    optimiser = torch.optim.Adam([*gru.parameters(), *readout.parameters()], 0.02)
    for _ in range(200):
        x = torch.randn(8, 32, 1, device=device)
        loss = (readout(gru(x)[0])[2:] - x[:-2]).square().mean()
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    assert loss < 0.1


def test_sixteen_bit_streaming_keeps_fp32_states(device):
    lstm = LSTM(4, 16, device=device, dtype=torch.bfloat16)
    x = torch.randn(30, 2, 4, device=device, dtype=torch.bfloat16)
    states = (torch.zeros(1, 2, 16, device=device),) * 2
    whole, final = lstm(x, states)
    steps = []
    for step in x.split(1):
        y, states = lstm(step, states)
        steps.append(y)
    assert states[1].dtype == torch.float32
    assert_close(torch.cat(steps), whole)
    assert_close(states, final, atol=1e-3, rtol=0)


def test_autocast_sets_the_type(device):
    lstm, x = LSTM(4, 8, device=device), torch.randn(5, 2, 4, device=device)
    with torch.autocast(device.type, torch.bfloat16):
        y = lstm(x)[0]
    y.sum().backward()
    assert (y.dtype, lstm.weight_hh_l0.grad.dtype) == (torch.bfloat16, torch.float32)
    assert_close(y.float(), lstm(x)[0], atol=1e-2, rtol=0)


def test_threads_share_a_module(device):
    lstm, x = LSTM(4, 8, device=device), torch.randn(40, 2, 4, device=device)
    whole = lstm(x)[0]
    with ThreadPoolExecutor(4) as pool:
        for y in pool.map(lambda steps: lstm(x[:steps])[0], [*range(1, 41)] * 5):
            assert_close(y, whole[: len(y)])


def test_a_cap_changes_nothing_or_names_the_least(device):
    lstm, x = LSTM(16, 32, device=device), torch.randn(300, 8, 16, device=device)
    expected = lstm(x)[0]
    lstm.max_scratch_bytes = 1000
    with pytest.raises(caulk.Error, match=r"needs at least \d+") as refusal:
        lstm(x)
    lstm.max_scratch_bytes = int(str(refusal.value).split()[-1])
    assert_close(lstm(x)[0], expected)


def test_a_graph_draws_new_masks_between_eager_runs(gpu):
    lstm = LSTM(8, 32, 2, dropout=0.5, device=gpu, dtype=torch.float16)
    x, lengths = torch.randn(3, 3, 8, device=gpu, dtype=torch.float16), torch.tensor([2, 1, 3], device=gpu)

    def step():
        y = lstm(x, lengths=lengths)[0]
        return y.detach(), torch.autograd.grad(y.sum(), lstm.weight_ih_l0)[0]

    seen = [step()]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = step()
    for _ in range(2):
        graph.replay()
        seen.append([t.clone() for t in captured])
    seen.append(step())
    for i, (y, gradient) in enumerate(seen):
        assert gradient.isfinite().all()
        assert not y[1:, 1].any()
        assert not any(torch.equal(y, other) for other, _ in seen[:i])


@pytest.mark.usefixtures("nvidia_gpu")
def test_tf32_follows_cudnns_setting(gpu):
    lstm, x = LSTM(256, 256, device=gpu), torch.randn(20, 64, 256, device=gpu)
    strict = lstm(x)[0]
    torch.backends.cudnn.rnn.fp32_precision = "tf32"
    assert 1e-5 < (lstm(x)[0] - strict).norm() / strict.norm() < 2e-3


def test_a_tensor_on_another_device_is_named(gpu):
    x = torch.randn(5, 2, 3)
    with pytest.raises(RuntimeError, match="weight_ih_l0 is on cuda"):
        GRU(3, 4, device=gpu)(x)
    with pytest.raises(RuntimeError, match="hx is on cpu"):
        GRU(3, 4, device=gpu)(x.to(gpu), torch.zeros(1, 2, 4))


@pytest.mark.parametrize("change", [lambda m: m.half(), lambda m: m.double()])
def test_parameters_changed_before_backward_never_reach_a_kernel(change):
    gru = GRU(4, 8)
    loss = gru(torch.randn(5, 2, 4))[0].sum()
    change(gru)
    with pytest.raises(ValueError, match="and weight_ih_l0"):
        loss.backward()


def test_saved_tensors_may_be_moved_or_recomputed_but_not_converted(device):
    gru, x = GRU(4, 8, 2, dropout=0.5, device=device), torch.randn(5, 2, 4, device=device, requires_grad=True)

    def gradient(run):
        torch.manual_seed(1)
        return torch.autograd.grad(run(x)[0].sum(), x)[0]

    expected = gradient(gru)
    assert torch.equal(gradient(lambda x: checkpoint(gru, x, use_reentrant=False)), expected)
    with torch.autograd.graph.save_on_cpu():
        assert torch.equal(gradient(gru), expected)
    narrowing = torch.autograd.graph.saved_tensors_hooks(lambda t: t.half() if t is x else t, lambda t: t)
    with narrowing, pytest.raises(ValueError, match=r"input has dtype torch\.float16"):
        gradient(gru)


def test_lazily_negated_input_means_what_it_says():
    gru, x = GRU(1, 4), torch.randn(5, 2, 1)
    negated = torch.complex(x, x).conj().imag.as_strided(x.shape, (4, 2, 1))
    assert negated.is_neg()
    assert torch.equal(gru(negated)[0], gru(-x)[0])


def test_no_form_of_ragged_input_waits_for_the_gpu(gpu):
    gru, x = GRU(3, 4, device=gpu), torch.randn(5, 2, 3, device=gpu)
    packed, lengths = pack_sequence([x[:, 0], x[:2, 1]]), torch.tensor([2, 5], device=gpu)
    torch.cuda.set_sync_debug_mode("error")
    try:
        results = [gru(packed)[1], gru(x, lengths=[5, 2])[1], gru(x.flip(1), lengths=lengths)[1].flip(1)]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert_close(results[1:], [results[0]] * 2)


X, H = torch.zeros(5, 2, 3), torch.zeros(1, 2, 4)


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (RuntimeError, "input_size", lambda m: m(X[..., :2])),
        (ValueError, "2D or 3D", lambda m: m(X[None])),
        (RuntimeError, "no steps", lambda m: m(X[:0])),
        (ValueError, "input has dtype torch.float64", lambda m: m(X.double())),
        (ValueError, "input has dtype torch.int64", lambda m: m(X.long())),
        (RuntimeError, "input is on meta", lambda m: m(X.to("meta"))),
        (TypeError, "input must be a Tensor", lambda m: m(X.numpy())),
        (ValueError, "only supported for LSTM", lambda _: GRU(3, 4, proj_size=2)),
        (ValueError, "nonlinearity", lambda _: RNN(3, 4, 1, "sigmoid")),
        (RuntimeError, "pair of tensors", lambda m: m(X, H)),
        (RuntimeError, r"hidden\[1\] size", lambda m: m(X, (H, H[:, :1]))),
        (RuntimeError, r"hidden\[0\] size", lambda m: m(X[:, 0], (H, H))),
        (RuntimeError, r"hx\[1\] must have torch.float32", lambda m: m(X, (H, H.double()))),
        (RuntimeError, "lengths must have shape", lambda m: m(X, lengths=[1])),
        (RuntimeError, "lengths must hold integers", lambda m: m(X, lengths=[1.0, 2.0])),
        (ValueError, "PackedSequence", lambda m: m(pack_sequence([X[:, 0]]), lengths=[1])),
        (RuntimeError, "batch_sizes", lambda m: m(PackedSequence(X[:, 0], torch.tensor([4, 4])))),
        (RuntimeError, "int64", lambda m: m(PackedSequence(X[:, 0], torch.tensor([3.0, 2.0])))),
        (
            RuntimeError,
            r"hidden.0. size",
            lambda m: m(PackedSequence(X[0], torch.tensor([2]), torch.tensor([0])), (H, H)),
        ),
        (RuntimeError, "resets must hold bool", lambda m: m(X, resets=X[..., 0])),
        (RuntimeError, "resets must have shape", lambda m: m(X, resets=X[0, :, 0] > 0)),
        (
            RuntimeError,
            "bias_hh_l0 must have shape",
            lambda m: torch.func.functional_call(m, {"bias_hh_l0": H}, X),
        ),
        (ValueError, "memory must be", lambda _: LSTM(3, 4, memory="small")),
        (ValueError, "max_scratch_bytes", lambda _: LSTM(3, 4, max_scratch_bytes=0)),
        (caulk.Error, "this back end has", lambda _: LSTM(3, 4, variant="fastest")(X)),
    ],
)
def test_bad_input_is_named(error, cause, call):
    with pytest.raises(error, match=cause):
        call(LSTM(3, 4))
