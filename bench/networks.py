"""The networks below the frameworks, from the programs headline.cpp and options.cpp."""

import json
from collections.abc import Iterator
from statistics import median
from typing import Any

from suites import MODES, SHAPES
from tables import Options, Table, means_and_least, ratios

Row = dict[str, Any]

_PORTABLE_SHAPES = " ".join(f"--shape {h} {b} {t}" for h, b, t in SHAPES["cuda"] if h <= 256)
SUITES = {
    "headline": "--type fp16 bf16 tf32 fp32",
    "headline GRU": "--cell gru --type fp16 tf32",
    **{suite: f"--suite {suite} --type fp16 tf32" for suite in ("large", "deep", "projection")},
    **{suite: f"--suite {suite} --type fp16" for suite in ("model", "random", "deepbench")},
    "no clusters": "--type fp16 --variant tensor_block tensor_grid stepwise",
    "portable": f"--type fp32 --variant persistent fused_step --algorithm standard {_PORTABLE_SHAPES}",
}


def kind_of(row: Row) -> str:
    return f"{row['cell'].upper()} {row['type'].replace('tf32', 'TF32')}"


def shape_of(row: Row) -> str:
    return f"{row['hidden']}, {row['batch']}, {row['steps']}"


def against_cudnn(options: Options) -> Iterator[Table]:
    """A shape has a row for inference, and then one for training. Each suite also keeps its own file."""
    groups: dict[tuple[str, str], list[Row]] = {}
    for suite, arguments in SUITES.items():
        file = options.results / f"{suite}.json"
        options.output_of("headline", *arguments.split(), "--json", file)
        for row in json.loads(file.read_text())["rows"]:
            groups.setdefault((suite.removesuffix(" GRU"), kind_of(row)), []).append(row)

    means = Table("suites", ["suite", "network", *MODES, "least", "at H, B, T", "losses", "largest error"])
    for key, rows in groups.items():
        gains = [row["speedup"] for row in rows]
        means.add(
            *key,
            *means_and_least(gains[::2], gains[1::2]),
            shape_of(rows[gains.index(min(gains))]),
            f"{sum(round(gain, 2) < 1 for gain in gains)} of {len(gains)}",
            f"{max(row['error'] for row in rows):.0e}",
        )

    kinds = {kind: rows for (suite, kind), rows in groups.items() if suite == "headline"}
    shapes = Table("headline shapes", ["H, B, T", "LSTM fp16, µs", *kinds])
    for first in range(0, len(kinds["LSTM fp16"]), 2):
        modes = kinds["LSTM fp16"][first : first + 2]
        own = ", ".join(f"{row['caulk']['microseconds']:.0f}" for row in modes)
        shapes.add(
            shape_of(modes[0]),
            own,
            *(ratios(row["speedup"] for row in rows[first : first + 2]) for rows in kinds.values()),
        )
    yield from (means, shapes)


def cost_of_options(options: Options) -> Iterator[Table]:
    names = ["lengths", "resets", "mask", "dropout", "recurrent dropout", "clipping", "c at every step"]
    costs: dict[str, list[float]] = {name: [] for name in names}
    for line in options.output_of("options").splitlines():
        # A GRU lacks the last two.
        for name, cost in zip(names, (word for word in line.split() if word.endswith("%")), strict=False):
            costs[name].append(float(cost[:-1]))
    table = Table("options", ["", *names])
    for label, summary in (("median", median), ("most", max)):
        table.add(label, *(f"{summary(each):+.0f}%" for each in costs.values()))
    yield table
