"""Calls in a green context, or on one's stream, which has only a part of the GPU."""

import pytest
import torch
from torch.testing import assert_close

from caulk.torch import GRU, LSTM, RNN, LayerNormLSTM, cholesky_ex, gemm


def green_context(multiprocessors):
    return torch.cuda.green_contexts.GreenContext.create(multiprocessors, torch.cuda.current_device())


@pytest.mark.parametrize("plans_first", [False, True])
def test_a_green_context_stays_current(nvidia_gpu, plans_first):
    size = 120 + plans_first  # so that each has plans of its own
    network = LSTM(size, size, device=nvidia_gpu, dtype=torch.half)
    x = torch.randn(9, 3, size, device=nvidia_gpu, dtype=torch.half)
    a = torch.eye(size, device=nvidia_gpu).expand(2, -1, -1) * 4

    def results():
        y = network(x)[0]
        # Autograd's own thread has another context, whose stream is in no order with this one's.
        with torch.autograd.set_multithreading_enabled(False):
            gradients = torch.autograd.grad(y.sum(), [*network.parameters()])
        return y, *gradients, cholesky_ex(a)[0], gemm(a, a)

    if plans_first:
        results()
    green = green_context(32)
    green.set_context()
    try:
        inside = results()
    finally:
        green.pop_context()  # which asserts that it is still current
    assert_close(inside, results())


@pytest.mark.parametrize("multiprocessors", [8, 32, 72])
@pytest.mark.parametrize(
    ("cell", "hidden", "batch", "dtype", "options"),
    [
        (LSTM, 512, 8, torch.half, {}),
        (LSTM, 1024, 8, torch.half, {}),
        (LSTM, 600, 70, torch.half, {"memory": "lean"}),
        (LSTM, 500, 1100, torch.half, {}),
        (LSTM, 700, 8, torch.half, {"proj_size": 100}),
        (LayerNormLSTM, 500, 9, torch.float, {}),
        (GRU, 500, 270, torch.half, {}),
        (GRU, 500, 3, torch.float, {"bidirectional": True, "num_layers": 2}),
        (GRU, 500, 70, torch.half, {"memory": "lean", "variant": "tensor_wide_cluster"}),
        (RNN, 380, 130, torch.float, {"bidirectional": True, "variant": "tensor_wide_cluster"}),
        (GRU, 256, 200, torch.float, {"variant": "tensor_grid"}),
    ],
)
def test_a_part_of_the_gpu_gives_what_the_whole_does(
    nvidia_gpu, multiprocessors, cell, hidden, batch, dtype, options
):
    if options.get("variant") == "tensor_wide_cluster" and torch.cuda.get_device_capability()[0] not in (
        9,
        10,
    ):
        pytest.skip("this GPU has no large clusters")
    if "variant" in options and torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("this GPU has no tensor kernels")
    if multiprocessors > torch.cuda.get_device_properties().multi_processor_count:
        pytest.skip("the whole GPU is smaller than that")
    network = cell(40, hidden, device=nvidia_gpu, dtype=dtype, **options)
    x = torch.randn(9, batch, 40, device=nvidia_gpu, dtype=dtype, requires_grad=True)
    lengths = torch.arange(batch, device=nvidia_gpu) % 9 + 1

    def results():
        y = network(x, lengths=lengths)[0]
        found = y, *torch.autograd.grad(y.square().sum(), [x, *network.parameters()])
        torch.cuda.synchronize()
        return found

    whole = results()
    green = green_context(multiprocessors)
    stream = green.Stream()
    with torch.cuda.stream(stream):
        part = results()
    stream.synchronize()
    tolerance = 1e-2 if dtype == torch.half else 1e-4
    for ours, expected in zip(part, whole, strict=True):
        assert_close(ours, expected, rtol=0, atol=tolerance * expected.abs().max().item())
