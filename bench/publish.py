"""Puts the tables that run.py has kept into the manual, and draws the README's chart."""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tables import Table

DOCS = Path(__file__).resolve().parents[1] / "docs"
CHART_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "caulk", "font.size": 9}


def joined(parts: Sequence[Table]) -> Table:
    """Rows are matched by their first cells, and columns by their headings."""
    header = list(dict.fromkeys(heading for part in parts for heading in part.header))
    rows: dict[str, dict[str, str]] = {}
    for part in parts:
        for row in part.rows:
            rows.setdefault(row[0], {}).update(zip(part.header, row, strict=True))
    return Table(
        parts[0].name, header, [[row.get(heading, "") for heading in header] for row in rows.values()]
    )


def read(results: Path) -> dict[str, Table]:
    parts: dict[str, list[Table]] = {}
    for path in [*sorted(results.glob("*.cuda.json")), *sorted(results.glob("*.cpu.json"))]:
        for table in json.loads(path.read_text()):
            parts.setdefault(table["name"], []).append(Table(**table))
    return {name: joined(each) if len(each) > 1 else each[0] for name, each in parts.items()}


def markdown(table: Table) -> str:
    header, *rows = (f"| {' | '.join(cells)} |\n" for cells in (table.header, *table.rows))
    return "".join([header, "|---" * len(table.header) + "|\n", *rows])


def with_tables(pages: dict[Path, str], tables: dict[str, Table]) -> dict[Path, str]:
    """A table follows a comment that has its name. One that has no results stays as it is."""
    marks = {f"<!-- {name} -->\n": markdown(table) for name, table in tables.items()}
    for mark in marks:
        if (places := sum(page.count(mark) for page in pages.values())) != 1:
            raise SystemExit(f"the manual must have one {mark.strip()}, but has {places}")

    def replaced(place: re.Match[str]) -> str:
        return place[1] + marks.get(place[1], place[2])

    return {path: re.sub(r"(<!-- .* -->\n)((?:\|.*\n)*)", replaced, page) for path, page in pages.items()}


def draw(programs: Table, title: str, path: Path) -> None:
    import matplotlib.pyplot as plt  # Only the chart needs it.

    plt.rcParams.update(CHART_STYLE)
    figure, panel = plt.subplots(figsize=(7, 4), layout="constrained")
    places = range(len(programs.rows))
    for offset, mode in ((-0.2, "inference"), (0.2, "training")):
        gains = [float(row[programs.header.index(mode) + 1].strip("*x")) for row in programs.rows]
        panel.bar_label(
            panel.barh([place + offset for place in places], gains, 0.4, label=mode), fmt="%.1fx", padding=2
        )
    panel.set_yticks(places, [row[0] for row in programs.rows])
    panel.set_xlabel("the whole program's time without caulk, over its time with it")
    panel.invert_yaxis()
    panel.margins(x=0.08)
    panel.axvline(1, color="black", linewidth=1)
    panel.legend(title=title, loc="upper right")
    figure.savefig(path, metadata={"Date": None, "Creator": None})  # The same results give the same file.


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="?", default="build/results", help="run.py's folder")
    results = parser.parse_args().results
    if not (tables := read(results)):
        parser.error(f"{results} has no results")
    for path, page in with_tables({path: path.read_text() for path in DOCS.glob("*.md")}, tables).items():
        path.write_text(page)
    if programs := tables.get("programs on the GPU"):
        draw(programs, tables["machine"].rows[0][1], DOCS / "programs.svg")


if __name__ == "__main__":
    main()
