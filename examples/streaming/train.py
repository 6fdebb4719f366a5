"""Trains an LSTM to predict a neuron's next membrane potential, and saves what main.cpp reads."""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib import cbook

import caulk.torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", type=Path, help="for weights.f32 and signal.f32")
folder = parser.parse_args().folder

recording = np.fromfile(str(cbook.get_sample_data("membrane.dat", asfileobj=False)), "float32")
signal = torch.from_numpy((recording - recording.mean()) / recording.std())
learnt, unseen = signal.view(2, -1)
pieces = learnt.view(-1, 200, 1).transpose(0, 1)

torch.manual_seed(0)
lstm, head = caulk.torch.LSTM(1, 32), torch.nn.Linear(32, 1)
parameters = [*lstm.parameters(), *head.parameters()]
optimizer = torch.optim.Adam(parameters, 0.01)
for _ in range(300):
    optimizer.zero_grad()
    loss = (head(lstm(pieces[:-1])[0]) - pieces.diff(dim=0)).square().mean()
    loss.backward()
    optimizer.step()

# A module's parameters, end to end, are CAULK_RNN_FLAT_PYTORCH.
folder.mkdir(parents=True, exist_ok=True)
torch.nn.utils.parameters_to_vector(parameters).detach().numpy().tofile(folder / "weights.f32")
unseen.numpy().tofile(folder / "signal.f32")
error = (head(lstm(unseen[:-1, None])[0])[:, 0] - unseen.diff()).square().mean().sqrt()
print(f"Error in PyTorch: {error:.4f}")
