"""Trains TorchRL's LSTMModule on trajectories of many lengths, and prints its losses."""

import torch
from tensordict import TensorDict
from torchrl.modules import LSTMModule, set_recurrent_mode

torch.manual_seed(0)
module = LSTMModule(input_size=6, hidden_size=32, num_layers=2, in_key="observation", out_key="features")
optimizer, losses = torch.optim.Adam(module.parameters(), 0.01), []
for _ in range(20):
    observation, is_init = torch.randn(8, 30, 6), torch.rand(8, 30, 1) < 0.1
    is_init[:, 0] = True
    with set_recurrent_mode(True):
        features = module(TensorDict({"observation": observation, "is_init": is_init}, [8, 30]))["features"]
    loss = torch.nn.functional.mse_loss(features[..., :6], observation.tanh())
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(losses)
