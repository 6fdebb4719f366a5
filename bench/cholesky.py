"""Batched Cholesky beside a copy, cuSOLVER or OpenBLAS, and PyTorch. docs/performance.md has the method."""

import argparse
import ctypes
import json
import math
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor

from caulk import _core
from caulk._shapes import CHOLESKY_TYPES
from caulk._sites import BACKEND_CPU, BACKEND_CUDA, Site

Work = Callable[[], object]
Row = dict[str, float | str]

TYPES = {"fp32": "float32", "fp64": "float64"}
GPU_ORDERS = [3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100, 128, 256, 512, 1024]
FEW = [(n, batch) for n in (8, 32, 64, 128, 256, 512, 1024) for batch in (1, 8, 64)]
CPU_SHAPES = [(4, 65536), (8, 32768), (16, 8192), (32, 2048), (64, 512), (128, 128), (512, 8)]
LARGEST_SOLVE = 64


def on_gpu(work: Work, as_graph: bool = True) -> float:
    """Microseconds: the median of several samples. The work must use PyTorch's current stream."""
    work()
    if as_graph:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            work()
        work = graph.replay

    def sample(repeats: int) -> float:
        start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))  # type: ignore[no-untyped-call]
        work()
        start.record()
        for _ in range(repeats):
            work()
        stop.record()
        stop.synchronize()
        return float(1000 * start.elapsed_time(stop) / repeats)

    repeats = max(int(2000 / sample(1)), 2)
    return statistics.median(sample(repeats) for _ in range(5))


def on_cpu(work: Work) -> float:
    """Microseconds: the least of many samples, since a shared machine only ever adds time."""

    def sample() -> float:
        start = time.perf_counter()
        work()
        return 1e6 * (time.perf_counter() - start)

    return min(sample() for _ in range(25))


class Problem:
    """Dense row-major matrices, as a framework holds them."""

    def __init__(self, device: str, type_name: str, n: int, batch: int) -> None:
        self.name = TYPES[type_name]
        dtype = getattr(torch, self.name)
        self.n, self.batch = n, batch
        root = torch.randn(batch, n, n, device=device, dtype=dtype)
        self.a = root @ root.mT / n + torch.eye(n, device=device, dtype=dtype)
        self.b = torch.randn(batch, n, 1, device=device, dtype=dtype)
        self.factor = torch.empty_like(self.a)
        self.statuses = torch.empty(batch, device=device, dtype=torch.int32)
        self.time: Callable[[Work], float] = on_gpu if self.a.is_cuda else on_cpu

    def check(self, name: str, product: Tensor, expected: Tensor) -> None:
        error = ((product - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2))).max()
        if not error < 3 * (self.n + 9) * torch.finfo(self.a.dtype).eps:
            raise RuntimeError(f"{name} has a residual of {error:.1e} at n = {self.n}")

    def check_factor(self, name: str, lower: Tensor) -> None:
        self.check(name, lower.double() @ lower.double().mT, self.a.double())

    def stream(self) -> int:
        return int(torch.cuda.current_stream().cuda_stream) if self.a.is_cuda else 0

    def restore(self) -> object:
        return self.factor.copy_(self.a)

    def copy(self) -> float:
        """Or a kernel that reads and writes as much, since for some sizes a graph's copy is slower."""
        return min(self.time(self.restore), self.time(lambda: torch.neg(self.a, out=self.factor)))

    def caulk(self, variant: str | None, solves: bool) -> Row:
        """Out of place, with statuses and the other triangle zeroed: all that `cholesky_ex` gives."""
        site = Site(BACKEND_CUDA if self.a.is_cuda else BACKEND_CPU, 0)
        # Its arrays are made once, so that no allocation is timed.
        made: dict[object, Tensor] = {(self.a.shape, self.a.dtype): self.factor}

        def empty(shape: tuple[int, ...], _: object, dtype: torch.dtype) -> Tensor:
            if (shape, dtype) not in made:
                made[shape, dtype] = self.a.new_empty(shape, dtype=dtype)
            return made[shape, dtype]

        exchange, name = Tensor.__dlpack_c_exchange_api__, variant or ""
        library = _core.Library(
            exchange, lambda _: (site, self.stream(), empty), Tensor.expand, partial(getattr, torch)
        )
        attributes = {
            "dtype": CHOLESKY_TYPES[self.name],
            "n": self.n,
            "max_batch": self.batch,
            "variant": name,
        }
        self.factor.fill_(math.nan)
        row: Row = {"variant": _core.plan("cholesky", site, attributes)[0]}
        row["caulk"] = self.time(lambda: _core.cholesky(library, (self.a, None, None), False, False, name))
        self.check_factor("caulk", self.factor)
        if solves:
            row["caulk solve"] = self.time(lambda: _core.cholesky_solve(library, (self.factor, self.b), name))
            x = _core.cholesky_solve(library, (self.factor, self.b), name)
            self.check("caulk's solve", self.a.double() @ x.double(), self.b.double())
        return row

    def pytorch(self, solves: bool) -> Row:
        lower = torch.linalg.cholesky_ex(self.a)[0]
        self.check_factor("PyTorch", lower)
        row: Row = {"torch": self.time(lambda: torch.linalg.cholesky_ex(self.a))}
        if solves and self.a.is_cuda:
            # Eagerly: at the sizes compared, the host adds little.
            row["torch solve"] = on_gpu(lambda: torch.cholesky_solve(self.b, lower), as_graph=False)
        elif solves:
            row["torch solve"] = on_cpu(lambda: torch.cholesky_solve(self.b, lower))
        return row

    def in_place(self, name: str, factor: Callable[[bool], object]) -> float:
        """The faster triangle, less the copy that restores the input. `factor` is column-major."""
        times = []
        for is_lower in (True, False):
            times.append(self.time(lambda is_lower=is_lower: (self.restore(), factor(is_lower))))  # type: ignore[misc]
            self.check_factor(name, (self.factor.mT if is_lower else self.factor).tril())
        return min(times) - self.time(self.restore)

    def cusolver(self, library: ctypes.CDLL, handle: ctypes.c_void_p) -> float:
        size = self.a.element_size()
        pointers = self.factor.data_ptr() + torch.arange(self.batch, device="cuda") * self.n**2 * size
        potrf = library.cusolverDnSpotrfBatched if size == 4 else library.cusolverDnDpotrfBatched
        matrices, statuses = ctypes.c_void_p(pointers.data_ptr()), ctypes.c_void_p(self.statuses.data_ptr())

        def factor(is_lower: bool) -> None:
            library.cusolverDnSetStream(handle, ctypes.c_void_p(self.stream()))
            if potrf(handle, int(not is_lower), self.n, matrices, self.n, statuses, self.batch) != 0:
                raise RuntimeError("potrfBatched failed")

        return self.in_place("cuSOLVER", factor)

    def openblas(self, loop: ctypes.CDLL) -> float:
        arguments = (
            ctypes.c_void_p(self.factor.data_ptr()),
            self.n,
            ctypes.c_int64(self.batch),
            self.a.element_size(),
        )
        return self.in_place(
            "OpenBLAS", lambda is_lower: loop.factor_each(*arguments, ord("L" if is_lower else "U"))
        )


