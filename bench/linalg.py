"""The work around a factorisation against PyTorch's, called eagerly: alone, and under `enable()`."""

import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from statistics import geometric_mean
from types import SimpleNamespace
from typing import Any

import torch
from suites import check
from tables import Options, Table, ratio, ratios, span
from timing import Rounds, Work, as_graph, queued_calls
from torch import Tensor
from torch_rnn import under_enable

import caulk.torch

TYPES = torch.float32, torch.float64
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
            "factor": lambda: library.cholesky_ex(self.a)[0],
            "factor and gradient": partial(with_gradients, library.cholesky_ex, self.a),
            "triangular, one column": partial(
                library.solve_triangular, self.factor, self.vectors[..., None], upper=False
            ),
            "triangular": partial(library.solve_triangular, self.factor, self.b, upper=False),
            "solve, one column": partial(library.cholesky_solve, self.vectors[..., None], self.factor),
            "solve": partial(library.cholesky_solve, self.b, self.factor),
            "inverse": partial(library.cholesky_inverse, self.factor),
        }


def gain(name: str, theirs: Work, ours: Work, seconds: float) -> float:
    got, expected = ([result] if isinstance(result, Tensor) else result for result in (ours(), theirs()))
    check(name, got, expected, 1000 * torch.finfo(expected[0].dtype).eps)
    return Rounds({"peer": theirs, "caulk": ours}, seconds).gain()


def gains(problem: Problem, seconds: float, *names: str) -> dict[str, float]:
    """They are for the jobs that are named, or else for all."""
    theirs, ours = problem.jobs(PYTORCH), problem.jobs(caulk.torch)
    return {name: gain(name, theirs[name], ours[name], seconds) for name in names or theirs}


def queued_gain(problem: Problem, seconds: float) -> float:
    """It is that of the density with its gradients, when the host may run ahead of the GPU."""
    sides = {"peer": PYTORCH, "caulk": caulk.torch}
    works = {name: problem.jobs(library)["density and gradients"] for name, library in sides.items()}
    return Rounds(works, seconds, queued_calls).gain()


def copies(problem: Problem, seconds: float) -> float:
    """It is the density with its gradients over a copy of the batch, both replayed as graphs."""
    works = {"density": problem.jobs(caulk.torch)["density and gradients"], "copy": problem.a.clone}
    graphs = {name: as_graph(work, 10) for name, work in works.items()}
    return Rounds(graphs, seconds, queued_calls).gain("density", "copy")


def sizes(options: Options) -> Iterator[Table]:
    jobs = [job for job in Problem(1, 1, 1).jobs(PYTORCH) if job != "factor"]  # cholesky.py has that one.
    is_gpu = options.device == "cuda"
    columns = jobs + ["density, queued"] * is_gpu
    table = Table(
        f"jobs on the {options.processor}", ["n", "batch", *columns, *["density, in copies"] * is_gpu]
    )
    rows = []
    for n in ORDERS:
        batch = ENTRIES[options.device] // n**2
        problems = [Problem(n, batch, n, device=options.device, dtype=dtype) for dtype in TYPES]
        rows.append([gains(problem, options.seconds, *jobs) for problem in problems])
        for problem, found in zip(problems, rows[-1], strict=True) if is_gpu else ():
            found["density, queued"] = queued_gain(problem, options.seconds)
        extra = [", ".join(f"{copies(problem, 0):.1f}" for problem in problems)] if is_gpu else []
        table.add(n, batch, *(ratios(each[job] for each in rows[-1]) for job in columns), *extra)
    means = (ratios(geometric_mean(row[kind][job] for row in rows) for kind in range(2)) for job in columns)
    table.add("mean", "", *means, *[""] * is_gpu)
    yield table


