"""Turns the result files of `headline` into the tables and the chart of docs/performance.md."""

import argparse
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean
from typing import Any

Row = dict[str, Any]
GATES = {"lstm": 4, "gru": 3, "tanh": 1}
# From NVIDIA's data sheets for the SXM parts: dense operations and bytes, in a microsecond.
OPERATIONS = {"fp16": 989e6, "bf16": 989e6, "tf32": 495e6, "fp32": 495e6 / 3}
BYTES = {"H100": 3.35e6, "H200": 4.8e6}
BARRIER_MICROSECONDS = 0.03
# What cuBLASLt reaches in a bf16 product of 8192 cubed on either GPU, as a part of the data sheet's rate.
REACHED = 790 / 989
CHART_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "caulk", "font.size": 9}


@dataclass(frozen=True)
class Result:
    """One shape of one kind of network."""

    suite: str
    device: str
    inference: Row
    training: Row

    @property
    def modes(self) -> tuple[Row, Row]:
        return self.inference, self.training

    @property
    def kind(self) -> str:
        cell = self.inference["cell"]
        return f"{cell if cell == 'tanh' else cell.upper()} {self.inference['type'].replace('tf32', 'TF32')}"

    @property
    def shape(self) -> str:
        return ", ".join(str(self.inference[size]) for size in ("hidden", "batch", "steps"))


def read(path: Path) -> list[Result]:
    report = json.loads(path.read_text())
    rows = report["rows"]
    return [
        Result(report["suite"], report["device"], *pair) for pair in zip(rows[::2], rows[1::2], strict=True)
    ]


def weights(row: Row) -> int:
    return int(GATES[row["cell"]] * row["hidden"] * (row["hidden"] + row["input"]))


def arithmetic(row: Row) -> float:
    """The time of the products at the data sheet's rate."""
    operations = (6 if row["mode"] == "training" else 2) * weights(row) * row["batch"] * row["steps"]
    return float(operations / OPERATIONS[row["type"]])


def floor(row: Row, device: str) -> float | None:
    """The longest of the arithmetic, the traffic of x, y and the weights, and a block's barrier a step."""
    bandwidth = next((rate for name, rate in BYTES.items() if name in device), None)
    if bandwidth is None:
        return None
    passes = 2 if row["mode"] == "training" else 1
    elements = passes * (weights(row) + row["batch"] * row["steps"] * (row["hidden"] + row["input"]))
    traffic = elements * (2 if row["type"].endswith("16") else 4) / bandwidth
    return float(max(arithmetic(row), traffic, passes * row["steps"] * BARRIER_MICROSECONDS))


def ratio(speedup: float) -> str:
    text = f"{speedup:.0f}x" if speedup >= 10 else f"{speedup:.2f}x"
    return f"**{text}**" if speedup < 1 else text


def ratios(result: Result) -> str:
    return ", ".join(ratio(row["speedup"]) for row in result.modes)


def times(row: Row) -> str:
    return f"{row['caulk']['microseconds']:.0f} / {row['cudnn'][0]['microseconds']:.0f}"


