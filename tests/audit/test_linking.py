"""Calls are seen however they are linked, and reach the library as they were made."""

import pytest
from auditing import TENSOR, audit, calls, functions, only_finding, program, script


def assert_sees_every_call(report):
    finding = only_finding(report, "growth", TENSOR)
    assert (finding.count, calls(report)["cuDNN"]) == (100, 300)
    assert functions(finding.created)[0] == "leak_at_load"


@pytest.mark.parametrize("way", ["lazy", "now", "no_plt", "by_address", "no_pie"])
def test_a_program(way):
    assert_sees_every_call(audit(program(way)))


@pytest.mark.parametrize("plugin", ["libplugin.so", "libno_plt_plugin.so"])
@pytest.mark.parametrize("mode", ["RTLD_LOCAL", "RTLD_GLOBAL", "RTLD_DEEPBIND"])
def test_a_plugin(plugin, mode):
    assert_sees_every_call(audit(*script(f"CDLL({str(program(plugin))!r}, os.{mode})")))


def test_a_library_that_is_unloaded_and_loaded_again():
    code = """
        import _ctypes
        for _ in range(3):
            for _ in range(1100): destroy(make())
            _ctypes.dlclose(vendor._handle)
            vendor = CDLL(vendor._name)
            destroy = vendor.cudnnDestroyTensorDescriptor
        leak(5000)
    """
    assert only_finding(audit(*script(code)), "growth", TENSOR).count == 5000


def test_functions_that_the_driver_hands_out():
    code = """
        allocate = CFUNCTYPE(c_int, c_void_p, c_size_t)()
        vendor.cuGetProcAddress_v2(b"cuMemAlloc", byref(allocate))
        for _ in range(100): allocate(byref(c_void_p()), 256)
    """
    assert only_finding(audit(*script(code)), "growth", "device memory").bytes == 25600


def test_arguments_and_results_pass_unchanged():
    code = """
        vendor.cudnnSetLRNDescriptor.argtypes = [c_long, c_float, c_long, c_double] + 6 * [c_long]
        print(vendor.cudnnSetLRNDescriptor(1, 2.5, 3, 4.25, 5, 6, 7, 8, 9, 10))
    """
    report = audit(*script(code))
    assert (int(report.stdout), calls(report)["cuDNN"]) == (387, 1)


def test_a_library_with_no_table_is_a_gap_once_it_is_called():
    code = """
        destroy(make()), vendor.cutensorGetVersion()
        contract = vendor.cutensorContract
        contract.argtypes, contract.restype = 8 * [c_double] + [c_long], c_double
    """
    assert audit(*script(code)).verdict == "clean"
    report = audit(*script(code + "    print(contract(*range(1, 10)))"))
    assert (report.status, report.verdict, float(report.stdout)) == (2, "incomplete", 1008)
    assert "called cuTENSOR" in report.gaps[0]


def test_watching_goes_on_after_an_exception():
    assert only_finding(audit(program("escape")), "growth", TENSOR).count == 100


@pytest.mark.parametrize(
    ("name", "gap"), [("static", "did not load into"), ("static_vendor", "cuDNN linked in statically")]
)
def test_what_is_linked_statically_is_not_called_clean(name, gap):
    report = audit(program(name))
    assert (report.status, report.verdict, report.program.exit_code) == (2, "incomplete", 0)
    assert gap in report.gaps[0]
    assert gap in report.text
