"""One frame a call at B = 1, on one thread, beside ONNX Runtime. On a GPU it is beside cuDNN, as a graph."""

import ctypes
import io
import statistics
import time
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from suites import check
from tables import Options, Table, ratio
from timing import Rounds, as_graph, queued_calls

import caulk
import caulk.torch

# The cell, I, H and L, after a public model.
NETWORKS = {
    "guitar amplifier": ("LSTM", 1, 16, 1),
    "GTCRN": ("GRU", 8, 16, 1),
    "Silero VAD": ("LSTM", 128, 128, 1),
    "DTLN": ("LSTM", 257, 128, 2),
    "DeepFilterNet": ("GRU", 256, 256, 2),
    "transducer": ("LSTM", 640, 640, 1),
}
WEIGHT_TYPES = {"fp32": 0, "fp16": 2, "bf16": 3}  # As in caulk.h.
Result = tuple[dict[str, float], Any]  # It has microseconds for a frame, and the last frame's output.


def timed(name: str, frames: Any, start: Callable[[], object], step: Callable[[Any], Any]) -> Result:
    """The first round warms the caches."""
    for _ in range(2):
        start()
        began = time.perf_counter()
        for frame in frames:
            y = step(frame)
        taken = time.perf_counter() - began
    return {name: 1e6 * taken / len(frames)}, y


def onnx_session(module: Any, x: Any) -> tuple[Any, dict[str, Any]]:
    import onnxruntime

    names = ["h", "c"][: 2 if module.mode == "LSTM" else 1]
    zeros = [torch.zeros(module.num_layers, 1, module.hidden_size) for _ in names]
    file, settings = io.BytesIO(), onnxruntime.SessionOptions()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        given = torch.from_numpy(x[:1]), tuple(zeros) if len(zeros) == 2 else zeros[0]
        torch.onnx.export(module, given, file, input_names=["x", *names], dynamo=False)  # type: ignore[arg-type]
    settings.intra_op_num_threads = settings.inter_op_num_threads = 1
    states = {name: state.numpy() for name, state in zip(names, zeros, strict=True)}
    return onnxruntime.InferenceSession(file.getvalue(), settings), states


def onnx_run(module: Any, x: Any) -> Callable[[], Result]:
    session, zeros = onnx_session(module, x)
    feed: dict[str, Any] = {}

    def step(frame: Any) -> Any:
        feed["x"] = frame
        if "c" in feed:
            y, feed["h"], feed["c"] = session.run(None, feed)
        else:
            y, feed["h"] = session.run(None, feed)
        return y

    return lambda: timed("onnx", list(x[:, None]), lambda: feed.update(zeros), step)


