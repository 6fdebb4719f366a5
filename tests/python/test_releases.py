"""What each release documented still runs, and what it stored still gives the same numbers.

A folder in `releases` is named after its commit, from which the programs and headers are taken.
"""

import io
import math
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest
import store_release
import torch
from numpy.testing import assert_allclose, assert_array_equal
from programs import ROOT, code_blocks, compile_and_run

pytestmark = pytest.mark.filterwarnings("ignore:The given buffer is not writable")


@pytest.fixture(
    scope="module",
    params=sorted((Path(__file__).parent / "releases").iterdir()),
    ids=lambda folder: folder.name,
)
def stored(request):
    return request.param


@pytest.fixture(scope="module")
def results(stored):
    return dict(np.load(stored / "results.npz"))


@pytest.fixture(scope="module")
def source(stored, tmp_path_factory):
    words = ["git", "-C", ROOT, "archive", stored.name, "README.md", "docs", "examples", "include"]
    archive = subprocess.run(words, capture_output=True, check=False)
    if archive.returncode != 0:
        pytest.skip(f"needs commit {stored.name} in the repository's history")
    folder = tmp_path_factory.mktemp(stored.name)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("framework", ["torch", "jax", "numpy"])
def test_its_documented_python_runs(source, framework):
    pytest.importorskip(framework)
    blocks = [
        code
        for _, language, code in code_blocks(source)
        if language == "python" and f"import {framework}" in code
    ]
    assert blocks
    for code in blocks:
        names = {}
        exec(code, names)
        assert 0 < abs(names["y"]).sum().item() < math.inf, code


def test_its_documented_c_and_cpp_run_with_its_headers(source, build, tmp_path):
    blocks = [block[1:] for block in code_blocks(source) if block[1] in ("c", "cpp")]
    blocks.append(("c", (source / "examples/plain_c.c").read_text()))
    assert len(blocks) > 5
    for language, code in blocks:
        compile_and_run(language, code, source / "include", build, tmp_path)


def test_its_pytorch_example_runs(source):
    subprocess.run([sys.executable, source / "examples/convert_pytorch.py", "--updates", "2"], check=True)


def test_its_pickled_modules_and_state_dict_open(stored, results):
    pickled, fresh = torch.load(stored / "modules.pt", weights_only=False), store_release.modules()
    fresh.load_state_dict(torch.load(stored / "state_dict.pt"))
    assert (pickled[0].memory, pickled[1].max_scratch_bytes) == ("lean", 1 << 20)
    assert isinstance(pickled[0], torch.nn.LSTM)
    for modules in (pickled, fresh):
        assert_allclose(store_release.run_modules(modules), results["modules"], atol=1e-6)


def test_its_exported_pytorch_program_runs_and_trains(stored, results):
    model = torch.export.load(stored / "program.pt2").module()
    y = model(*store_release.torch_input(6))
    (gradient,) = torch.autograd.grad(y.sum(), model.get_parameter("lstm.weight_hh_l0"))
    assert_allclose(y.detach(), results["torch"], atol=1e-6)
    assert_allclose(gradient, results["torch_gradient"], atol=1e-6)


def test_its_exported_jax_program_runs(stored, results, jax_device):
    import jax

    import caulk.jax  # noqa: F401 (It registers the handlers.)

    if "rocm" in jax_device.client.platform_version:
        pytest.skip("none was stored for AMD")
    file = stored / f"program.{'cpu' if jax_device.platform == 'cpu' else 'cuda'}.jax"
    got = jax.export.deserialize(bytearray(file.read_bytes())).call(
        results["flat"][0], *store_release.jax_inputs()
    )
    assert_allclose(got, results["jax"], atol=2e-6)


def test_its_flat_weights_mean_the_same(results, jax_device):
    assert_array_equal(store_release.flat_layouts(results["flat"][0]), results["flat"])
    assert_allclose(store_release.run_flat(results["flat"][0]), results["flat_y"], atol=1e-6)


def test_its_suppressions_apply_and_its_report_has_lost_no_field(stored, build):
    report = store_release.audit(build, stored)
    assert [(entry["kind"], entry["count"]) for entry in report["suppressed"]] == [("growth", 100)]
    assert report["unused_suppressions"] == ["suppressions.txt:3", "suppressions.txt:4"]
    assert report["version"] == 1
    assert set((stored / "report_fields.txt").read_text().split()) <= store_release.fields_of(report)
