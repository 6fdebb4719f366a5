"""Checks that includes run one way, and that only the folders meant to know a vendor's headers name them."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# Each part, and what it may include beside itself. A file belongs to the first part that holds it.
CORE = ("include", "src/base", "src/math", "src/ops")
PARTS = {
    "include": (),
    "src/base": ("include",),
    "src/math": ("include", "src/base"),
    "src/ops": CORE,
    "src/cpu": CORE,
    "src/gpu/vendor": CORE,
    "src/gpu/portable": (*CORE, "src/gpu/vendor"),
    "src/gpu/nvidia": (*CORE, "src/gpu/vendor", "src/gpu/portable"),
    "src/api": (*CORE, "src/cpu", "src/gpu/portable", "src/gpu/nvidia"),
    "tools/base": (),
    "tools/audit": ("include", "tools/base"),
    "tools/command": ("include", "tools/base", "tools/audit"),
    "python": ("include",),
    "examples": ("include",),
    "bench": ("include",),
}
# Other people's headers, by the start of their names, and the parts that may include them.
OWNERS = {r"cuda|cublas|cudnn|hip|roc|miopen": ("src/gpu/vendor", "examples", "bench"), r"hwy/": ("src/cpu",)}
SUFFIXES = {".c", ".h", ".cpp", ".hpp", ".cu", ".cuh", ".inc"}


def part_of(file: Path) -> str | None:
    return next((part for part in PARTS if file.is_relative_to(part)), None)


def resolve(root: Path, file: Path, name: str) -> Path | None:
    for folder in (file.parent, "include", "src", "tools", "tests"):
        if (found := root / folder / name).is_file():
            return found.resolve().relative_to(root)
    return None


def faults_in(root: Path) -> Iterator[str]:
    folders = {Path(part).parts[0] for part in PARTS}
    files = sorted(
        file for folder in folders for file in root.glob(f"{folder}/**/*") if file.suffix in SUFFIXES
    )
    graph: dict[Path, list[Path]] = {file.relative_to(root): [] for file in files}
    for file, included in graph.items():
        part = part_of(file)
        if part is None:
            yield f"{file}: its folder is not in {Path(__file__).name}"
            continue
        for name in re.findall(r'^\s*#\s*include\s*[<"](.+?)[>"]', (root / file).read_text(), re.MULTILINE):
            if target := resolve(root, file, name):
                included.append(target)
                is_allowed = part_of(target) in (part, *PARTS[part])
            else:
                is_allowed = all(part in owners for start, owners in OWNERS.items() if re.match(start, name))
            if not is_allowed:
                yield f"{file}: {part} may not include {name}"
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as cycle:
        yield "these include each other: " + ", ".join(sorted({str(file) for file in cycle.args[1]}))


if __name__ == "__main__":
    sys.exit("\n".join(faults_in(Path(sys.argv[1]).resolve())) or None)
