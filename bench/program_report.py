"""Turns a result file of programs.py into its table and chart in docs/performance.md."""

import argparse
import json
from pathlib import Path

import matplotlib.pyplot as plt
from report import CHART_STYLE, Row, ratio, save, table

MODES = ("inference", "training")


def gain(row: Row) -> float:
    return float(row["without"] / row["with"])


def figures(row: Row) -> list[str]:
    return [f"{row['with']:.1f} / {row['without']:.1f}", ratio(gain(row)), f"{row['share']:.0%}"]


def draw(programs: dict[str, list[Row]], device: str, path: Path) -> None:
    plt.rcParams.update(CHART_STYLE)
    figure, panel = plt.subplots(figsize=(7, 4), layout="constrained")
    for index, mode in enumerate(MODES):
        places = [place + 0.4 * index - 0.2 for place in range(len(programs))]
        bars = panel.barh(places, [gain(rows[index]) for rows in programs.values()], 0.4, label=mode)
        panel.bar_label(bars, fmt="%.1fx", padding=2)
    panel.set_yticks(range(len(programs)), list(programs))
    panel.set_xlabel("the whole program's time without caulk, over its time with it")
    panel.invert_yaxis()
    panel.margins(x=0.08)
    panel.axvline(1, color="black", linewidth=1)
    panel.legend(title=device, loc="upper right")
    save(figure, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a file from programs.py --json")
    parser.add_argument("--chart", type=Path, help="a picture of the gains")
    options = parser.parse_args()
    report = json.loads(options.results.read_text())
    programs: dict[str, list[Row]] = {}
    for row in report["rows"]:
        programs.setdefault(row["program"], []).append(row)

    header = ["program", *(cell for mode in MODES for cell in (mode, "gain", "share")), "difference"]
    lines = (
        [name, *(cell for row in rows for cell in figures(row)), f"{max(r['difference'] for r in rows):.0e}"]
        for name, rows in programs.items()
    )
    print(table(header, lines))
    if options.chart:
        draw(programs, report["device"], options.chart)


if __name__ == "__main__":
    main()
