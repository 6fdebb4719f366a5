"""What a library makes for itself."""

from auditing import assert_clean, audit, only_finding, script

SOLVE = """
for _ in range(3): vendor.cusolverDnSpotrfBatched(None, c_size_t(4096))
for _ in range(2): vendor.cusolverDnSpotrfBatched(None, c_size_t(1 << 40))
vendor.rocblas_sgemm(None)
"""


def test_device_memory_is_named_by_library_and_call_and_is_no_fault():
    report = audit(*script(SOLVE))
    assert_clean(report)
    assert [
        (a.library, a.inside, a.count, a.bytes, a.failed_count, a.failed_bytes)
        for a in report.vendor_allocations
    ] == [
        ("cuSOLVER", "cusolverDnSpotrfBatched", 3, 3 * 4096, 0, 0),
        ("cuSOLVER", "cusolverDnSpotrfBatched", 0, 0, 2, 2 << 40),
        ("rocBLAS", "rocblas_sgemm", 1, 1000, 0, 0),
    ]
    assert "cuSOLVER took 12.0 KiB in 3 requests, and was refused 2.0 TiB in 2, inside" in report.text


def test_amds_solvers_are_named_by_the_call_that_the_program_made():
    report = audit(*script("vendor.hipsolverDnSpotrf(None), vendor.rocsolver_spotrf(None)"))
    assert [(a.library, a.inside, a.bytes) for a in report.vendor_allocations] == [
        ("hipSOLVER", "hipsolverDnSpotrf", 2000),
        ("rocSOLVER", "rocsolver_spotrf", 2000),
    ]


def test_it_fails_the_run_on_request():
    options = ["--fail-on-vendor-allocations"]
    report = audit(*script(SOLVE), options=options)
    assert (report.status, [f.kind for f in report.findings]) == (1, 3 * ["vendor-allocation"])
    assert_clean(audit(*script("make('hipMalloc', 100)"), options=options))


def test_its_own_handles_count_only_by_the_heap_that_they_take():
    command = script("for _ in range(1000): vendor.cudnnRNNForward(None)")
    assert_clean(audit(*command))
    finding = only_finding(audit(*command, options=["--host"]), "growth", "host memory")
    assert (finding.library, finding.inside, finding.count) == ("cuDNN", "cudnnRNNForward", 1000)
