"""What a second thread gives on the CPU, in fp32 through caulk.torch."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from suites import MODES, SHAPES, check
from tables import Options, Table, means_and_least
from timing import Rounds, Work
from torch_rnn import inputs, one_pass

import caulk.torch


def on_threads(count: int, work: Work) -> Any:
    if torch.get_num_threads() != count:
        torch.set_num_threads(count)
    return work()


def gain(work: Work, options: Options) -> float:
    works = {"peer": partial(on_threads, 1, work), "caulk": partial(on_threads, 2, work)}
    check("the second thread", works["caulk"](), works["peer"](), 1e-5)
    # A virtual machine's two processors can share one core for a second or more.
    return Rounds(works, 10 * options.seconds).gain()


def two(options: Options) -> Iterator[Table]:
    table = Table("threads", ["work", "mean", "least"])
    batched = [shape for shape in SHAPES["cpu"] if shape[1] > 1]
    for mode in MODES:
        kinds = caulk.torch.LSTM, caulk.torch.GRU
        works = (
            partial(one_pass, kind(shape[0], shape[0]), *inputs(shape), mode)
            for kind in kinds
            for shape in batched
        )
        table.add(
            f"Batched LSTMs and GRUs, {mode}", *means_and_least([gain(work, options) for work in works])
        )
    root, (a, b) = torch.randn(512, 64, 64), torch.randn(2, 1024, 1024)
    others: dict[str, Work] = {
        "Cholesky of 512 matrices at n = 64": partial(
            caulk.torch.cholesky_ex, root @ root.mT / 64 + torch.eye(64)
        ),
        "GEMM at 1024 cubed": lambda: [caulk.torch.gemm(a, b)],
    }
    for label, work in others.items():
        table.add(label, *means_and_least([gain(work, options)]))
    yield table
