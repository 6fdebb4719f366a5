"""PyTorch's own recurrent modules under `caulk.torch.enable()`."""

import copy
import threading
import warnings
from functools import partial

import pytest
import torch
from torch import nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence
from torch.testing import assert_close
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.checkpoint import checkpoint

from caulk._switch import TALLY
from caulk.torch import disable, enable

KINDS = [nn.LSTM, nn.GRU, nn.RNN]
LOOSELY = {"atol": 1e-4, "rtol": 1e-4}


@pytest.fixture(autouse=True)
def calls(monkeypatch):
    """For each call that reaches caulk's kernels, None or why it was left."""
    seen = []
    monkeypatch.setattr(TALLY, "is_on", True)
    monkeypatch.setattr(TALLY, "add", lambda _, reason: seen.append(reason))
    yield seen
    disable()


def floats(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor) and leaf.is_floating_point()]


def results_and_gradients(module, *arguments, **keywords):
    torch.manual_seed(1)
    results = floats(module(*arguments, **keywords))
    inputs = [t for t in (*floats((arguments, keywords)), *module.parameters()) if t.requires_grad]
    return results, torch.autograd.grad(sum(result.sin().sum() for result in results), inputs)


def both_ways(work):
    theirs = work()
    with enable():
        return work(), theirs


def samples(kind, device, dtype):
    with torch.backends.__allow_nonbracketed_mutation():  # The import would freeze PyTorch's settings.
        from torch.testing._internal.common_modules import module_db

    info = next(info for info in module_db if info.module_cls is kind)
    for sample in info.module_inputs_func(
        info, device=device, dtype=dtype, requires_grad=True, training=True
    ):
        made, given = sample.constructor_input, sample.forward_input
        yield kind(*made.args, **made.kwargs).to(device, dtype), given.args, given.kwargs


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("kind", KINDS)
def test_pytorchs_own_samples_give_its_results_and_strides(device, kind, dtype, calls):
    for module, arguments, keywords in samples(kind, device, dtype):
        ours, theirs = both_ways(partial(results_and_gradients, module, *arguments, **keywords))
        assert_close(ours, theirs, **LOOSELY)
        for mine, other in zip(ours[0], theirs[0], strict=True):
            axes = zip(mine.shape, mine.stride(), other.stride(), strict=True)
            assert all(size == 1 or stride == expected for size, stride, expected in axes)
    assert len(calls) >= 16
    if device.type == "cpu":
        assert set(calls) == {None}
    else:
        assert (None in calls) == (dtype == torch.float32)


def under_autocast(dtype):
    def run(module, *arguments, **keywords):
        with torch.autocast(next(module.parameters()).device.type, dtype):
            return results_and_gradients(module, *arguments, **keywords)

    return run


def compiled(module, *arguments, **keywords):
    torch.compiler.reset()
    return results_and_gradients(torch.compile(module, backend="aot_eager"), *arguments, **keywords)


def unrolled(module, *arguments, **keywords):
    with torch._dynamo.config.patch(allow_rnn=True):
        return compiled(module, *arguments, **keywords)


def by_func(module, *arguments, **keywords):
    def loss(parameters):
        return floats(torch.func.functional_call(module, parameters, arguments, keywords))[0].sin().sum()

    with torch.backends.cudnn.flags(enabled=False), torch.backends.mkldnn.flags(enabled=False):
        return torch.func.grad(loss)(dict(module.named_parameters()))


def checkpointed(is_reentrant):
    def run(module, x, *rest, **keywords):
        def part(data):
            return floats(
                module(x._replace(data=data) if isinstance(x, PackedSequence) else data, *rest, **keywords)
            )[0]

        module.zero_grad()
        checkpoint(
            part, floats(x)[0].detach().requires_grad_(), use_reentrant=is_reentrant
        ).sin().sum().backward()
        return [parameter.grad for parameter in module.parameters()]

    return run


def in_inference_mode(module, *arguments, **keywords):
    with torch.inference_mode():
        return floats(module(*arguments, **keywords))


