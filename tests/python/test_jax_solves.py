"""Triangular solves and densities in JAX, and JAX's own linear algebra under `enable()`."""

import pytest

pytest.importorskip("jax")

import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.scipy import linalg
from jax_support import assert_close, calls, normal, with_gradients
from shapes import system_shapes
from test_jax_linalg import assert_agree, plain_spd_solve, positive_definite

import caulk.jax
from caulk.jax import cho_factor, cholesky, gaussian_log_density, gemm, solve_triangular, spd_solve

pytestmark = pytest.mark.usefixtures("jax_device")
TYPES = ["float32", "float64", "complex64", "complex128"]


def density(a, residual, jitter=0.0):
    return gaussian_log_density(a, residual, jitter=jitter)[0]


def plain_density(a, residual, jitter=0.0):
    x, log_determinant = plain_spd_solve(a, residual[..., None], jitter=jnp.asarray(jitter, a.dtype))
    return -((residual * x[..., 0]).sum(-1) + log_determinant + a.shape[-1] * float(np.log(2 * np.pi))) / 2


@settings(max_examples=20)
@given(system_shapes(), st.sampled_from(TYPES), st.sampled_from([0, "T", 2]), st.booleans(), st.booleans())
def test_triangular_solves_and_their_derivatives(shapes, dtype, trans, lower, unit):
    (*batch, n, _), sides = shapes[0], shapes[1]
    whole = np.broadcast_shapes(batch, sides[:-2])

    def theirs(a, b):
        a = jnp.tril(a, -unit) if lower else jnp.triu(a, +unit)
        a = a + unit * jnp.eye(n, dtype=a.dtype)
        return jnp.linalg.inv({0: a, "T": a.mT, 2: a.mT.conj()}[trans]) @ b

    # With as many axes as a, b cannot be taken for vectors.
    b = normal(1, (*[1] * (len(whole) + 2 - len(sides)), *sides), dtype)
    a = positive_definite(shapes[0], dtype)
    assert_agree(lambda a, b: solve_triangular(a, b, trans, lower, unit), theirs, a, b)


@settings(max_examples=20)
@given(system_shapes(), st.sampled_from(TYPES[:2]), st.booleans())
def test_densities_and_their_derivatives(shapes, dtype, has_jitters):
    a, residual = positive_definite(shapes[0], dtype), normal(1, shapes[1][:-1], dtype)
    assert_agree(
        density, plain_density, a, residual, jnp.abs(normal(2, shapes[1][:-2] if has_jitters else (), dtype))
    )


@pytest.mark.parametrize("lower", [False, True])
def test_cho_factor_reads_one_triangle(lower):
    a = positive_definite((2, 4, 4), "complex128") + 0.1 * normal(3, (4, 4), "complex128")
    a = a - 1j * a.imag * jnp.eye(4)
    factor, is_lower = cho_factor(a, lower)
    assert is_lower == lower
    assert_close(factor, linalg.cho_factor(a, lower)[0], 1e-13)


@pytest.mark.parametrize("dims", [(0, 0), (None, 0), (0, None)])
def test_mapped_and_higher_derivatives(dims):
    a, b = positive_definite((2, 3, 3), "float64"), normal(1, (2, 3), "float64")
    arrays = [x[0] if dim is None else x for x, dim in zip((a, b), dims, strict=True)]

    def loss(density, factor, solve):
        return lambda a, b: density(a, b) + jnp.sin(solve(factor(a), b, lower=True)).sum()

    def everything(f):
        twice = jax.jacrev(jax.grad(f, (0, 1)), (0, 1))
        return jax.jit(lambda *x: [jax.vmap(g, dims)(*x) for g in (f, twice, jax.hessian(f))])(*arrays)

    ours, theirs = (
        (density, cholesky, solve_triangular),
        (plain_density, jnp.linalg.cholesky, linalg.solve_triangular),
    )
    assert_close(everything(loss(*ours)), everything(loss(*theirs)), 1e-11)


def test_a_gradient_is_one_more_kernel():
    a, b = positive_definite((2, 3, 3), "float32"), normal(1, (2, 3))
    assert calls(jax.grad(lambda a: cholesky(a).sum()), a) == ["cholesky", "cholesky_gradient"]
    assert calls(jax.grad(lambda a: density(a, b).sum()), a) == ["cholesky", "cholesky_inverse"]


@pytest.mark.parametrize("draws", [(), (3, 1)])
def test_a_failed_matrix_spoils_nothing_that_leaves_it_out(draws):
    a, b = positive_definite((2, 4, 4), "float64").at[1, 0, 0].set(-1), normal(1, (*draws, 4), "float64")
    values, status = gaussian_log_density(a, b)
    assert jnp.isnan(values[..., 1]).all()
    assert (status == jnp.array([0, 1])).all()

    def gradients(function, a, kept):
        return jax.jit(jax.grad(lambda scale, b: function(scale * a, b)[kept].sum(), (0, 1)))(1.0, b)

    def solved(a, b):
        return spd_solve(a, b[..., None])[0].sum((-2, -1))

    for function in density, solved:
        assert_close(gradients(function, a, (..., 0)), gradients(function, a[:1], (..., 0)), 1e-13)
        assert jnp.isnan(gradients(function, a, ...)[0])


def test_a_shared_matrix_is_never_copied():
    a, b = positive_definite((2, 1, 30, 30), "float32"), normal(1, (2, 100, 30))
    for function in (
        jax.grad(lambda a, b: density(a, b).sum()),
        lambda a, b: jax.vmap(lambda b: density(a[:, 0], b), 1)(b),
        lambda a, b: solve_triangular(a, b[..., None]),
        lambda a, b: gemm(a, b[..., None]),
    ):
        assert "100x30x30" not in jax.jit(function).lower(a, b).as_text()


def test_enable_takes_jaxs_own():
    a, b = positive_definite((200, 5, 5), "float64"), normal(1, (200, 5, 3), "float64")

    def fresh():
        def function(a, b):
            factor = jnp.linalg.cholesky(a)
            right = jax.lax.linalg.triangular_solve(factor.mT, b.mT, transpose_a=True, unit_diagonal=True)
            return factor, linalg.cho_solve((factor, True), b), right

        return lambda a, b: with_gradients(function, a, b)

    expected = jax.jit(fresh())(a, b)
    with caulk.jax.enable():
        assert set(calls(fresh(), a, b)) == {"cholesky", "solve_triangular"}
        assert_close(jax.jit(fresh())(a, b), expected, 1e-13)
        assert "@caulk" not in jax.export.export(jax.jit(fresh()))(a, b).mlir_module()
        failed = jax.jit(lambda a: jnp.linalg.cholesky(-a))(a)
    assert not calls(fresh(), a, b)
    np.testing.assert_array_equal(failed, jax.jit(lambda a: jnp.linalg.cholesky(-a))(a))


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (ValueError, "trans must be", lambda a: solve_triangular(a, a, 3)),
        (ValueError, r"b must have shape \[..., 3, k\]", lambda a: solve_triangular(a, a[:2])),
        (ValueError, r"residual must have shape \[..., 3\]", lambda a: density(a, a[:, :2])),
        (TypeError, "covariance is complex", lambda a: density(a + 0j, a)),
    ],
)
def test_bad_input_is_named(error, cause, call):
    with pytest.raises(error, match=cause):
        call(jnp.eye(3))
