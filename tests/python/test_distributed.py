"""Training under DistributedDataParallel, in two processes against one."""

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import caulk.torch


def train(device, rank=0, processes=1):
    torch.manual_seed(0)
    lstm = caulk.torch.LSTM(3, 8, 2, batch_first=True, bidirectional=True, device=device)
    model = DistributedDataParallel(lstm) if processes > 1 else lstm
    optimiser = torch.optim.SGD(model.parameters(), 1.0)
    for x, lengths in zip(torch.randn(4, 6, 5, 3), torch.randint(6, (4, 6)), strict=True):
        y, _ = model(x.chunk(processes)[rank].to(device), lengths=lengths.chunk(processes)[rank])
        optimiser.zero_grad()
        (y - 1).square().mean().backward()
        optimiser.step()
    return lstm.state_dict()


def work(rank, device, folder):
    torch.backends.cudnn.rnn.fp32_precision = "ieee"
    dist.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    torch.save(train(device, rank, 2), folder / f"{rank}.pt")
    dist.destroy_process_group()


def test_two_processes_train_as_one_does(device, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(work, (device, tmp_path), nprocs=2)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), train(device))
