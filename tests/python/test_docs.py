"""Runs every program in the docs. tests/install runs the CMake and the commands that install."""

import math
import runpy

import pytest
from programs import COMPILERS, ROOT, code_blocks, compile_and_run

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


def test_the_python_reference_has_todays_docstrings(capsys):
    pytest.importorskip("flax")
    runpy.run_path(ROOT / "scripts/python_reference.py", run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/python.md").read_text()
