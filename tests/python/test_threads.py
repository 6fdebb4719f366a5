"""Each binding works on as many threads as its framework is set to, and on the framework's own."""

import json
import os
import subprocess
import sys

import pytest
import torch

import caulk.torch
from caulk._sites import threads_from_environment

# Prints how many threads were started by `work`, and how many did a fair part of it.
PROBE = """
import json, pathlib

def nanoseconds():
    tasks = pathlib.Path("/proc/self/task").iterdir()
    return {task.name: int((task / "schedstat").read_text().split()[0]) for task in tasks}

def probe(work):
    before = nanoseconds()
    for _ in range(20):
        assert float(work().min()) == 600
    spent = {task: total - before.get(task, 0) for task, total in nanoseconds().items()}
    busy = sum(each > sum(spent.values()) / 10 for each in spent.values())
    print(json.dumps({"started": len(spent.keys() - before.keys()), "busy": busy}))
"""


def probe(code, **environment):
    if not os.path.exists("/proc/self/schedstat"):
        pytest.skip("needs the time of each thread")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "", "JAX_PLATFORMS": "cpu"} | environment
    output = subprocess.check_output([sys.executable, "-c", PROBE + code], env=environment, timeout=120)
    return [json.loads(line) for line in output.splitlines()]


def test_torch_lends_its_threads():
    code = """
import torch, caulk.torch
a = torch.ones(600, 600)
for threads in (1, 2):
    torch.set_num_threads(threads)
    a + a
    probe(lambda: caulk.torch.gemm(a, a).numpy())
"""
    one, two = probe(code, OMP_NUM_THREADS="1", OMP_WAIT_POLICY="passive")
    assert one == {"started": 0, "busy": 1}
    assert two == {"started": 0, "busy": 2}


def test_numpy_follows_the_environment():
    code = """
import numpy, caulk
a = numpy.ones((600, 600), "float32")
probe(lambda: caulk.gemm(a, a))
"""
    assert probe(code, OMP_NUM_THREADS="1") == [{"started": 0, "busy": 1}]
    assert probe(code, OMP_NUM_THREADS="3")[0]["started"] == 2


def test_jax_lends_its_threads():
    pytest.importorskip("jax")
    code = """
import jax, numpy, caulk.jax
a = jax.numpy.ones((600, 600))
lowered = jax.jit(caulk.jax.gemm).lower(a, a)
assert "threads = 2" in lowered.as_text()
product = lowered.compile()
probe(lambda: numpy.asarray(product(a, a)))
"""
    (two,) = probe(code, NPROC="2", JAX_NUM_CPU_DEVICES="1")
    assert two["started"] == 0
    assert two["busy"] >= 2


@pytest.mark.parametrize(("text", "count"), [("5", 5), ("3,1", 3), ("99999", 1024), ("0", 0), ("many", 0)])
def test_a_variable_that_holds_no_count_is_ignored(monkeypatch, text, count):
    monkeypatch.setenv("THREADS", text)
    assert threads_from_environment("UNSET_THREADS", "THREADS") == (count or len(os.sched_getaffinity(0)))


def test_the_count_may_change_between_forward_and_backward():
    lstm, x = caulk.torch.LSTM(64, 64), torch.randn(10, 40, 64)
    gradients, given = [], torch.get_num_threads()
    try:
        for forward, backward in [(1, 1), (1, 3), (3, 2)]:
            torch.set_num_threads(forward)
            y = lstm(x)[0]
            torch.set_num_threads(backward)
            gradients.append(torch.autograd.grad(y, list(lstm.parameters()), x))
    finally:
        torch.set_num_threads(given)
    torch.testing.assert_close(gradients[1:], gradients[:1] * 2, rtol=1e-4, atol=1e-3)
