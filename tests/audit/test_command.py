"""Arguments, exit codes, and what the program can tell of being audited."""

import json
import os
import shutil
import signal
import subprocess

import pytest
from auditing import BUILD, CAULK, TENSOR, assert_clean, audit, calls, only_finding, program, script


def caulk(*words, **how):
    return subprocess.run([CAULK, "audit", *words], capture_output=True, text=True, timeout=60, **how)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "no program"),
        (["--"], "no program"),
        (["true"], "goes after --"),
        (["--hots", "--", "true"], "--hots"),
        (["--json", "", "--", "true"], "needs a file name"),
        (["--", "no-such-program"], "cannot run no-such-program: No such file"),
        (["--", "/"], "cannot run /: Permission denied"),
        (["--", "a\x1b[2Jb"], r"cannot run a\x1b[2Jb"),
        (["--json", "no/folder.json", "--", "touch", "ran"], "cannot write no/folder.json: No such file"),
        (["--json", ".", "--", "touch", "ran"], "cannot write .: Is a directory"),
        (["--json", "new.json", "--", "no-such-program"], "cannot run"),
        (["--suppressions", "absent", "--", "touch", "ran"], "cannot read absent"),
    ],
)
def test_bad_arguments_are_named_and_nothing_is_left(words, cause, tmp_path):
    result = caulk(*words, cwd=tmp_path, env={**os.environ, "TMPDIR": str(tmp_path)})
    assert (result.returncode, result.stdout, list(tmp_path.iterdir())) == (2, "", [])
    assert cause in result.stderr


def test_the_report_never_overwrites_an_input(tmp_path):
    (tmp_path / "train.sh").write_text("true\n")
    result = caulk("--json", "./train.sh", "--", "sh", "train.sh", cwd=tmp_path)
    assert (result.returncode, (tmp_path / "train.sh").read_text()) == (2, "true\n")
    assert "would overwrite train.sh" in result.stderr


def test_a_report_that_cannot_be_written_is_an_error():
    result = caulk("--json", "/dev/full", "--", *script("make()"))
    assert result.returncode == 2
    assert "caulk audit: clean" in result.stderr
    assert "cannot write /dev/full: No space" in result.stderr


@pytest.mark.parametrize(
    ("code", "status", "verdict", "exit_code"),
    [
        ("pass", 0, "saw-nothing", 0),
        ("destroy(make())", 0, "clean", 0),
        ("leak()", 1, "findings", 0),
        ("sys.exit(1)", 3, "program-failed", 1),
        ("leak(); os._exit(7)", 1, "findings", 7),
    ],
)
def test_verdicts(code, status, verdict, exit_code):
    report = audit(*script(code))
    assert (report.status, report.verdict, report.program.exit_code) == (status, verdict, exit_code)


def test_seeing_nothing_differs_from_being_clean():
    nothing, idle, clean = audit("true"), audit(*script("pass")), audit(*script("destroy(make())"))
    assert "saw nothing" in nothing.text
    assert "Watched: no library" in nothing.text
    assert "cuDNN (0 calls)" in idle.text
    assert "clean" not in nothing.text + idle.text
    assert clean.text.startswith("caulk audit: clean\nWatched: cuDNN (2 calls)")


@pytest.mark.parametrize(
    ("death", "number"),
    [("string_at(1)", signal.SIGSEGV), ("os.abort()", signal.SIGABRT), ("os.kill(os.getpid(), 9)", 9)],
)
def test_a_crash_is_reported_with_what_came_before(death, number, tmp_path):
    report = audit(*script(f"leak(); {death}"), cwd=tmp_path)
    assert only_finding(report, "growth", TENSOR).count == 100
    assert (report.program.signal, report.program.exit_code) == (number, None)
    assert f"killed by signal {int(number)}" in report.text


def test_arguments_input_and_output_pass_unchanged():
    words, data = ["", "a,b", "[c]", "--", "--json", "é d", "--help"], bytes(range(256)) * 1000
    report = audit("sh", "-c", 'printf "%s|" "$@"; cat; echo complaint >&2', "-", *words, input=data)
    assert report.stdout == "|".join([*words, ""]).encode() + data
    assert report.text.startswith("complaint\ncaulk audit:")
    assert report.program.command[4:] == words


def test_json_on_standard_output_follows_the_programs_own():
    first, rest = caulk("--json", "-", "--", "echo", "hello").stdout.split("\n", 1)
    assert (first, json.loads(rest)["verdict"]) == ("hello", "saw-nothing")


