"""Launches `steps.cu`. On a GPU the host bounds a noisy run, and each of these kernels saves it four to eight ops."""

from pathlib import Path

import torch
from torch import Tensor

from kerncheck.backends.base import Backend
from kerncheck.module import Module

DEVICE_TYPES = ("cuda",)  # on a CPU, torch is faster than the emulator

_STEPS = Module(Path(__file__).with_name("steps.cu"), compiler="nvrtc")
_BLOCK, _MOST_BLOCKS = 256, 4096


def fused(kernel: str, values: Tensor, *more: Tensor | float | None) -> Tensor | None:
    """The kernel's result, with the strides of `values`. None unless all tensors are dense float64, and lie alike."""
    with torch._C.DisableTorchFunction():  # or the reference would seem to have asked for their addresses
        is_played = values.is_cuda and Backend.is_cpus_process
        if values.device.type not in DEVICE_TYPES or is_played or not _is_plain(values):
            return None
        out = torch.empty_like(values)
        form = out.shape, out.stride(), out.device
        tensors = (each for each in (values, *more) if isinstance(each, Tensor))
        if not all(_is_plain(each) and (each.shape, each.stride(), each.device) == form for each in tensors):
            return None
        count = out.numel()
        _STEPS.launch(kernel, min(_MOST_BLOCKS, count // _BLOCK + 1), _BLOCK, out, values, count, *more)
        return out


def _is_plain(tensor: Tensor) -> bool:
    """Whether its values are in its memory, and nothing needs to follow an op on it."""
    is_wide = type(tensor) is Tensor and tensor.dtype == torch.float64 and tensor.layout == torch.strided
    is_followed = tensor.requires_grad and torch.is_grad_enabled()
    return is_wide and not (is_followed or tensor.is_neg() or tensor._is_zerotensor()) and tensor.numel() > 0
