"""Other people's models, whole and unmodified, with and without caulk. Their weights are random."""

import re
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

import jax_programs
import numpy as np
import torch
import torch_programs
from numpy.typing import NDArray
from program import Program
from suites import MODES
from tables import Options, Table, ratio
from timing import Rounds, Work

MOST_ERROR = 1e-2  # It is normwise, over all the results together. Both sides may use TF32.


def results(work: Work) -> NDArray[np.float64]:
    return np.concatenate([np.ravel(a.cpu() if hasattr(a, "cpu") else a) for a in work()], dtype=np.float64)


def difference(program: Program) -> float:
    expected = results(program.without_caulk)
    with program.setting():
        return float(np.linalg.norm(results(program.with_caulk) - expected) / np.linalg.norm(expected))


def figures(program: Program, seconds: float) -> list[str]:
    works = {"peer": program.without_caulk, "caulk": program.with_caulk, "operations": program.operations}
    rounds = Rounds(works, seconds, settings={"caulk": program.setting})
    times = f"{rounds['caulk'] / 1000:.1f} / {rounds['peer'] / 1000:.1f}"
    return [times, ratio(rounds.gain()), f"{min(rounds.gain('operations', 'peer'), 1):.0%}"]


def machine(options: Options) -> Table:
    table = Table("machine", ["part", "what ran"])
    if options.device == "cuda":
        table.add("GPU", torch.cuda.get_device_name())
        libraries = f"CUDA {torch.version.cuda}, PyTorch {version('torch')}, JAX {version('jax')}"
        table.add("Libraries", f"{libraries}, cuDNN {torch.backends.cudnn.version()}")  # type: ignore[no-untyped-call]
    else:
        facts = dict(re.findall(r"^(.*?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
        names = [f"{key} {facts[key]}" for key in ("cpu family", "model") if key in facts]
        table.add(
            "CPU",
            ", ".join([facts.get("model name", "unnamed"), *names, torch.backends.cpu.get_cpu_capability()]),
        )
    return table


def whole(options: Options) -> Iterator[Table]:
    header = ["program", *(cell for mode in MODES for cell in (mode, "gain", "share")), "difference"]
    table = Table(f"programs on the {options.processor}", header)
    for name, make in (torch_programs.PROGRAMS | jax_programs.PROGRAMS).items():
        cells, differences = [], []
        for mode in MODES:
            program = make(options.device, mode == "training")
            differences.append(difference(program))
            if not differences[-1] <= MOST_ERROR:
                raise RuntimeError(f"{name}'s {mode} differs by {differences[-1]:.1e} with caulk")
            cells += figures(program, 10 * options.seconds)
        table.add(name, *cells, f"{max(differences):.0e}")
    yield from (machine(options), table)
