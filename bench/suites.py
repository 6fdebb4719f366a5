"""The shapes, and the clock, that the frameworks' benchmarks share."""

import statistics
import time
from collections.abc import Callable

# H, B, T
SHAPES = {
    "cuda": [
        *[(64, 1, 1000), (64, 64, 256), (128, 1, 1000), (128, 32, 256), (128, 1024, 128), (256, 16, 150)],
        *[(256, 64, 150), (256, 256, 365), (384, 512, 500), (512, 1, 256), (512, 32, 256), (512, 128, 25)],
        *[(768, 16, 1024), (1024, 32, 256), (1024, 128, 25), (2048, 32, 25)],
    ],
    "cpu": [
        *[(32, 1, 2000), (64, 1, 1000), (128, 1, 1000), (256, 1, 150)],
        *[(64, 32, 100), (128, 32, 100), (256, 64, 50), (512, 16, 25)],
    ],
}
ONE_STEP = (128, 1, 1)  # shows the cost of a call, and is in no mean
MODES = ("inference", "training")

Shape = tuple[int, int, int]
Row = dict[str, float]


def microseconds(work: Callable[[], object], wait: Callable[[object], object]) -> float:
    """The median of several samples of some 10 ms each. `wait` is given the last result of each."""

    def sample(repeats: int) -> float:
        start = time.perf_counter()
        for _ in range(repeats - 1):
            work()
        wait(work())
        return 1e6 * (time.perf_counter() - start) / repeats

    sample(1)
    repeats = max(int(10_000 / sample(1)), 1)
    return statistics.median(sample(repeats) for _ in range(5))


def run_suite(dtype: str, measure: Callable[[Shape, str], Row]) -> list[dict[str, object]]:
    """Prints the GPU's table. `measure` takes a shape and a mode, and gives `caulk_us` and `peer_us`."""
    rows: list[dict[str, object]] = []
    print("   H     B     T  type mode       caulk us   peer us speedup")
    for mode in MODES:
        speedups = {}
        for shape in (ONE_STEP, *SHAPES["cuda"]):
            row = measure(shape, mode)
            rows.append({"shape": shape, "type": dtype, "mode": mode, **row})
            speedups[shape] = row["peer_us"] / row["caulk_us"]
            sizes = f"{shape[0]:4} {shape[1]:5} {shape[2]:5}"
            times = f"{row['caulk_us']:9.0f} {row['peer_us']:9.0f}"
            print(f"{sizes}  {dtype} {mode:9} {times} {speedups[shape]:6.2f}x", flush=True)
        mean = statistics.geometric_mean(speedups[shape] for shape in SHAPES["cuda"])
        print(f"geometric mean, {dtype} {mode}: {mean:.2f}x", flush=True)
    return rows
