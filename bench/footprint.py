"""The device memory that the driver takes outside PyTorch's pool, as each part of caulk is first used.

Nothing else may use the GPU meanwhile.
"""

from collections.abc import Callable

import torch

import caulk.torch


def outside_the_pool() -> int:
    torch.cuda.synchronize()
    free, total = torch.cuda.mem_get_info()
    return total - free - torch.cuda.memory_reserved()


def main() -> None:
    # These are made on the host, so that PyTorch loads no kernel of its own.
    matrices, x = torch.eye(8).repeat(2, 1, 1).cuda(), torch.ones(20, 8, 256).half().cuda()
    lstm = caulk.torch.LSTM(256, 256).half().cuda()
    steps: dict[str, Callable[[], object]] = {
        "a first Cholesky": lambda: caulk.torch.cholesky_ex(matrices),
        "a first LSTM, trained": lambda: torch.autograd.grad(lstm(x)[0], list(lstm.parameters()), x),
        "warm_up()": caulk.torch.warm_up,
    }
    taken = outside_the_pool()
    print(f"{torch.cuda.get_device_name()}\n{'before caulk':24}{taken / 2**20:8.0f} MiB")
    for name, step in steps.items():
        step()
        before, taken = taken, outside_the_pool()
        print(f"{name:24}{(taken - before) / 2**20:+8.0f} MiB")


if __name__ == "__main__":
    main()
