"""Triangular solves, inverses and densities, and PyTorch's own linear algebra under `enable()`."""

import itertools
import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import system_shapes
from test_torch_linalg import CHOLESKY_TYPES, assert_agree, positive_definite, results
from torch.autograd import gradcheck, gradgradcheck
from torch.func import grad, hessian, vmap
from torch.testing import assert_close
from torch.utils.flop_counter import FlopCounterMode

import caulk.torch
from caulk.torch import cholesky_ex, cholesky_inverse, gaussian_log_density, gemm, solve_triangular, spd_solve

pytestmark = pytest.mark.filterwarnings("ignore:torch.cholesky_(solve|inverse)")


def plain_density(a, residual, jitter):
    n = a.shape[-1]
    a = (a + a.mT) / 2 + jitter[..., None, None] * torch.eye(n, device=a.device)
    square = (residual[..., None, :] @ torch.linalg.inv(a) @ residual[..., None])[..., 0, 0]
    return -(square + torch.logdet(a) + n * math.log(math.tau)) / 2


def density(a, residual, jitter=0):
    return gaussian_log_density(a, residual, jitter=jitter)[0]


@settings(max_examples=150)
@given(system_shapes(), st.sampled_from(CHOLESKY_TYPES), st.tuples(*[st.booleans()] * 3), st.data())
def test_each_and_its_gradients(device, shapes, dtype, flags, data):
    torch.manual_seed(0)
    (upper, left, unit), (square, sides) = flags, shapes
    a, b = positive_definite(square, dtype), torch.randn(sides, dtype=dtype)
    options = {"upper": upper, "left": left, "unitriangular": unit}
    assert_agree(
        lambda a, b: solve_triangular(a, b, **options),
        lambda a, b: torch.linalg.solve_triangular(a, b, **options),
        [a, b if left else b.mT],
        device,
        data,
    )
    assert_agree(
        lambda factor: cholesky_inverse(factor, upper),
        lambda factor: torch.linalg.inv(
            factor.triu().mH @ factor.triu() if upper else factor.tril() @ factor.tril().mH
        ),
        [torch.linalg.cholesky(a, upper=upper)],
        device,
        data,
    )
    if not dtype.is_complex:
        jitter = data.draw(st.sampled_from([(), square[:-2], sides[:-2]]))
        tensors = [a, torch.randn(sides[:-1], dtype=dtype), torch.rand(jitter, dtype=dtype)]
        assert_agree(density, plain_density, tensors, device, data, factor=60)


