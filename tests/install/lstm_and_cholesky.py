"""A new user's first program. It checks caulk against NumPy, and prints what the process has loaded."""

from pathlib import Path

import numpy as np

import caulk

random = np.random.default_rng(0)

x = random.normal(size=(5, 2, 3))
weights = {"weight_ih_l0": random.normal(size=(16, 3)), "weight_hh_l0": random.normal(size=(16, 4))}
h = c = np.zeros((2, 4))
for step, y in zip(x, caulk.lstm(x, weights)[0], strict=True):
    gates = np.split(step @ weights["weight_ih_l0"].T + h @ weights["weight_hh_l0"].T, 4, axis=1)
    i, f, _, o = 1 / (1 + np.exp(-np.array(gates)))
    c = f * c + i * np.tanh(gates[2])
    h = o * np.tanh(c)
    np.testing.assert_allclose(y, h, atol=1e-12)

points = random.normal(size=(10, 6, 9))
matrices = points @ points.swapaxes(1, 2)
np.testing.assert_allclose(caulk.cholesky(matrices), np.linalg.cholesky(matrices), atol=1e-12)

print(Path("/proc/self/maps").read_text())
