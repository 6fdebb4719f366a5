"""Trains sb3-contrib's RecurrentPPO, and prints its losses. `--resets` adds the manual's recipe."""

import re
import sys
from pathlib import Path

from sb3_contrib import RecurrentPPO

recipe = {}
if "--resets" in sys.argv:
    manual = (Path(__file__).parents[2] / "docs/pytorch.md").read_text()
    exec(re.search(r"## Reinforcement learning.*?```python\n(.*?)```", manual, re.DOTALL)[1], recipe)

model = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", seed=0, device="cpu")
if recipe:
    recipe["caulk"].torch.convert(model.policy)._process_sequence = recipe["process_sequence"]

losses = []
for _ in range(3):
    model.learn(model.n_steps, reset_num_timesteps=False)
    losses += [float(model.logger.name_to_value[f"train/{name}"]) for name in ("loss", "value_loss")]
print(losses)