def open_cusolver() -> Callable[[Problem], float]:
    """The copy that PyTorch has loaded."""
    torch.linalg.cholesky(torch.eye(2, device="cuda"))
    mapped = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    library, handle = (
        ctypes.CDLL(next(path for path in mapped if "libcusolver.so" in path)),
        ctypes.c_void_p(),
    )
    if library.cusolverDnCreate(ctypes.byref(handle)) != 0:
        raise RuntimeError("cusolverDnCreate failed")
    return lambda problem: problem.cusolver(library, handle)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--device", choices=["cuda", "cpu"], default="cuda", help="the CPU is timed on one thread"
    )
    parser.add_argument("--type", choices=TYPES, nargs="+", default=list(TYPES))
    parser.add_argument("--shape", type=int, nargs=2, action="append", metavar=("N", "BATCH"))
    parser.add_argument("--variant", nargs="+", help="time these in turn, and no peer")
    parser.add_argument("--lapack-loop", type=Path, help="the library built from bench/lapack_loop.c")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)

    peers: dict[str, Callable[[Problem], float]] = {}
    shapes = options.shape or CPU_SHAPES
    if options.device == "cuda":
        shapes = options.shape or [(n, math.ceil(2**25 / n**2)) for n in GPU_ORDERS] + FEW
        peers["cusolver"] = open_cusolver()
    elif options.lapack_loop:
        peers["openblas"] = lambda problem: problem.openblas(ctypes.CDLL(options.lapack_loop))

    rows = []
    print(f"PyTorch {torch.__version__}, microseconds")
    for name in options.type:
        for n, batch in shapes:
            problem, solves = Problem(options.device, name, n, batch), n <= LARGEST_SOLVE
            for variant in options.variant or [None]:
                row: Row = {
                    "type": name,
                    "n": n,
                    "batch": batch,
                    **problem.caulk(variant, solves),
                    "copy": problem.copy(),
                }
                if variant is None:
                    row |= {peer: measure(problem) for peer, measure in peers.items()} | problem.pytorch(
                        solves
                    )
                rows.append(row)
                times = "  ".join(
                    f"{key} {value:.1f}" for key, value in row.items() if isinstance(value, float)
                )
                print(f"{name} {n:4} x {batch:<7} {row['variant']:13} {times}", flush=True)
    if options.json:
        options.json.write_text(json.dumps(rows, indent=1))


if __name__ == "__main__":
    main()
