"""LSTM and GRU in fp32 on one thread, beside PyTorch and ONNX Runtime. docs/performance.md has the method."""

import argparse
import copy
import json
import statistics
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import onnx
import onnxruntime
import torch
from cpu_timing import Rounds, Work, keep_freed_memory, show
from suites import MODES, ONE_STEP, SHAPES, Row, Shape
from torch import Tensor

import caulk.torch

CELLS = ("LSTM", "GRU")
ONNX_GATE_ORDER = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


class Problem:
    """One layer with biases, whose input is as wide as its state."""

    def __init__(self, cell: str, shape: Shape, mode: str) -> None:
        hidden, batch, steps = shape
        self.cell, self.mode = cell, mode
        self.theirs = getattr(torch.nn, cell)(hidden, hidden)
        self.x, self.dy = torch.randn(2, steps, batch, hidden)

    def make_decay(self) -> None:
        """States fade after the first step, and gradients before the last."""
        self.x[1:] = 0
        self.dy[:-1] = 0
        for bias in (self.theirs.bias_ih_l0, self.theirs.bias_hh_l0):
            bias.detach().zero_()

    def _run(self, module: torch.nn.Module, x: Tensor, dy: Tensor) -> Sequence[Tensor]:
        """y, and in training every gradient."""
        if self.mode == "inference":
            with torch.inference_mode():
                return [module(x)[0]]
        x = x.detach().requires_grad_()
        y = module(x)[0]
        return [y.detach(), *torch.autograd.grad(y, [x, *module.parameters()], dy)]

    def caulk(self, variant: str | None) -> Work:
        module = caulk.torch.convert(copy.deepcopy(self.theirs), variant=variant)
        return partial(self._run, module, self.x, self.dy)

    def streamer(self) -> Work:
        streamer, x = caulk.Streamer(self.theirs, batch=self.x.shape[1]), self.x

        def work() -> Sequence[Tensor]:
            streamer.reset()
            return [streamer.run(x)]

        return work

    def pytorch(self, with_onednn: bool) -> Work:
        def work() -> Sequence[Tensor]:
            torch._C._set_mkldnn_enabled(with_onednn)
            return self._run(self.theirs, self.x, self.dy)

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
        binding.bind_cpu_input("x", self.x.numpy())
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, tuple(y.shape), y.data_ptr())
        results = [y[:, 0]]

        def work() -> Sequence[Tensor]:
            session.run_with_iobinding(binding)
            return results

        return work

    def check(self, works: dict[str, Work]) -> None:
        expected = self._run(copy.deepcopy(self.theirs).double(), self.x.double(), self.dy.double())
        for name, work in works.items():
            for got, exact in zip(work(), expected, strict=True):
                if not (got - exact).norm() <= 1e-5 * exact.norm() + 1e-30:  # some fade out of fp32
                    raise RuntimeError(f"{name} is wrong by {(got - exact).norm() / exact.norm():.1e}")


def beside_peers(cell: str, shape: Shape, mode: str, options: argparse.Namespace) -> Row:
    problem = Problem(cell, shape, mode)
    works = {"torch": problem.pytorch(True), "caulk": problem.caulk(variant=options.variant)}
    if mode == "inference":
        works["caulk"] = problem.streamer() if options.streamer else works["caulk"]
        works["onnx"] = problem.onnx_runtime()
    without_onednn = problem.pytorch(False)
    if Rounds({"with": works["torch"], "without": without_onednn}, 0).ratio("with", "without") > 1:
        works["torch"] = without_onednn
    problem.check(works)
    rounds = Rounds(works, options.seconds)
    speedups = {f"x {peer}": rounds.ratio(peer, "caulk") for peer in works if peer != "caulk"}
    faster = {"x faster peer": min(speedups.values())} if len(speedups) > 1 else {}
    return rounds.microseconds(*sorted(works)) | speedups | faster


def with_decay(cell: str, shape: Shape, mode: str, options: argparse.Namespace) -> Row:
    steady, decaying = Problem(cell, shape, mode), Problem(cell, shape, mode)
    decaying.make_decay()
    works = {"caulk": steady.caulk(variant=options.variant), "torch": steady.pytorch(True)}
    faded = {"caulk decay": decaying.caulk(variant=options.variant), "torch decay": decaying.pytorch(True)}
    decaying.check(faded)
    rounds = Rounds(works | faded, options.seconds)
    return rounds.microseconds(*works) | {
        f"x {name} slowdown": rounds.ratio(f"{name} decay", name) for name in works
    }


SUITES = {"peers": beside_peers, "decay": with_decay}


def show_means(label: str, rows: dict[Shape, Row]) -> None:
    groups = {
        "B = 1": [row for shape, row in rows.items() if shape[1] == 1 and shape != ONE_STEP],
        "batched": [row for shape, row in rows.items() if shape[1] > 1],
    }
    groups["all"] = groups["B = 1"] + groups["batched"]
    for name, group in groups.items():
        if group:
            ratios = [key for key in group[0] if key.startswith("x ")]
            show(
                f"{label} mean, {name}",
                {key: statistics.geometric_mean(r[key] for r in group) for key in ratios},
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--suite", choices=SUITES, default="peers")
    parser.add_argument("--cell", choices=CELLS, nargs="+", default=CELLS)
    parser.add_argument("--mode", choices=MODES, nargs="+", default=MODES)
    parser.add_argument("--shape", type=int, nargs=3, action="append", metavar=("H", "B", "T"))
    parser.add_argument("--variant", help="of caulk's kernels")
    parser.add_argument(
        "--streamer", action="store_true", help="infer by Streamer.run in place of the module"
    )
    parser.add_argument("--seconds", type=float, default=1.5, help="to spend on each row")
    parser.add_argument("--json", type=Path, help="a file for the results")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    keep_freed_memory()
    measure = partial(SUITES[options.suite], options=options)

    results: list[dict[str, object]] = []
    print(f"PyTorch {torch.__version__}, ONNX Runtime {onnxruntime.__version__}; H, B, T; microseconds")
    for cell in options.cell:
        for mode in options.mode:
            rows: dict[Shape, Row] = {}
            for shape in map(tuple, options.shape or (ONE_STEP, *SHAPES["cpu"])):
                rows[shape] = measure(cell, shape, mode)
                show(f"{cell} {mode} {shape}", rows[shape])
                results.append({"cell": cell, "mode": mode, "shape": shape, **rows[shape]})
            show_means(f"{cell} {mode}", rows)
    if options.json:
        options.json.write_text(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
