"""Finds the back end for a device."""

from functools import cache
from importlib.util import find_spec

import torch

from kerncheck.backends.base import Backend
from kerncheck.errors import IncompleteInstallError, SetupError


def backend_for(device: torch.device) -> Backend:
    return Backend.played.backend if Backend.played and device.type in ("cuda", "cpu") else _backend_for(device)


@cache
def _backend_for(device: torch.device) -> Backend:
    if device.type == "cuda":
        if device.index is None:
            return backend_for(torch.device("cuda", torch.cuda.current_device()))
        if find_spec("cupy") is None:
            major = str(torch.version.cuda).partition(".")[0]
            raise IncompleteInstallError(f"kernels are loaded through CuPy on a GPU: pip install cupy-cuda{major}x")
        from kerncheck.backends.cuda.backend import CudaBackend

        return CudaBackend(device.index)
    if device.type == "cpu":
        from kerncheck.backends.cpu.backend import CpuBackend

        return CpuBackend()
    raise SetupError(f"kernels cannot run on {device.type} tensors")


def why_no_gpu() -> str | None:
    """Why the GPU back end cannot run here, or None if it can."""
    if torch.version.cuda is None:
        return f"torch {torch.__version__} was built without CUDA"
    if not torch.cuda.is_available():
        return "torch finds no GPU with a working driver"
    return None
