import math
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("page", ["README.md", "docs/pytorch.md", "docs/jax.md", "docs/numpy.md"])
def test_the_python_in_the_docs_runs(page):
    if "jax" in page:
        pytest.importorskip("jax")
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    names = {}
    exec(code, names)
    assert 0 < abs(names["y"]).sum().item() < math.inf
