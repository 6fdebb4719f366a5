"""--host"""

import os

import pytest
from auditing import ROOT, assert_clean, audit, calls, example, only_finding, script

LIBC = """
libc = CDLL(None)
for name in "malloc calloc realloc aligned_alloc strdup".split(): getattr(libc, name).restype = c_void_p
def free(address): libc.free(c_void_p(address))
def posix_memalign(*arguments):
    libc.posix_memalign(byref(made := c_void_p()), *arguments)
    return made.value
"""


def audit_steps(step):
    return audit(*script(f"{LIBC}for i in range(200): {step}; mark()"), options=["--host"])


@pytest.mark.parametrize(
    "request_for_64_bytes",
    [
        "libc.malloc(64)",
        "libc.calloc(4, 16)",
        "libc.realloc(c_void_p(libc.malloc(8)), 64)",
        "libc.aligned_alloc(32, 64)",
        "posix_memalign(32, 64)",
        "libc.strdup(63 * b'x')",
    ],
)
def test_each_way_to_allocate(request_for_64_bytes):
    assert_clean(audit_steps(f"free({request_for_64_bytes})"))
    finding = only_finding(audit_steps(request_for_64_bytes), "growth", "host memory")
    assert (finding.count, finding.bytes, finding.per_step) == (200, 200 * 64, pytest.approx(1))


def test_a_block_survives_a_refused_realloc():
    report = audit_steps("libc.realloc(c_void_p(libc.malloc(64)), c_size_t(1 << 60))")
    assert only_finding(report, "growth", "host memory").created.call == "malloc"


def test_a_block_orphaned_inside_a_library():
    report = audit_steps("tensor = make(); vendor.cudnnSetTensorNdDescriptor(tensor); destroy(tensor)")
    finding = only_finding(report, "growth", "host memory")
    assert (finding.library, finding.inside, finding.bytes) == ("cuDNN", "cudnnSetTensorNdDescriptor", 40000)


def test_a_stack_that_asks_only_once_is_no_call_site():
    def largest_kept(times):
        report = audit(*script(f"{LIBC}for _ in range({times}): libc.malloc(1 << 26)"), options=["--host"])
        return max(kept.bytes for kept in report.kept)

    assert largest_kept(1) < 1 << 26
    assert largest_kept(3) == 3 << 26


@pytest.mark.parametrize("localised", [[], ["LC_TIME"], ["LC_TIME", "LC_CTYPE"], ["LC_ALL"]], ids="+".join)
def test_a_program_that_holds_its_input_is_clean(tmp_path, localised):
    """With LC_TIME, sort keeps a block for each month's name."""
    (tmp_path / "lines").write_text("".join(f"{i * 7919 % 10007}\n" for i in range(50_000)))
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("LANG", "LC_"))}
    environment |= dict.fromkeys(localised, "C.UTF-8")
    assert_clean(audit("sort", tmp_path / "lines", options=["--host"], env=environment))


def test_the_heap_is_watched_only_on_request():
    assert "host heap" not in calls(audit(*script("make()")))


@pytest.mark.parametrize("words", [["plain_c"], ["char_lstm", ROOT / "LICENSE", "20"]], ids=lambda w: w[0])
def test_an_example_is_clean(words):
    report = audit(example(words[0]), *words[1:], options=["--host"])
    assert_clean(report)
    assert calls(report)["host heap"] > 0
