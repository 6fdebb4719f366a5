"""A model that uses caulk can still be exported, scripted, counted and turned back."""

import io
import pickle
import warnings
from contextlib import nullcontext

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn.utils import parametrizations
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import caulk.torch
from caulk.torch import GRU, LSTM, convert, enable, revert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
scripts = pytest.mark.skipif(not hasattr(torch.jit, "script"), reason="this PyTorch has no TorchScript")


class Model(nn.Module):
    def __init__(self, kind=nn.LSTM):
        super().__init__()
        self.layer, self.head = kind(3, 4, 2, bidirectional=True), nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.layer(x)[0])


def exported(model, is_new, *arguments):
    """The kinds of its nodes, its input's axes, and a session."""
    import onnx

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if is_new:  # PyTorch's own modules have a fixed number of steps there.
            axes = [{1: "rows"}, *[None] * (len(arguments) - 1)]
            proto = torch.onnx.export(
                model, arguments, input_names=["x"], dynamic_shapes=axes, verbose=False
            ).model_proto
        else:
            file, axes = io.BytesIO(), {"x": {0: "steps", 1: "rows"}}
            torch.onnx.export(model, arguments, file, input_names=["x"], dynamic_axes=axes, dynamo=False)
            proto = onnx.load_from_string(file.getvalue())
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    return sorted(node.op_type for node in proto.graph.node), session.get_inputs()[0].shape, session


