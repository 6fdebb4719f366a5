"""Outputs and every gradient against torch.nn in double on the CPU."""

import copy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence, pad_packed_sequence

import caulk.torch

TOLERANCES = {torch.float64: 1e-12, torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def twins(kind, device, dtype, *args, memory="fast", **options):
    ours = getattr(caulk.torch, kind)(*args, memory=memory, device=device, dtype=dtype, **options)
    theirs = getattr(torch.nn, kind)(*args, dtype=torch.float64, **options)
    theirs.load_state_dict(ours.state_dict())
    return ours, theirs


def results(module, x, states, call):
    """The outputs, and the gradients of a fixed weighted sum of them."""
    parameter = next(module.parameters())
    x, *states = (t.detach().to(parameter).requires_grad_() for t in (x, *states))
    hx = None if not states else tuple(states) if module.mode == "LSTM" else states[0]
    y, final = call(module, x, hx)
    outputs = [y, *(final if isinstance(final, tuple) else [final])]
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(t.shape, generator=generator).bfloat16().to(t) for t in outputs]
    gradients = torch.autograd.grad(outputs, [x, *states, *module.parameters()], weights)
    return [t.detach().cpu().double() for t in (*outputs, *gradients)]


def assert_close(got, expected, dtype, floor=0.0):
    assert [t.shape for t in got] == [t.shape for t in expected]
    for index, (a, b) in enumerate(zip(got, expected, strict=True)):
        assert (a - b).norm() <= TOLERANCES[dtype] * max(b.norm(), floor * b.numel() ** 0.5), index


def plain(module, x, hx):
    return module(x, hx)


def through_packing(lengths):
    def call(module, x, hx):
        packed = pack_padded_sequence(x, lengths, module.batch_first, enforce_sorted=False)
        y, final = module(packed, hx)
        assert isinstance(y, PackedSequence)
        steps = x.shape[1 if module.batch_first else 0]
        return pad_packed_sequence(y, module.batch_first, total_length=steps)[0], final

    return call


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
@pytest.mark.parametrize("dtype", TOLERANCES)
def test_every_cell_and_type(device, kind, dtype):
    ours, theirs = twins(kind, device, dtype, 24, 150)
    x = torch.randn(20, 9, 24).to(dtype)
    assert_close(results(ours, x, [], plain), results(theirs, x, [], plain), dtype)


@settings(max_examples=150)
@given(st.data())
def test_any_options(device, data):
    draw = data.draw
    torch.manual_seed(draw(st.integers(0, 1000)))
    kind = draw(st.sampled_from(["LSTM", "GRU", "RNN"]))
    dtype = draw(st.sampled_from(list(TOLERANCES)))
    inputs, hidden, layers = draw(st.integers(1, 20)), draw(st.integers(2, 40)), draw(st.integers(1, 3))
    options = {name: draw(st.booleans()) for name in ("bias", "batch_first", "bidirectional")}
    if kind == "LSTM" and draw(st.booleans()):
        options["proj_size"] = draw(st.integers(1, hidden - 1))
    if kind == "RNN" and dtype == torch.float64:
        options["nonlinearity"] = draw(st.sampled_from(["tanh", "relu"]))
    memory = draw(st.sampled_from(["fast", "lean"]))
    ours, theirs = twins(kind, device, dtype, inputs, hidden, layers, memory=memory, **options)

    form = draw(st.sampled_from(["batched", "unbatched", "packed", "lengths", "strided"]))
    steps, batch = draw(st.integers(1, 7)), draw(st.integers(1, 6))
    rows = () if form == "unbatched" else (batch,)
    x = torch.randn(*rows, steps, inputs) if options["batch_first"] else torch.randn(steps, *rows, inputs)
    widths = [options.get("proj_size", hidden), hidden][: 2 if kind == "LSTM" else 1]
    entries = layers * (1 + options["bidirectional"])
    states = [
        torch.randn(entries, *rows, width).to(dtype)
        for width in widths
        if draw(st.shared(st.booleans(), key="hx"))
    ]

    lengths = [draw(st.integers(1, steps)) for _ in range(batch)]
    their_call = through_packing(lengths) if form in ("packed", "lengths") else plain
    our_call = {
        "lengths": lambda module, x, hx: module(x, hx, lengths=torch.tensor(lengths, device=device)),
        "strided": lambda module, x, hx: module(torch.stack([x, x], -1)[..., 0], hx),
    }.get(form, their_call)
    x = x.to(dtype)
    assert_close(results(ours, x, states, our_call), results(theirs, x, states, their_call), dtype, floor=0.5)


@pytest.mark.parametrize("form", ["time_major", "batch_first", "packed"])
def test_resets_equal_a_loop_that_zeroes_the_state(device, form):
    ours, theirs = twins("GRU", device, torch.float32, 3, 5, 2)
    x, h = torch.randn(6, 4, 3), torch.randn(2, 4, 5)
    resets = torch.rand(6, 4) < 0.3

    def loop(module, x, h):
        steps = []
        for t in range(6):
            y, h = module(x[t : t + 1], h * ~resets[t, :, None])
            steps.append(y)
        return torch.cat(steps), h

    def call(module, x, h):
        if form == "packed":
            y, h = module(pack_padded_sequence(x, [6] * 4), h, resets=resets.flatten())
            return pad_packed_sequence(y)[0], h
        if form == "time_major":
            return module(x, h, resets=resets.to(device))
        module = copy.copy(module)
        module.batch_first = True
        y, h = module(x.transpose(0, 1), h, resets=resets.t().contiguous())
        return y.transpose(0, 1), h

    assert_close(results(ours, x, [h], call), results(theirs, x, [h], loop), torch.float32)


def test_gradcheck_with_dropout_and_lengths(device):
    lstm = caulk.torch.LSTM(2, 3, 2, dropout=0.3, bidirectional=True, device=device, dtype=torch.float64)

    def run(x):
        torch.manual_seed(3)
        y, (h, c) = lstm(x, lengths=[3, 0, 2])
        return y, h, c

    assert torch.autograd.gradcheck(
        run, torch.randn(3, 3, 2, device=device, dtype=torch.float64, requires_grad=True)
    )
