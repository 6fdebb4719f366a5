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


def code_blocks(root):
    """The page, language and code of each."""
    pages = [*sorted(root.glob("*.md")), root / "examples/README.md", *sorted(root.glob("docs/*.md"))]
    return [
        (str(page.relative_to(root)), language, code)
        for page in pages
        for language, code in re.findall(r"^```(\S*)\n(.*?)^```$", page.read_text(), re.DOTALL | re.MULTILINE)
    ]


def compile_and_run(language, code, headers, build, folder):
    """The code is a whole program, which checks its own result."""
    program, library = folder / "program", build / "src"
    flags = ["-Wall", "-Werror", f"-I{headers}", f"-L{library}", f"-Wl,-rpath,{library}", "-lcaulk", "-lm"]
    subprocess.run([*COMPILERS[language], "-", "-o", program, *flags], input=code, text=True, check=True)
    assert subprocess.run([program], check=False).returncode == 0, code
