"""Runs `caulk audit` as a user does."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

import pytest

if not os.environ.get("CAULK_TEST_BUILD"):
    pytest.skip("needs CAULK_TEST_BUILD, the build folder", allow_module_level=True)

ROOT = Path(__file__).parents[2]
BUILD = Path(os.environ["CAULK_TEST_BUILD"]).resolve()
CAULK = BUILD / "tools/bin/caulk"
VENDOR = BUILD / "tests/audit/libvendor.so"
TENSOR = "cudnnTensorDescriptor_t"

PRELUDE = f"""
import os, sys
from ctypes import *
vendor = CDLL({str(VENDOR)!r})
def make(function="cudnnCreateTensorDescriptor", *arguments):
    made = c_void_p()
    getattr(vendor, function)(byref(made), *arguments)
    return made
use, destroy = vendor.cudnnSetTensor4dDescriptor, vendor.cudnnDestroyTensorDescriptor
mark = CDLL(None).caulk_audit_step
def leak(count=100):
    for _ in range(count): make()
"""


def program(name, needs=None):
    path = BUILD / "tests/audit" / name
    if needs and not path.exists():
        pytest.skip(f"needs {needs}")
    return path


def example(name):
    path = BUILD / "examples" / name
    if not path.exists():
        pytest.skip(f"needs the example {name}")
    return path


def script(code):
    """A command that runs Python code over the made-up vendor library."""
    return [sys.executable, "-S", "-c", PRELUDE + textwrap.dedent(code)]


def audit(*command, options=(), caulk=CAULK, **how):
    """The JSON report, with the command's `status`, `stdout` and `text` added."""
    with tempfile.NamedTemporaryFile() as file:
        words = [caulk, "audit", "--json", file.name, *options, "--", *command]
        result = subprocess.run(words, capture_output=True, timeout=300, check=False, **how)
        report = json.loads(file.read() or "{}", object_hook=lambda fields: SimpleNamespace(**fields))
    report.status, report.stdout, report.text = result.returncode, result.stdout, result.stderr.decode()
    return report


def assert_clean(report):
    assert (report.status, report.verdict, report.findings) == (0, "clean", []), report.text


def only_undecided(report):
    assert (report.status, report.verdict, report.findings) == (2, "incomplete", []), report.text
    (entry,) = report.undecided
    assert entry.advice in report.text
    assert entry.advice in report.gaps[0]
    return entry


def only_finding(report, kind, type_name):
    assert (report.status, report.verdict) == (1, "findings"), report.text
    assert [(f.kind, f.type) for f in report.findings] == [(kind, type_name)], report.text
    return report.findings[0]


def twins(path, case, *arguments, options=()):
    """Checks that the mended program is clean, and returns the faulty one's report."""
    assert_clean(audit(path, case, "mended", *arguments, options=options))
    return audit(path, case, "faulty", *arguments, options=options)


def functions(event):
    return [frame.function for frame in event.stack]


def calls(report):
    return {library.name: library.calls for library in report.libraries}