def awkward_gains(device: str, dtype: torch.dtype, seconds: float) -> Iterator[tuple[str, list[float]]]:
    large, complex_type = 4096 if device == "cuda" else 1200, dtype.to_complex()
    cases = {
        "Factoring one large matrix": ("factor", dtype, [(large, 1, 1)]),
        "Solving with it for one column": ("solve", dtype, [(large, 1, 1)]),
        "Solving with it for n columns": ("solve", dtype, [(large, 1, large)]),
        "Solving with one of n = 512, for 16 and 512 columns": (
            "solve",
            dtype,
            [(512, 1, 16), (512, 1, 512)],
        ),
        "Complex factors, n = 32 and 256": ("factor", complex_type, [(32, 256, 1), (256, 4, 1)]),
        "Complex solves with the same": ("solve", complex_type, [(32, 256, 1), (256, 4, 1), (256, 4, 256)]),
        "Factoring 32768 matrices, n = 5 to 7": ("factor", dtype, [(n, 32768, 1) for n in (5, 6, 7)]),
    }
    for label, (job, kind, shapes) in cases.items():
        yield (
            label,
            [gains(Problem(*shape, device=device, dtype=kind), seconds, job)[job] for shape in shapes],
        )

    a, b = (
        Problem(256, 1, 1, device=device, dtype=dtype).a[0],
        torch.randn(400, 256, device=device, dtype=dtype),
    )
    wide, shared = (
        lambda: torch.cholesky_solve(b.mT, torch.linalg.cholesky_ex(a).L).mT,
        lambda: caulk.torch.spd_solve(a, b[..., None])[0][..., 0],
    )
    yield (
        "400 vectors that share a matrix, against one wide solve",
        [gain("spd_solve", wide, shared, seconds)],
    )

    products: dict[str, list[list[tuple[int, ...]]]] = {
        "`gemm` of a matrix of 2048 and a vector, either way round": [
            [(2048, 2048), (2048, 1)],
            [(1, 2048), (2048, 2048)],
        ],
        "`gemm` of [200, 1, 1, 256] by [1, 4, 256, 256]": [[(200, 1, 1, 256), (1, 4, 256, 256)]],
        "`gemm` of 1024 matrices of 64 and their vectors": [[(1024, 64, 64), (1024, 64, 1)]],
        "`gemm` of batches, n = 2 to 64": [[(2**18 // n**2, n, n)] * 2 for n in (2, 4, 8, 16, 32, 64)],
    }
    for label, pairs in products.items():
        operands = ([torch.randn(shape, device=device, dtype=dtype) for shape in pair] for pair in pairs)
        yield (
            label,
            [
                gain(label, partial(torch.matmul, *each), partial(caulk.torch.gemm, *each), seconds)
                for each in operands
            ],
        )


def awkward(options: Options) -> Iterator[Table]:
    table = Table("awkward", ["case", *(f"{options.processor}, {name}" for name in ("fp32", "fp64"))])
    for both in zip(*(awkward_gains(options.device, dtype, options.seconds) for dtype in TYPES), strict=True):
        table.add(both[0][0], *(span(each) if len(each) > 1 else ratio(each[0]) for _, each in both))
    yield table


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


def drawn_problems(device: str) -> Iterator[Problem]:
    """Each size is uniform in its logarithm, as far as the batch fits."""
    generator = random.Random(0)
    for _ in range(40):
        n = round(2 ** generator.uniform(1, 12))
        batch = round(min(10**5, max(ENTRIES[device] // n**2, 1)) ** generator.random())
        yield Problem(n, batch, round(n ** generator.random()), device=device, dtype=torch.float32)


def drawn(options: Options) -> Iterator[Table]:
    jobs = defaultdict(list)
    for problem in drawn_problems(options.device):
        found = gains(problem, 0)
        print(*problem.b.shape, ratios(found.values()), flush=True)
        for job, each in found.items():
            jobs[job].append(each)
    table = Table("drawn", ["mean, and least", *jobs])
    table.add(options.processor, *(ratios((geometric_mean(each), min(each))) for each in jobs.values()))
    yield table


def enable(options: Options) -> Iterator[Table]:
    problems = drawn_problems(options.device)
    works = (
        problem.jobs(PYTORCH)[job]
        for problem in problems
        for job in ("factor", "triangular", "solve", "inverse")
    )
    yield under_enable("Factors, solves and inverses", works, replace(options, seconds=0))

    table = Table("libraries", ["with its gradient, n = 16 and 64", options.processor])
    batches = [Problem(n, ENTRIES[options.device] // n**2, 1, device=options.device) for n in (16, 64)]
    for name, make in (
        ("`MultivariateNormal.log_prob`", normal),
        ("GPyTorch's batched likelihood", gaussian_process),
    ):
        sides = ({"peer": work, "caulk": work} for work in map(make, batches))
        table.add(
            name,
            ratios(
                Rounds(each, 4 * options.seconds, settings={"caulk": caulk.torch.enable}).gain()
                for each in sides
            ),
        )
    yield table
