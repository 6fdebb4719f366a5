"""Runs every program in the docs. tests/install runs the CMake and the commands that install."""

import math
import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCKS = [
    (str(page.relative_to(ROOT)), language, code)
    for page in PAGES
    for language, code in re.findall(r"^```(\S*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
]
COMPILERS = {
    "c": [os.environ.get("CC", "cc"), "-xc", "-std=c99", "-fopenmp"],
    "cpp": [os.environ.get("CXX", "c++"), "-xc++", "-std=c++20"],
}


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
    exec(code, names)
    assert 0 < abs(names["y"]).sum().item() < math.inf


@pytest.mark.parametrize(("language", "code"), blocks_in(*COMPILERS))
def test_the_c_and_cpp_run(build, tmp_path, language, code):
    """Each is a whole program, which checks its own result."""
    program, library = tmp_path / "program", build / "src"
    flags = ["-Wall", "-Werror", f"-I{ROOT}/include", f"-L{library}", f"-Wl,-rpath,{library}", "-lcaulk"]
    subprocess.run([*COMPILERS[language], "-", "-o", program, *flags], input=code, text=True, check=True)
    assert subprocess.run([program], check=False).returncode == 0
