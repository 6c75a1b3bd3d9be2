"""What the launchers share: the one module, and the checks and buffers that each of them needs."""

from functools import cache
from pathlib import Path

import torch
from torch import Tensor

import kerncheck

SOURCE = Path(__file__).with_name("kernels.cu")
KERNELS = kerncheck.Module(SOURCE)

WARP = 32
# The types of x and of the weights that the norms take.
TYPE_PAIRS = (
    (torch.float32, torch.float32),
    (torch.float16, torch.float16),
    (torch.bfloat16, torch.bfloat16),
    (torch.float32, torch.float16),
    (torch.float32, torch.bfloat16),
)


@cache
def instantiation(kernel: str, *dtypes: torch.dtype) -> str:
    return f"{kernel}<{', '.join(map(kerncheck.cuda_type, dtypes))}>"


def matrix_size(x: Tensor, wdtype: torch.dtype) -> tuple[int, int]:
    """The rows and columns of x, if the norms take it with weights of this type."""
    if (x.dtype, wdtype) not in TYPE_PAIRS:
        raise TypeError(f"x and the weights are {x.dtype} and {wdtype}; the supported pairs are {TYPE_PAIRS}")
    if x.dim() == 0 or x.shape[-1] == 0:
        raise ValueError(f"x has shape {list(x.shape)}; its last dimension must be at least 1")
    return x.numel() // x.shape[-1], x.shape[-1]


def matching(name: str, tensor: Tensor, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """The tensor, contiguous, if it is what the kernels will take it for."""
    if (tensor.shape, tensor.dtype, tensor.device) != (shape, dtype, device):
        found = f"{tensor.dtype}{list(tensor.shape)} on {tensor.device}"
        raise ValueError(f"{name} is {found}; it must be {dtype}{list(shape)} on {device}")
    return tensor.contiguous()


def dense_like(tensor: Tensor) -> Tensor:
    return torch.empty_like(tensor, memory_format=torch.contiguous_format)


def per_row(x: Tensor) -> Tensor:
    return torch.empty(x.shape[:-1], dtype=torch.float32, device=x.device)


def cdiv(a: int, b: int) -> int:
    return -(-a // b)
