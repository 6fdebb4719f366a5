"""The recurrent modules under PyTorch's compilers, `torch.func`, and higher derivatives."""

import copy
import io

import pytest
import torch
from torch.autograd import forward_ad, gradcheck, gradgradcheck
from torch.func import functional_call, grad, jacfwd, jacrev, stack_module_state, vmap
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from caulk.torch import GRU, LSTM, RNN


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "caulk":
            self.calls.append((func, args))
        return func(*args, **(kwargs or {}))

    def names(self):
        return [func.__name__.partition(".")[0] for func, _ in self.calls]


def with_gradients(run, module, x):
    y = run(x)[0]
    return y, torch.autograd.grad(y.square().sum(), list(module.parameters()))


@pytest.mark.parametrize("kind", [LSTM, GRU])
@pytest.mark.parametrize("memory", ["fast", "lean"])
def test_opcheck(device, kind, memory):
    module = kind(3, 4, 2, bidirectional=True, dropout=0.5, memory=memory, device=device)
    x = torch.randn(5, 2, 3, device=device, requires_grad=True)
    with Recorder() as recorder:
        module(x, lengths=[5, 2])[0].sum().backward()
    assert recorder.names() == ["rnn", "rnn_backward"]
    (forward, forward_args), (backward, backward_args) = recorder.calls
    assert set(torch.library.opcheck(forward, forward_args).values()) == {"SUCCESS"}
    with torch.no_grad():
        detached = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, backward_args)
        assert set(torch.library.opcheck(backward, detached).values()) == {"SUCCESS"}


def test_compile_gives_one_graph_for_any_steps_and_batch(device):
    lstm, graphs = LSTM(3, 4, 2, batch_first=True, device=device), []

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    compiled = torch.compile(lstm, fullgraph=True, dynamic=True, backend=backend)
    for rows, steps, stance in ((5, 7, "default"), (6, 11, "fail_on_recompile"), (2, 9, "fail_on_recompile")):
        x = torch.randn(rows, steps, 3, device=device)
        with torch.compiler.set_stance(stance):
            assert_close(with_gradients(compiled, lstm, x), with_gradients(lstm, lstm, x))
    (call,) = graphs[-1].graph.find_nodes(op="call_function", target=torch.ops.caulk.rnn.default)
    assert "fast" in call.args


def test_the_default_compiler_takes_every_option(device):
    gru = GRU(3, 8, 2, bidirectional=True, dropout=0.5, device=device)
    x, lengths = torch.randn(5, 2, 3, device=device), torch.tensor([5, 2], device=device)

    def run(x):
        with torch.autocast(device.type, torch.bfloat16):
            return gru(x.sin(), lengths=lengths, resets=x[..., 0] > 1)

    compiled = torch.compile(run, fullgraph=True)
    assert not torch.equal(compiled(x)[0], compiled(x)[0])
    gru.eval()
    assert_close(with_gradients(compiled, gru, x), with_gradients(run, gru, x), atol=0.05, rtol=0.05)


def test_a_compiled_model_takes_packed_input():
    gru = GRU(3, 4)
    packed = pack_padded_sequence(torch.randn(5, 2, 3), [2, 5], enforce_sorted=False)
    assert_close(torch.compile(gru, backend="eager")(packed)[1], gru(packed)[1])


@pytest.mark.parametrize("strict", [False, True])
def test_export_has_symbolic_steps_and_batch_and_survives_saving(device, strict):
    lstm, dim = LSTM(3, 4, 2, device=device), torch.export.Dim
    with torch.no_grad():
        program = torch.export.export(
            lstm,
            (torch.randn(5, 2, 3, device=device),),
            dynamic_shapes=({0: dim("T", min=1), 1: dim("B")},),
            strict=strict,
        )
    assert [node.target for node in program.graph.nodes].count(torch.ops.caulk.rnn.default) == 1
    file = io.BytesIO()
    torch.export.save(program, file)
    loaded = torch.export.load(io.BytesIO(file.getvalue())).module()
    x = torch.randn(17, 6, 3, device=device)
    assert_close(with_gradients(loaded, loaded, x), with_gradients(lstm, lstm, x))


@pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="needs torch.jit.trace")
def test_a_trace_takes_other_steps():
    gru, x = GRU(3, 4), torch.randn(5, 2, 3)
    assert_close(torch.jit.trace(gru, x)(x[1:] + 1), gru(x[1:] + 1))


