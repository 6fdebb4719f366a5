"""What piles up, what levels off, and what the watching itself takes."""

import pytest
from auditing import TENSOR, assert_clean, audit, calls, only_finding, program, script

LRU = """
import random
random.seed(1)
cache = {}
def cached(key):
    cache[key] = cache.pop(key, None) or make()
    if len(cache) > 1000: destroy(cache.pop(next(iter(cache))))
    use(cache[key])
"""

LEVEL = {
    "handle kept until exit": ("kept = make()\nfor _ in range(1000): use(kept)", 1),
    "pool made at the start": ("pool = [make() for _ in range(64)]\nfor _ in range(500): use(pool[0])", 64),
    "pool made late": (
        "for _ in range(500): destroy(make())\npool = [make() for _ in range(64)]\n"
        "for _ in range(100): use(pool[0])",
        64,
    ),
    "LRU of random keys": (LRU + "for _ in range(5000): cached(random.randrange(3000))", 1000),
    "cache of few keys": (LRU + "for _ in range(5000): cached(random.randrange(300))", 300),
    "LRU that passes to another site": (
        LRU + "for key in range(2000): cached(key)\nfor key in range(900): cached(-key)",
        1000,
    ),
    "batch freed at each epoch": (
        "for _ in range(10):\n for tensor in [make() for _ in range(200)]: destroy(tensor)",
        0,
    ),
}


@pytest.mark.parametrize("case", LEVEL)
def test_what_levels_off_is_listed_apart(case):
    code, alive = LEVEL[case]
    report = audit(*script(code))
    assert_clean(report)
    assert sum(kept.count for kept in report.kept) == alive


GROWING = {
    "one step in 100": ("for i in range(1000):\n t = make()\n if i % 100 != 37: destroy(t)", 10),
    "at random": (
        "import random\nrandom.seed(1)\nfor i in range(5000):\n t = make()\n"
        " if random.random() > 0.01: destroy(t)",
        None,
    ),
    "beside a cache": (LRU + "for i in range(3000):\n cached(i)\n if i % 100 == 0: make()", 30),
    "out of a cache": (
        LRU + "for i in range(10000):\n cached(i)\n if i % 100 == 0: del cache[i]",
        1100,
    ),
    "from half-way on": ("for _ in range(100): destroy(make())\nleak(200)", 200),
    "but tidied at exit": ("for tensor in [make() for _ in range(128)]: destroy(tensor)", None),
}


@pytest.mark.parametrize("case", GROWING)
def test_what_piles_up_is_found(case):
    code, count = GROWING[case]
    finding = only_finding(audit(*script(code)), "growth", TENSOR)
    assert finding.count == count if count else finding.count > 30
    assert finding.per_step is None


@pytest.mark.parametrize(
    ("call", "type_name", "library", "size"),
    [
        ("make('cuStreamCreate')", "CUstream", "CUDA driver", 0),
        ("make('cuMemHostAlloc', 10)", "pinned memory", "CUDA driver", 10),
        ("make('hipMalloc', 30)", "device memory", "HIP runtime", 30),
        ("make('hipHostMalloc', 20)", "pinned memory", "HIP runtime", 20),
        ("make('hipEventCreate')", "hipEvent_t", "HIP runtime", 0),
        ("make('cublasCreate_v2')", "cublasHandle_t", "cuBLAS", 0),
        ("make('cusolverDnCreate')", "cusolverDnHandle_t", "cuSOLVER", 0),
        ("make('rocblas_create_handle')", "rocblas_handle", "rocBLAS", 0),
        ("make('hipblasLtMatmulDescCreate')", "hipblasLtMatmulDesc_t", "hipBLASLt", 0),
    ],
)
def test_each_library_is_counted(call, type_name, library, size):
    finding = only_finding(audit(*script(f"for _ in range(50): {call}")), "growth", type_name)
    assert (finding.library, finding.count, finding.bytes) == (library, 50, 50 * size)


def test_solutions_found_several_at_a_time():
    code = """
        found, count = (c_void_p * 2)(), c_size_t()
        for _ in range(50):
            vendor.miopenFindSolutions(None, None, None, found, byref(count))
            vendor.miopenDestroySolution(c_void_p(found[0]))
    """
    assert only_finding(audit(*script(code)), "growth", "miopenSolution_t").count == 50


def test_marks_give_a_rate_and_find_what_the_calls_would_hide():
    code = """
        for _ in range(5000): use(None)
        for _ in range(40): make(), make(), mark()
    """
    assert_clean(audit(*script(code.replace("mark()", "None"))))
    report = audit(*script(code))
    assert only_finding(report, "growth", TENSOR).per_step == pytest.approx(2)
    assert report.processes[0].steps == 40
    assert "2 a step" in report.text


def test_marks_excuse_what_comes_before_the_first_and_after_the_last():
    assert_clean(audit(*script("leak()\nfor _ in range(20): mark()\nleak()")))


def test_ten_million_calls_take_no_more_memory_than_a_hundred_thousand():
    def peak_kilobytes(steps):
        report = audit(program("endurance"), str(steps))
        assert_clean(report)
        assert calls(report)["cuDNN"] == 4 * steps
        return int(report.stdout)

    assert peak_kilobytes(2_500_000) - peak_kilobytes(25_000) < 512
