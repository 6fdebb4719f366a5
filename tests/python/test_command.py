"""`caulk info` and `caulk bench`. tests/audit has the third command."""

import json
import os
import re
import select
import shlex
import subprocess
from pathlib import Path

import pytest
import torch

import caulk

NETWORK = "bench rnn --hidden 16 --batch 2 --steps 5"


@pytest.fixture
def command(build):
    return build / "tools/bin/caulk"


@pytest.fixture
def run(command):
    return lambda words: subprocess.run(
        [command, *shlex.split(words)], capture_output=True, text=True, check=False
    )


@pytest.fixture
def report(run):
    def of(words):
        result = run(f"{words} --json")
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    return of


@pytest.fixture
def device_name(device):
    return "hip" if device.type == "cuda" and torch.version.hip else device.type


def operations_on(report, name):
    (backend,) = (backend for backend in report("info")["backends"] if backend["name"] == name)
    return backend["devices"][0]["operations"]


def test_info_gives_each_back_end_devices_or_a_reason(run, report):
    info, text = report("info"), run("info").stdout
    assert (info["format"], info["version"], info["caulk_version"]) == ("caulk-info", 1, caulk.__version__)
    assert [backend["name"] for backend in info["backends"]] == ["cpu", "cuda", "hip"]
    for backend in info["backends"]:
        assert bool(backend["devices"]) != bool(backend["error"])
        assert (backend["error"] or backend["devices"][0]["name"]) in text
    assert "it was built" in text


def test_info_lists_the_types(report, device_name):
    operations = operations_on(report, device_name)
    real = ["fp16", "bf16", "fp32", "fp64"]
    assert {name: (operation["dtypes"], operation["error"]) for name, operation in operations.items()} == {
        "rnn": (real, None),
        "gemm": (real, None),
        "cholesky": (["fp32", "fp64", "complex64", "complex128"], None),
    }


@pytest.mark.parametrize(
    "problem",
    [
        NETWORK,
        f"{NETWORK} --input 3 --layers 2 --projection 4 --direction bidirectional --mode lean --dtype bf16",
        "bench gemm --m 3 --n 5 --k 7 --batch 2 --transpose-a --tf32",
        "bench gemm -m 7 -n 5 -k 3 --transpose-b --dtype fp16 --threads 2",
        "bench cholesky --n 40 --batch 3 --upper --dtype complex64",
    ],
)
def test_every_variant_has_a_time_or_a_reason(report, device_name, problem):
    result = report(f"{problem} --device {device_name}:0")
    rows = {row["name"]: row for row in result["variants"]}
    assert list(rows) == operations_on(report, device_name)[problem.split()[1]]["variants"]
    assert rows[result["chosen"]]["refusal"] is None
    for name, row in rows.items():
        if row["refusal"] is None:
            assert row["microseconds"] >= row["algorithms"][0]["microseconds"] > 0
            assert (row["saved_bytes"] > 0) == ("lean" in problem)
        else:
            assert f"variant {name} refuses the problem: " in row["refusal"]


def test_the_bytes_follow_the_problem(report):
    def row(options):
        problem = "bench rnn --hidden 32 --batch 8 --steps 50 --device cpu --variant baseline"
        return report(f"{problem} {options}")["variants"][0]

    units = 32 * 8 * 50
    assert row("--mode training")["saved_bytes"] == 24 * units
    assert row("--mode lean --cell gru --dtype fp16")["saved_bytes"] == 2 * units
    cap = row("")["workspace_bytes"] - 1
    assert 0 < row(f"--max-scratch-bytes {cap}")["workspace_bytes"] <= cap


def test_the_table_marks_the_variant_that_a_plan_takes(run, report):
    result, expected = run(NETWORK), report(NETWORK)
    assert re.findall(r"^\* (\w+) +\d+\.\d ", result.stdout, re.MULTILINE) == [expected["chosen"]]
    assert len(result.stdout.splitlines()) == 2 + len(expected["variants"])