def table(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    rows = [f"| {' | '.join(cells)} |" for cells in (header, *lines)]
    return "\n".join([rows[0], "|---" * len(header) + "|", *rows[1:]])


def grouped(results: Iterable[Result], *fields: str) -> dict[tuple[str, ...], list[Result]]:
    groups: dict[tuple[str, ...], list[Result]] = {}
    for result in results:
        groups.setdefault(tuple(getattr(result, field) for field in fields), []).append(result)
    return groups


def means(results: list[Result]) -> str:
    def line(key: tuple[str, ...], group: list[Result]) -> list[str]:
        speedups = [[result.modes[mode]["speedup"] for result in group] for mode in range(2)]
        error = max(row["error"] for result in group for row in result.modes)
        least = min(map(min, speedups))
        return [*key, *(ratio(geometric_mean(each)) for each in speedups), ratio(least), f"{error:.1e}"]

    header = ["suite", "network", "inference", "training", "least", "largest error"]
    return table(header, (line(*item) for item in grouped(results, "suite", "kind").items()))


def details(results: list[Result]) -> str:
    def figures(row: Row, device: str) -> list[str]:
        ours, least = row["caulk"]["microseconds"], floor(row, device)
        return [times(row), f"{ours / row['steps']:.2f}", f"{ours / least:.1f}" if least else ""]

    lines = (
        [
            r.shape,
            f"`{r.inference['caulk']['name']}`",
            *figures(r.inference, r.device),
            *figures(r.training, r.device),
        ]
        for r in results
    )
    return table(
        ["H, B, T", "variant", "inference", "a step", "floors", "training", "a step", "floors"], lines
    )


def by_shape(results: list[Result]) -> str:
    kinds = [kind for (kind,) in grouped(results, "kind")]
    shapes = grouped(results, "shape").items()
    return table(["H, B, T", *kinds], ([shape, *map(ratios, group)] for (shape,), group in shapes))


def large_batches(results: list[Result]) -> str:
    def shares(result: Result) -> str:
        return ", ".join(
            f"{arithmetic(row) / REACHED / row['caulk']['microseconds']:.0%}" for row in result.modes
        )

    header = [cell for (kind,) in grouped(results, "kind") for cell in (kind, "of the rate")]
    lines = (
        [shape, *(cell for result in group for cell in (ratios(result), shares(result)))]
        for (shape,), group in grouped(results, "shape").items()
    )
    return table(["H, B, T", *header], lines)


def models(results: list[Result]) -> str:
    lines = (
        [r.inference["name"], r.shape, r.inference["type"], *map(times, r.modes), ratios(r)] for r in results
    )
    return table(["model", "H, B, T", "type", "inference", "training", ""], lines)


def stacks(results: list[Result], extra: str) -> str:
    """`extra` is the field that sets the suite apart."""
    lines = ([r.shape, str(r.inference[extra]), r.kind, *map(times, r.modes), ratios(r)] for r in results)
    return table(["H, B, T", extra, "network", "inference", "training", ""], lines)


def losses(results: list[Result]) -> str:
    lines = (
        [
            r.suite,
            r.kind,
            r.shape,
            row["mode"],
            f"`{row['caulk']['name']}`",
            times(row),
            ratio(row["speedup"]),
        ]
        for r in results
        for row in r.modes
        if row["speedup"] < 1
    )
    return table(["suite", "network", "H, B, T", "mode", "variant", "µs", ""], lines)


def save(figure: Any, path: Path) -> None:
    """The same results give the same file."""
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def draw(results: list[Result], path: Path) -> None:
    import matplotlib.pyplot as plt  # only the chart needs it

    plt.rcParams.update(CHART_STYLE)
    figure, panels = plt.subplots(1, 2, sharey=True, sharex=True, figsize=(9, 4.8), layout="constrained")
    for mode, panel in enumerate(panels):
        for ((kind,), group), marker in zip(grouped(results, "kind").items(), "osD^v<>P", strict=False):
            speedups = [result.modes[mode]["speedup"] for result in group]
            panel.plot(speedups, [result.shape for result in group], marker, markersize=5, label=kind)
        panel.set(xscale="log", title=results[0].modes[mode]["mode"], xlabel="cuDNN's time over caulk's")
        panel.set_xticks([1, 2, 4, 8, 16], ["1x", "2x", "4x", "8x", "16x"])
        panel.minorticks_off()
        panel.axvline(1, color="black", linewidth=1)
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("H, B, T")
    panels[0].invert_yaxis()
    panels[1].legend(title=results[0].device, loc="lower right")
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="files from headline --json")
    parser.add_argument("--chart", type=Path, help="a picture of the headline LSTMs; needs matplotlib")
    options = parser.parse_args()
    results = [result for path in options.results for result in read(path)]
    headline = [result for result in results if result.suite == "headline"]
    tables = (
        means(results),
        by_shape(headline),
        details([result for result in headline if result.kind == "LSTM fp16"]),
        large_batches([r for r in results if r.suite == "large" and r.kind in ("LSTM fp16", "LSTM TF32")]),
        stacks([result for result in results if result.suite == "deep"], "layers"),
        stacks([result for result in results if result.suite == "projection"], "projection"),
        models([result for result in results if result.suite == "model"]),
        losses(results),
    )
    print(*tables, sep="\n\n")
    if options.chart:
        lstms = [result for result in headline if result.kind.startswith("LSTM")]
        if not lstms:
            parser.error("the chart needs an LSTM's results on the headline suite")
        draw(lstms, options.chart)


if __name__ == "__main__":
    main()
