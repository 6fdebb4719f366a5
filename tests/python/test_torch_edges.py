"""PyTorch at the edges: gradients beside NaN, lengths, precision, and tensors that are not what they seem."""

import numpy as np
import pytest
import torch
from shapes import ACTIVATIONS
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from caulk.torch import GRU, LSTM, RNN, cholesky_ex, cholesky_solve, gemm, spd_solve
from caulk.torch._tensors import allows_tf32

ONE_FAILS = [[[2.0, 0], [0, 2]], [[1, 3], [3, 1]]]


def log_determinants(factors):
    return 2 * factors.diagonal(0, -2, -1).log().sum(-1)


def chosen_first(a, b):
    factors, status = cholesky_ex(a)
    return log_determinants(factors[status == 0]).sum()


def chosen_last(a, b):
    factors, status = cholesky_ex(a)
    return torch.where(status == 0, log_determinants(factors), 0).sum()


def fused(a, b):
    _, log_determinant, status = spd_solve(a, b)
    return torch.where(status == 0, log_determinant, 0).sum()


@pytest.mark.parametrize("loss", [chosen_first, chosen_last, fused])
def test_a_failed_matrix_that_is_not_used_contributes_nothing(device, loss):
    s = torch.ones((), device=device, requires_grad=True)
    (ds,) = torch.autograd.grad(
        loss(s * torch.tensor(ONE_FAILS, device=device), s.new_ones(2)), s, create_graph=True
    )
    assert (ds.item(), torch.autograd.grad(ds, s)[0].item()) == pytest.approx((2, -2))


@pytest.mark.parametrize(
    "solve",
    [
        lambda a, b, jitter: spd_solve(a, b, jitter=jitter)[0],
        lambda a, b, jitter: cholesky_solve(b, cholesky_ex(a + jitter * torch.eye(2, device=a.device)).L),
    ],
    ids=["fused", "apart"],
)
@pytest.mark.parametrize("route", ["kernels", "compiled grad"])
def test_nor_to_what_the_batch_shares(device, solve, route):
    a = torch.tensor(ONE_FAILS, device=device)
    shared = torch.ones(2, 1, device=device), torch.zeros((), device=device)
    gradients = torch.func.grad(lambda b, jitter: solve(a, b, jitter).square().sum((1, 2))[0], (0, 1))
    if route == "compiled grad":
        gradients = torch.compile(gradients, backend="aot_eager", fullgraph=True)
    db, d_jitter = gradients(*shared)
    assert (*db.flatten().tolist(), d_jitter.item()) == pytest.approx((0.5, 0.5, -0.5))


def test_a_failed_matrix_that_is_used_gives_nan(device):
    a = torch.tensor(ONE_FAILS, device=device, requires_grad=True)
    x, log_determinant, _ = spd_solve(a, a.new_ones(2))
    for result in (x, log_determinant, cholesky_ex(a).L):
        (da,) = torch.autograd.grad(result.sum(), a, retain_graph=True)
        assert da.isnan().flatten(1).any(1).tolist() == [False, True]


def test_a_right_side_that_is_not_used_may_hold_nan(device):
    a = torch.tensor([[4.0, 2], [2, 5]], device=device, requires_grad=True)
    b = torch.tensor([[1, torch.nan], [2, 1]], device=device)
    for solve in (lambda b: spd_solve(a, b)[0], lambda b: cholesky_solve(b, a)):
        assert_close(*(torch.autograd.grad(solve(sides)[:, 0].sum(), a) for sides in (b, b[:, :1])))


def test_the_zeros_of_a_factor_pass_zero(device):
    a = torch.tensor([[4.0, 2], [2, 5]], device=device, requires_grad=True)
    assert torch.autograd.grad(cholesky_ex(a).L.sqrt().sum(), a)[0].isfinite().all()


@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_solves_match_finite_differences_in_every_entry(device, upper, dtype):
    like = {"device": device, "dtype": dtype}
    a, b = torch.randn(2, 3, 3, **like) + 6 * torch.eye(3, **like), torch.randn(3, 2, **like)
    jitter = torch.rand(2, device=device, dtype=torch.float64)
    given = [t.requires_grad_() for t in (a, b, jitter)]
    assert_close(cholesky_solve(b, a, upper), torch.cholesky_solve(b, a, upper))
    for function in (
        lambda a, b, _: cholesky_solve(b, a, upper),
        lambda a, b, j: spd_solve(a, b, jitter=j)[:2],
    ):
        assert gradcheck(function, given, check_forward_ad=True, fast_mode=True)
        assert gradgradcheck(function, given, fast_mode=True)


