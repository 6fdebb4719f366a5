"""The work around a factorisation against PyTorch's: alone, and in unmodified programs under `enable()`."""

import argparse
import math
import random
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from cpu_timing import keep_freed_memory
from torch import Tensor

import caulk.torch

Work = Callable[[], object]
ORDERS = (8, 16, 32, 64, 128, 256)
ENTRIES = {"cuda": 1 << 25, "cpu": 1 << 20}  # of a whole batch


def density_by_steps(a: Tensor, residual: Tensor) -> tuple[Tensor, Tensor]:
    factor, status = torch.linalg.cholesky_ex(a)
    whitened = torch.linalg.solve_triangular(factor, residual[..., None], upper=False)
    half = factor.diagonal(0, -2, -1).log().sum(-1)
    return -(whitened.square().sum((-2, -1)) + a.shape[-1] * math.log(math.tau)) / 2 - half, status


PYTORCH = SimpleNamespace(
    gaussian_log_density=density_by_steps,
    cholesky_ex=torch.linalg.cholesky_ex,
    solve_triangular=torch.linalg.solve_triangular,
    cholesky_solve=torch.cholesky_solve,
    cholesky_inverse=torch.cholesky_inverse,
)


def with_gradients(function: Callable[..., Any], *tensors: Tensor) -> object:
    leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    y = function(*leaves)[0]
    return torch.autograd.grad(y, leaves, y.detach())


class Problem:
    def __init__(self, n: int, batch: int, sides: int, **kind: Any) -> None:
        root = torch.randn(min(batch, 64), n, n, **kind)
        some = root @ root.mH / n + torch.eye(n, **kind)
        chosen = torch.arange(batch, device=some.device) % len(some)
        self.a, self.factor = some[chosen], torch.linalg.cholesky(some).mT[chosen].mT
        self.b, self.vectors = torch.randn(batch, n, sides, **kind), torch.randn(batch, n, **kind)

    def jobs(self, library: Any) -> dict[str, Work]:
        return {
            "density and gradients": partial(
                with_gradients, library.gaussian_log_density, self.a, self.vectors
            ),
            "factor": partial(library.cholesky_ex, self.a),
            "factor and gradient": partial(with_gradients, library.cholesky_ex, self.a),
            "triangular, one side": partial(
                library.solve_triangular, self.factor, self.vectors[..., None], upper=False
            ),
            "triangular": partial(library.solve_triangular, self.factor, self.b, upper=False),
            "solve": partial(library.cholesky_solve, self.b, self.factor),
            "inverse": partial(library.cholesky_inverse, self.factor),
        }


