from auditing import assert_clean, audit, functions, only_finding, program, twins


def test_a_layout_leaked_at_each_product():
    finding = only_finding(
        twins(program("gemm", needs="cuBLASLt"), "layout"), "growth", "cublasLtMatrixLayout_t"
    )
    assert (finding.count, finding.library, functions(finding.created)[0]) == (2000, "cuBLASLt", "multiply")


def test_alpha_and_beta_leaked_at_each_product():
    gemm = program("gemm", needs="cuBLASLt")
    report = twins(gemm, "scalars", options=["--host"])
    found = [(f.kind, f.type, f.count, f.bytes, functions(f.created)[0]) for f in report.findings]
    assert found == 2 * [("growth", "host memory", 2000, 8000, "scalars")]
    assert_clean(audit(gemm, "scalars", "faulty"))