def test_a_right_side_may_be_one_number_expanded(device):
    factor, b = 2 * torch.eye(3, device=device), torch.ones((), device=device).expand(3, 2)
    assert_close(cholesky_solve(b, factor), b / 4)


@pytest.mark.parametrize("activation", ACTIVATIONS)
@pytest.mark.parametrize(("alpha", "beta"), [(0.5, 2), (0, 1), (1, 0)])
def test_gemm_matches_finite_differences(device, activation, alpha, beta):
    shapes = (2, 3, 4), (4, 2), (3, 1), (2,)
    given = [torch.randn(shape, device=device, dtype=torch.float64, requires_grad=True) for shape in shapes]

    def function(a, b, c, bias):
        return gemm(a, b, c, alpha=alpha, beta=beta, bias=bias, activation=activation)

    assert gradcheck(function, given, check_forward_ad=True, fast_mode=True)
    assert gradgradcheck(function, given, fast_mode=True)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gemms_unused_rows_and_columns_may_hold_anything(device, activation):
    a, b, bias = (torch.randn(shape, device=device) for shape in ((2, 3, 4), (4, 3), (3,)))

    def gradients():
        given = [t.clone().requires_grad_() for t in (a, b, bias)]
        d = gemm(*given[:2], bias=given[2], activation=activation)
        return torch.autograd.grad(d[:, 1:, 1:].sum(), given)

    expected = gradients()
    a[:, 0, 1], b[2, 0] = torch.nan, torch.inf
    assert_close(gradients(), expected)


def test_what_gemm_does_not_read_or_has_shut_off_gets_zero(device):
    a, b, c = (torch.full((2, 2), value, device=device, requires_grad=True) for value in (1.0, -1.0, 1.0))
    infinite = torch.full_like(c, torch.inf)
    for d, given in (
        (gemm(a, b, c, beta=0), [c]),
        (gemm(a, b, c, alpha=0), [a, b]),
        (gemm(a, b, activation="relu"), [a, b]),
    ):
        assert not any(gradient.any() for gradient in torch.autograd.grad(d, given, infinite))


@pytest.mark.parametrize("activation", ["gelu_tanh", "silu"])
def test_a_gate_that_is_shut_stays_so_past_the_range_of_fp16(device, activation):
    a = torch.full((1, 2), 300, device=device, dtype=torch.float16, requires_grad=True)
    d = gemm(a, -a.detach().mT, activation=activation)
    assert (d.item(), torch.autograd.grad(d.sum(), a)[0].abs().max().item()) == (0, 0)


