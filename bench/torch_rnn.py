"""caulk.torch's networks beside torch.nn's, called eagerly: what a user gets, with the host's time."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from statistics import median
from typing import Any

import torch
from suites import MODES, SHAPES, Shape, check
from tables import Options, Table, means_and_least, ratios, span
from timing import Rounds, Work, queued_calls
from torch import Tensor, nn

import caulk.torch
from caulk._switch import TALLY

TYPES = {"fp16": torch.float16, "bf16": torch.bfloat16, "fp32": torch.float32}
# The sizes I, H and L, whether it has both directions, and then T and B.
TINY_NETWORKS = {
    "LSTM(32, 32), T = 2, B = 1": (32, 32, 1, False, 2, 1),
    "The same with three layers, both ways": (32, 32, 3, True, 2, 1),
    "LSTM(8, 50, 2), T = 60, B = 32": (8, 50, 2, False, 60, 32),
    "LSTM(512, 512), T = 1, B = 256": (512, 512, 1, False, 1, 256),
}
# These lie on both sides of what enable() takes.
SHAPES_TO_ENABLE = {
    "cpu": [
        *[(32, 1, 2), (32, 32, 50), (128, 1, 1), (128, 4, 4), (128, 1, 200), (128, 16, 50), (128, 128, 20)],
        *[(256, 1, 1), (256, 8, 1), (256, 1, 100), (256, 8, 32), (256, 64, 20), (512, 4, 2), (512, 16, 16)],
        *[(512, 128, 4), (1024, 1, 256), (1024, 64, 4)],
    ],
    "cuda": [(32, 1, 2), (128, 32, 100), (512, 256, 1), (512, 512, 100), (1024, 128, 25), (1024, 1024, 25)],
}


def one_pass(module: nn.Module, x: Tensor, dy: Tensor, mode: str) -> Sequence[Tensor]:
    """It gives y, and in training then the gradients of x and of every parameter."""
    with torch.set_grad_enabled(mode == "training"):
        y = module(x)[0]
    return (
        [y] if mode == "inference" else [y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], dy)]
    )


def inputs(shape: Shape, **kind: Any) -> tuple[Tensor, Tensor]:
    """They are x and dy, for a network whose input is as wide as its state."""
    hidden, batch, steps = shape
    x, dy = torch.randn(2, steps, batch, hidden, **kind)
    return x.requires_grad_(), dy


def eager(options: Options) -> Iterator[Table]:
    def gain(dtype: torch.dtype, shape: Shape, mode: str) -> float:
        theirs = nn.LSTM(shape[0], shape[0], device="cuda", dtype=dtype)
        ours = caulk.torch.LSTM(shape[0], shape[0], device="cuda", dtype=dtype)
        ours.load_state_dict(theirs.state_dict())
        x, dy = inputs(shape, device="cuda", dtype=dtype)
        expected = one_pass(copy.deepcopy(theirs).double(), x.double(), dy.double(), mode)[:2]
        works = {
            name: partial(one_pass, module, x, dy, mode)
            for name, module in (("caulk", ours), ("peer", theirs))
        }
        for name, work in works.items():
            check(f"{name} at {shape}", work()[:2], expected, max(8 * torch.finfo(dtype).eps, 4e-3))
        return Rounds(works, options.seconds, queued_calls).gain()

    table = Table("frameworks", ["against", *MODES, "least"])
    for name, dtype in TYPES.items():
        gains = ([gain(dtype, shape, mode) for shape in SHAPES["cuda"]] for mode in MODES)
        table.add(f"`torch.nn.LSTM` called eagerly, {name}", *means_and_least(*gains))
    yield table


def memory(_options: Options) -> Iterator[Table]:
    def peak(module: nn.Module, x: Tensor, dy: Tensor) -> int:
        one_pass(module, x, dy, "training")
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.autograd.grad(module(x)[0], [x, *module.parameters()], dy)
        return torch.cuda.max_memory_allocated() - before

    table = Table("memory", ["type", '`memory="fast"`', '`memory="lean"`'])
    for name in ("fp16", "fp32"):
        kind: dict[str, Any] = {"device": "cuda", "dtype": TYPES[name]}
        shares: dict[Any, list[float]] = {"fast": [], "lean": []}
        for shape in SHAPES["cuda"]:
            given = inputs(shape, **kind)
            theirs = peak(nn.LSTM(shape[0], shape[0], **kind), *given)
            for mode, each in shares.items():
                each.append(peak(caulk.torch.LSTM(shape[0], shape[0], memory=mode, **kind), *given) / theirs)
        table.add(
            name, *(f"{median(each):.0%} ({min(each):.0%} to {max(each):.0%})" for each in shares.values())
        )
    yield table


def footprint(_options: Options) -> Iterator[Table]:
    """Nothing else may use the GPU meanwhile."""

    def outside_the_pool() -> int:
        torch.cuda.synchronize()
        free, total = torch.cuda.mem_get_info()
        return total - free - torch.cuda.memory_reserved()

    # These are made on the host, so that PyTorch loads no kernel of its own.
    matrices, x = torch.eye(8).repeat(2, 1, 1).cuda(), torch.ones(20, 8, 256).half().cuda()
    lstm = caulk.torch.LSTM(256, 256).half().cuda()
    steps: dict[str, Work] = {
        "Then caulk's context, and a first Cholesky": lambda: caulk.torch.cholesky_ex(matrices),
        "Then cuBLASLt's handle, and training a first LSTM": lambda: torch.autograd.grad(
            lstm(x)[0], list(lstm.parameters()), x
        ),
        "Then `warm_up()`: all of caulk's kernels, and cuBLASLt's for each type": caulk.torch.warm_up,
    }
    table, taken = Table("footprint", ["device memory outside PyTorch's pool", "MiB"]), outside_the_pool()
    table.add("The driver's own context, which caulk shares with the framework", taken >> 20)
    for name, step in steps.items():
        step()
        before, taken = taken, outside_the_pool()
        table.add(name, f"{(taken - before) >> 20:+}")
    yield table


def host(options: Options) -> Iterator[Table]:
    """These calls are so small that on a GPU the host's time is all of theirs."""
    table = Table("host", ["call", f"{options.processor}, µs", f"{options.processor} gain"])

    def compare(label: str, *pairs: Sequence[Work]) -> None:
        """Each pair has caulk's work and then PyTorch's."""
        found = []
        for ours, theirs in pairs:
            check(label, ours(), theirs(), 4e-3)
            found.append(Rounds({"caulk": ours, "peer": theirs}, 4 * options.seconds, queued_calls))
        times = ", ".join(f"{rounds['caulk']:.0f}" for rounds in found)
        table.add(label, times, ratios(rounds.gain() for rounds in found))

    for label, (width, hidden, layers, both_ways, steps, rows) in TINY_NETWORKS.items():
        theirs = nn.LSTM(width, hidden, layers, bidirectional=both_ways, device=options.device)
        ours = caulk.torch.convert(copy.deepcopy(theirs))
        x = torch.randn(steps, rows, width, device=options.device, requires_grad=True)
        torch.testing.assert_close(ours(x), theirs(x), atol=2e-3, rtol=0)
        dy = torch.randn_like(theirs(x)[0])
        compare(label, *([partial(one_pass, side, x, dy, mode) for side in (ours, theirs)] for mode in MODES))
    linear, x = nn.Linear(32, 32, device=options.device), inputs((32, 1, 2), device=options.device)[0]
    floor = {"floor": lambda: torch.autograd.grad(linear(x), [x, *linear.parameters()], x)}
    rounds = Rounds(floor, 4 * options.seconds, queued_calls)
    table.add("PyTorch's own `nn.Linear(32, 32)`, training, as a floor", f"{rounds['floor']:.0f}", "")
    a = torch.randn(4, 8, 8, device=options.device)
    a = a @ a.mT + torch.eye(8, device=options.device)
    compare(
        "`gemm`, and then `cholesky_ex`, of four 8 x 8 matrices",
        (partial(caulk.torch.gemm, a, a), partial(torch.matmul, a, a)),
        (partial(caulk.torch.cholesky_ex, a), partial(torch.linalg.cholesky_ex, a)),
    )
    yield table


