"""Other people's models, whole and unmodified, with and without caulk. Their weights are random."""

import argparse
import json
import os
import statistics
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from program import Program, Work

MOST_ERROR = 1e-2  # It is normwise, over all the results together. Both sides may use TF32.


def milliseconds(works: Sequence[Work], seconds: float) -> list[float]:
    """The median of each. They take turns, so that a machine whose speed drifts favours none."""
    rounds: list[list[float]] = []
    end = time.perf_counter() + seconds
    while len(rounds) < 3 or time.perf_counter() < end:
        rounds.append([])
        for work in works:
            with work.setting():
                start = time.perf_counter()
                work.run()
                rounds[-1].append(1e3 * (time.perf_counter() - start))
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


def results(work: Work) -> NDArray[np.float64]:
    with work.setting():
        arrays = [array.cpu() if hasattr(array, "cpu") else array for array in work.run()]
    return np.concatenate([np.ravel(array) for array in arrays], dtype=np.float64)


def measure(program: Program, seconds: float) -> dict[str, float]:
    expected = results(program.without_caulk)
    error = float(np.linalg.norm(results(program.with_caulk) - expected) / np.linalg.norm(expected))
    program.operations.run()
    theirs, ours, operations = milliseconds(program, seconds)
    return {"without": theirs, "with": ours, "share": min(operations / theirs, 1), "difference": error}


def describe(row: dict[str, Any]) -> str:
    limit = f"{1 / (1 - row['share']):5.1f}x" if row["share"] < 0.95 else "  none"
    return (
        f"{row['program']:17}{row['mode']:10}{row['without']:9.2f}{row['with']:9.2f}"
        f"{row['without'] / row['with']:7.2f}x{row['share']:7.0%} {limit}{row['difference']:11.1e}"
    )


def main() -> None:
    # JAX shares the GPU with PyTorch, and reads this as it is imported.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax_programs
    import torch_programs

    makers = torch_programs.PROGRAMS | jax_programs.PROGRAMS
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", choices=makers, nargs="+", default=list(makers))
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="the CPU gets smaller inputs"
    )
    parser.add_argument("--seconds", type=float, default=1, help="for each row")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()

    print("Milliseconds. The share is the part of the time without caulk that its operations take alone.")
    print(f"{'program':17}{'mode':10}{'without':>9}{'with':>9}{'gain':>8}{'share':>7}{'limit':>7} difference")
    rows: list[dict[str, Any]] = []
    for name in options.program:
        for mode in ("inference", "training"):
            program = makers[name](options.device, mode == "training")
            rows.append({"program": name, "mode": mode, **measure(program, options.seconds)})
            print(describe(rows[-1]), flush=True)
    if options.json:
        report = {"device": torch_programs.device_name(options.device), "rows": rows}
        options.json.write_text(json.dumps(report, indent=1) + "\n")
    if wrong := sorted({row["program"] for row in rows if not row["difference"] <= MOST_ERROR}):
        raise SystemExit(f"the results with and without caulk disagree in {', '.join(wrong)}")


if __name__ == "__main__":
    main()
