import torch

from .._warm_up import load_kernels
from ._gemm import gemm
from ._tensors import place_of


def warm_up(device: torch.device | str | int | None = None) -> None:
    """Makes the vendor's handle and loads caulk's kernels, by default on the current GPU if there is one."""
    if device is None and not torch.cuda.is_available():
        return
    ones = torch.ones(64, 64, device="cuda" if device is None else device)
    if ones.is_cuda:
        load_kernels(place_of(ones)[0])
        # The vendor loads its own kernels as they are first launched.
        for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64):
            gemm(ones.to(dtype), ones.to(dtype))
