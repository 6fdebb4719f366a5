"""A reset or a destroyed context frees what it owned, and nothing else."""

import pytest
from auditing import assert_clean, audit, only_finding, script

CASES = """
def case(allocate="cuMemAlloc_v2"): make(allocate, 64), make("cuStreamCreate")
for _ in range(50):
    {}
"""
RETAIN = "vendor.cuDevicePrimaryCtxRetain(byref(c_void_p()), 0)"
OWN = 'context = make("cuCtxCreate_v2"); vendor.make_current(context, 0); case(); '


@pytest.mark.parametrize(
    "step",
    [
        "case(), vendor.cuDevicePrimaryCtxReset_v2(0)",
        OWN + "vendor.cuCtxDestroy_v2(context)",
        f"{RETAIN}, case(), vendor.cuDevicePrimaryCtxRelease_v2(0)",
        'vendor.make_current(None, 1), make("hipMalloc", 64), vendor.hipDeviceReset()',
    ],
)
def test_what_a_context_owned_goes_with_it(step):
    assert_clean(audit(*script(CASES.format(step))))


@pytest.mark.parametrize(
    "step",
    [
        "case(), vendor.cuDevicePrimaryCtxReset_v2(1)",
        "case(), vendor.hipDeviceReset()",
        'case(), vendor.cuCtxDestroy_v2(make("cuCtxCreate_v2"))',
        OWN + "vendor.cuDevicePrimaryCtxReset_v2(0)",
        f"_ or {RETAIN}, case(), _ < 49 or vendor.cuDevicePrimaryCtxRelease_v2(0)",
    ],
)
def test_another_context_or_a_release_at_exit_excuses_nothing(step):
    findings = audit(*script(CASES.format(step))).findings
    assert {(f.type, f.count) for f in findings} == {("device memory", 50), ("CUstream", 50)}


def test_a_pools_memory_outlasts_a_reset():
    report = audit(*script(CASES.format('case("cuMemAllocAsync"), vendor.cuDevicePrimaryCtxReset_v2(0)')))
    assert only_finding(report, "growth", "device memory").count == 50
