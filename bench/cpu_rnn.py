"""LSTM and GRU in fp32 on one thread, beside PyTorch and ONNX Runtime."""

import copy
import itertools
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import onnx
import onnxruntime
import torch
from suites import MODES, SHAPES, Shape, check
from tables import Options, Table, means_and_least, span
from timing import Rounds, Work
from torch import Tensor
from torch_rnn import inputs, one_pass

import caulk.torch

CELLS = ("LSTM", "GRU")
ONNX_GATE_ORDER = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


class Problem:
    """One layer with biases, whose input is as wide as its state."""

    def __init__(self, cell: str, shape: Shape, mode: str) -> None:
        self.cell, self.mode = cell, mode
        self.theirs = getattr(torch.nn, cell)(shape[0], shape[0])
        self.x, self.dy = inputs(shape)

    def make_decay(self) -> None:
        """States fade after the first step, and gradients before the last."""
        self.x.detach()[1:] = 0
        self.dy[:-1] = 0
        for bias in (self.theirs.bias_ih_l0, self.theirs.bias_hh_l0):
            bias.detach().zero_()

    def caulk(self) -> Work:
        return partial(one_pass, caulk.torch.convert(copy.deepcopy(self.theirs)), self.x, self.dy, self.mode)

    def pytorch(self, with_onednn: bool) -> Work:
        def work() -> Sequence[Tensor]:
            torch._C._set_mkldnn_enabled(with_onednn)
            return one_pass(self.theirs, self.x, self.dy, self.mode)

        return work

    def onnx_runtime(self) -> Work:
        """With constant weights, which it packs once, and with input and output bound in advance."""
        steps, batch, hidden = self.x.shape
        order = ONNX_GATE_ORDER[self.cell]
        w, r, *biases = (
            weight.detach().unflatten(0, (len(order), hidden))[order].flatten(0, 1)[None]
            for weight in self.theirs.parameters()
        )
        constants = {"w": w, "r": r, "b": torch.cat(biases, 1)}
        options: dict[str, Any] = {"linear_before_reset": 1} if self.cell == "GRU" else {}
        y = torch.empty(steps, 1, batch, hidden)
        graph = onnx.helper.make_graph(
            [onnx.helper.make_node(self.cell, ["x", *constants], ["y"], hidden_size=hidden, **options)],
            self.cell,
            [onnx.helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, self.x.shape)],
            [onnx.helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, y.shape)],
            [onnx.numpy_helper.from_array(value.numpy(), name) for name, value in constants.items()],
        )
        model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 14)], ir_version=8)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = settings.inter_op_num_threads = 1
        session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
        binding = session.io_binding()
        binding.bind_cpu_input("x", self.x.detach().numpy())
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, tuple(y.shape), y.data_ptr())
        results = [y[:, 0]]

        def work() -> Sequence[Tensor]:
            session.run_with_iobinding(binding)
            return results

        return work

    def check(self, works: dict[str, Work]) -> None:
        expected = one_pass(copy.deepcopy(self.theirs).double(), self.x.double(), self.dy.double(), self.mode)
        for name, work in works.items():
            check(name, work(), expected, 1e-5)


def beside_peers(problem: Problem, seconds: float) -> Rounds:
    paths = {"with": problem.pytorch(True), "without": problem.pytorch(False)}
    works = {"PyTorch": paths["with" if Rounds(paths, 0).gain("without", "with") > 1 else "without"]}
    works["caulk"] = problem.caulk()
    if problem.mode == "inference":
        works["ONNX Runtime"] = problem.onnx_runtime()
    problem.check(works)
    rounds = Rounds(works, seconds)
    torch._C._set_mkldnn_enabled(True)
    return rounds


def against_peers(options: Options) -> Iterator[Table]:
    table = Table("networks on the CPU", ["network", "against", "B = 1", "batched", "least"])
    for cell in CELLS:
        for mode in MODES:
            rounds = {
                shape: beside_peers(Problem(cell, shape, mode), 6 * options.seconds)
                for shape in SHAPES["cpu"]
            }
            for peer in ("PyTorch", "ONNX Runtime") if mode == "inference" else ("PyTorch",):
                groups = (
                    [each.gain(peer) for shape, each in rounds.items() if (shape[1] > 1) == is_batched]
                    for is_batched in (False, True)
                )
                table.add(f"{cell} {mode}", peer, *means_and_least(*groups))
    yield table


def decay(options: Options) -> Iterator[Table]:
    """Some processors are slow on the denormal numbers that fading states pass through."""
    table = Table("decay", ["fading against steady", "caulk", "PyTorch"])
    for mode in MODES:
        gains: dict[str, list[float]] = {"caulk": [], "PyTorch": []}
        for cell, shape in itertools.product(CELLS, SHAPES["cpu"]):
            steady, fading = Problem(cell, shape, mode), Problem(cell, shape, mode)
            fading.make_decay()
            fading.check({"caulk": fading.caulk()})
            pairs = (
                [problem.caulk() for problem in (steady, fading)],
                [problem.pytorch(True) for problem in (steady, fading)],
            )
            for each, pair in zip(gains.values(), pairs, strict=True):
                each.append(
                    Rounds({"steady": pair[0], "fading": pair[1]}, options.seconds).gain("steady", "fading")
                )
        table.add(mode, *map(span, gains.values()))
    yield table
