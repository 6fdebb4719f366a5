"""The programs in a tree's docs."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]
COMPILERS = {
    "c": [os.environ.get("CC", "cc"), "-xc", "-std=c99", "-fopenmp"],
    "cpp": [os.environ.get("CXX", "c++"), "-xc++", "-std=c++20"],
}
WARNINGS = ["-Wall", "-Wextra", "-Werror"]


def pages_in(root):
    return [*sorted(root.glob("*.md")), root / "examples/README.md", *sorted(root.glob("docs/*.md"))]


def code_blocks(root):
    """The page, language and code of each."""
    return [
        (str(page.relative_to(root)), language, code)
        for page in pages_in(root)
        for language, code in re.findall(r"^```(\S*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    ]


def compile_and_run(language, code, headers, build, folder):
    """The code is a whole program, which checks its own result."""
    program, library = folder / "program", build / "src"
    warnings = WARNINGS if headers == ROOT / "include" else ["-Wall", "-Werror"]  # 0.1.0 fails -Wextra.
    flags = [*warnings, f"-I{headers}", f"-L{library}", f"-Wl,-rpath,{library}", "-lcaulk", "-lm"]
    subprocess.run([*COMPILERS[language], "-", "-o", program, *flags], input=code, text=True, check=True)
    assert subprocess.run([program], check=False).returncode == 0, code
