"""Runs the benchmarks of docs/performance.md, and keeps their tables for publish.py."""

import argparse
import ctypes
import importlib
import json
import os
import time
import traceback
from dataclasses import asdict
from pathlib import Path

from tables import Options

# Each is a function in a module of this folder, and these are the devices that it takes.
BENCHMARKS = {
    "torch_rnn.footprint": "cuda",  # It must be the first to use the GPU.
    "programs.whole": "cuda cpu",
    "networks.against_cudnn": "cuda",
    "networks.cost_of_options": "cuda",
    "torch_rnn.eager": "cuda",
    "torch_rnn.memory": "cuda",
    "torch_rnn.host": "cuda cpu",
    "torch_rnn.enable": "cuda cpu",
    "layer_norm.against_a_loop": "cuda cpu",
    "jax_rnn.against_jax": "cuda",
    "jax_rnn.against_flax": "cuda cpu",
    "ensemble.mapped": "cuda",
    "cpu_rnn.against_peers": "cpu",
    "cpu_rnn.decay": "cpu",
    "cpu_threads.two": "cpu",
    "streaming.on_one_core": "cpu",
    "streaming.as_graphs": "cuda",
    "gemm.against_vendors": "cuda cpu",
    "cholesky.factors": "cuda cpu",
    "linalg.sizes": "cuda cpu",
    "linalg.awkward": "cuda cpu",
    "linalg.drawn": "cuda cpu",
    "linalg.enable": "cuda cpu",
    "audit_loops.overhead": "cuda",
}


def keep_freed_memory() -> None:
    """Otherwise glibc gives large arrays back to the system, and every call pays for new pages."""
    trim_threshold, most_mappings = -1, -4
    libc = ctypes.CDLL(None)
    libc.mallopt(trim_threshold, 2**31 - 1)
    libc.mallopt(most_mappings, 0)


def prepare(options: Options) -> None:
    """The frameworks read these settings as they are imported."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    if options.device == "cpu":
        os.environ["JAX_PLATFORMS"] = "cpu"
    keep_freed_memory()
    options.results.mkdir(parents=True, exist_ok=True)


def run(name: str, options: Options) -> None:
    import torch

    torch.manual_seed(0)
    torch.set_num_threads(1)
    # An OpenBLAS that is older than the processor would fall back on its slowest kernels.
    if torch.backends.cpu.get_cpu_capability() == "AVX512":
        os.environ["OPENBLAS_CORETYPE"] = "SkylakeX"
    module, function = name.split(".")
    # JAX starts a thread for each core that it may use, so the CPU's benchmarks get only one.
    cores = os.sched_getaffinity(0)
    if options.device == "cpu" and module != "cpu_threads":
        os.sched_setaffinity(0, {min(cores)})
    try:
        tables = [asdict(table) for table in getattr(importlib.import_module(module), function)(options)]
    finally:
        os.sched_setaffinity(0, cores)
    (options.results / f"{name}.{options.device}.json").write_text(json.dumps(tables, indent=1) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog=f"benchmarks: {', '.join(BENCHMARKS)}")
    parser.add_argument("names", nargs="*", help="benchmarks or their modules; by default all for the device")
    parser.add_argument("--device", choices=("cuda", "cpu"), default="cuda")
    parser.add_argument("--seconds", type=float, default=0.05, help="the least for one comparison")
    parser.add_argument("--build", type=Path, default="build/develop")
    parser.add_argument("--results", type=Path, default="build/results", help="a folder for the tables")
    given = parser.parse_args()
    known = [name for name, devices in BENCHMARKS.items() if given.device in devices.split()]
    chosen = {word: [name for name in known if word in (name, name.split(".")[0])] for word in given.names}
    if unknown := [word for word, names in chosen.items() if not names]:
        parser.error(f"there is no benchmark {unknown[0]} for --device {given.device}")
    options = Options(given.device, given.seconds, given.build, given.results)
    prepare(options)

    failed = []
    for name in [name for names in chosen.values() for name in names] or known:
        start = time.perf_counter()
        try:
            run(name, options)
        except Exception:  # The others take long, and their results are still wanted.
            traceback.print_exc()
            failed.append(name)
        print(f"{name} took {time.perf_counter() - start:.0f} s", flush=True)
    if failed:
        raise SystemExit(f"these failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
