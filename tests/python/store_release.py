"""Stores a small file of each format that users keep, with the results that it gives.

Run it with a release's package on the path, and give it that release's build folder and `releases/<commit>`.
test_releases.py opens what it wrote with today's library.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

import caulk.torch

SIZES = (3, 5, 2)  # input, hidden, layers
JAX_TARGETS = "caulk_rnn", "caulk_rnn_backward", "caulk_gemm", "caulk_cholesky", "caulk_cholesky_solve"
SUPPRESSIONS = """version: 1
growth: shapes::plan       # a comment
use-after-destroy: libold.so*
vendor-allocation: cusolverDnCreate
"""


def wave(*shape):
    """The same numbers wherever it runs."""
    return np.sin(np.arange(np.prod(shape), dtype="float64")).reshape(shape).astype("float32")


def torch_input(steps=4):
    return torch.from_numpy(wave(steps, 2, 3)), torch.tensor([steps, 2])


def jax_inputs():
    """So many steps and terms that a later release may want more workspace than the program has."""
    return wave(20, 1500, 3), np.full(20, 1400, "int32"), wave(3, 2000)


class Model(torch.nn.Module):
    """It has every operator."""

    def __init__(self):
        super().__init__()
        self.lstm = caulk.torch.LSTM(*SIZES, bidirectional=True, proj_size=2, memory="lean")

    def forward(self, x, lengths):
        y = self.lstm(x, lengths=lengths)[0]
        gram = caulk.torch.gemm(y, y.mT, alpha=0.5, activation="tanh") + 3 * torch.eye(2)
        return caulk.torch.cholesky_solve(caulk.torch.spd_solve(gram, y)[0], caulk.torch.cholesky_ex(gram).L)


def modules():
    return torch.nn.ModuleList(
        [Model().lstm, caulk.torch.GRU(*SIZES, max_scratch_bytes=1 << 20), caulk.torch.RNN(*SIZES, "relu")]
    )


def run_modules(all_three):
    x, lengths = torch_input()
    return torch.cat([module(x, lengths=lengths)[0] for module in all_three], -1).detach().numpy()


def run_flat(weights):
    import caulk.jax

    return np.asarray(caulk.jax.lstm(wave(2, 4, 3), None, None, weights, None, *SIZES, 0, True)[0])


def flat_layouts(native):
    """The same bidirectional LSTM in each layout of the C interface."""
    library = ctypes.CDLL(caulk._core.__file__)
    desc = np.zeros(13, "int64")
    desc[[0, 2, 3, 4, 6]] = 104, 2 << 32, *SIZES  # struct_size, direction, and the sizes
    context_desc, context = np.array([40, 0, 0, 0, 0], "int64"), ctypes.c_void_p()
    layouts = np.zeros((3, native.size), "float32")
    assert library.caulk_context_create(context_desc.ctypes, ctypes.byref(context)) == 0
    for layout, to in enumerate(layouts):
        size = ctypes.c_int64(native.nbytes)
        assert (
            library.caulk_rnn_flat_convert(
                context, desc.ctypes, 0, native.ctypes, layout, to.ctypes, size, None
            )
            == 0
        )
    library.caulk_context_destroy(context)
    return layouts


def store_torch(folder):
    torch.manual_seed(0)
    all_three, model = modules(), Model()
    torch.save(all_three, folder / "modules.pt")
    torch.save(all_three.state_dict(), folder / "state_dict.pt")
    steps = torch.export.Dim("T", min=2)
    program = torch.export.export(model, torch_input(), dynamic_shapes=({0: steps}, None))
    for node in program.graph.nodes:  # These name the folders of whoever stores it.
        node.meta.pop("stack_trace", None)
    torch.export.save(program, folder / "program.pt2")
    y = model(*torch_input(6))
    (gradient,) = torch.autograd.grad(y.sum(), model.lstm.weight_hh_l0)
    return {
        "modules": run_modules(all_three),
        "torch": y.detach().numpy(),
        "torch_gradient": gradient.numpy(),
    }


def store_jax(folder):
    import jax

    import caulk.jax

    jax.config.update("jax_default_matmul_precision", "highest")
    jax.config.update("jax_traceback_in_locations_limit", 0)
    weights = np.asarray(caulk.jax.init_lstm_weight(jax.random.key(0), *SIZES, True))

    @jax.jit
    def program(weights, x, lengths, a):
        def loss(weights):
            return caulk.jax.lstm(x, None, None, weights, lengths, *SIZES, 0, True)[0].mean()

        gram = caulk.jax.gemm(a, a.T, alpha=1e-3) + jax.numpy.eye(3)
        solved = caulk.jax.cho_solve((caulk.jax.cholesky(gram), True), a[:, :2])
        return jax.numpy.concatenate([jax.grad(loss)(weights), solved.ravel()])

    checks = [jax.export.DisabledSafetyCheck.custom_call(target) for target in JAX_TARGETS]
    for platform in ("cpu", "cuda"):
        exported = jax.export.export(program, platforms=[platform], disabled_checks=checks)(
            weights, *jax_inputs()
        )
        (folder / f"program.{platform}.jax").write_bytes(exported.serialize())
    return {
        "flat": flat_layouts(weights),
        "flat_y": run_flat(weights),
        "jax": np.asarray(program(weights, *jax_inputs())),
    }


def fields_of(value, path=""):
    """Each path through a JSON value's objects."""
    if isinstance(value, list):
        return {field for item in value for field in fields_of(item, path)}
    items = value.items() if isinstance(value, dict) else ()
    return {path} | {field for key, item in items for field in fields_of(item, f"{path}/{key}")}


def audit(build, folder):
    """The report on a program that leaks, under the suppressions in the folder."""
    with tempfile.NamedTemporaryFile() as report:
        options = "--suppressions", "suppressions.txt", "--json", report.name
        words = [build / "tools/bin/caulk", "audit", *options, "--", build / "tests/audit/inlined"]
        subprocess.run(words, cwd=folder, check=True)
        return json.load(report)


if __name__ == "__main__":
    build, folder = (Path(word).resolve() for word in sys.argv[1:])
    folder.mkdir(parents=True)
    np.savez(folder / "results.npz", **store_torch(folder), **store_jax(folder))
    (folder / "suppressions.txt").write_text(SUPPRESSIONS)
    (folder / "report_fields.txt").write_text("\n".join(sorted(fields_of(audit(build, folder)))) + "\n")
