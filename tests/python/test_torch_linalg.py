"""Products and factorisations against PyTorch's own, in double on the CPU."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import ACTIVATIONS, gemm_shapes, system_shapes
from torch.autograd import gradcheck, gradgradcheck
from torch.func import hessian, vmap
from torch.nn import functional
from torch.testing import assert_close

from caulk.torch import cholesky, cholesky_ex, cholesky_solve, gemm, spd_solve

pytestmark = pytest.mark.filterwarnings("ignore:torch.cholesky_solve")

CHOLESKY_TYPES = [torch.float32, torch.float64, torch.complex64, torch.complex128]
LAYOUTS = [
    lambda t: t,
    lambda t: t.mT.contiguous().mT if t.dim() > 1 else t,
    lambda t: torch.stack([t, t], -1)[..., 1],
    lambda t: torch.cat([t, t], -1)[..., t.shape[-1] :] if t.dim() else t,
    lambda t: t.conj().resolve_conj().conj(),
]


def positive_definite(shape, dtype=torch.float64, device="cpu"):
    root = torch.randn(shape, dtype=dtype, device=device)
    return root @ root.mH / max(shape[-1], 1) + torch.eye(shape[-1], device=device)


def results(function, tensors):
    tensors = [t if t is None else t.detach().requires_grad_() for t in tensors]
    outputs = function(*tensors)
    outputs = [y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if y.requires_grad]
    generator = torch.Generator().manual_seed(1)
    weights = [torch.randn(y.shape, generator=generator).bfloat16().to(y) for y in outputs]
    given = [t for t in tensors if t is not None]
    return [*outputs, *torch.autograd.grad(outputs, given, weights, materialize_grads=True)]


def assert_agree(ours, theirs, tensors, device, data, factor=30):
    placed = [t if t is None else data.draw(st.sampled_from(LAYOUTS))(t.to(device)) for t in tensors]
    widened = [t if t is None else t.to(torch.promote_types(t.dtype, torch.float64)) for t in tensors]
    for got, expected in zip(results(ours, placed), results(theirs, widened), strict=True):
        assert got.shape == expected.shape
        scale = max(expected.norm(), 4 * expected.numel() ** 0.5)
        assert (got.cpu() - expected).norm() <= factor * torch.finfo(tensors[0].dtype).eps * scale


def plain_gemm(a, b, c, bias, alpha, beta, activation):
    z = alpha * a @ b + (0 if c is None else beta * c) + (0 if bias is None else bias[..., None, :])
    if activation == "gelu_tanh":
        return functional.gelu(z, approximate="tanh")
    return z if activation is None else getattr(functional, activation)(z)


@settings(max_examples=300)
@given(gemm_shapes(), st.data())
def test_gemm_and_its_gradients(device, shapes, data):
    torch.manual_seed(0)
    activation = data.draw(st.sampled_from(ACTIVATIONS))
    # A rounded sum may land on the other side of ReLU's corner.
    narrow = [] if activation == "relu" else [torch.float16, torch.bfloat16]
    dtype = data.draw(st.sampled_from([torch.float32, torch.float64, *narrow]))
    tensors = [shape if shape is None else torch.randn(shape).to(dtype) for shape in shapes]
    alpha, beta = (
        data.draw(st.sampled_from([1, -0.5, 0])),
        0 if shapes[2] is None else data.draw(st.sampled_from([1, 2, 0])),
    )
    assert_agree(
        lambda a, b, c, bias: gemm(a, b, c, alpha=alpha, beta=beta, bias=bias, activation=activation),
        lambda *given: plain_gemm(*given, alpha, beta, activation),
        tensors,
        device,
        data,
        factor=4,
    )


@settings(max_examples=150)
@given(system_shapes(), st.sampled_from(CHOLESKY_TYPES), st.booleans(), st.data())
def test_factors_solves_and_their_gradients(device, shapes, dtype, upper, data):
    torch.manual_seed(0)
    a, b = positive_definite(shapes[0], dtype), torch.randn(shapes[1], dtype=dtype)
    unread = torch.ones_like(a).tril(-1) if upper else torch.ones_like(a).triu(1)
    assert_agree(
        lambda a: cholesky((a + a.mH) / 2 + unread.to(device), upper=upper),
        lambda a: torch.linalg.cholesky((a + a.mH) / 2, upper=upper),
        [a],
        device,
        data,
    )
    factor = torch.linalg.cholesky(a, upper=upper)
    assert_agree(
        lambda b, factor: cholesky_solve(b, factor, upper),
        lambda b, factor: torch.cholesky_solve(b, factor.triu() if upper else factor.tril(), upper),
        [b, factor],
        device,
        data,
    )

    def solve(a, b, jitter):
        a = (a + a.mH) / 2 + jitter[..., None, None] * torch.eye(a.shape[-1])
        batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        return torch.linalg.inv(a) @ b, torch.linalg.slogdet(a)[1].expand(batch)

    jitter = torch.rand(a.shape[:-2], dtype=a.real.dtype)
    assert_agree(
        lambda a, b, jitter: spd_solve(a, b, jitter=jitter), solve, [a + unread / 50, b, jitter], device, data
    )


def test_a_failure_is_reported_as_torch_reports_it(device):
    a = torch.eye(3, device=device).repeat(3, 1, 1)
    a[1, 1, 1] = -1
    assert cholesky_ex(a).info.tolist() == [0, 2, 0]
    with pytest.raises(torch.linalg.LinAlgError, match=r"Batch element 1.*order 2"):
        cholesky(a)
    x, log_determinant, status = spd_solve(a, torch.ones(3, device=device), jitter=0.5)
    assert status.tolist() == [0, 2, 0]
    assert x.isnan().all(1).tolist() == log_determinant.isnan().tolist() == [False, True, False]
    assert_close(x[0], torch.full_like(x[0], 1 / 1.5))


def test_out_is_filled():
    a, out = positive_definite((2, 3, 3)), torch.empty(0, dtype=torch.float64)
    assert cholesky(a, out=out) is out
    assert_close(out, torch.linalg.cholesky(a))


def chain(a, b):
    factor = cholesky(a @ a.mH + torch.eye(3, device=a.device))
    x, log_determinant, _ = spd_solve(
        factor @ factor.mH, cholesky_solve(b, factor), jitter=b.abs().sum((-2, -1))
    )
    return (
        gemm(x.real.mT, x.real, bias=b.real[..., 0, :], activation="silu") + log_determinant[..., None, None]
    )


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_higher_derivatives_and_forward_mode(device, dtype):
    inputs = [
        torch.randn(shape, dtype=dtype, device=device, requires_grad=True) for shape in ((2, 3, 3), (3, 2))
    ]
    assert gradcheck(chain, inputs, check_forward_ad=True, check_batched_grad=True, fast_mode=True)
    assert gradgradcheck(chain, inputs, check_fwd_over_rev=True, fast_mode=True)


def test_vmap_hessian_and_compile(device):
    a, b = (torch.randn(shape, dtype=torch.float64, device=device) for shape in ((4, 2, 3, 3), (3, 4, 2)))
    assert_close(vmap(chain, (0, 1))(a, b), torch.stack([chain(a[i], b[:, i]) for i in range(4)]))
    assert_close(vmap(chain, (None, 1))(a[0], b), torch.stack([chain(a[0], b[:, i]) for i in range(4)]))

    def loss(b):
        return chain(a[0], b).sum()

    assert_close(hessian(loss)(b[:, 0]), torch.autograd.functional.hessian(loss, b[:, 0]))
    compiled = torch.compile(chain, fullgraph=True, backend="aot_eager", dynamic=True)
    assert_close(results(compiled, [a, b[:, 0]]), results(chain, [a, b[:, 0]]))


def test_a_cotangent_with_no_memory_is_zero():
    a = torch.randn(2, 2)
    ours, theirs = (
        torch.autograd.functional.hessian(lambda z, f=f: f(z, z).abs().sum(), a) for f in (gemm, torch.matmul)
    )
    assert_close(ours, theirs)


def test_opcheck(device):
    a, b = (
        positive_definite((2, 3, 3), device=device).requires_grad_(),
        torch.randn(3, 4, dtype=torch.float64, device=device),
    )
    for op, args in (
        (torch.ops.caulk.gemm, (a, b, None, b[0], 2.0, 0.0, "gelu_tanh")),
        (torch.ops.caulk.cholesky, (a, None, None, False)),
        (torch.ops.caulk.cholesky, (a, b[0, 0].abs(), b, True)),
        (torch.ops.caulk.cholesky_solve, (a, b)),
    ):
        assert set(torch.library.opcheck(op, args).values()) == {"SUCCESS"}


def test_autocast_narrows_products_and_widens_factorisations(device):
    a = torch.randn(4, 4, device=device, requires_grad=True)
    with torch.autocast(device.type, torch.bfloat16):
        d = gemm(a, a, bias=a[0])
        assert cholesky(gemm(a, a.T, torch.eye(4, device=device))).dtype == torch.float32
    d.sum().backward()
    assert (d.dtype, a.grad.dtype) == (torch.bfloat16, torch.float32)


@pytest.mark.usefixtures("nvidia_gpu")
def test_gemm_follows_the_tf32_setting(gpu, matmul_settings):
    a = torch.randn(256, 256, device=gpu)
    strict = gemm(a, a)
    matmul_settings.fp32_precision = "tf32"
    assert 1e-5 < (gemm(a, a) - strict).norm() / strict.norm() < 2e-3


def test_a_graph_captures_them(gpu):
    a = positive_definite((5, 8, 8), device=gpu)

    def run():
        return gemm(a, spd_solve(a, a, jitter=0.5)[0], activation="tanh")

    run()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = run()
    a *= 2
    graph.replay()
    assert torch.equal(captured, run())


A = torch.eye(3)


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (RuntimeError, "a has 3 columns, but b has 2 rows", lambda: gemm(A, A[:2])),
        (RuntimeError, "b must have at least 2 dimensions", lambda: gemm(A, A[0])),
        (RuntimeError, "c must broadcast", lambda: gemm(A, A, A[:2])),
        (RuntimeError, "bias must have shape", lambda: gemm(A, A, bias=A[0, :2])),
        (RuntimeError, r"a \(2,\), b \(4,\)", lambda: gemm(A.expand(2, 3, 3), A.expand(4, 3, 3))),
        (RuntimeError, "but b has torch.float64", lambda: gemm(A, A.double())),
        (RuntimeError, "but bias is on meta", lambda: gemm(A, A, bias=A[0].to("meta"))),
        (RuntimeError, "a must be one of", lambda: gemm(A.long(), A.long())),
        (TypeError, "b must be a Tensor", lambda: gemm(A, A.numpy())),
        (TypeError, "alpha must be a real number", lambda: gemm(A, A, alpha=1j)),
        (ValueError, "there is no c", lambda: gemm(A, A, beta=1)),
        (ValueError, "activation must be one of", lambda: gemm(A, A, activation="gelu")),
        (RuntimeError, "input must be square", lambda: cholesky(A[:2])),
        (RuntimeError, "input must be one of", lambda: cholesky(A.half())),
        (RuntimeError, "b must have shape", lambda: cholesky_solve(A[:2], A)),
        (RuntimeError, "jitter must be torch.float32", lambda: spd_solve(A, A, jitter=A[0, 0].double())),
    ],
)
def test_bad_input_is_named(error, cause, call):
    with pytest.raises(error, match=cause):
        call()