def test_a_dead_relu_passes_zero(device):
    ours, theirs = RNN(3, 8, nonlinearity="relu", device=device), torch.nn.RNN(3, 8, nonlinearity="relu")
    theirs.load_state_dict(ours.state_dict())
    x = torch.randn(5, 2, 3)
    got, expected = (
        [
            t.cpu()
            for t in torch.autograd.grad(m(x.to(m.weight_hh_l0.device))[0].sqrt().sum(), [*m.parameters()])
        ]
        for m in (ours, theirs)
    )
    assert_close(got, expected, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize("kind", [LSTM, GRU])
def test_nan_padding_under_a_masked_loss_gives_the_gradients_of_lengths(device, kind):
    module, x = kind(16, 16, 2, device=device), torch.randn(6, 3, 16, device=device)
    lengths = torch.tensor([6, 2, 4], device=device)
    is_real = torch.arange(6, device=device)[:, None] < lengths
    x[~is_real] = torch.nan
    got, expected = (
        torch.autograd.grad(y[is_real].sum(), [*module.parameters()])
        for y, _ in (module(x), module(x, lengths=lengths))
    )
    assert_close(got, expected)


@pytest.mark.parametrize("length", [9, -1, 2**32 + 1])
@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
def test_a_length_out_of_range_on_the_host_names_its_row(device, length, form):
    with pytest.raises(RuntimeError, match=rf"lengths\[1\] is {length}, but must be from 0 to .* 5"):
        GRU(3, 4, device=device)(torch.randn(5, 2, 3, device=device), lengths=form([5, length]))


def test_and_so_does_one_that_only_the_kernels_see():
    gru = torch.compile(GRU(3, 4), fullgraph=True, backend="eager")
    with pytest.raises(RuntimeError, match=r"lengths\[0\] is 9"):
        gru(torch.randn(5, 2, 3), lengths=torch.tensor([9, 5]))


@pytest.mark.parametrize("length", [9, -1, 2**32 + 1])
def test_on_a_gpu_it_makes_its_row_nan(gpu, length):
    lstm, x = LSTM(3, 4, 2, device=gpu), torch.randn(5, 2, 3, device=gpu)
    lengths = torch.tensor([3, length], device=gpu)
    expected = lstm(x, lengths=[3, 5])[0][:, 0]
    with torch.autograd.forward_ad.dual_level():
        by_steps = lstm(x, lengths=lengths)
    for y, (h, c) in (lstm(x, lengths=lengths), by_steps):
        assert all(result[:, 1].isnan().all() for result in (y, h, c))
        assert_close(y[:, 0], expected)


@pytest.mark.parametrize(
    "lengths",
    [
        np.array([5, 2]),
        np.array([2, 5], ">u2")[::-1],
        [np.int64(5), np.int32(2)],
        torch.tensor([5, 2], dtype=torch.uint32),
    ],
)
def test_lengths_may_come_in_any_integer_form(device, lengths):
    gru, x = GRU(3, 4, device=device), torch.randn(5, 2, 3, device=device)
    assert torch.equal(gru(x, lengths=lengths)[0], gru(x, lengths=[5, 2])[0])


def test_masked_lengths_are_refused():
    with pytest.raises(RuntimeError, match="lengths must hold integers"):
        GRU(3, 4)(torch.randn(5, 2, 3), lengths=np.ma.array([5, 2], mask=[0, 1]))


def test_a_tensor_whose_storage_was_freed_is_named(device):
    def freed(*shape):
        tensor = torch.ones(2, *shape, device=device)[1]
        tensor.untyped_storage().resize_(0)
        return tensor

    gru, x = GRU(3, 4, device=device), torch.randn(5, 2, 3, device=device)
    loss = gru(x)[0].sum()
    gru.bias_hh_l0.untyped_storage().resize_(0)
    for cause, call in (
        ("bias_hh_l0", lambda: gru(x)),
        ("bias_hh_l0", loss.backward),
        ("h", lambda: GRU(3, 4, device=device)(x, freed(1, 2, 4))),
        ("bias", lambda: gemm(x, x.mT, bias=freed(2))),
        ("jitter", lambda: spd_solve(x @ x.mT, x, jitter=freed(5))),
    ):
        with pytest.raises(RuntimeError, match=f"^{cause} has no memory"):
            call()


def test_without_cudnn_tf32_follows_the_setting_for_products(matmul_settings):
    with torch.backends.cudnn.flags(enabled=False, allow_tf32=True):
        assert not allows_tf32(of_networks=True)
        matmul_settings.fp32_precision = "tf32"
        assert allows_tf32(of_networks=True)


@pytest.mark.usefixtures("nvidia_gpu")
def test_backward_is_as_precise_as_its_forward(gpu):
    lstm, x = LSTM(256, 256, device=gpu), torch.randn(20, 64, 256, device=gpu)
    strict = torch.autograd.grad(lstm(x)[0].sum(), lstm.weight_hh_l0)[0]
    torch.backends.cudnn.allow_tf32 = True
    with torch.backends.cudnn.flags(enabled=False):
        loss = lstm(x)[0].sum()
    assert torch.equal(torch.autograd.grad(loss, lstm.weight_hh_l0)[0], strict)


@pytest.mark.parametrize(("hidden", "fill"), [(200, None), (768, 65504)])
def test_an_extreme_fp16_state_gives_what_torch_does(gpu, hidden, fill):
    like = {"device": gpu, "dtype": torch.float16}
    ours, theirs = LSTM(16, hidden, **like), torch.nn.LSTM(16, hidden, device=gpu, dtype=torch.float64)
    theirs.load_state_dict(ours.state_dict())
    x, h, c = (
        torch.randn(5, 4, 16, **like),
        torch.full((1, 4, hidden), fill or 0.5, **like),
        torch.zeros(1, 4, hidden, **like),
    )
    h[0, 1, 3] = fill or torch.inf
    expected = theirs(x.double(), (h.double(), c.double()))[0]
    assert_close(ours(x, (h, c))[0].double(), expected, atol=0.02, rtol=0)
