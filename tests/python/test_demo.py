"""The example char_lstm, run as a user runs it."""

import re
import subprocess
from pathlib import Path

import pytest

LICENSE = Path(__file__).parents[2] / "LICENSE"


@pytest.fixture
def demo(build):
    def run(*arguments):
        command = [build / "examples" / "char_lstm", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)

    return run


def losses(output):
    return [float(loss) for loss in re.search(r"loss: +from (\S+) to (\S+)", output).groups()]


def test_it_learns_and_reports(demo):
    output = demo(LICENSE, 200).stdout
    first, last = losses(output)
    assert last < first / 2
    assert re.search(r"--- sample ---.*speed: +\d+.*kernel: \w+.*bytes: +\d+", output, re.DOTALL)


def test_it_learns_shakespeare(demo, data):
    assert losses(demo(data / "text" / "tinyshakespeare.txt", 100).stdout)[1] < 2.5


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-8", "\r")])
def test_marks_and_line_ends_make_no_difference(demo, tmp_path, encoding, newline):
    text = "Ärger über 雨\n" * 20
    (tmp_path / "plain").write_text(text, "utf-8")
    (tmp_path / "other").write_text(text, encoding, newline=newline)
    plain, other = (demo(tmp_path / name, 3).stdout for name in ("plain", "other"))
    assert "260 characters, 10 symbols" in plain
    assert "260 characters, 10 symbols" in other
    assert losses(plain) == losses(other)


def test_control_codes_and_broken_bytes_never_reach_the_terminal(demo, tmp_path):
    (tmp_path / "text").write_bytes(b"\x1b[2J \xc2\x9b caf\xe9 \x07 \xed\xa0\x80 \xe0\x80\x9b" * 20)
    result = demo(tmp_path / "text", 3)
    assert result.returncode == 0
    assert result.stdout.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("contents", "cause"),
    [(None, "No such file"), (b"", "has 0 characters"), ("text".encode("utf-16"), "UTF-16")],
)
def test_a_bad_file_is_named(demo, tmp_path, contents, cause):
    path = tmp_path / "my text"
    if contents is not None:
        path.write_bytes(contents)
    result = demo(path)
    assert result.returncode == 1
    assert str(path) in result.stderr
    assert cause in result.stderr