@pytest.mark.parametrize("batch", [(2,), ()])
def test_higher_derivatives_and_forward_mode(device, batch):
    a = positive_definite((*batch, 3, 3), device=device).requires_grad_()
    b = torch.randn(2, 3, dtype=a.dtype, device=device, requires_grad=True)

    def everything(a, b):
        return solve_triangular(a, b[..., None], upper=True), cholesky_inverse(a), density(a, b, 0.5)

    assert gradcheck(everything, (a, b), check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(everything, (a, b), check_fwd_over_rev=True)


def test_vmap_hessian_and_compile(device):
    a, b = positive_definite((4, 3, 3), device=device), torch.randn(4, 3, device=device).double()
    jitter = a.new_tensor(0.5)
    for dims in (0, 0, None), (None, 0, None), (0, None, None):
        tensors = [
            t[0] if dim is None and t.dim() else t for t, dim in zip((a, b, jitter), dims, strict=True)
        ]
        for transform in (lambda f: f, lambda f: grad(f, (0, 1)), lambda f: hessian(f, 1)):
            assert_close(*(vmap(transform(f), dims)(*tensors) for f in (density, plain_density)))

    def everything(a, b):
        solved = solve_triangular(a, b[..., None], upper=False)
        return solved, cholesky_inverse(a), density(a, b), density(a[0], b)

    compiled = torch.compile(everything, fullgraph=True, backend="aot_eager")
    assert_close(results(compiled, (a, b)), results(everything, (a, b)))


def test_opcheck(device):
    a = positive_definite((2, 3, 3), device=device).requires_grad_()
    ops, b = torch.ops.caulk, torch.randn(2, 3, 2, device=device).double().requires_grad_()
    torch.library.opcheck(ops.solve_triangular, (a, b, True, True, False))
    torch.library.opcheck(ops.cholesky_inverse, (a,))
    torch.library.opcheck(ops.cholesky_gradient, (a, a.cos().detach()))
    for sides in (b, b[..., :1].detach()):
        torch.library.opcheck(ops.gaussian_log_density, (a, None, sides, True))
        torch.library.opcheck(ops.gaussian_gradient, (a, sides, sides[:, 0].detach()))


@pytest.mark.parametrize("n", [2, 40])
@pytest.mark.parametrize("draws", [(), (3, 1)])
def test_a_failed_matrix_spoils_nothing_that_leaves_it_out(device, n, draws):
    a, b = positive_definite((2, n, n), device=device), torch.randn(*draws, n, device=device).double()
    a[1, 0, 0] = -1
    values, status = gaussian_log_density(a, b)
    assert values[..., 1].isnan().all()
    assert (status == torch.tensor([0, 1], device=device)).all()

    def gradients(function, matrices, kept):
        scale, residual = a.new_ones((), requires_grad=True), b.clone().requires_grad_()
        return torch.autograd.grad(function(scale * matrices, residual)[kept].sum(), (scale, residual))

    def whitened(a, b):
        return solve_triangular(cholesky_ex(a).L, b[..., None], upper=False).square().sum((-2, -1))

    def weighted(a, b):
        return (cholesky_inverse(cholesky_ex(a).L) * b[..., None].detach()).sum((-2, -1)) + b.sum(-1)

    for function in density, whitened, weighted:
        assert_close(gradients(function, a, (..., 0)), gradients(function, a[:1], (..., 0)))
    assert gradients(density, a, ...)[0].isnan()


def test_a_missing_residual_that_is_left_out_spoils_no_shared_gradient(device):
    a, b = (
        positive_definite((3, 3), device=device).requires_grad_(),
        torch.randn(4, 3, device=device).double(),
    )
    b[3, 1] = torch.nan
    assert_close(*(torch.autograd.grad(density(a, rows)[:3].sum(), a) for rows in (b, b[:3])))


def test_a_shared_matrix_is_factored_once():
    a, b = positive_definite((2, 1, 30, 30)), torch.randn(2, 100, 30, dtype=torch.float64)
    for call in (
        lambda: spd_solve(a, b[..., None]),
        lambda: density(a, b),
        lambda: vmap(lambda b: density(a[:, 0], b), 1)(b),
    ):
        with FlopCounterMode(display=False) as counter:
            call()
        assert counter.get_total_flops() == 2 * (30**3 // 3 + 2 * 30 * 30 * 100)


@pytest.mark.parametrize("shapes", [((200, 1, 1, 64), (1, 4, 64, 64)), ((4, 1, 64, 64), (4, 200, 64, 1))])
def test_a_broadcast_operand_is_not_copied(shapes):
    a, b = map(torch.randn, shapes)
    with torch.profiler.profile(profile_memory=True, acc_events=True) as profile:
        d = gemm(a, b)
    assert_close(d, a @ b, atol=1e-4, rtol=1e-4)
    assert d.is_contiguous()
    assert max(event.cpu_memory_usage for event in profile.events()) <= 2 * d.nbytes


def taken(work):
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, acc_events=True) as profile:
        work()
    return {event.name for event in profile.events() if event.name.startswith("caulk::")}


def all_of_pytorchs(upper, left):
    def function(a, b):
        factor = torch.linalg.cholesky(a, upper=upper)
        solved = torch.linalg.solve_triangular(factor, b if left else b.mT, upper=upper, left=left)
        return factor, solved, torch.cholesky_solve(b, factor, upper), torch.cholesky_inverse(factor, upper)

    return function


@settings(max_examples=100)
@given(system_shapes(), st.sampled_from(CHOLESKY_TYPES), st.booleans(), st.booleans(), st.booleans())
def test_enabled_results_strides_and_gradients_are_pytorchs(device, shapes, dtype, upper, left, transposes):
    torch.manual_seed(0)
    tensors = [
        positive_definite(shapes[0], dtype, device),
        torch.randn(shapes[1], dtype=dtype, device=device),
    ]
    tensors = [t.mT.contiguous().mT if transposes else t for t in tensors]
    expected = results(all_of_pytorchs(upper, left), tensors)
    with caulk.torch.enable():
        got = results(all_of_pytorchs(upper, left), tensors)
    tolerance = 1000 * torch.finfo(dtype).eps
    assert_close(got, expected, atol=tolerance, rtol=tolerance)

    def strides(t):
        return [stride for stride, size in zip(t.stride(), t.shape, strict=True) if size > 1]

    assert [*map(strides, got[:4])] == [*map(strides, expected[:4])]


def test_enabled_calls_are_taken_and_transforms_still_work(device):
    a = positive_definite((2, 3, 3), device=device).requires_grad_()
    b, function = torch.randn_like(a, requires_grad=True), all_of_pytorchs(False, True)
    names = ["linalg_cholesky_ex", "linalg_solve_triangular", "cholesky_solve", "cholesky_inverse"]
    forward = torch.func.jvp(function, (a, b), (a, b))
    with caulk.torch.enable():
        assert taken(lambda: results(function, (a, b))) == {
            f"caulk::{n}" for n in (*names, "cholesky_gradient")
        }
        with torch.inference_mode():
            assert len(taken(lambda: function(a.clone(), b.clone()))) == 4
        assert gradcheck(lambda a, b: function(a + a.mT, b), (a, b))
        assert_close(torch.func.jvp(function, (a, b), (a, b)), forward)
        assert gradgradcheck(lambda a, b: function(a + a.mT, b), (a, b))
        expected = results(function, (a, b))
        assert_close(results(vmap(function), (a, b)), expected)
        assert_close(results(torch.compile(function, fullgraph=True, backend="aot_eager"), (a, b)), expected)
        assert function(a.to("meta"), b.to("meta"))[0].is_meta
        torch.linalg.cholesky(a).mul_(2)
    assert not taken(lambda: results(function, (a, b)))


def test_enabled_errors_are_pytorchs(device):
    a = torch.tensor([[[2.0, 0], [0, 2]], [[1, 3], [3, 1]]], device=device)
    calls = [
        lambda: torch.linalg.cholesky(a),
        lambda: torch.linalg.cholesky_ex(a, check_errors=True),
        lambda: torch.linalg.cholesky(a[..., :1]),
        lambda: torch.linalg.cholesky(a[0, 0]),
        lambda: torch.cholesky_inverse(a[0].cpu() * 0),
        lambda: torch.cholesky_solve(a[:, :1], a),
        lambda: torch.linalg.solve_triangular(a, a[0, 0], upper=True),
        lambda: torch.linalg.solve_triangular(a, a.repeat(2, 1, 1)[:3], upper=True),
    ]
    for call, needs_gradient in itertools.product(calls, (False, True)):
        a.requires_grad_(needs_gradient)
        with pytest.raises(RuntimeError) as theirs:
            call()
        with caulk.torch.enable(), pytest.raises(theirs.type) as ours:
            call()
        assert str(ours.value) == str(theirs.value)


@pytest.mark.parametrize(
    ("cause", "call"),
    [
        (r"B must have shape \[..., k, 3\]", lambda a: solve_triangular(a, a[:, :2], upper=True, left=False)),
        ("A has dtype", lambda a: solve_triangular(a, a.double(), upper=True)),
        ("input must be square", lambda a: cholesky_inverse(a[:2])),
        (r"residual must have shape \[..., 3\]", lambda a: density(a, a[:, :2])),
        ("covariance must be one of float32, float64", lambda a: density(a.cfloat(), a.cfloat())),
        ("do not broadcast", lambda a: density(a.expand(2, 3, 3), a)),
    ],
)
def test_bad_input_is_named(cause, call):
    with pytest.raises(RuntimeError, match=cause):
        call(torch.eye(3))