@pytest.mark.parametrize("batch_first", [False, True])
def test_vmap_over_inputs_is_one_call_and_equals_a_loop(device, batch_first):
    lstm = LSTM(3, 4, 2, batch_first=batch_first, bidirectional=True, device=device)
    xs, hx = torch.randn(5, 6, 5, 3, device=device), tuple(torch.randn(2, 4, 5, 4, device=device))
    lengths = torch.randint(6, (6, 5), device=device)

    def run(x, lengths):
        y, (h, c) = lstm(x, hx, lengths=lengths)
        return y + h.sum() + c.square().sum()

    with Recorder() as recorder:
        got = with_gradients(lambda xs: [vmap(run, (1, 0))(xs, lengths)], lstm, xs)
    assert recorder.names() == ["rnn", "rnn_backward"]
    expected = with_gradients(
        lambda xs: [torch.stack([run(xs[:, i], lengths[i]) for i in range(6)])], lstm, xs
    )
    assert_close(got, expected, rtol=1e-4, atol=1e-2)


def test_vmap_over_four_stacked_models_equals_a_loop(device):
    models, x = [GRU(3, 4, device=device) for _ in range(4)], torch.randn(5, 2, 3, device=device)
    parameters, _ = stack_module_state(models)
    base = copy.deepcopy(models[0]).to("meta")
    y = vmap(lambda own: functional_call(base, own, x)[0])(parameters)
    y.sum().backward()
    for index, model in enumerate(models):
        assert_close(y[index], model(x)[0])
        assert_close(
            parameters["weight_hh_l0"].grad[index],
            torch.autograd.grad(model(x)[0].sum(), model.weight_hh_l0)[0],
        )


def ensemble_of(module, *counts):
    """A function of stacked parameters, and so many sets of them."""
    stacked = {
        name: torch.randn(*counts, *p.shape, device=p.device, dtype=p.dtype).div(3).requires_grad_()
        for name, p in module.named_parameters()
    }
    return lambda own, *arguments, **keywords: functional_call(module, own, arguments, keywords), stacked


@pytest.mark.parametrize(("kind", "options"), [(LSTM, {"proj_size": 2}), (GRU, {"batch_first": True})])
def test_an_ensemble_is_one_call_in_each_pass(device, kind, options):
    module = kind(3, 4, 2, bidirectional=True, device=device, dtype=torch.double, **options)
    call, stacked = ensemble_of(module, 2, 3)
    xs, lengths = torch.randn(3, 5, 5, 3).to(device, torch.double), torch.randint(6, (2, 5), device=device)

    def loss(own, x, lengths):
        y, state = call(own, x, lengths=lengths)
        return y.sin().sum() + state[0].square().sum()

    def with_all_gradients(losses):
        return losses, torch.autograd.grad(losses.square().sum(), list(stacked.values()))

    with Recorder() as recorder:
        got = with_all_gradients(vmap(vmap(loss, (0, 0, None)), (0, None, 0))(stacked, xs, lengths))
    assert recorder.names() == ["rnn", "rnn_backward"]
    each = [
        loss({name: p[i, j] for name, p in stacked.items()}, xs[j], lengths[i])
        for i in range(2)
        for j in range(3)
    ]
    assert_close(got, with_all_gradients(torch.stack(each).view(2, 3)))


def test_an_ensemble_may_be_mapped_over_inputs_and_differentiated_twice(device):
    call, stacked = ensemble_of(RNN(2, 2, device=device, dtype=torch.double), 2)
    xs = torch.randn(3, 2, 1, 2).to(device, torch.double)

    def run(*weights):
        ensemble = vmap(lambda own, x: call(own, x)[0], (0, None))
        return vmap(ensemble, (None, 0))(dict(zip(stacked, weights, strict=True)), xs)

    weights = tuple(stacked.values())
    assert_close(run(*weights)[2, 1], call({name: p[1] for name, p in stacked.items()}, xs[2])[0])
    assert gradcheck(run, weights, fast_mode=True)
    assert gradgradcheck(run, weights, fast_mode=True)


