import os
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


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
def data():
    if not os.environ.get("CAULK_TEST_DATA"):
        pytest.skip("needs CAULK_TEST_DATA")
    return Path(os.environ["CAULK_TEST_DATA"])


@pytest.fixture(autouse=True)
def seeded_and_strict():
    torch.manual_seed(0)
    torch.backends.cudnn.rnn.fp32_precision = "ieee"
