"""Batched Cholesky beside a copy, cuSOLVER or OpenBLAS, and PyTorch."""

import ctypes
import math
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import torch
from tables import Options, Table, ratio, ratios
from timing import Rounds, Work, as_graph, fastest_call, queued_calls
from torch import Tensor

from caulk import _core
from caulk._sites import BACKEND_CPU, BACKEND_CUDA, Site

TYPES = {"fp32": torch.float32, "fp64": torch.float64}
SHAPES = {
    "cuda": [
        (n, math.ceil(2**25 / n**2)) for n in (3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 100, 128, 256, 512, 1024)
    ],
    "cpu": [(4, 65536), (8, 32768), (16, 8192), (32, 2048), (64, 512), (128, 128), (512, 8)],
}
FEW_ORDERS, FEW_BATCHES = (8, 32, 64, 128, 256, 512, 1024), (1, 8, 64)

# It takes whether to use the lower triangle, and factors a problem's `factor` in place, as column-major.
Vendor = Callable[["Problem", bool], object]


class Problem:
    """Dense row-major matrices, as a framework holds them."""

    def __init__(self, device: str, dtype: torch.dtype, n: int, batch: int) -> None:
        self.n, self.batch = n, batch
        root = torch.randn(batch, n, n, device=device, dtype=dtype)
        self.a = root @ root.mT / n + torch.eye(n, device=device, dtype=dtype)
        self.factor = torch.empty_like(self.a)
        self.statuses = torch.empty(batch, device=device, dtype=torch.int32)
        self.pointers = self.factor.data_ptr() + torch.arange(batch, device=device) * self.a[0].nbytes

    def check(self, name: str, lower: Tensor) -> None:
        product, expected = lower.double() @ lower.double().mT, self.a.double()
        error = ((product - expected).norm(dim=(1, 2)) / expected.norm(dim=(1, 2))).max()
        if not error < 3 * (self.n + 9) * torch.finfo(self.a.dtype).eps:
            raise RuntimeError(f"{name} has a residual of {error:.1e} at n = {self.n}")

    def stream(self) -> int:
        return int(torch.cuda.current_stream().cuda_stream) if self.a.is_cuda else 0

    def caulk(self) -> Work:
        """It gives all that `cholesky_ex` does. Its arrays are made once, so no allocation is timed."""
        site = Site(BACKEND_CUDA if self.a.is_cuda else BACKEND_CPU, 0)

        made = {self.a.dtype: self.factor, torch.int32: self.statuses}

        def empty(shape: tuple[int, ...], _strides: object, dtype: torch.dtype) -> Tensor:
            if dtype not in made:
                made[dtype] = self.a.new_empty(shape, dtype=dtype)
            return made[dtype]

        exchange = Tensor.__dlpack_c_exchange_api__
        library = _core.Library(
            exchange, lambda _: (site, self.stream(), empty), Tensor.expand, partial(getattr, torch)
        )
        work = partial(_core.cholesky, library, (self.a, None, None), False, False, "")
        self.factor.fill_(math.nan)
        self.check("caulk", work()[0])
        return work

    def in_place(self, vendor: Vendor, is_lower: bool) -> Work:
        def work() -> None:
            self.factor.copy_(self.a)
            vendor(self, is_lower)

        work()
        self.check("the vendor", (self.factor.mT if is_lower else self.factor).tril())
        return work

    def race(self, seconds: float, vendor: Vendor | None = None) -> Rounds:
        works: dict[str, Work] = {"caulk": self.caulk(), "peer": partial(torch.linalg.cholesky_ex, self.a)}
        if vendor is not None:
            # For some sizes a graph's copy is slower than a kernel that reads and writes as much.
            works |= {
                "copy": partial(self.factor.copy_, self.a),
                "negation": partial(torch.neg, self.a, out=self.factor),
            }
            works |= {"lower": self.in_place(vendor, True), "upper": self.in_place(vendor, False)}
        if self.a.is_cuda:
            works = {name: as_graph(work) for name, work in works.items()}
        return Rounds(works, seconds, queued_calls if self.a.is_cuda else fastest_call)


def cusolver() -> Vendor:
    """It is the copy that PyTorch has loaded."""
    torch.linalg.cholesky(torch.eye(2, device="cuda"))
    mapped = (line.split()[-1] for line in Path("/proc/self/maps").read_text().splitlines())
    library, handle = (
        ctypes.CDLL(next(path for path in mapped if "libcusolver.so" in path)),
        ctypes.c_void_p(),
    )
    if library.cusolverDnCreate(ctypes.byref(handle)) != 0:
        raise RuntimeError("cusolverDnCreate failed")

    def factor(p: Problem, is_lower: bool) -> None:
        potrf = library.cusolverDnSpotrfBatched if p.a.itemsize == 4 else library.cusolverDnDpotrfBatched
        stream, matrices, statuses = map(
            ctypes.c_void_p, (p.stream(), p.pointers.data_ptr(), p.statuses.data_ptr())
        )
        library.cusolverDnSetStream(handle, stream)
        if potrf(handle, int(not is_lower), p.n, matrices, p.n, statuses, p.batch) != 0:
            raise RuntimeError("potrfBatched failed")

    return factor


def openblas(build: Path) -> Vendor:
    loop = ctypes.CDLL(str((build / "bench/liblapack_loop.so").resolve()))

    def factor(p: Problem, is_lower: bool) -> None:
        matrices, triangle = ctypes.c_void_p(p.factor.data_ptr()), ord("L" if is_lower else "U")
        loop.factor_each(matrices, p.n, ctypes.c_int64(p.batch), p.a.itemsize, triangle)

    return factor


def factors(options: Options) -> Iterator[Table]:
    name, vendor = (
        ("cuSOLVER", cusolver()) if options.device == "cuda" else ("OpenBLAS", openblas(options.build))
    )
    header = [cell for kind in TYPES for cell in (f"{kind}, µs", "copies", name, "PyTorch")]
    table = Table(f"factors on the {options.processor}", ["n", "batch", *header])
    for shape in SHAPES[options.device]:
        cells = []
        for dtype in TYPES.values():
            rounds = Problem(options.device, dtype, *shape).race(options.seconds, vendor)
            ours, theirs = rounds["caulk"], min(rounds["lower"], rounds["upper"]) - rounds["copy"]
            copies = ours / min(rounds["copy"], rounds["negation"])
            cells += [f"{ours:.0f}", f"{copies:.2f}", ratio(theirs / ours), ratio(rounds.gain())]
        table.add(*shape, *cells)
    yield table
    if options.device == "cuda":
        table = Table("few factors", ["batch", *(f"n = {n}" for n in FEW_ORDERS)])
        for batch in FEW_BATCHES:
            problems = ([Problem("cuda", dtype, n, batch) for dtype in TYPES.values()] for n in FEW_ORDERS)
            table.add(batch, *(ratios(problem.race(0).gain() for problem in pair) for pair in problems))
        yield table
