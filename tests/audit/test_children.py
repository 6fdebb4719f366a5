"""The processes that a program starts."""

import os
import signal
import subprocess
import sys

import pytest
from auditing import CAULK, TENSOR, assert_clean, audit, only_finding, program, script

WAYS = {
    "subprocess": "import subprocess; subprocess.run([child], env={'A': '1'})",
    "its own preload": "os.execve(child, [child], {'LD_PRELOAD': 'libm.so.6', 'LD_AUDIT': ''})",
    "execve": "os.execve(child, [child], {})",
    "fexecve": "os.execve(os.open(child, os.O_RDONLY), [child], {})",
    "execv": "os.environ.clear(); os.execv(child, [child])",
    "execl": "os.environ.clear(); CDLL(None).execl(child, child, None)",
    "execlp": "os.environ.clear(); CDLL(None).execlp(b'env', b'env', child, None)",
    "execle": "CDLL(None).execle(child, child, None, (c_char_p * 2)(b'A=1'))",
    "posix_spawn": "os.waitpid(os.posix_spawn(child, [child], {}), 0)",
    "posix_spawnp": "os.waitpid(os.posix_spawnp('env', ['env', '-i', child], {}), 0)",
    "system": "os.environ.clear(); os.system(child)",
    "popen": "CDLL(None).clearenv(); CDLL(None).popen(child, b'r'); os.wait()",
}


@pytest.mark.parametrize("way", WAYS)
def test_a_child_is_followed_whatever_its_environment(way):
    report = audit(*script(f"child = {bytes(program('lazy'))!r}\n{WAYS[way]}"))
    assert only_finding(report, "growth", TENSOR).count == 100


def test_the_child_gets_its_own_variables_and_none_of_its_parents():
    report = audit("env", "-i", "A=1", "LD_PRELOAD=libm.so.6", "env")
    variables = dict(line.split("=", 1) for line in report.stdout.decode().splitlines())
    assert (variables["A"], variables["LD_PRELOAD"].split(":")[0]) == ("1", "libm.so.6")
    assert "PATH" not in variables


def test_one_that_ends_just_after_the_program_is_waited_for():
    code = "if os.fork() == 0: import time; os.setsid(), time.sleep(0.2), leak()"
    assert only_finding(audit(*script(code)), "growth", TENSOR).count == 100


def test_one_that_outlives_the_program_is_a_gap():
    code = """
        import signal
        destroy(make())
        if (pid := os.fork()) == 0: os.setsid(), os.closerange(0, 3), signal.alarm(60), signal.pause()
        print(pid)
    """
    report = audit(*script(code))
    os.kill(int(report.stdout), signal.SIGKILL)
    assert (report.status, report.verdict) == (2, "incomplete")
    assert report.gaps[0].startswith(f"process {int(report.stdout)} (")
    assert "outlived" in report.gaps[0]


def test_a_child_that_the_command_inherited_is_not_the_programs():
    line = 'sleep 60 >&- 2>&- & echo $!; exec "$0" audit -- "$1" -c ""'
    result = subprocess.run(["sh", "-c", line, CAULK, sys.executable], capture_output=True, check=False)
    os.kill(int(result.stdout), signal.SIGKILL)
    assert result.returncode == 0, result.stderr


def forked(before, inside, depth=1):
    forks = depth * "if os.fork(): os.wait(), os._exit(0)\n"
    return audit(*script(f"def inherited(): return make()\ntensor = inherited()\n{before}\n{forks}{inside}"))


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize(
    ("before", "inside", "kind"),
    [
        ("", "destroy(tensor), destroy(tensor)", "double-destroy"),
        ("", "destroy(tensor), use(tensor)", "use-after-destroy"),
        ("destroy(tensor)", "use(tensor)", "use-after-destroy"),
    ],
)
def test_a_descriptors_life_goes_on_across_fork(before, inside, kind, depth):
    finding = only_finding(forked(before, inside, depth), kind, TENSOR)
    assert finding.created.python_stack[1].function == "inherited"
    assert finding.destroyed.call == "cudnnDestroyTensorDescriptor"


def test_each_process_may_destroy_its_own_copy():
    assert_clean(audit(*script("tensor = make()\nos.fork() and os.wait()\nuse(tensor), destroy(tensor)")))