@pytest.mark.parametrize("is_new", [pytest.param(False, marks=scripts), True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_onnx_gets_what_it_does_without_caulk(kind, is_new):
    model, x = Model(kind).eval(), torch.randn(5, 2, 3)
    nodes, axes, _ = exported(model, is_new, x)
    # PyTorch's new exporter unrolls a plain RNN.
    assert kind.__name__ in nodes or (is_new and kind is nn.RNN)
    other = torch.randn([size if isinstance(size, int) else 7 for size in axes])
    expected = model(other)
    for context in (enable, lambda: nullcontext(convert(model))):
        with context():
            own_nodes, own_axes, session = exported(model, is_new, x)
        assert (own_nodes, own_axes) == (nodes, axes)
        assert_close(torch.from_numpy(session.run(None, {"x": other.numpy()})[0]), expected)


@pytest.mark.parametrize("is_new", [pytest.param(False, marks=scripts), True])
@pytest.mark.parametrize("keyword", ["lengths", "resets"])
def test_a_keyword_with_no_onnx_form_is_refused_by_name(keyword, is_new):
    class Ragged(Model):
        def forward(self, x, extra):
            return self.layer(x, **{keyword: extra})[0]

    extra = torch.tensor([5, 2]) if keyword == "lengths" else torch.zeros(5, 2, dtype=torch.bool)
    with pytest.raises(RuntimeError, match=f"{keyword} needs caulk's kernels, which cannot take ONNX"):
        exported(Ragged(LSTM).eval(), is_new, torch.randn(5, 2, 3), extra)


def test_an_exported_program_is_pytorchs_own_under_enable():
    model, x = Model().eval(), torch.randn(5, 2, 3)

    def graphs():
        program = torch.export.export(model, (x,))
        return str(program.graph), str(program.run_decompositions().graph)

    theirs = graphs()
    with enable():
        assert graphs() == theirs


@scripts
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_torchscript_needs_no_caulk_and_can_be_enabled(kind):
    model, x = Model(kind), torch.randn(5, 2, 3)
    expected, file = model(x), io.BytesIO()
    torch.jit.save(torch.jit.script(convert(model)), file)
    loaded = torch.jit.load(io.BytesIO(file.getvalue()))
    assert "caulk" not in str(loaded.inlined_graph)
    assert_close(loaded(x), expected)
    with enable(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        assert_close(torch.jit.script(model)(x), expected)
    assert "caulk::rnn" in {event.name for event in profile.events()}


def test_a_reverted_model_needs_no_caulk(device):
    model, x = Model().to(device), torch.randn(5, 2, 3, device=device)
    attributes = vars(model.layer).keys() | set()
    convert(model, memory="lean").double()
    assert repr(model.layer) == "LSTM(3, 4, num_layers=2, bidirectional=True, memory='lean', kernels=caulk)"
    expected, parameters = model(x.double()), list(model.parameters())
    assert revert(model) is model
    assert (type(model.layer), vars(model.layer).keys()) == (nn.LSTM, attributes)
    assert all(before is after for before, after in zip(parameters, model.parameters(), strict=True))
    assert b"caulk" not in pickle.dumps(model)
    with warnings.catch_warnings():
        warnings.simplefilter("error")  # As cuDNN would, of weights that are not flat.
        assert_close(model(x.double()), expected)


def test_a_reverted_model_can_be_quantised():
    quantised = torch.ao.quantization.quantize_dynamic(revert(Model(GRU)), {nn.GRU})
    assert isinstance(quantised.layer, torch.ao.nn.quantized.dynamic.GRU)


def test_reverting_keeps_parametrizations_and_names_what_it_cannot_change():
    class Derived(LSTM):
        pass

    normed, x = parametrizations.weight_norm(GRU(3, 4), "weight_hh_l0"), torch.randn(5, 2, 3)
    expected = normed(x)
    with pytest.warns(UserWarning, match=r"left these layers alone:\n  1 \(Derived\): .*still needs caulk"):
        revert(nn.Sequential(normed, Derived(3, 4)))
    assert not isinstance(normed, GRU)
    assert_close(normed(x), expected)


def test_converting_names_what_it_leaves_in_one_warning():
    class Derived(nn.LSTM):
        pass

    layers = {"plain": nn.GRU(3, 4), "derived": Derived(3, 4), "cell": nn.GRUCell(3, 4), "ours": LSTM(3, 4)}
    with pytest.warns(UserWarning, match="left these layers alone") as caught:
        model = convert(nn.ModuleDict(layers))
    ((_, derived, cell),) = (str(warning.message).splitlines() for warning in caught)
    assert "derived (Derived): a subclass" in derived
    assert "enable()" in derived
    assert "cell (GRUCell): it takes one step a call" in cell
    assert isinstance(model.plain, GRU)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        convert(Model())


def flops_of(work):
    with FlopCounterMode(display=False) as counter:
        work()
    return counter.get_total_flops()


@pytest.mark.parametrize("wants_dx", [False, True])
@pytest.mark.parametrize(("kind", "options"), [(nn.GRU, {}), (nn.RNN, {}), (nn.LSTM, {"proj_size": 2})])
def test_a_network_counts_the_products_that_pytorchs_does(kind, options, wants_dx):
    module, x = kind(3, 4, 2, bidirectional=True, **options), torch.randn(5, 2, 3, requires_grad=wants_dx)
    h = torch.zeros(4, 2, options.get("proj_size", 4), requires_grad=True)
    hx = (h, torch.zeros(4, 2, 4)) if kind is nn.LSTM else h
    works = lambda: module(x, hx), lambda: module(x, hx)[0].sum().backward()
    theirs = [flops_of(work) for work in works]
    convert(module)
    assert [flops_of(work) for work in works] == theirs
    assert theirs[0] > 0


def test_products_and_factorisations_are_counted():
    a, b = torch.eye(6).expand(5, 6, 6), torch.ones(6, 2)
    assert flops_of(lambda: caulk.torch.gemm(a, b)) == flops_of(lambda: a @ b) == 720
    assert flops_of(lambda: caulk.torch.cholesky_ex(a)) == 5 * 72
    assert flops_of(lambda: caulk.torch.cholesky_solve(b, a)) == 720
    assert flops_of(lambda: caulk.torch.spd_solve(a, b)) == 5 * 72 + 720
