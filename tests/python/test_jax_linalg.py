"""Products and factorisations in JAX, against JAX's own."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jax.scipy import linalg
from jax_support import assert_close, calls, normal, with_gradients
from shapes import ACTIVATIONS, gemm_shapes, system_shapes

from caulk.jax import cho_solve, cholesky, gemm, spd_solve

pytestmark = [pytest.mark.usefixtures("jax_device"), pytest.mark.filterwarnings("ignore:.*batched 1D solves")]


def plain_gemm(a, b, c=None, *, alpha=1, beta=1, bias=None, activation=None):
    z = alpha * a @ b + (0 if c is None else beta * c) + (0 if bias is None else bias[..., None, :])
    return z if activation is None else getattr(jax.nn, activation.removesuffix("_tanh"))(z)


def plain_spd_solve(a, b, *, jitter):
    a = (a + a.mT.conj()) / 2 + jitter[..., None, None] * jnp.eye(a.shape[-1], dtype=a.dtype)
    x = jnp.linalg.inv(a) @ b
    diagonal = jnp.diagonal(jnp.linalg.cholesky(a), 0, -2, -1).real
    return x, jnp.broadcast_to(2 * jnp.log(diagonal).sum(-1), x.shape[:-2])


def positive_definite(shape, dtype):
    root = np.asarray(normal(0, shape, dtype))
    return jnp.asarray(root @ root.mT.conj() / max(shape[-1], 1) + np.eye(shape[-1]), dtype)


def assert_agree(ours, theirs, *arrays):
    """In value, in reverse mode and in forward mode."""

    def everything(function):
        return jax.jit(
            lambda *a: (with_gradients(function, *a), jax.jvp(function, a, jax.tree.map(jnp.cos, a))[1])
        )

    with jax.default_device(jax.devices("cpu")[0]):
        expected = everything(theirs)(*jax.tree.map(np.asarray, arrays))
    assert_close(
        [everything(ours)(*arrays), jax.jit(ours)(*arrays)],
        [expected, expected[0][0]],
        200 * jnp.finfo(arrays[0].dtype).eps,
    )


@settings(max_examples=30)
@given(gemm_shapes(), st.sampled_from(ACTIVATIONS), st.sampled_from(["float32", "float64"]))
def test_gemm_and_its_derivatives(shapes, activation, dtype):
    options = {"alpha": -0.5, "activation": activation} | ({} if shapes[2] is None else {"beta": 2})
    assert_agree(
        lambda a, b, c, bias: gemm(a, b, c, bias=bias, **options),
        lambda a, b, c, bias: plain_gemm(a, b, c, bias=bias, **options),
        *(shape if shape is None else normal(seed, shape, dtype) for seed, shape in enumerate(shapes)),
    )


@settings(max_examples=12)
@given(system_shapes(), st.sampled_from(["float32", "float64", "complex128"]), st.booleans())
def test_factors_solves_and_their_derivatives(shapes, dtype, upper):
    a, b = positive_definite(shapes[0], dtype), normal(1, shapes[1], dtype)
    assume(b.ndim != a.ndim - 1 or b.shape[-1] != a.shape[-1])  # cho_solve would take b for vectors
    lopsided, jitter = a + normal(2, a.shape, dtype) / 100, abs(normal(3, a.shape[:-2], dtype))

    def through(factorise, solve, fused):
        def function(a, b, jitter):
            factor = factorise(a, upper=upper)
            return factor, solve((factor, not upper), b), fused(a, b, jitter=jitter)[:2]

        return function

    assert_agree(
        through(cholesky, cho_solve, spd_solve),
        through(jnp.linalg.cholesky, linalg.cho_solve, plain_spd_solve),
        lopsided,
        b,
        jitter,
    )


def test_a_failure_is_nan_in_its_triangle_and_only_one_triangle_need_be_read():
    a = jnp.stack([jnp.eye(3), jnp.diag(jnp.array([1.0, -1, 1]))]) + jnp.triu(jnp.ones((3, 3)), 1)
    np.testing.assert_array_equal(
        cholesky(a, symmetrize_input=False), jnp.linalg.cholesky(a, symmetrize_input=False)
    )
    x, log_determinant, status = spd_solve(a, jnp.ones(3))
    assert status.tolist() == [0, 2]
    assert jnp.isnan(x).all(1).tolist() == jnp.isnan(log_determinant).tolist() == [False, True]


def chain(factorise, solve, fused, product):
    def function(a, b):
        factor = factorise(product(a, a.mT, jnp.eye(3)))
        x, log_determinant = fused(factor @ factor.mT, solve((factor, True), b), jitter=abs(b).sum())[:2]
        return product(x.mT, x, bias=b[0], activation="silu").sum() + log_determinant.sum()

    return function


OURS, THEIRS = (
    chain(cholesky, cho_solve, spd_solve, gemm),
    chain(jnp.linalg.cholesky, linalg.cho_solve, plain_spd_solve, plain_gemm),
)


@pytest.mark.parametrize(
    "transform",
    [
        lambda f: lambda a, b: jax.hessian(f, (0, 1))(a[0], b[0]),
        lambda f: lambda a, b: jax.jacrev(jax.grad(f, 1))(a[0], b[0]),
        lambda f: jax.vmap(jax.grad(jax.checkpoint(f), (0, 1))),
        lambda f: jax.grad(lambda a, b: jax.vmap(f, (None, 0))(a[0], b).sum(), (0, 1)),
        lambda f: jax.grad(lambda a, b: jax.lax.scan(lambda s, x: (s + f(*x), None), 0.0, (a, b))[0]),
    ],
    ids=["hessian", "reverse twice", "vmap of checkpoint", "grad of vmap", "scan"],
)
def test_transforms(transform):
    a, b = normal(0, (4, 2, 3, 3), "float64"), normal(1, (4, 3, 2), "float64")
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.jit(transform(THEIRS))(np.asarray(a), np.asarray(b))
    assert_close(jax.jit(transform(OURS))(a, b), expected, 1e-10)


def test_vmap_is_one_call():
    a, b = positive_definite((4, 2, 3, 3), "float32"), normal(1, (3, 5))
    mapped = jax.vmap(jax.vmap(lambda a: gemm(a, cho_solve((cholesky(a), True), b))))
    assert calls(mapped, a) == ["cholesky", "cholesky_solve", "gemm"]
    assert_close(mapped(a), jnp.broadcast_to(b, (4, 2, 3, 5)))


def test_derivatives_need_no_rank_promotion():
    a = positive_definite((2, 3, 3), "float32")
    with jax.numpy_rank_promotion("raise"):
        assert_close(*(jax.grad(lambda a, f=f: f(a).sum())(a) for f in (cholesky, jnp.linalg.cholesky)))


def test_types_promote_as_in_jax():
    ones = jnp.ones((2, 2), "bfloat16")
    assert gemm(ones, ones, 1.0).dtype == "bfloat16"
    assert cholesky(np.eye(2, dtype="int32")).dtype == jnp.linalg.cholesky(np.eye(2, dtype="int32")).dtype


def test_runs_are_recorded_in_command_buffers(jax_device):
    if jax_device.platform != "gpu":
        pytest.skip("needs a GPU")
    options = {"xla_gpu_graph_min_graph_size": 1, "xla_gpu_enable_command_buffer": "FUSION,CUSTOM_CALL"}
    a, b = normal(0, (2, 3, 3), "float64"), normal(1, (3, 2), "float64")
    recorded = jax.jit(OURS, compiler_options=options)
    for scale in (1, 2, 3):
        assert_close(recorded(scale * a, b), OURS(scale * a, b), 1e-10)


A = np.eye(3, dtype="float32")


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (TypeError, "a has 3 columns", lambda: gemm(A, A[:2])),
        (TypeError, "b is complex64", lambda: gemm(A, A * 1j)),
        (
            TypeError,
            "alpha must be a real number",
            lambda: jax.jit(lambda alpha: gemm(A, A, alpha=alpha))(1.0),
        ),
        (ValueError, "a must be square", lambda: cholesky(A[:2])),
        (TypeError, "a is float16", lambda: cholesky(A.astype("float16"))),
        (ValueError, "b must have shape", lambda: cho_solve((A, True), A[:2])),
        (ValueError, "do not broadcast", lambda: spd_solve(np.stack([A, A]), A, jitter=A[0])),
    ],
)
def test_bad_input_is_named(error, cause, call):
    with pytest.raises(error, match=cause):
        call()
