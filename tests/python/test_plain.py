"""The functions on NumPy and CuPy arrays."""

import subprocess
import sys
import threading
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from shapes import gemm_shapes, system_shapes

import caulk
import caulk.torch
from caulk import _core

LAYOUTS = [
    lambda xp, a: a,
    lambda xp, a: xp.array(a, order="F"),
    lambda xp, a: xp.flip(xp.flip(a).copy()) if a.ndim else a,
    lambda xp, a: xp.stack([a, a], -1)[..., 0],
    lambda xp, a: a.astype(a.dtype.newbyteorder()) if xp is np else a,
]


@pytest.fixture(scope="module")
def xp(device):
    return np if device.type == "cpu" else pytest.importorskip("cupy")


def placed(xp, data, *arrays):
    return [a if a is None else data.draw(st.sampled_from(LAYOUTS))(xp, xp.asarray(a)) for a in arrays]


def assert_close(got, expected):
    assert (got.shape, got.dtype) == (expected.shape, expected.dtype)
    tolerance = 100 * np.finfo(expected.dtype).eps
    np.testing.assert_allclose(got.get() if hasattr(got, "get") else got, expected, tolerance, tolerance)


def test_importing_caulk_needs_no_array_library():
    code = (
        "import sys, caulk; assert not {'torch', 'jax', 'numpy'} & set(sys.modules); print(caulk.__version__)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == caulk.__version__


@settings(max_examples=200)
@given(gemm_shapes(), st.sampled_from([np.float32, np.float64, np.float16]), st.data())
def test_gemm(xp, shapes, dtype, data):
    random = np.random.default_rng(0)
    a, b, c, bias = (s if s is None else np.asarray(random.integers(-3, 4, s), dtype) for s in shapes)
    expected = np.maximum(
        2 * a @ b + (0 if c is None else c) + (0 if bias is None else bias[..., None, :]), 0
    )
    a, b, c, bias = placed(xp, data, a, b, c, bias)
    assert_close(caulk.gemm(a, b, c, alpha=2, bias=bias, activation="relu"), expected)


@settings(max_examples=100)
@given(system_shapes(), st.sampled_from([np.float32, np.float64, np.complex128]), st.booleans(), st.data())
def test_factors_and_solves(xp, shapes, dtype, upper, data):
    random, n = np.random.default_rng(0), shapes[0][-1]
    root, b = (
        (random.normal(size=(*s, 2)) @ [1, 1j if dtype is np.complex128 else 0]).astype(dtype) for s in shapes
    )
    a = root @ root.conj().mT / max(n, 1) + np.eye(n, dtype=dtype)
    given_a, given_b = placed(xp, data, a, b)
    factor = caulk.cholesky(given_a, upper=upper)
    assert_close(factor, np.linalg.cholesky(a, upper=upper))
    assert_close(caulk.cholesky_solve(given_b, factor, upper), np.linalg.solve(a, b))
    assert_close(caulk.cholesky_inverse(factor, upper), np.linalg.inv(a))
    x = np.linalg.solve(np.triu(a) if upper else np.tril(a), b)
    assert_close(caulk.solve_triangular(given_a, given_b, upper=upper), x)
    transposes = (given.swapaxes(-1, -2) for given in (given_a, given_b))
    assert_close(caulk.solve_triangular(*transposes, upper=not upper, left=False), x.mT)
    if dtype is not np.complex128 and b.shape[-1] > 0:
        squares = (b * np.linalg.solve(a, b))[..., 0].sum(-1)
        expected = -(squares + np.linalg.slogdet(2 * np.pi * a)[1]) / 2
        assert_close(caulk.gaussian_log_density(given_a, given_b[..., 0])[0], expected)
    x, log_determinant, status = caulk.spd_solve(given_a, given_b, jitter=0.5)
    a += np.eye(n) / 2
    assert_close(x, np.linalg.solve(a, b))
    assert_close(log_determinant, np.broadcast_to(np.linalg.slogdet(a)[1], status.shape))
    assert not status.any()


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("LSTM", {"proj_size": 3, "bidirectional": True}),
        ("GRU", {"batch_first": True}),
        ("RNN", {"nonlinearity": "relu", "bias": False}),
    ],
)
def test_networks_take_a_state_dict(xp, kind, options):
    module = getattr(caulk.torch, kind)(3, 5, 2, **options).requires_grad_(False)
    x, lengths = torch.randn(4, 4, 3), [4, 0, 2, 4]
    hx, resets = module(x)[1], x[..., 0] > 0.5
    expected = module(x, hx, lengths=lengths, resets=resets)
    convert = lambda tree: torch.utils._pytree.tree_map(lambda t: xp.asarray(t.numpy()), tree)  # noqa: E731
    keywords = {name: value for name, value in options.items() if name in ("batch_first", "nonlinearity")}
    got = getattr(caulk, kind.lower())(
        *convert((x, module.state_dict(), hx)), lengths=lengths, resets=convert(resets), **keywords
    )
    for ours, theirs in zip(*map(torch.utils._pytree.tree_leaves, (got, expected)), strict=True):
        assert_close(ours, theirs.numpy())


