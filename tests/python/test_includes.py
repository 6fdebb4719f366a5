"""The check that `make lint` runs on the tree finds each kind of fault."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "scripts/check_includes.py"


@pytest.mark.parametrize(
    ("file", "text", "fault"),
    [
        ("src/cpu/a.cpp", '#include "ops/plan.hpp"\n#include <hwy/highway.h>', ""),
        ("src/base/a.cpp", '#include "ops/plan.hpp"', "src/base may not include ops/plan.hpp"),
        ("bench/a.cpp", '#include "../src/ops/plan.hpp"', "bench may not include ../src/ops/plan.hpp"),
        ("src/gpu/portable/a.cu", "#  include <cuda_fp16.h>", "src/gpu/portable may not include cuda_fp16.h"),
        ("src/ops/job.hpp", '#include "ops/plan.hpp"', "each other: src/ops/job.hpp, src/ops/plan.hpp"),
        ("src/new/a.cpp", "", "src/new/a.cpp: its folder is not in"),
    ],
)
def test_a_tree_with_one_more_file(tmp_path, file, text, fault):
    for name, content in {"src/ops/plan.hpp": '#include "ops/job.hpp"', file: text}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    result = subprocess.run([sys.executable, CHECK, tmp_path], capture_output=True, text=True, check=False)
    assert result.returncode == bool(fault)
    assert fault in result.stderr