def is_taken(work: Work) -> bool:
    """It asks the tally that `python -m caulk --report` prints."""
    TALLY._calls.clear()
    TALLY.is_on = True
    with caulk.torch.enable():
        work()
    TALLY.is_on = False
    return any(reason is None for _, reason in TALLY._calls)


def under_enable(label: str, works: Iterator[Work], options: Options) -> Table:
    gains: dict[bool, list[float]] = {True: [], False: []}
    for work in works:
        rounds = Rounds(
            {"peer": work, "caulk": work}, options.seconds, settings={"caulk": caulk.torch.enable}
        )
        gains[is_taken(work)].append(rounds.gain())
    table = Table("enable", ["calls", "taken", "left to PyTorch"])
    table.add(f"{label} on the {options.processor}", *map(span, gains.values()))
    return table


def enable(options: Options) -> Iterator[Table]:
    def works() -> Iterator[Work]:
        for kind, shape, mode in itertools.product(
            (nn.LSTM, nn.GRU), SHAPES_TO_ENABLE[options.device], MODES
        ):
            module = kind(shape[0], shape[0], device=options.device)
            yield partial(one_pass, module, *inputs(shape, device=options.device), mode)
        dtype = torch.bfloat16 if options.device == "cpu" else torch.float64
        tiny = nn.LSTM(32, 32, device=options.device, dtype=dtype)
        yield partial(one_pass, tiny, *inputs((32, 1, 2), device=options.device, dtype=dtype), "inference")

    yield under_enable("Networks", works(), options)
