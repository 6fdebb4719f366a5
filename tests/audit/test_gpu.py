import importlib.util
import os
import subprocess
import sys

import pytest
from auditing import BUILD, ROOT, assert_clean, audit, calls, example, functions, only_finding, program, twins


@pytest.fixture(scope="module", autouse=True)
def device():
    path = program("device", needs="cuDNN and cuSOLVER")
    if subprocess.run([path], capture_output=True, check=False).returncode == 77:
        pytest.skip("needs a GPU")
    return path


def test_dropout_state_allocated_at_each_call(device):
    finding = only_finding(twins(device, "dropout-state", "50"), "growth", "device memory")
    assert finding.count == 50
    assert "dropout_state" in functions(finding.created)


def test_streams_events_and_both_kinds_of_memory(device):
    found = {f.type: (f.kind, f.count) for f in twins(device, "copy", "100").findings}
    assert found == dict.fromkeys(["CUstream", "CUevent", "device memory", "pinned memory"], ("growth", 100))


def test_a_reset_between_cases_frees_what_they_left(device):
    assert only_finding(twins(device, "reset", "10"), "growth", "device memory").count == 10


def test_double_free(device):
    assert only_finding(twins(device, "double-free", "10"), "double-destroy", "device memory").count == 10


def test_a_solver_that_allocates_informs_and_fails_on_request(device):
    def requests(twin):
        report = audit(device, "solver", twin, "20")
        assert_clean(report)
        assert {(a.library, a.inside) for a in report.vendor_allocations} == {
            ("cuSOLVER", "cusolverDnCreate")
        }
        return sum(a.count for a in report.vendor_allocations)

    assert requests("faulty") == 20 * requests("mended")
    report = audit(device, "solver", "faulty", "20", options=["--fail-on-vendor-allocations"])
    assert (report.status, {f.kind for f in report.findings}) == (1, {"vendor-allocation"})


def test_a_solver_that_is_refused_memory(device):
    def refusals(twin):
        report = audit(device, "solver-behind-pool", twin, "1")
        return report.program.exit_code, {
            (a.library, a.inside) for a in report.vendor_allocations if a.failed_count
        }

    assert refusals("faulty") == (1, {("cuSOLVER", "cusolverDnCreate")})
    assert refusals("mended") == (0, set())


def needs(module):
    if importlib.util.find_spec(module) is None:
        pytest.skip(f"needs {module}")


@pytest.mark.parametrize(("framework", "loop"), [("torch", "torch_mixed"), ("jax", "jax_mixed")])
def test_training_and_then_evaluating_is_clean(framework, loop):
    needs(framework)
    report = audit(sys.executable, ROOT / "bench/audit_loops.py", loop, input=b"150\n-50")
    assert_clean(report)
    assert all(calls(report)[library] > 0 for library in ["cuDNN", "cuSOLVER", "CUDA driver"])


def test_tensors_kept_at_each_step_are_traced_to_their_line():
    needs("torch")
    code = """import torch
kept, weights = [], torch.ones(2048, 2048, device="cuda")
for _ in range(100):
    kept.append(weights @ weights)
"""
    finding = only_finding(audit(sys.executable, "-c", code), "growth", "device memory")
    assert finding.created.python_stack[0].line == 4


@pytest.mark.parametrize("words", [["char_lstm", ROOT / "LICENSE", "200"], ["cuda_graph"]])
def test_a_native_example_is_clean(words):
    report = audit(example(words[0]), *words[1:])
    assert_clean(report)
    assert calls(report)["CUDA driver"] > 0


@pytest.mark.parametrize(("name", "module"), [("convert_pytorch", "torch"), ("gaussian_processes", "jax")])
def test_a_python_example_is_clean(name, module, tmp_path):
    needs(module)
    if not (BUILD / "python/caulk").exists():
        pytest.skip("needs the Python module")
    environment = {**os.environ, "PYTHONPATH": str(BUILD / "python")}
    report = audit(sys.executable, ROOT / f"examples/{name}.py", cwd=tmp_path, env=environment)
    assert_clean(report)
    assert calls(report)["CUDA driver"] > 0
