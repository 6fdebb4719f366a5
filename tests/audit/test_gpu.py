import subprocess
import sys

import pytest
from auditing import BUILD, ROOT, assert_clean, audit, calls, functions, only_finding, program, twins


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
        return report.exit_code, {(a.library, a.inside) for a in report.vendor_allocations if a.failed_count}

    assert refusals("faulty") == (1, {("cuSOLVER", "cusolverDnCreate")})
    assert refusals("mended") == (0, set())


@pytest.mark.parametrize("loop", ["torch_mixed", "jax_mixed"])
def test_training_is_clean(loop):
    report = audit(sys.executable, ROOT / "bench/audit_loops.py", loop)
    if b"No module named" in report.text.encode():
        pytest.skip("needs the framework")
    assert_clean(report)
    assert all(calls(report)[library] > 0 for library in ["cuDNN", "cuSOLVER", "CUDA driver"])


def test_the_example_is_clean_on_the_gpu():
    if not (BUILD / "examples/char_lstm").exists():
        pytest.skip("needs the examples")
    report = audit(BUILD / "examples/char_lstm", ROOT / "LICENSE", "200")
    assert_clean(report)
    assert calls(report)["CUDA driver"] > 200
