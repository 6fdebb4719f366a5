"""The text for people, and the JSON, whose version 1 may only gain fields."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest
from auditing import BUILD, PRELUDE, TENSOR, audit, functions, only_finding, program, script

ENTRY = {"kind", "pid", "type", "library", "inside", "count", "bytes", "created"}


def fields(item):
    return set(vars(item))


def test_version_1_has_its_fields():
    code = """
        tensor = make()
        destroy(tensor), use(tensor), make("cudnnCreate"), vendor.rocblas_sgemm(None), leak()
    """
    report = audit(*script(code))
    assert (report.format, report.version) == ("caulk-audit", 1)
    assert fields(report) >= {"caulk_version", "verdict", "gaps", "suppressed", "unused_suppressions"}
    assert fields(report.program) >= {"command", "exit_code", "signal"}
    assert fields(report.processes[0]) >= {"pid", "executable", "steps"}
    assert fields(report.libraries[0]) >= {"name", "path", "calls"}
    misuse, growth = report.findings
    assert fields(misuse) >= ENTRY | {"destroyed", "misused", "holder"}
    assert fields(growth) >= ENTRY | {"per_step"}
    assert fields(report.vendor_allocations[0]) >= ENTRY | {"failed_count", "failed_bytes"}
    assert fields(report.kept[0]) >= ENTRY
    assert fields(growth.created) >= {"call", "stack", "python_stack"}
    assert fields(growth.created.stack[0]) >= {"function", "file", "line", "binary", "offset"}
    assert fields(growth.created.python_stack[0]) >= {"function", "file", "line"}


def has_elfutils():
    """Both where the auditor was built and where it runs."""
    try:
        ctypes.CDLL("libdw.so.1")
    except OSError:
        return False
    return "CAULK_ELFUTILS_INCLUDE_DIR-NOTFOUND" not in (BUILD / "CMakeCache.txt").read_text()


def test_cpp_names_and_lines_through_inlining():
    if not has_elfutils():
        pytest.skip("needs elfutils")
    source = (Path(__file__).parent / "programs/inlined.cpp").read_text().splitlines()
    line = next(number for number, text in enumerate(source, 1) if "// the leak" in text)
    report = audit(program("inlined"))
    created = only_finding(report, "growth", TENSOR).created
    assert functions(created)[:3] == ["shapes::describe(int)", "shapes::plan(int)", "main"]
    assert (Path(created.stack[2].file).name, created.stack[2].line) == ("inlined.cpp", line)
    assert f"inlined.cpp:{line}\n" in report.text


def test_a_stripped_program_is_given_by_offset(tmp_path):
    subprocess.run(["strip", "-o", tmp_path / "bare", program("lazy")], check=True)
    report = audit(tmp_path / "bare")
    frame = only_finding(report, "growth", TENSOR).created.stack[0]
    assert (frame.function, frame.line, frame.binary) == (None, None, str(tmp_path / "bare"))
    assert f"?  bare+{frame.offset:#x}\n" in report.text


@pytest.mark.parametrize("python", os.environ.get("CAULK_TEST_PYTHONS", sys.executable).split(os.pathsep))
@pytest.mark.parametrize("options", [[], ["--host"]])
def test_python_names_and_lines(python, options, tmp_path):
    path = tmp_path / "entraîne 学.py"
    path.write_text(PRELUDE + "class Model:\n  def étape(self):\n    leak(1000)\nModel().étape()\n")
    report = audit(python, "-S", path, options=options)
    stack = next(f for f in report.findings if f.type == TENSOR).created.python_stack
    start = PRELUDE.count("\n")
    assert [frame.function for frame in stack] == ["make", "leak", "Model.étape", "<module>"]
    assert [(frame.file, frame.line) for frame in stack[2:]] == [
        (str(path), start + 3),
        (str(path), start + 4),
    ]
    assert f"Model.étape  {path}:{start + 3}\n" in report.text


def test_a_misuse_is_printed_with_its_stacks():
    code = """
        def first(tensor): destroy(tensor)
        def second(tensor): destroy(tensor)
        tensor = make()
        first(tensor), second(tensor)
    """
    text = audit(*script(code)).text
    parts = [f"double-destroy: {TENSOR}, 1 time", "destroyed again by", " second ", "destroyed by", " first "]
    places = [text.index(part) for part in [*parts, "created by cudnnCreateTensorDescriptor"]]
    assert places == sorted(places)


def test_the_text_is_short_and_the_json_complete():
    code = """
        sites = [compile("make()", f"site{i}", "eval") for i in range(25)]
        for site in 20 * sites: eval(site)
    """
    report = audit(*script(code))
    assert (len(report.findings), report.text.count("growth:")) == (25, 10)
    assert "And 15 more, which --json lists." in report.text


def test_a_users_text_stays_text(tmp_path):
    name = b'%s"\\\x1b[2J\n\xff\xe2\x80\xae'
    path = tmp_path / os.fsdecode(name)
    path.write_bytes(program("lazy").read_bytes())
    path.chmod(0o755)
    subprocess.run(["strip", path], check=True)
    report = audit(path)
    assert r'%s"\\x1b[2J\x0a\xff\xe2\x80\xae+0x' in report.text
    assert report.processes[0].executable == f"{tmp_path}/{name.decode(errors='replace')}"