def test_numbers_are_decimal(report):
    def saved_bytes(hidden):
        problem = (
            f"bench rnn --hidden {hidden} --batch 1 --steps 1 --mode training --device cpu --variant baseline"
        )
        return report(problem)["variants"][0]["saved_bytes"]

    assert saved_bytes("0100") == saved_bytes("100") != saved_bytes("64")


def test_a_type_that_all_refuse_fails(run):
    result = run("bench cholesky --n 4 --batch 1 --dtype fp16")
    assert result.returncode == 1
    assert result.stdout.splitlines()[0].endswith("No variant takes this problem.")
    assert all("dtype" in line for line in result.stdout.splitlines()[2:])


def test_a_cap_that_none_meets_fails(run, report):
    """A variant that the processor cannot run gives that reason instead."""
    problem = f"{NETWORK} --device cpu"
    able = [row["name"] for row in report(problem)["variants"] if row["refusal"] is None]
    result = run(f"{problem} --max-scratch-bytes 1")
    assert result.returncode == 1
    assert re.findall(r"^  (\w+) +max_scratch_bytes is 1,", result.stdout, re.MULTILINE) == able


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "give info, bench or audit"),
        ("inf", "not expected: inf"),
        ("info -- ls", "only audit"),
        ("bench", "rnn, gemm or cholesky"),
        ("bench rnn --hidden 4 --batch 1", "--steps"),
        ("bench cholesky --n 0 --batch 1", "--n"),
        ("bench cholesky --n 1e3 --batch 1", "1e3"),
        ("bench cholesky --n 0x10 --batch 1", "0x10"),
        (f"{NETWORK} --max-scratch-bytes 99999999999999999999", "fits 64 bits"),
        ("bench cholesky --n 2000000000 --batch 1", "n is 2000000000"),
        (f"{NETWORK} --dtype int8", "int8"),
        (f"{NETWORK} --cell gru --projection 4", "projection"),
        (f"{NETWORK} --max-scratch-bytes -1", "max_scratch_bytes is -1"),
        (f"{NETWORK} --device tpu", '"tpu"'),
        (f"{NETWORK} --device cpu:", '"cpu:"'),
        (f"{NETWORK} --device cpu:1", "device"),
        (f"{NETWORK} --device cpu --variant baseline '%s\033[2J'", r'"%s\x1b[2J"'),
    ],
)
def test_bad_arguments_name_their_cause_and_print_no_report(run, words, cause):
    result = run(words)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_a_missing_back_end_says_why(run, report):
    missing = next(backend for backend in report("info")["backends"] if backend["error"])
    assert run(f"{NETWORK} --device {missing['name']}").stderr == f"caulk: {missing['error']}\n"


def test_output_that_is_lost_is_a_failure(command):
    with Path("/dev/full").open("w") as full:
        assert subprocess.run([command, "info"], stdout=full, check=False).returncode == 2


def test_a_long_benchmark_shows_progress(command):
    """The problem would take minutes, and is stopped at its first sign of life."""
    words = "bench rnn --hidden 1024 --batch 8 --steps 999 --layers 4 --device cpu --variant baseline --json"
    with subprocess.Popen([command, *words.split()], stderr=subprocess.PIPE) as process:
        select.select([process.stderr], [], [], 120)
        process.kill()
        assert re.match(rb"timing baseline \(1 of 1\), \d+ s\n", os.read(process.stderr.fileno(), 100))


@pytest.mark.parametrize("words", ["", "info", "bench", "bench rnn", "bench gemm", "bench cholesky"])
def test_the_manual_has_every_option_in_the_help(run, words):
    result = run(f"{words} --help")
    manual = (Path(__file__).parents[2] / "docs/command.md").read_text()
    options = set(re.findall(r"--[a-z][\w-]*", result.stdout))
    assert result.returncode == 0
    assert "--help" in options
    assert options <= set(re.findall(r"--[a-z][\w-]*", manual))
