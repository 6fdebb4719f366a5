"""`python -m caulk`"""

import os
import subprocess
import sys

import pytest


def run(folder, script, *command):
    (folder / "my script.py").write_text(script)
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path if entry)
    return subprocess.run(
        [sys.executable, "-m", "caulk", *command],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": path},
        capture_output=True,
        text=True,
        check=False,
    )


def test_a_script_runs_as_python_would_run_it(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/neighbour.py").write_text("VALUE = 7")
    (tmp_path / "sub/main.py").write_text(
        "import sys, neighbour; print(__name__, sys.argv, 'torch' in sys.modules); sys.exit(neighbour.VALUE)"
    )
    done = run(tmp_path, "", "sub/main.py", "--report", "-m", "--", "a b")
    assert done.stdout == "__main__ ['sub/main.py', '--report', '-m', '--', 'a b'] False\n"
    assert (done.returncode, done.stderr) == (7, "")


def test_a_module_runs_too(tmp_path):
    (tmp_path / "data.json").write_text("[1]")
    done = run(tmp_path, "", "--report", "-m", "json.tool", "--compact", "data.json")
    assert (done.returncode, done.stdout) == (0, "[1]\n")
    assert "saw no recurrent network" in done.stderr


@pytest.mark.parametrize(
    ("command", "cause"), [([], "give a script"), (["absent.py"], "no script 'absent.py'")]
)
def test_a_missing_script_is_named(tmp_path, command, cause):
    done = run(tmp_path, "", *command)
    assert done.returncode == 2
    assert cause in done.stderr


@pytest.mark.parametrize("first", ["import importlib.util as u; u.find_spec('torch')", "import caulk.torch"])
def test_the_report_lists_what_was_taken_and_left_even_after_a_failure(tmp_path, first):
    script = f"""{first}
import torch
x = torch.ones(5, 2, 3)
for _ in range(3):
    torch.nn.LSTM(3, 4, 2)(x)
torch.nn.GRU(3, 4).to(torch.cfloat)(x.cfloat())
raise KeyError("its own")
"""
    done = run(tmp_path, script, "--report", "my script.py")
    assert done.returncode == 1
    assert [line.strip() for line in done.stderr.splitlines()[-5:]] == [
        "KeyError: 'its own'",
        "caulk took:",
        "3  torch.lstm(3, 4, layers=2) in float32 on cpu, training",
        "caulk left:",
        "1  torch.gru(3, 4, layers=1) in complex64 on cpu, training: caulk's networks have no such type",
    ]


def test_jaxs_lstm_is_taken_over(tmp_path):
    pytest.importorskip("jax")
    script = """
import jax, jax.numpy as jnp
from jax.experimental import rnn
from jax.experimental.rnn import lstm
weights = rnn.init_lstm_weight(jax.random.key(0), 3, 4, 2, True)
x, h, lengths = jnp.ones((2, 5, 3)), jnp.ones((4, 2, 4)), jnp.array([5, 2])
sizes = dict(input_size=3, hidden_size=4, num_layers=2, dropout=0.0, bidirectional=True)
with jax.default_matmul_precision("highest"):
    expected = rnn.lstm_ref(x, h, h, *rnn.unpack_lstm_weights(weights, 3, 4, 2, True), lengths, **sizes)
    found = lstm(x, h, h, weights, lengths, **sizes)
print(all(jnp.allclose(a, b, atol=1e-5) for a, b in zip(found, expected)))
import caulk.jax
caulk.jax.disable()
print(rnn.lstm is lstm.__wrapped__)
"""
    done = run(tmp_path, script, "--report", "my script.py")
    assert done.stdout == "True\nTrue\n", done.stderr
    assert "took:\n         1  jax.experimental.rnn.lstm(3, 4, layers=2) in float32" in done.stderr
