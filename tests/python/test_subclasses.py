"""The modules are `torch.nn`'s own kinds, and run as those do wherever our kernels cannot."""

import copy
import io
import pickle

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import pack_padded_sequence
from torch.testing import assert_close
from torch.testing._internal.two_tensor import TwoTensor

import caulk.torch
from caulk.torch import GRU, LSTM, convert

KINDS = ["LSTM", "GRU", "RNN"]
traces = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="needs torch.jit.trace")
pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore::DeprecationWarning", "ignore::FutureWarning"
)


def twins(kind, *args, **keywords):
    theirs = getattr(nn, kind)(*args, **keywords)
    return convert(copy.deepcopy(theirs)), theirs


@pytest.mark.parametrize("kind", KINDS)
def test_made_converted_and_unpickled_modules_are_instances(kind):
    made = getattr(caulk.torch, kind)(3, 4)
    for module in (made, twins(kind, 3, 4)[0], pickle.loads(pickle.dumps(made))):
        assert [isinstance(module, getattr(nn, other)) for other in KINDS] == [
            other == kind for other in KINDS
        ]


def test_helper_methods_are_an_lstms():
    (ours, theirs), x = twins("LSTM", 3, 4, proj_size=2), torch.randn(5, 3, 3)
    states, order = (torch.randn(1, 3, 2), torch.randn(1, 3, 4)), torch.tensor([2, 0, 1])
    assert_close(ours.permute_hidden(states, order), theirs.permute_hidden(states, order))
    assert ours.get_expected_cell_size(x, None) == (1, 3, 4)
    ours.check_forward_args(x, states, None)


def test_compiling_ours_leaves_the_compiler_refusing_theirs():
    ours, theirs = twins("LSTM", 3, 4)
    x = torch.randn(5, 2, 3)
    assert_close(torch.compile(ours, fullgraph=True, backend="eager")(x), theirs(x))
    assert not torch._dynamo.config.allow_rnn
    with pytest.raises(torch._dynamo.exc.Unsupported, match="RNN"):
        torch.compile(lambda x: theirs(x), fullgraph=True, backend="eager")(x)


@pytest.mark.parametrize("kind", KINDS)
def test_complex_networks_run_as_torchs(kind):
    ours, theirs = twins(kind, 3, 4, dtype=torch.complex64)
    x = torch.randn(5, 2, 3, dtype=torch.complex64)
    assert_close(ours(x), theirs(x))
    with pytest.raises(RuntimeError, match=r"lengths needs caulk's kernels, .* torch\.complex64"):
        ours(x, lengths=[5, 2])


def test_tensor_subclasses_see_torchs_own_function(device):
    seen = []

    class Watched(torch.Tensor):
        @classmethod
        def __torch_function__(cls, func, types, args=(), kwargs=None):
            seen.append(func)
            return super().__torch_function__(func, types, args, kwargs)

    (ours, theirs), x = twins("GRU", 3, 4, device=device), torch.randn(5, 2, 3, device=device)
    y = ours(x.as_subclass(Watched))[0]
    assert type(y) is Watched
    assert torch.gru in seen
    assert_close(y.as_subclass(torch.Tensor), theirs(x)[0])
    ragged = ours(x.as_subclass(Watched), lengths=[5, 2])[0]
    assert_close(ragged.as_subclass(torch.Tensor), ours(x, lengths=[5, 2])[0])


def test_wrapped_tensors_run_as_torchs():
    (ours, theirs), x = twins("GRU", 3, 4), torch.randn(5, 2, 3)
    assert_close(
        *(
            module(TwoTensor(x, 2 * x), TwoTensor(x[:1, :, [0] * 4], x[1:2, :, [0] * 4]))[0].b
            for module in (ours, theirs)
        )
    )
    assert_close(torch.func.functionalize(ours)(x), torch.func.functionalize(theirs)(x))


def test_a_parameter_that_only_carries_attributes_keeps_the_kernels():
    class Tagged(nn.Parameter):
        pass

    gru = GRU(3, 4)
    gru.weight_hh_l0 = Tagged(gru.weight_hh_l0.detach())
    with torch.profiler.profile() as profile:
        gru(torch.randn(5, 2, 3))
    assert "aten::gru" not in {event.name for event in profile.events()}


class Packing(nn.Module):
    def __init__(self, recurrent, has_resets=False):
        super().__init__()
        self.recurrent, self.has_resets = recurrent, has_resets

    def forward(self, x, lengths):
        packed = pack_padded_sequence(x, lengths)
        keywords = {"resets": packed.data[:, 0] > 0} if self.has_resets else {}
        y, (h, _) = self.recurrent(packed, **keywords)
        return y.data, h


@traces
def test_a_trace_over_packed_input_takes_another_batch(device):
    model = Packing(LSTM(3, 4, device=device))
    traced = torch.jit.trace(model, (torch.randn(5, 3, 3, device=device), torch.tensor([5, 4, 2])))
    larger = torch.randn(6, 5, 3, device=device), torch.tensor([6, 6, 4, 3, 1])
    assert_close(traced(*larger), model(*larger), atol=1e-5, rtol=1e-4)


@traces
def test_a_trace_takes_our_keywords_unless_the_input_is_packed():
    gru, x = GRU(3, 4).requires_grad_(False), torch.randn(5, 3, 3)
    traced = torch.jit.trace(lambda x, lengths: gru(x, lengths=lengths)[0], (x[:, :2], torch.tensor([5, 2])))
    assert_close(traced(x, torch.tensor([1, 4, 3])), gru(x, lengths=[1, 4, 3])[0])
    with pytest.raises(RuntimeError, match=r"resets needs caulk's kernels, .* torch\.jit\.trace"):
        torch.jit.trace(Packing(LSTM(3, 4), has_resets=True), (x, torch.tensor([5, 4, 2])))


def test_fx_keeps_a_module_whole():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm = LSTM(3, 4)

        def forward(self, x, lengths):
            y, (_, c) = self.lstm(x, lengths=lengths)
            return y + c

    model, given = Model(), (torch.randn(5, 2, 3), torch.tensor([5, 2]))
    assert_close(torch.fx.symbolic_trace(model)(*given), model(*given))


@traces
def test_onnx_gets_its_own_operator():
    onnx = pytest.importorskip("onnx")
    file = io.BytesIO()
    torch.onnx.export(LSTM(3, 4), (torch.randn(5, 1, 3),), file, dynamo=False)
    assert "LSTM" in {node.op_type for node in onnx.load_from_string(file.getvalue()).graph.node}
