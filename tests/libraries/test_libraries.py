"""Other people's libraries, unmodified, under `python -m caulk`. `make test-libraries` installs them."""

import json
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest


@cache
def run(*arguments):
    """The losses, and what was written to stderr."""
    done = subprocess.run(
        [sys.executable, *arguments], cwd=Path(__file__).parent, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr
    losses = json.loads(done.stdout.splitlines()[-1])
    assert len(losses) > 5
    return losses, done.stderr


@pytest.mark.parametrize("script", ["deepar.py", "recurrent_ppo.py", "torchrl_lstm.py"])
def test_it_trains_to_the_same_losses_in_caulks_kernels(script):
    losses, report = run("-m", "caulk", "--report", script)
    assert losses == pytest.approx(run(script)[0], rel=1e-3)
    taken = report.partition("caulk took:")[2].partition("caulk left:")[0]
    assert "torch.lstm" in taken
    assert "training" in taken


def test_the_manuals_recipe_for_resets_trains_to_the_same_losses():
    assert run("recurrent_ppo.py", "--resets")[0] == pytest.approx(run("recurrent_ppo.py")[0], rel=1e-3)