def test_cupy_works_on_its_current_stream_and_can_be_captured(gpu):
    cupy = pytest.importorskip("cupy")
    a = cupy.ones((64, 64), "float32")
    with cupy.cuda.Stream(non_blocking=True) as stream:
        cupy.cuda.Device().synchronize()
        caulk.gemm(a, a)
        stream.begin_capture()
        d = caulk.gemm(a, a)
        graph = stream.end_capture()
        a *= 2
        graph.launch()
        assert (d == 256).all()
    with pytest.raises(TypeError, match="a is on GPU 0, but b is on the host"):
        caulk.gemm(a, np.ones((64, 64)))


def test_views_are_used_where_they_lie():
    whole = np.ones((4, 2000, 2000), np.float32)
    whole.flags.writeable = False
    tracemalloc.start()
    d = caulk.gemm(np.broadcast_to(whole[0, :2], (2, 2, 2000)), whole[::2, 1:].mT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (d == 2000).all()
    assert peak < whole[0].nbytes / 4


def test_types_promote_as_in_numpy():
    a = np.ones((2, 2), "float32")
    assert [caulk.gemm(a, a, c).dtype for c in (1.0, np.float64(1))] == ["float32", "float64"]


def test_plans_are_kept_under_a_bound():
    def count_after(sizes):
        for n in sizes:
            assert caulk.gemm([[1]], [[2] * n]).sum() == 2 * n
        return _core.count_plans()

    full = count_after(range(1, _core.KEPT_PLANS + 1))
    assert full >= _core.KEPT_PLANS
    assert count_after(range(_core.KEPT_PLANS, 2 * _core.KEPT_PLANS)) == full


def test_a_run_releases_the_gil():
    a, seen = np.ones((1000, 1000), np.float32), []
    caulk.gemm(a, a)
    interval, started = sys.getswitchinterval(), threading.Event()

    def watch():
        started.wait()
        seen.append(sys._current_frames()[threading.main_thread().ident].f_code.co_filename)

    watcher = threading.Thread(target=watch)
    sys.setswitchinterval(1000)  # so that only a release lets the watcher run
    try:
        watcher.start()
        started.set()
        for _ in range(100):
            if not seen:
                caulk.gemm(a, a)
        watcher.join()
    finally:
        sys.setswitchinterval(interval)
    assert seen[0].endswith("_plain_linalg.py")


A, X = np.eye(3), np.zeros((5, 2, 3))


def test_ten_million_terms_are_summed_as_well_as_numpy_sums_them(xp):
    x = np.random.default_rng(0).random((10**7, 4), "float32")
    exact, given = x.T.astype("float64") @ x, xp.asarray(x)
    assert abs(caulk.gemm(given.T, given) / xp.asarray(exact) - 1).max() < 1e-5


def test_integers_that_float64_holds_multiply_exactly(xp):
    assert caulk.gemm(xp.asarray([[2**26, 3]]), xp.asarray([[2**25], [-1]])).item() == 2**51 - 3


def test_on_a_gpu_a_length_out_of_range_makes_its_row_nan(gpu):
    cupy = pytest.importorskip("cupy")
    weights = {name: cupy.asarray(weight) for name, weight in WEIGHTS.items()}
    y, _ = caulk.rnn(cupy.asarray(X), weights, lengths=cupy.asarray([1, 2**32 + 1]))
    assert cupy.isnan(y).all((0, 2)).tolist() == [False, True]
    with pytest.raises(ValueError, match=r"lengths\[1\] is 9"):
        caulk.rnn(cupy.asarray(X), weights, lengths=[1, 9])


@pytest.mark.parametrize(
    "call", ["gemm(a, a)", "cholesky(a)", "rnn(a[None], dict(weight_ih_l0=a, weight_hh_l0=a))"]
)
def test_the_interpreter_may_exit_while_a_daemon_thread_runs(call):
    program = f"""
import threading, numpy, caulk
a, has_run = numpy.eye(200), threading.Event()
def loop():
    while True:
        caulk.{call}
        has_run.set()
threading.Thread(target=loop, daemon=True).start()
has_run.wait()
"""
    assert subprocess.run([sys.executable, "-c", program], check=False, timeout=60).returncode == 0


WEIGHTS = {"weight_ih_l0": np.zeros((4, 3)), "weight_hh_l0": np.zeros((4, 4))}


@pytest.mark.parametrize(
    ("error", "cause", "call"),
    [
        (ValueError, "a has 3 columns", lambda: caulk.gemm(A, A[:2])),
        (TypeError, "b is complex128", lambda: caulk.gemm(A, A * 1j)),
        (TypeError, "a must be an array", lambda: caulk.gemm(None, A)),
        (TypeError, "a is <U1", lambda: caulk.gemm([["a"]], A)),
        (np.linalg.LinAlgError, "a must be square", lambda: caulk.cholesky(A[:2])),
        (np.linalg.LinAlgError, "matrix 1 of a .* order 1", lambda: caulk.cholesky([A, -A])),
        (TypeError, "a is float16", lambda: caulk.cholesky(A.astype("float16"))),
        (ValueError, "b must have shape", lambda: caulk.cholesky_solve(A[0, :2], A)),
        (TypeError, "jitter is complex", lambda: caulk.spd_solve(A, A, jitter=1j)),
        (ValueError, "lacks bias_hh_l0", lambda: caulk.rnn(X, {**WEIGHTS, "bias_ih_l0": A})),
        (ValueError, "has an unexpected fc", lambda: caulk.rnn(X, {**WEIGHTS, "fc": A})),
        (ValueError, "weight_hh_l0 must have shape", lambda: caulk.lstm(X, WEIGHTS)),
        (TypeError, "weight_ih_l0 must be float32", lambda: caulk.rnn(X.astype("float32"), WEIGHTS)),
        (ValueError, "x must have 3 dimensions", lambda: caulk.rnn(X[0], WEIGHTS)),
        (ValueError, "h must have shape", lambda: caulk.rnn(X, WEIGHTS, A)),
        (TypeError, "lengths must hold integers", lambda: caulk.rnn(X, WEIGHTS, lengths=[1.0, 2.0])),
        (ValueError, r"lengths\[1\] is 9, but", lambda: caulk.rnn(X, WEIGHTS, lengths=[1, 9])),
        (ValueError, r"lengths\[0\] is -1, but", lambda: caulk.rnn(X, WEIGHTS, lengths=[-1, 1])),
        (TypeError, "b has masked elements", lambda: caulk.gemm(A, np.ma.masked_equal(A, 0))),
        (TypeError, "a has masked elements", lambda: caulk.cholesky(np.ma.masked_equal(A, 0))),
        (TypeError, "jitter has masked", lambda: caulk.spd_solve(A, A, jitter=np.ma.masked)),
        (
            TypeError,
            "lengths has masked",
            lambda: caulk.rnn(X, WEIGHTS, lengths=np.ma.masked_equal([1, 2], 2)),
        ),
        (ValueError, r"may pass 2\*\*53", lambda: caulk.gemm([[2**53 + 1]], [[1]])),
        (ValueError, r"may pass 2\*\*53", lambda: caulk.gemm([[2**26, 2**26, 1]], [[2**26], [2**26], [1]])),
        (TypeError, "a and b are bool", lambda: caulk.gemm(A > 0, A > 0)),
        (TypeError, "resets must be bool", lambda: caulk.rnn(X, WEIGHTS, resets=X[..., 0])),
        (caulk.Error, "needs at least", lambda: caulk.rnn(X, WEIGHTS, max_scratch_bytes=1)),
    ],
)
def test_bad_input_is_named(error, cause, call):
    with pytest.raises(error, match=cause):
        call()
