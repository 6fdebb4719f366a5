"""What a new user has: a shell, and the manual."""

import os
import re
import subprocess
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run(*command, cwd=None, **variables):
    """Gives the output of a command that must succeed."""
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    result = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def shown_in(page, language, containing=""):
    """The page's first such block of code."""
    blocks = re.findall(
        rf"^```{language}\n(.*?)^```$", (ROOT / "docs" / page).read_text(), re.DOTALL | re.MULTILINE
    )
    return next(block for block in blocks if containing in block)
