"""What piles up, what levels off, and what the watching itself takes."""

import pytest
from auditing import TENSOR, assert_clean, audit, calls, only_finding, only_undecided, program, script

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
    "plans for training, and then for evaluation": (
        "for steps in (150, 50):\n plans = [make() for _ in range(20)]\n"
        " for _ in range(steps): [*map(use, plans)]",
        40,
    ),
    "tidied at exit": ("for tensor in [make() for _ in range(128)]: destroy(tensor)", 0),
}


@pytest.mark.parametrize("case", LEVEL)
def test_what_levels_off_is_listed_apart(case):
    code, alive = LEVEL[case]
    report = audit(*script(code))
    assert_clean(report)
    assert sum(kept.count for kept in report.kept) == alive


def test_the_plans_that_xla_tries_out_are_a_cache_unless_they_pile_up():
    report = audit(program("tried_plans"), "3")
    assert_clean(report)
    assert sum(kept.count for kept in report.kept) == 3
    assert only_finding(audit(program("tried_plans"), "100"), "growth", TENSOR).count == 100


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
    "before an evaluation": ("leak(100_000)\nfor _ in range(20_000): destroy(make())", 100_000),
    "in a short first phase": ("leak(50)\nfor _ in range(5000): destroy(make())", 50),
    "late, after a long start": ("for _ in range(5000): use(None)\nleak(80)", 80),
    "under recursion": (
        "def down(depth):\n if not depth: return make()\n down(depth - 1)\n down(depth - 1)\ndown(12)",
        4096,
    ),
    "by many paths": ('exec(100 * "make()\\n")', 100),
    "in one thread of four, which ends first": (
        "import threading\ndef tidy():\n for _ in range(3000): destroy(make())\n"
        "for work in [leak, tidy, tidy, tidy]: threading.Thread(target=work).start()",
        100,
    ),
}


@pytest.mark.parametrize("case", GROWING)
def test_what_piles_up_is_found(case):
    code, count = GROWING[case]
    finding = only_finding(audit(*script(code)), "growth", TENSOR)
    assert finding.count == count if count else finding.count > 30
    assert finding.per_step is None


def test_native_recursion_is_one_place():
    assert only_finding(audit(program("recursion")), "growth", TENSOR).count == 4096


LOADS = "for _ in range({}):\n model = [make() for _ in range(20)]\n for _ in range(20): [*map(use, model)]"
UNDECIDED = {
    "a few loads of a model": (LOADS.format(3), "ten times or more"),
    "a cache that is still filling": (
        LRU + "for _ in range(600): cached(random.randrange(1000))",
        "twice as long",
    ),
    "memory that stopped growing late": (
        "for _ in range(100): make('hipMalloc', 8)\nfor _ in range(60): use(None)",
        "twice as long",
    ),
    "a few that are never used again": (
        "leak(10)\nfor _ in range(500): use(None)",
        "Mark the program's steps",
    ),
    "a cache that is emptied when full": (
        "held = []\nfor _ in range(250):\n held.append(make())\n"
        " if len(held) == 100: [*map(destroy, held)], held.clear()",
        "Destroy them before the exit",
    ),
}


@pytest.mark.parametrize("case", UNDECIDED)
def test_what_a_run_cannot_tell_is_not_clean_and_has_advice(case):
    code, advice = UNDECIDED[case]
    assert advice in only_undecided(audit(*script(code))).advice


def test_the_advice_settles_it_either_way():
    assert_clean(audit(*script(LOADS.format(1))))
    assert only_finding(audit(*script(LOADS.format(10))), "growth", TENSOR).count == 200
    assert_clean(audit(*script(LRU + "for _ in range(20_000): cached(random.randrange(1000))")))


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
        ("make('cusparseCreateMatDescr')", "cusparseMatDescr_t", "cuSPARSE", 0),
        ("make('cufftCreate')", "cufftHandle", "cuFFT", 0),
        ("make('curandCreateGenerator')", "curandGenerator_t", "cuRAND", 0),
        ("make('hipsolverDnCreate')", "hipsolverHandle_t", "hipSOLVER", 0),
        ("make('hipsparseCreateMatDescr')", "hipsparseMatDescr_t", "hipSPARSE", 0),
        ("make('rocsparse_create_handle')", "rocsparse_handle", "rocSPARSE", 0),
        ("make('hipfftCreate')", "hipfftHandle", "hipFFT", 0),
        ("make('rocfft_plan_create')", "rocfft_plan", "rocFFT", 0),
        ("make('hiprandCreateGenerator')", "hiprandGenerator_t", "hipRAND", 0),
        ("make('rocrand_create_generator')", "rocrand_generator", "rocRAND", 0),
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


def test_communicators_made_several_at_a_time():
    code = """
        made = (c_void_p * 3)()
        for _ in range(50): vendor.ncclCommInitAll(made, 3), vendor.ncclCommAbort(c_void_p(made[1]))
    """
    assert only_finding(audit(*script(code)), "growth", "ncclComm_t").count == 100


def test_marks_give_a_rate():
    code = """
        for _ in range(5000): use(None)
        for _ in range(40): [make() for _ in range(2)], mark()
    """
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
