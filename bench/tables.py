"""What a benchmark is given, and the tables that it gives."""

import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean


@dataclass(frozen=True)
class Options:
    device: str
    seconds: float  # This is the least time for one comparison.
    build: Path
    results: Path

    @property
    def processor(self) -> str:
        return "GPU" if self.device == "cuda" else "CPU"

    def output_of(self, program: str, *arguments: object) -> str:
        """Runs one of the benchmarks in C++, which fails if a result is wrong."""
        command = [str(self.build / "bench" / program), *map(str, arguments)]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        print(output.stdout, flush=True)
        output.check_returncode()
        return output.stdout


@dataclass
class Table:
    """The manual has a place for each name. Tables of one name are joined there."""

    name: str
    header: Sequence[str]
    rows: list[Sequence[str]] = field(default_factory=list)

    def add(self, *cells: object) -> None:
        self.rows.append([str(cell) for cell in cells])
        print(self.name, *self.rows[-1], sep="  ", flush=True)


def ratio(speedup: float) -> str:
    """A loss is in bold."""
    text = f"{speedup:.0f}x" if speedup >= 10 else f"{speedup:.2f}x"
    return f"**{text}**" if round(speedup, 2) < 1 else text


def ratios(speedups: Iterable[float]) -> str:
    return ", ".join(map(ratio, speedups))


def span(speedups: Sequence[float]) -> str:
    return f"{ratio(min(speedups))} to {ratio(max(speedups))}" if speedups else ""


def means_and_least(*groups: Sequence[float]) -> list[str]:
    return [*(ratio(geometric_mean(group)) for group in groups), ratio(min(map(min, groups)))]