@pytest.mark.parametrize(
    "probe", [["grep", "^Sig[BIC]", "/proc/self/status"], ["ls", "/proc/self/fd"]], ids=["signals", "files"]
)
def test_the_program_inherits_what_it_would_alone(probe):
    def prepare():
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])
        os.close(0)

    assert audit(*probe, preexec_fn=prepare).stdout == subprocess.check_output(probe, preexec_fn=prepare)


def start(code, folder):
    """Returns once the program has printed a line."""
    process = subprocess.Popen(
        [CAULK, "audit", "--", *script(code)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        env={**os.environ, "TMPDIR": str(folder)},
    )
    process.stdout.readline()
    return process


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_reaches_the_program_once(send, tmp_path):
    # Real-time signals queue, and the lower number is taken first.
    code = """
        import signal
        both = [signal.SIGRTMIN, signal.SIGRTMAX]
        signal.pthread_sigmask(signal.SIG_BLOCK, both)
        print(flush=True)
        while signal.sigwait(both) == signal.SIGRTMIN: print("got it")
    """
    process = start(code, tmp_path)
    send(process.pid, signal.SIGRTMIN)
    os.kill(process.pid, signal.SIGRTMAX)
    assert (process.communicate(timeout=60)[0], process.returncode) == ("got it\n", 0)


@pytest.mark.parametrize(("send", "number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)])
def test_an_interrupted_run_is_reported(send, number, tmp_path):
    code = "import signal; signal.signal(2, signal.SIG_DFL); leak(); print(flush=True); signal.pause()"
    process = start(code, tmp_path)
    send(process.pid, number)
    text = process.communicate(timeout=60)[1]
    assert f"killed by signal {int(number)}" in text
    assert f"100 {TENSOR} piled up" in text
    assert list(tmp_path.iterdir()) == []


def test_killing_the_command_ends_the_program(tmp_path):
    process = start("import signal; print(flush=True); signal.pause()", tmp_path)
    process.kill()
    assert process.communicate(timeout=60) == ("", "")


def test_a_forked_child_has_its_own_count():
    code = """
        inherited = make()
        if os.fork() == 0:
            destroy(inherited), leak(50), print(os.getpid(), flush=True), os._exit(0)
        os.wait(), use(inherited), destroy(inherited)
    """
    report = audit(*script(code))
    finding = only_finding(report, "growth", TENSOR)
    assert (finding.count, finding.pid) == (50, int(report.stdout))


@pytest.mark.parametrize("line", ['"$0"; true', 'cd /; exec "$0"'])
def test_programs_that_it_starts_are_watched(line):
    assert only_finding(audit("sh", "-c", line, program("lazy")), "growth", TENSOR).count == 100


@pytest.mark.parametrize("options", [[], ["--host"]])
def test_threads_and_forks_at_once(options):
    code = """
        import threading
        def work():
            for _ in range(3000): destroy(make())
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads: thread.start()
        for _ in range(10):
            if os.fork() == 0: destroy(make()), os._exit(0)
            assert os.wait()[1] == 0
        for thread in threads: thread.join()
    """
    report = audit(*script(code), options=options)
    assert_clean(report)
    assert calls(report)["cuDNN"] == 2 * (4 * 3000 + 10)


def test_without_room_for_its_record_the_program_goes_on_and_the_audit_is_incomplete():
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        exec(300 * "destroy(make())\\n")
        print("done")
    """
    report = audit(*script(code))
    assert (report.status, report.verdict, report.stdout) == (2, "incomplete", b"done\n")
    assert "ran out of room" in report.gaps[0]


def test_it_runs_from_a_folder_whose_name_the_loader_cannot_take(tmp_path):
    for part in ["bin", "lib"]:
        shutil.copytree(BUILD / "tools" / part, tmp_path / "my tools: 2" / part)
    only_finding(audit(program("lazy"), caulk=tmp_path / "my tools: 2/bin/caulk"), "growth", TENSOR)


def test_the_users_own_preload_stays_and_finds_room_for_its_thread_local_data():
    environment = {**os.environ, "LD_PRELOAD": str(program("libthread_cache.so"))}
    assert_clean(audit(*script("CDLL(None).cache_of_thread(), make()"), env=environment))


def test_a_program_built_with_asan():
    assert_clean(audit(program("sanitized", needs="ASan"), "5000"))
