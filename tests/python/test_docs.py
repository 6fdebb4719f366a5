"""Runs the docs' programs and follows their links. tests/install runs the CMake and the install commands."""

import math
import re
import runpy
import subprocess

import pytest
from programs import COMPILERS, ROOT, WARNINGS, code_blocks, compile_and_run, pages_in

import caulk.torch

BLOCKS = code_blocks(ROOT)


def blocks_in(*languages):
    return [pytest.param(*block[1:], id=block[0]) for block in BLOCKS if block[1] in languages]


def test_no_code_escapes_under_another_name():
    not_programs = {"", "console", "json", "sh", "text"}
    others = {
        (page, language)
        for page, language, _ in BLOCKS
        if language not in {"python", *COMPILERS, *not_programs}
    }
    assert others == {("docs/install.md", "cmake")}


def test_the_manuals_programs_check_their_results():
    checks = {"python": r"\bassert", **dict.fromkeys(COMPILERS, r"\? 0 : 1;|return 1;")}
    for page, language, code in BLOCKS:
        if language in checks:
            assert re.search(checks[language], code), f"{page}:\n{code}"


@pytest.mark.parametrize(("language", "code"), blocks_in("python"))
def test_the_python_runs(language, code):
    """A block that computes something calls it y."""
    if "jax" in code:
        pytest.importorskip("jax")
    names = {}
    try:
        exec(code, names)
    finally:
        caulk.torch.disable()
    assert 0 < abs(names["y"]).sum().item() < math.inf


@pytest.mark.parametrize(("language", "code"), blocks_in(*COMPILERS))
def test_the_c_and_cpp_run(build, tmp_path, language, code):
    compile_and_run(language, code, ROOT / "include", build, tmp_path)


def test_cpp_may_leave_out_any_field_of_a_struct_that_it_fills_in():
    header = ROOT / "include/caulk/caulk.h"
    structs = re.findall(r"typedef struct (\w+) \{\n(.*?)^\}", header.read_text(), re.DOTALL | re.MULTILINE)
    outputs = ("_plan_info", "_prepared", "_extent", "_candidate")
    inputs = [(name, fields) for name, fields in structs if not name.endswith(outputs)]
    assert inputs
    code = f'#include "{header}"\n'
    for name, fields in inputs:
        first = re.search(r"(\w+) CAULK_ZERO;", fields)[1]
        code += f"{name} a_{name}{{.{first} = {{}}}};\n"
    subprocess.run([*COMPILERS["cpp"], *WARNINGS, "-fsyntax-only", "-"], input=code, text=True, check=True)


def prose_of(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors_in(page):
    """As GitHub makes them from the headings."""
    headings = re.findall(r"^#+ (.*)", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", pages_in(ROOT), ids=lambda page: str(page.relative_to(ROOT)))
def test_the_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose_of(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_in(target), f"{path}#{anchor}"


def test_the_python_reference_has_todays_docstrings(capsys):
    pytest.importorskip("flax")
    runpy.run_path(ROOT / "scripts/python_reference.py", run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/python.md").read_text()