def onnx_bound(module: Any, x: Any) -> Callable[[], Result]:
    """Two bindings pass the state to each other. The frame stays the same, so nothing is copied."""
    session, zeros = onnx_session(module, x)
    states = [{name: state.copy() for name, state in zeros.items()} for _ in range(2)]
    y, bindings = np.empty((1, 1, module.hidden_size), "float32"), [session.io_binding() for _ in range(2)]
    for turn, binding in enumerate(bindings):
        for name, array in {"x": x[:1], **states[turn]}.items():
            binding.bind_cpu_input(name, array)
        for output, array in zip(session.get_outputs(), [y, *states[1 - turn].values()], strict=True):
            binding.bind_output(output.name, "cpu", 0, np.float32, array.shape, array.ctypes.data)
    turns = [binding._iobinding for binding in bindings] * (len(x) // 2)
    run = session._sess.run_with_iobinding  # This skips its layer of Python.
    keep_alive = partial(id, (y, states, bindings))
    return lambda: (timed("onnx bound", turns, keep_alive, lambda binding: run(binding, None))[0], None)


def from_python(module: Any, x: Any) -> Callable[[], Result]:
    streamer = caulk.Streamer(module)
    return lambda: timed("python", list(x), streamer.reset, streamer.step)


def from_cpp(module: Any, x: Any, weight_type: str, library: ctypes.CDLL) -> Callable[[], Result]:
    flat = torch.nn.utils.parameters_to_vector(module.parameters()).numpy()
    sizes = map(ctypes.c_int64, (module.input_size, module.hidden_size, module.num_layers))
    network = int(module.mode == "GRU"), WEIGHT_TYPES[weight_type], *sizes

    def work() -> Result:
        times, y = np.empty(2), np.empty(module.hidden_size, "float32")
        library.time_frames(*network, flat.ctypes, x.ctypes, ctypes.c_int64(len(x)), times.ctypes, y.ctypes)
        return dict(zip((weight_type, f"{weight_type} read"), times, strict=True)), y

    return work


def on_the_cpu(name: str, library: ctypes.CDLL) -> list[str]:
    cell, *sizes = NETWORKS[name]
    module = getattr(torch.nn, cell)(*sizes)
    frames = 2 * int(np.clip(4e7 / sum(p.numel() for p in module.parameters()), 20, 1000))
    x = torch.randn(frames, 1, sizes[0]).numpy()
    expected = module(torch.from_numpy(x))[0][-1, 0].numpy()
    works = [onnx_run(module, x), onnx_bound(module, x), from_python(module, x)]
    works += [from_cpp(module, x, weight_type, library) for weight_type in WEIGHT_TYPES]
    times, errors = [], {}
    for _ in range(9):
        results = [work() for work in works]
        times.append({key: value for figures, _ in results for key, value in figures.items()})
        for figures, y in results:
            if y is not None:
                errors[next(iter(figures))] = np.linalg.norm(y.ravel() - expected) / np.linalg.norm(expected)
    if not max(errors[key] for key in ("onnx", "python", "fp32")) < 1e-5:
        raise RuntimeError(f"{name} is wrong: {errors}")

    def gain(over: str, under: str) -> float:
        return statistics.median(each[over] / each[under] for each in times)

    def beside(peer: str, own: str) -> list[str]:
        return [f"{statistics.median(each[own] for each in times):.3g}", ratio(gain(peer, own))]

    narrow = (f"{ratio(gain('fp32', kind))}, {errors[kind]:.0e}" for kind in ("fp16", "bf16"))
    network = ", ".join(map(str, NETWORKS[name]))
    return [
        network,
        *beside("onnx", "python"),
        *beside("onnx bound", "fp32"),
        f"{gain('fp32', 'fp32 read'):.2f}",
        *narrow,
    ]


def on_one_core(options: Options) -> Iterator[Table]:
    library = ctypes.CDLL(str((options.build / "bench/libstreaming.so").resolve()))
    header = [
        "after",
        "cell, I, H, L",
        "Python, µs",
        "gain",
        "C++, µs",
        "gain",
        "reads",
        "fp16 weights",
        "bf16 weights",
    ]
    table = Table("streaming", header)
    with torch.no_grad():
        for name in NETWORKS:
            table.add(name, *on_the_cpu(name, library))
    yield table


@torch.no_grad()
def on_a_gpu(dtype: torch.dtype, hidden: int, rows: int, seconds: float) -> str:
    module = torch.nn.LSTM(hidden, hidden, device="cuda", dtype=dtype)
    x, h, c = torch.randn(3, 1, rows, hidden, device="cuda", dtype=dtype)
    streamer, repeats = caulk.Streamer(module, batch=rows), 20
    streamer.state = h, c
    check("the streamer", [streamer.step(x[0]).float()], module(x, (h, c))[0].float(), 1e-2)
    works = {
        "peer": as_graph(lambda: module(x, (h, c)), repeats),
        "caulk": as_graph(lambda: streamer.step(x[0]), repeats),
    }
    rounds = Rounds(works, seconds, queued_calls)
    return f"{rounds['caulk'] / repeats:.1f}, {ratio(rounds.gain())}"


def as_graphs(options: Options) -> Iterator[Table]:
    shapes = (128, 1), (128, 256), (512, 1), (512, 32), (512, 256), (1024, 256)
    table = Table("streaming on the GPU", ["H, B", *(f"{hidden}, {rows}" for hidden, rows in shapes)])
    for name, dtype in (("fp16", torch.float16), ("TF32", torch.float32)):
        table.add(name, *(on_a_gpu(dtype, *shape, options.seconds) for shape in shapes))
    yield table
