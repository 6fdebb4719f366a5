"""JAX at the edges: derivatives against finite differences and beside NaN, lengths, and precision."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
from jax.test_util import check_grads
from jax_support import assert_close, normal
from shapes import ACTIVATIONS

import caulk.jax
from caulk.jax import cho_solve, cholesky, gemm, spd_solve

pytestmark = pytest.mark.usefixtures("jax_device")

ONE_FAILS = np.array([[[2.0, 0], [0, 2]], [[1, 3], [3, 1]]])
SIZES = (3, 4, 1)  # input, hidden, layers


def run_gru(lengths=None, precision=None):
    weights = caulk.jax.init_gru_weight(jax.random.key(0), *SIZES, False).astype("float32")
    return caulk.jax.gru(normal(1, (2, 5, 3)), None, weights, lengths, *SIZES, 0, False, precision)


def test_the_triangle_that_is_not_read_has_no_gradient():
    gradient = jax.grad(lambda a: cholesky(a, symmetrize_input=False).sum())(jnp.array([[4.0, 2], [2, 5]]))
    assert_close(gradient, np.array([[0.1875, 0], [0.25, 0.25]]))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("upper", [False, True])
def test_factors_and_solves_match_finite_differences_in_every_entry(dtype, upper):
    a, b = normal(0, (2, 3, 3), dtype) + 6 * jnp.eye(3), normal(1, (2, 3, 2), dtype)

    @jax.jit
    def function(a, b, jitter):
        factors = [cholesky(a, upper=upper, symmetrize_input=symmetrize) for symmetrize in (False, True)]
        return factors, cho_solve((a, not upper), b), spd_solve(a, b, jitter=jitter)[:2]

    check_grads(function, (a, b, jnp.array([0.5, 1])), order=1 if upper else 2, eps=1e-6)


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gemm_matches_finite_differences(activation):
    given = [normal(seed, shape, "float64") for seed, shape in enumerate([(2, 3, 4), (4, 2), (3, 1), (2,)])]

    @jax.jit
    def function(a, b, c, bias):
        scalars = (0.5, 2), (0, 1), (1, 0)
        return [
            gemm(a, b, c, alpha=alpha, beta=beta, bias=bias, activation=activation) for alpha, beta in scalars
        ]

    check_grads(function, given, order=2, eps=1e-6)


def log_determinants(factors):
    return 2 * jnp.log(jnp.diagonal(factors, 0, -2, -1)).sum(-1)


@pytest.mark.parametrize(
    "of_first",
    [
        lambda a: log_determinants(cholesky(a)[0]),
        lambda a: log_determinants(cholesky(a))[0],
        lambda a: jax.vmap(lambda a: log_determinants(cholesky(a)))(a)[0],
        lambda a: spd_solve(a, jnp.ones(2))[1][0],
    ],
    ids=["chosen first", "chosen last", "mapped", "fused"],
)
def test_a_failed_matrix_that_is_not_used_contributes_nothing(of_first):
    first = jax.grad(lambda s: of_first(s * ONE_FAILS))
    assert (first(1.0), jax.grad(first)(1.0)) == pytest.approx((2, -2))


@pytest.mark.parametrize(
    "solve",
    [
        lambda b, jitter: spd_solve(ONE_FAILS, b, jitter=jitter)[0],
        lambda b, jitter: cho_solve((cholesky(ONE_FAILS + jitter * jnp.eye(2)), True), b[None]),
    ],
    ids=["fused", "apart"],
)
def test_nor_to_what_the_batch_shares(solve):
    db, d_jitter = jax.grad(lambda *shared: (solve(*shared) ** 2).sum((1, 2))[0], (0, 1))(
        jnp.ones((2, 1)), 0.0
    )
    assert (*db.ravel(), d_jitter) == pytest.approx((0.5, 0.5, -0.5))


def test_a_failed_matrix_that_is_used_gives_nan():
    for result in (lambda a: spd_solve(a, jnp.ones(2))[0], lambda a: spd_solve(a, jnp.ones(2))[1], cholesky):
        da = jax.grad(lambda a, result=result: result(a).sum())(ONE_FAILS)
        assert jnp.isnan(da).any((1, 2)).tolist() == [False, True]


def test_a_right_side_that_is_not_used_may_hold_nan():
    a, b = jnp.array([[4.0, 2], [2, 5]]), jnp.array([[1, jnp.nan], [2, 1]])
    gradient = jax.grad(lambda a, b: (spd_solve(a, b)[0] + cho_solve((a, True), b))[:, 0].sum())
    assert_close(gradient(a, b), gradient(a, b[:, :1]))


def test_the_zeros_of_a_factor_pass_zero():
    assert jnp.isfinite(jax.grad(lambda a: jnp.sqrt(cholesky(a)).sum())(jnp.array([[4.0, 2], [2, 5]]))).all()


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_gemms_unused_rows_and_columns_may_hold_anything(activation):
    a, b, bias = (normal(seed, shape) for seed, shape in enumerate([(2, 3, 4), (4, 3), (3,)]))
    gradients = jax.grad(
        lambda a, b, bias: gemm(a, b, bias=bias, activation=activation)[:, 1:, 1:].sum(), (0, 1, 2)
    )
    assert_close(gradients(a.at[:, 0, 1].set(jnp.nan), b.at[2, 0].set(jnp.inf), bias), gradients(a, b, bias))


@pytest.mark.parametrize("activation", ["gelu_tanh", "silu"])
def test_a_gate_that_is_shut_stays_so_past_the_range_of_fp16(activation):
    a = jnp.full((1, 2), 300, "float16")
    d, da = jax.value_and_grad(lambda left: gemm(left, -a.T, activation=activation).sum())(a)
    assert (d, abs(da).max()) == (0, 0)


def test_a_dead_relu_passes_zero():
    x, weights = normal(1, (2, 5, 3)), normal(2, (caulk.jax.get_num_params_in_rnn(*SIZES, False),))

    def loss(weights):
        return jnp.sqrt(caulk.jax.rnn(x, None, weights, None, *SIZES, 0, False, nonlinearity="relu")[0]).sum()

    assert jnp.isfinite(jax.grad(loss)(weights)).all()


def test_gemm_refuses_integers():
    with pytest.raises(TypeError, match="a and b are integers"):
        gemm([[2**24 + 1]], [[1]])


@pytest.mark.parametrize("length", [9, -1, 2**32 + 1])
def test_a_length_out_of_range_names_its_row_or_on_a_gpu_makes_it_nan(jax_device, length):
    with jax.enable_x64(False), pytest.raises(ValueError, match=rf"seq_lengths\[1\] is {length}, but"):
        run_gru(np.array([3, length]))
    if jax_device.platform == "cpu":
        with pytest.raises((RuntimeError, ValueError), match=r"lengths\[1\] is"):
            jax.block_until_ready(jax.jit(run_gru)(jnp.array([3, length])))
        return
    y, h = jax.jit(run_gru)(jnp.array([3, length]))
    assert jnp.isnan(y[1]).all()
    assert jnp.isnan(h[:, 1]).all()
    assert_close(y[0], run_gru([3, 5])[0][0])


def allows_tf32(function):
    text = jax.jit(function).lower().as_text()
    assert "allow_tf32 = " in text
    return "allow_tf32 = 1" in text


@pytest.mark.parametrize(
    ("precision", "expected"),
    [
        ("default", True),
        ("tensorfloat32", True),
        ("TF32_TF32_F32", True),
        ("BF16_BF16_F32", True),
        ("highest", False),
        ("F32_F32_F32", False),
        ("F64_F64_F64", False),
        ("TF32_TF32_F32_X3", False),
        ("BF16_BF16_F32_X3", False),
        ("BF16_BF16_F32_X6", False),
    ],
)
def test_tf32_is_allowed_only_where_jaxs_own_products_would_be_as_coarse(precision, expected):
    a = normal(0, (2, 2))
    assert allows_tf32(lambda: run_gru(precision=precision)) == expected
    with jax.default_matmul_precision(precision):
        assert (allows_tf32(lambda: run_gru()), allows_tf32(lambda: gemm(a, a))) == (expected, expected)


def test_every_form_of_precision_is_understood_or_refused():
    assert not allows_tf32(lambda: run_gru(precision=("default", "highest")))
    assert not allows_tf32(lambda: run_gru(precision=jax.lax.DotAlgorithm("float32", "float32", "float32")))
    for name in ("HIGHEST", "bogus"):
        with pytest.raises(ValueError, match=name):
            run_gru(precision=name)
