"""With a framework's pool in place and the rest of the GPU taken. Nothing else may use the GPU meanwhile."""

import subprocess
import sys

import pytest

TAKE_THE_REST = """
import ctypes

def take_all_but(spare):
    driver = ctypes.CDLL("libcuda.so.1")
    context, address, free, total = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxSetCurrent(context) == 0
    assert driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total)) == 0
    assert driver.cuMemAlloc_v2(ctypes.byref(address), ctypes.c_size_t(free.value - spare)) == 0
"""

PROGRAMS = {
    "jax": """
import jax, numpy as np, caulk.jax
a = jax.device_put(np.stack([4 * np.eye(3, dtype="float32")] * 2)).block_until_ready()
take_all_but(64 << 20)
assert (np.asarray(jax.vmap(caulk.jax.cholesky)(a)) == 2 * np.eye(3)).all()
""",
    "jax, warmed up": """
import jax, numpy as np, caulk.jax
x, weights = jax.device_put((np.ones((8, 20, 200), "float32"), np.full(8 * 200 * 201, 0.01, "float32")))
caulk.jax.warm_up()
take_all_but(64 << 20)
def loss(weights):
    return caulk.jax.lstm(x, None, None, weights, None, 200, 200, 1, 0.0, False)[0].sum()
assert np.isfinite(jax.jit(jax.grad(loss))(weights)).all()
""",
    "torch": """
import torch, caulk.torch
a = (4 * torch.eye(3)).repeat(2, 1, 1).cuda()
take_all_but(64 << 20)
assert (torch.vmap(caulk.torch.cholesky_ex)(a)[0].cpu() == 2 * torch.eye(3)).all()
""",
    "torch, warmed up": """
import torch, caulk.torch
lstm, x = caulk.torch.LSTM(200, 200).half().cuda(), torch.ones(20, 8, 200).half().cuda()
torch.empty(256 << 20, dtype=torch.uint8, device="cuda")
caulk.torch.warm_up()
take_all_but(64 << 20)
y = lstm(x)[0]
assert all(g.cpu().isfinite().all() for g in torch.autograd.grad(y, list(lstm.parameters()), x))
""",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_first_call_works(nvidia_gpu, monkeypatch, name):
    if name.startswith("jax") and pytest.importorskip("jax").default_backend() != "gpu":
        pytest.skip("needs JAX for CUDA")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE")
    result = subprocess.run(
        [sys.executable, "-c", TAKE_THE_REST + PROGRAMS[name]],
        capture_output=True,
        text=True,
        check=False,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
