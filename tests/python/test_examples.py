"""The short examples, run as a user runs them."""

import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
SKIPPED = 77


def output_of(*command):
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    if result.returncode == SKIPPED:
        pytest.skip(result.stdout.strip())
    assert result.returncode == 0, result.stderr
    return result.stdout


def numbers_after(label, output):
    return [
        float(number) for number in re.findall(r"\d[\d.e+-]*|nan|inf\b", re.search(f"{label}(.*)", output)[1])
    ]


def test_plain_c_forecasts(build):
    error, naive_error = numbers_after("trained on:", output_of(build / "examples/plain_c"))
    assert error < naive_error / 10


def test_a_replayed_graph_agrees_with_the_cpu(build):
    if not (build / "examples/cuda_graph").exists():
        pytest.skip("needs a CUDA build")
    (difference,) = numbers_after("on the CPU:", output_of(build / "examples/cuda_graph"))
    assert difference < 1e-5


def test_a_stream_in_cpp_predicts_as_pytorch_did(build, tmp_path):
    pytest.importorskip("matplotlib")
    (theirs,) = numbers_after(
        "PyTorch:", output_of(sys.executable, EXAMPLES / "streaming/train.py", tmp_path)
    )
    output = output_of(build / "examples/stream_signal", tmp_path)
    error, naive_error = numbers_after("last sample:", output)
    assert error == pytest.approx(theirs, abs=2e-4)
    assert error < 0.9 * naive_error
    median, worst = numbers_after("worst:", output)
    assert 0 < median <= worst


def test_a_converted_model_learns_as_the_original_does():
    output = output_of(sys.executable, EXAMPLES / "convert_pytorch.py", "--updates", "20")
    (first, last, time), (our_first, our_last, our_time) = (
        numbers_after(name, output) for name in ("torch.nn", "caulk.torch")
    )
    assert (our_first, our_last) == pytest.approx((first, last), rel=5e-3)
    assert our_last < 0.7 * our_first
    assert min(time, our_time) > 0


def test_a_flax_model_learns_as_the_original_does():
    if find_spec("flax") is None or find_spec("statsmodels") is None:
        pytest.skip("needs Flax and statsmodels")
    output = output_of(sys.executable, EXAMPLES / "flax_forecaster.py", "--updates", "30")
    theirs, ours = (numbers_after(name, output)[:2] for name in ("flax.linen", "caulk.flax"))
    assert ours == pytest.approx(theirs, rel=2e-2)
    assert ours[1] < 0.5 * ours[0]


def test_gaussian_processes_predict_the_hidden_years(tmp_path):
    for package in ("jax", "matplotlib", "statsmodels"):
        if find_spec(package) is None:
            pytest.skip(f"needs {package}")
    output = output_of(sys.executable, EXAMPLES / "gaussian_processes.py", "--plot", tmp_path / "plot.png")
    assert numbers_after("Fitted", output)[0] > 150
    error, line_error = numbers_after("hidden years:", output)
    assert error < 0.7 * line_error
    assert numbers_after("two deviations:", output)[0] > 85
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
