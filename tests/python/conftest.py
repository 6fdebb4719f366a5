import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# JAX reads these once. It shares the GPU with PyTorch, and has host devices to shard over.
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def device(request):
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device(request.param)


@pytest.fixture
def gpu():
    if not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return torch.device("cuda")


@pytest.fixture
def nvidia_gpu(gpu):
    if torch.version.hip is not None:
        pytest.skip("needs an NVIDIA GPU")
    return gpu


@pytest.fixture(scope="module", params=["cpu", "gpu"])
def jax_device(request):
    """The default device, with 64-bit types and no TF32."""
    jax = pytest.importorskip("jax")
    try:
        device = jax.devices(request.param)[0]
    except RuntimeError:
        pytest.skip("needs a GPU")
    with jax.default_device(device), jax.enable_x64(), jax.default_matmul_precision("highest"):
        yield device


@pytest.fixture
def matmul_settings():
    """Restored afterwards, which monkeypatch cannot do for these."""
    settings = torch.backends.cuda.matmul
    given = settings.fp32_precision
    yield settings
    settings.fp32_precision = given


@pytest.fixture
def build():
    if not os.environ.get("CAULK_TEST_BUILD"):
        pytest.skip("needs CAULK_TEST_BUILD, the build folder")
    return Path(os.environ["CAULK_TEST_BUILD"]).resolve()


@pytest.fixture
def data():
    if not os.environ.get("CAULK_TEST_DATA"):
        pytest.skip("needs CAULK_TEST_DATA")
    return Path(os.environ["CAULK_TEST_DATA"])


@pytest.fixture(autouse=True)
def seeded_and_strict():
    torch.manual_seed(0)
    torch.compiler.reset()
    torch.backends.cudnn.allow_tf32 = False
