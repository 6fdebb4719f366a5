"""The suppression file, whose version 1 must stay readable."""

import pytest
from auditing import audit, only_finding, program, script


@pytest.fixture
def suppressing(tmp_path):
    def run(contents, *command, options=()):
        (tmp_path / "known").write_bytes(contents if isinstance(contents, bytes) else contents.encode())
        return audit(*command, options=["--suppressions", "known", *options], cwd=tmp_path)

    return run


@pytest.mark.parametrize(
    "contents",
    [
        "growth: *",
        "growth: shapes::plan",
        "growth: shapes::plan(int)",
        "growth: shapes::*",
        "growth: inlined",
        "growth: */audit/inlined",
        "growth: cudnnTensorDescriptor_t",
        "growth: cudnnCreateTensorDescriptor",
        "growth: cuDNN",
        "Version: 1\nGROWTH: CUDNN",
        "Growth: Shapes::Plan",
        'growth: "shapes::plan"',
        "# Known leaks\n\nversion: 1\n\tgrowth :\tmain   # until the next release\n",
        "\ufeffversion: 1\r\n# d\u00e9j\u00e0 vu\r\ngrowth:main\r\n",
        "version: 1\rgrowth: main\r",
        b"# d\xe9j\xe0 vu\ngrowth: main",
    ],
)
def test_a_line_that_matches(suppressing, contents):
    report = suppressing(contents, program("inlined"))
    assert (report.status, report.verdict, report.unused_suppressions) == (0, "clean", [])
    assert [entry.count for entry in report.suppressed] == [100]
    assert "Suppressed: 1 finding" in report.text


@pytest.mark.parametrize("line", ["growth: shapes", "growth: mai?", "growth: [m]ain", "double-destroy: *"])
def test_a_line_that_does_not_is_named(suppressing, line):
    report = suppressing(f"\n{line}\n", program("inlined"))
    assert (report.status, report.suppressed, report.unused_suppressions) == (1, [], ["known:2"])
    assert "known:2" in report.text


def test_what_is_undecided_can_be_accepted(suppressing):
    report = suppressing("growth: leak", *script("leak(5)"))
    assert (report.verdict, report.undecided, len(report.suppressed)) == ("clean", [], 1)


def test_other_findings_stay_and_files_add_up(suppressing, tmp_path):
    code = """
        def known(tensor): use(tensor)
        tensor = make()
        destroy(tensor), known(tensor), destroy(tensor), vendor.rocblas_sgemm(None)
    """
    (tmp_path / "more").write_text("vendor-allocation: rocblas_?gemm\nvendor-allocation: rocblas_*gemm")
    options = ["--suppressions", "more", "--fail-on-vendor-allocations"]
    report = suppressing("Use after_destroy: known", *script(code), options=options)
    only_finding(report, "double-destroy", "cudnnTensorDescriptor_t")
    assert [entry.kind for entry in report.suppressed] == ["use-after-destroy", "vendor-allocation"]
    assert report.unused_suppressions == ["more:1"]


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ("# a comment\r\n\r\nmain\r\n", 'known:3: expected KIND: PATTERN, but found "main"'),
        ("growth: main\nleak: main", 'known:2: the kind is "leak", but must be growth,'),
        ("kept: *", 'known:1: the kind is "kept"'),
        ("growth:  # all", "known:1: has no pattern"),
        ("version: 2", 'known:1: the version is "2", but this caulk reads only version 1'),
        ("growth: main".encode("utf-16"), "known:1: has a null byte; if it is UTF-16"),
        ("\x1b[2J", r'known:1: expected KIND: PATTERN, but found "\x1b[2J"'),
    ],
)
def test_a_bad_line_is_named_before_the_program_runs(suppressing, contents, message):
    report = suppressing(contents, "echo", "ran")
    assert (report.status, report.stdout) == (2, b"")
    assert message in report.text