def test_per_sample_gradients_and_jacobians(device):
    gru, xs = GRU(3, 4, device=device), torch.randn(3, 5, 3, device=device)
    parameters = {name: parameter.detach() for name, parameter in gru.named_parameters()}
    with Recorder() as recorder:
        each = vmap(grad(lambda own, x: functional_call(gru, own, x)[0].sum()), (None, 0))(parameters, xs)
    assert recorder.names() == ["rnn", "rnn_backward"]
    for index, x in enumerate(xs):
        assert_close(each["weight_ih_l0"][index], torch.autograd.grad(gru(x)[0].sum(), gru.weight_ih_l0)[0])

    def last(x):
        return gru(x)[1]

    expected = torch.autograd.functional.jacobian(last, xs[0])
    assert_close(jacrev(last)(xs[0]), expected)
    assert_close(jacfwd(last)(xs[0]), expected)
    assert_close(torch.autograd.functional.jacobian(last, xs[0], vectorize=True), expected)
    assert_close(
        torch.compile(grad(lambda x: last(x).sum()), backend="aot_eager", fullgraph=True)(xs[0]),
        expected.sum((0, 1)),
    )


def test_compile_takes_vmap_and_forward_mode():
    gru, xs = GRU(3, 4), torch.randn(3, 5, 2, 3)
    for run in (
        vmap(lambda x: gru(x)[0]),
        lambda xs: torch.func.jvp(lambda x: gru(x)[0], (xs[0],), (xs[1],)),
    ):
        assert_close(torch.compile(run, fullgraph=True, backend="aot_eager")(xs), run(xs))


def test_a_gradient_penalty_under_saved_tensor_hooks():
    ours, theirs = LSTM(3, 4), torch.nn.LSTM(3, 4)
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(5, 2, 3, requires_grad=True)

    def penalty_gradients(module):
        (dx,) = torch.autograd.grad(module(x)[0].square().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [x, *module.parameters()])

    with torch.autograd.graph.save_on_cpu():
        assert_close(penalty_gradients(ours), penalty_gradients(theirs))


def test_vmap_draws_dropout_as_it_is_told(device):
    gru, xs = (
        GRU(3, 16, 2, dropout=0.5, device=device),
        torch.randn(5, 2, 3, device=device).expand(2, -1, -1, -1),
    )
    assert_close(*vmap(gru, randomness="same")(xs)[0])
    assert not torch.allclose(*vmap(gru, randomness="different")(xs)[0])


def test_the_input_gradient_can_be_differentiated_again(device):
    rnn = RNN(4, 4, device=device, dtype=torch.float64)
    x = torch.randn(1, 3, 4, device=device, dtype=torch.float64, requires_grad=True)
    assert gradgradcheck(lambda x: rnn(x)[0], x, check_fwd_over_rev=True)


@pytest.mark.parametrize("form", ["padded", "batch_first", "packed"])
@pytest.mark.parametrize(
    ("kind", "options"), [(LSTM, {"proj_size": 2}), (GRU, {}), (RNN, {"nonlinearity": "relu", "bias": False})]
)
def test_forward_mode_and_second_derivatives_see_the_same_network(device, form, kind, options):
    like = {"device": device, "dtype": torch.float64}
    module = kind(
        2, 5, 3, dropout=0.3, bidirectional=True, batch_first=form == "batch_first", **options, **like
    )
    x, resets = torch.randn(3, 3, 2, **like), torch.eye(3, dtype=torch.bool, device=device)
    h, c = torch.randn(6, 3, options.get("proj_size", 5), **like), torch.randn(6, 3, 5, **like)

    def run(x, h, weight):
        torch.manual_seed(3)
        keywords = {"lengths": [3, 0, 2], "resets": resets}
        if form == "packed":
            x = torch.nn.utils.rnn.PackedSequence(x.flatten(0, 1)[:6], torch.tensor([3, 2, 1]))
            keywords = {"resets": resets.flatten()[:6]}
        y, final = functional_call(
            module, {"weight_hh_l0": weight}, (x, (h, c) if kind is LSTM else h), keywords
        )
        return y.data if form == "packed" else y, *(final if kind is LSTM else [final])

    inputs = [t.detach().requires_grad_() for t in (x, h, module.weight_hh_l0)]
    by_kernels = run(*inputs)
    with forward_ad.dual_level():
        assert_close(run(*inputs), by_kernels)
    assert gradcheck(run, inputs, fast_mode=True, check_forward_ad=True)
    assert gradgradcheck(run, inputs, fast_mode=True)
