"""Trains a model with torch.nn's LSTM, and a converted copy of it, and prints their losses and times.

The model learns to predict the next character of the help texts that come with Python.
"""

import argparse
import copy
import statistics
import time
from pydoc_data.topics import topics

import torch
from torch import Tensor, nn

import caulk.torch

STEPS, BATCH, HIDDEN, SYMBOLS = 100, 16, 128, 128


class Model(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(SYMBOLS, HIDDEN)
        self.lstm = nn.LSTM(HIDDEN, HIDDEN)
        self.readout = nn.Linear(HIDDEN, SYMBOLS)

    def forward(self, symbols: Tensor) -> Tensor:
        scores: Tensor = self.readout(self.lstm(self.embedding(symbols))[0])
        return scores


def draw_batches(count: int) -> Tensor:
    """[count, STEPS + 1, BATCH] of symbols."""
    text = " ".join(" ".join(topics.values()).split()).encode("ascii", "ignore")
    starts = torch.randint(len(text) - STEPS, (count, 1, BATCH))
    return torch.tensor(list(text))[starts + torch.arange(STEPS + 1)[:, None]]


def train(model: nn.Module, batches: Tensor) -> tuple[list[float], float]:
    """Gives each update's loss, and the median seconds of an update."""
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    losses, seconds = [], []
    for batch in batches:
        start = time.perf_counter()
        loss = nn.functional.cross_entropy(model(batch[:-1]).flatten(0, 1), batch[1:].flatten())
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
        losses.append(loss.item())  # waits for the GPU
        seconds.append(time.perf_counter() - start)
    return losses, statistics.median(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--updates", type=int, default=200, help="default: %(default)s")
    updates = parser.parse_args().updates
    if updates < 1:
        parser.error(f"--updates is {updates}, but must be at least 1")

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    batches = draw_batches(updates).to(device)
    original = Model()
    converted = caulk.torch.convert(copy.deepcopy(original))  # the only change

    print(f"Training for {updates} updates on {device}\n")
    print(f"{'':12}{'first loss':>12}{'last loss':>12}{'ms an update':>14}", flush=True)
    for name, model in ("torch.nn", original), ("caulk.torch", converted):
        losses, seconds = train(model.to(device), batches)
        print(f"{name:12}{losses[0]:12.4f}{losses[-1]:12.4f}{1000 * seconds:14.2f}", flush=True)


if __name__ == "__main__":
    main()