class Bench:
    def __init__(self, device: str, dtype: str, seconds: float) -> None:
        self.kind: dict[str, Any] = {"device": device, "dtype": getattr(torch, dtype)}
        self._seconds, self._wait = seconds, getattr(torch, device).synchronize

    def time(self, work: Work, is_enabled: bool = False) -> float:
        """The best call in microseconds, with the host's time and a wait for the device."""
        times: list[float] = []
        with caulk.torch.enable() if is_enabled else nullcontext():
            while len(times) < 2 or sum(times[1:]) < self._seconds:
                start = time.perf_counter()
                work()
                self._wait()
                times.append(time.perf_counter() - start)
        return 1e6 * min(times)

    def table(self, sizes: Iterator[tuple[int, int, int]], is_enabled: bool) -> None:
        gains = defaultdict(list)
        for n, batch, sides in sizes:
            problem, cells = Problem(n, batch, sides, **self.kind), []
            ours = problem.jobs(PYTORCH if is_enabled else caulk.torch)
            for name, theirs in problem.jobs(PYTORCH).items():
                peer = self.time(theirs)
                gains[name].append(peer / self.time(ours[name], is_enabled))
                cells.append(f"{peer:7.0f} {gains[name][-1]:5.2f}x")
            print(f"{n:5} {batch:7} {sides:5}", *cells, f" copy {self.time(problem.a.clone):.0f}", flush=True)
        for name, each in gains.items():
            print(f"{name:24} mean {statistics.geometric_mean(each):.2f}x  least {min(each):.2f}x")

    def copies(self) -> None:
        """The density with its gradients, over a copy of the batch. Both are replayed as graphs."""
        for n in ORDERS:
            problem, times = Problem(n, ENTRIES["cuda"] // n**2, 1, **self.kind), []
            for work in (problem.jobs(caulk.torch)["density and gradients"], problem.a.clone):
                work()
                with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
                    for _ in range(10):
                        work()
                times.append(self.time(graph.replay) / 10)
            print(f"n = {n:3} {times[0]:6.0f} us {times[0] / times[1]:5.2f} copies", flush=True)

    def awkward(self) -> None:
        for name, theirs, ours in awkward_calls(**self.kind):
            peer = self.time(theirs)
            print(f"{name:50} {peer:8.0f} us {peer / self.time(ours):6.2f}x", flush=True)

    def programs(self) -> None:
        for n in (16, 64):
            problem = Problem(n, ENTRIES[self.kind["device"]] // n**2, 1, **self.kind)
            for name, work in (
                ("MultivariateNormal", normal(problem)),
                ("GPyTorch", gaussian_process(problem)),
            ):
                theirs, ours = self.time(work), self.time(work, True)
                print(f"{name:20} n = {n:3} {theirs:8.0f} us {theirs / ours:5.2f}x", flush=True)


def awkward_calls(device: str, dtype: torch.dtype) -> Iterator[tuple[str, Work, Work]]:
    """Each with its name, PyTorch's call and caulk's."""
    large = 4096 if device == "cuda" else 1200
    for n, batch, sides, kind, names in (
        (large, 1, 1, dtype, ["factor", "solve"]),
        (large, 1, large, dtype, ["solve"]),
        (512, 1, 16, dtype, ["solve"]),
        (512, 1, 512, dtype, ["solve"]),
        (32, 256, 1, dtype.to_complex(), ["factor", "solve"]),
        (256, 4, 1, dtype.to_complex(), ["factor", "solve"]),
        (256, 4, 256, dtype.to_complex(), ["solve"]),
        *((n, 32768, 1, dtype, ["factor"]) for n in (5, 6, 7)),
    ):
        problem = Problem(n, batch, sides, device=device, dtype=kind)
        for name in names:
            label = f"{name}, {batch} of {n}, {sides} sides, {kind}"
            yield label, problem.jobs(PYTORCH)[name], problem.jobs(caulk.torch)[name]
    a, b = (
        Problem(256, 1, 1, device=device, dtype=dtype).a[0],
        torch.randn(400, 256, device=device, dtype=dtype),
    )
    yield (
        "400 vectors share a matrix of 256",
        lambda: torch.cholesky_solve(b.mT, torch.linalg.cholesky_ex(a).L),
        partial(caulk.torch.spd_solve, a, b[..., None]),
    )
    products: list[list[tuple[int, ...]]] = [
        [(2048, 2048), (2048, 1)],
        [(1, 2048), (2048, 2048)],
        [(200, 1, 1, 256), (1, 4, 256, 256)],
        [(1024, 64, 64), (1024, 64, 1)],
    ]
    products += [[(2**18 // n**2, n, n), (2**18 // n**2, n, n)] for n in (2, 4, 8, 16, 32, 64)]
    for shapes in products:
        operands = [torch.randn(shape, device=device, dtype=dtype) for shape in shapes]
        yield f"gemm {shapes}", partial(torch.matmul, *operands), partial(caulk.torch.gemm, *operands)


def normal(problem: Problem) -> Work:
    def log_density(a: Tensor, x: Tensor) -> list[Tensor]:
        library: Any = torch.distributions
        return [library.MultivariateNormal(torch.zeros_like(x), a).log_prob(x)]

    return partial(with_gradients, log_density, problem.a, problem.vectors)


def gaussian_process(problem: Problem) -> Work:
    import gpytorch

    y, batch = problem.vectors, problem.vectors.shape[:1]
    x = torch.randn_like(problem.b)
    kernel = gpytorch.kernels.ScaleKernel(
        gpytorch.kernels.RBFKernel(batch_shape=batch), batch_shape=batch
    ).to(y)
    likelihood = gpytorch.likelihoods.GaussianLikelihood(batch_shape=batch).to(y)

    def work() -> object:
        prior = gpytorch.distributions.MultivariateNormal(torch.zeros_like(y), kernel(x))
        return torch.autograd.grad(
            likelihood(prior).log_prob(y).sum(), [*kernel.parameters(), *likelihood.parameters()]
        )

    return work


def drawn(entries: int) -> Iterator[tuple[int, int, int]]:
    """Each size is uniform in its logarithm, as far as the batch fits."""
    generator = random.Random(0)
    for _ in range(40):
        n = round(2 ** generator.uniform(1, 12))
        yield (
            n,
            round(min(10**5, max(entries // n**2, 1)) ** generator.random()),
            round(n ** generator.random()),
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", choices=["sizes", "drawn", "awkward", "programs", "copies"])
    parser.add_argument("--device", choices=ENTRIES, default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--type", choices=["float32", "float64"], default="float32")
    parser.add_argument(
        "--enable", action="store_true", help="call PyTorch's functions under enable(), not caulk's"
    )
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=0.05, help="for each figure")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    keep_freed_memory()

    bench, entries = Bench(options.device, options.type, options.seconds), ENTRIES[options.device]
    tables = {"sizes": ((n, entries // n**2, n) for n in ORDERS), "drawn": drawn(entries)}
    for suite in options.suites:
        if suite not in tables:
            getattr(bench, suite)()
        else:
            print("    n   batch sides  PyTorch's microseconds and caulk's gain, job by job")
            bench.table(tables[suite], options.enable)


if __name__ == "__main__":
    main()