def on_meta(module, *arguments, **keywords):
    moved = tree_map_only(
        torch.Tensor, lambda t: t.to("meta") if t.is_floating_point() else t, (arguments, keywords)
    )
    return [torch.tensor(t.shape) for t in floats(copy.deepcopy(module).to("meta")(*moved[0], **moved[1]))]


# Each with whether caulk takes calls there on the CPU and on a GPU, and a tolerance.
WAYS = {
    "compile": (compiled, True, True, 1e-4),
    "compile with allow_rnn": (unrolled, None, None, 1e-4),
    "torch.func": (by_func, False, False, 1e-4),
    "autocast to bf16": (under_autocast(torch.bfloat16), False, None, 0.1),
    "autocast to fp16": (under_autocast(torch.float16), False, True, 0.05),
    "checkpoint": (checkpointed(False), True, True, 1e-4),
    "reentrant checkpoint": (checkpointed(True), True, True, 1e-4),
    "inference mode": (in_inference_mode, True, True, 1e-4),
    "meta": (on_meta, False, False, 0),
    "meta in inference mode": (torch.inference_mode()(on_meta), False, False, 0),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_samples_work_wherever_they_did(device, kind, way, calls):
    run, on_cpu, on_gpu, tolerance = WAYS[way]
    compared = 0
    for module, arguments, keywords in list(samples(kind, device, torch.float32))[
        :: 13 if "compile" in way else 1
    ]:
        try:
            theirs = run(module, *arguments, **keywords)
        except RuntimeError:  # PyTorch itself cannot run every sample in every way.
            continue
        with enable():
            assert_close(run(module, *arguments, **keywords), theirs, atol=tolerance, rtol=tolerance)
        compared += 1
    if not compared:
        pytest.skip("PyTorch runs none of them so")
    assert (on_cpu if device.type == "cpu" else on_gpu) in (None, None in calls)


def test_distributed_data_parallel_gets_the_same_gradients(device, tmp_path, calls):
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        for kind in KINDS:
            for module, arguments, keywords in list(samples(kind, device, torch.float32))[::5]:
                wrapped = nn.parallel.DistributedDataParallel(module)

                def gradients(wrapped=wrapped, arguments=arguments, keywords=keywords):
                    wrapped.zero_grad()
                    floats(wrapped(*arguments, **keywords))[0].sin().sum().backward(retain_graph=True)
                    return [parameter.grad.clone() for parameter in wrapped.parameters()]

                assert_close(*both_ways(gradients), **LOOSELY)
    finally:
        torch.distributed.destroy_process_group()
    assert None in calls


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_on_the_cpu_dropout_draws_pytorchs_masks(kind, is_packed, calls):
    module, x = kind(3, 5, 3, dropout=0.4, bidirectional=True, batch_first=True), torch.randn(4, 6, 3)
    given = pack_padded_sequence(x, [2, 6, 1, 4], batch_first=True, enforce_sorted=False) if is_packed else x
    assert_close(*both_ways(lambda: (results_and_gradients(module, given), torch.rand(3))), **LOOSELY)
    assert calls == [None]


def test_on_a_gpu_dropout_drops_and_follows_the_seed(gpu, calls):
    module, x = nn.LSTM(3, 50, 2, dropout=0.5, device=gpu), torch.randn(4, 6, 3, device=gpu)
    with enable():
        first, again = (results_and_gradients(module, x) for _ in range(2))
        assert_close(first, again, atol=0, rtol=0)
        assert not torch.allclose(module.eval()(x)[0], first[0][0])
    assert calls == [None] * 3


def test_it_reaches_subclasses_operators_and_torchscript(device, calls):
    class Derived(nn.GRU):
        def forward(self, x):
            return 2 * super().forward(x)[0]

    derived, x = Derived(3, 4, device=device), torch.randn(5, 2, 3, device=device)
    h = torch.zeros(1, 2, 4, device=device)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        works = [
            lambda: derived(x),
            lambda: torch.gru(x, h, derived._flat_weights, True, 1, 0, False, False, False),
        ]
        if hasattr(torch.jit, "trace"):
            works.append(partial(torch.jit.trace(derived, x), x))
    for work in works:
        assert_close(*both_ways(work), **LOOSELY)
    assert calls == [None] * len(works)


def test_second_derivatives_and_changes_in_place_work(calls):
    module, x = nn.GRU(3, 4, batch_first=True), torch.randn(2, 5, 3, requires_grad=True)

    def penalty():
        (dx,) = torch.autograd.grad(module(x)[0].mul_(2).sin().sum(), x, create_graph=True)
        return torch.autograd.grad(dx.square().sum(), [*module.parameters()])

    assert_close(*both_ways(penalty), **LOOSELY)
    assert calls == [None]


@pytest.mark.parametrize(
    ("reason", "module", "x"),
    [
        (
            "no such type",
            partial(nn.RNN, 3, 4, dtype=torch.cfloat),
            torch.ones(5, 2, 3, dtype=torch.cfloat),
        ),
        ("16-bit", partial(nn.GRU, 3, 4, dtype=torch.bfloat16), torch.ones(5, 2, 3, dtype=torch.bfloat16)),
        ("too few", partial(nn.GRU, 3, 600), torch.ones(2, 2, 3)),
        ("too few", lambda: nn.RNN(3, 2048).requires_grad_(False), torch.ones(50, 1, 3)),
        ("empty", partial(nn.LSTM, 3, 4), torch.ones(5, 0, 3)),
    ],
)
def test_what_is_left_runs_as_it_did_and_has_a_reason(reason, module, x, calls):
    assert_close(*both_ways(partial(module(), x)), atol=0, rtol=0)
    assert reason in calls[0]


def test_bad_arguments_get_pytorchs_own_errors():
    weights, h = nn.GRU(3, 4)._flat_weights, torch.zeros(1, 2, 4)
    for x, state, given in (
        (torch.ones(5, 2, 7), h, weights),
        (torch.ones(5, 2, 3), h, weights[:3]),
        (torch.ones(5, 2, 3), h.double(), weights),
        (torch.ones(0, 2, 3), h, weights),
    ):

        def message(x=x, state=state, given=given):
            with pytest.raises(RuntimeError) as error:
                torch.gru(x, state, given, True, 1, 0, False, False, False)
            return str(error.value)

        ours, theirs = both_ways(message)
        assert ours == theirs


def test_disabling_restores_everything_and_either_may_come_twice():
    module, x = nn.LSTM(3, 4), torch.randn(5, 2, 3)

    def state():
        return (
            torch._C._dispatch_dump_table("aten::lstm.input"),
            repr(module),
            type(module(x)[0].grad_fn).__name__,
        )

    before = state()
    enable()
    with enable():
        pass
    assert state()[1:] == ("LSTM(3, 4, kernels=caulk)", "CaulkBackward")
    disable()
    disable()
    assert state() == before
    with pytest.raises(KeyError), enable():
        raise KeyError
    assert state() == before


def test_any_thread_may_switch_while_others_run():
    module, x = nn.GRU(3, 4), torch.randn(5, 2, 3)
    expected, is_done, results = module(x)[0], threading.Event(), []

    def run():
        while not is_done.is_set():
            results.append(torch.allclose(module(x)[0], expected, atol=1e-5))

    def switch():
        for _ in range(10):
            enable()
            disable()

    runner, switchers = threading.Thread(target=run), [threading.Thread(target=switch) for _ in range(2)]
    for thread in (runner, *switchers):
        thread.start()
    for thread in switchers:
        thread.join()
    is_done.set()
    runner.join()
    assert set(results) == {True}
    assert "caulk" not in repr(module)


def test_the_profiler_names_both_passes(device):
    module, x = nn.LSTM(3, 4, device=device), torch.randn(5, 2, 3, device=device)
    with enable(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        module(x)[0].sum().backward()
    names = [event.name for event in profile.events()]
    assert (names.count("caulk::rnn"), names.count("caulk::rnn_backward")) == (1, 1)
