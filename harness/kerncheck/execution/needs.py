"""Tells code that stops for want of a GPU from code that is wrong."""

import re
from collections.abc import Callable

import torch

from kerncheck.backends.cpu.queries import UnknownPropertyError
from kerncheck.errors import UnsupportedError
from kerncheck.execution.guards import is_guard
from kerncheck.execution.tracebacks import (
    Raised,
    is_deliberate,
    is_from_a_statement,
    is_raised_by_user,
    module_that_raised,
)

# The words of torch, the CUDA runtime, Triton and the dynamic loader, whose errors have no types of their own.
_NO_DEVICE = re.compile(
    r"not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available|\b0 active drivers"
    r"|(?:cudaError|CUDA_ERROR_)(?:InsufficientDriver|NoDevice|NO_DEVICE)|CUDA driver version is insufficient"
    r"|no CUDA-capable device|libcuda\.so|lib(?:cu|nv|c10_cuda|torch_cuda)[\w.-]*: cannot open shared object"
    r"|Cannot access accelerator device|pin_memory allocator|instantiate dummy base class"
)
_WRONG_DEVICE = re.compile(
    r"\b(?:is_cuda|k?CUDA|GPU)\b|from the 'CPU' backend|cpu tensor\?"
    r"|(?i:\b(?:cuda|gpu) (?:tensor|device)|(?:be|on|supports?) (?:an? |the )?(?:cuda|gpu)\b)"
)
_OWN_ALLOCATOR = re.compile(r"CUDAPluggableAllocator|stream is capturing|error during capture")
_FOR_GPUS = re.compile(r"(?:torch\.cuda|torch\.accelerator|cupy|cupy_backends)(?:\.|$)")  # modules


def refuse_if_it_needs_a_gpu(error: BaseException, again: Callable[[], object]) -> None:
    """Raises UnsupportedError if the code would have gone on with a GPU. `again` runs that code once more."""
    if _lacks_a_device(error) or (_may_be_a_guard(error) and is_guard(error, again)):
        raised = Raised.of(error)
        raise UnsupportedError(f"it needs a GPU: {raised.summary}{''.join(f' ({at})' for at in raised.places[-1:])}")


def refuse_if_it_needs_torchs_allocator(error: BaseException) -> None:
    if _OWN_ALLOCATOR.search(str(error)):
        cause = Raised.of(error).text
        raise UnsupportedError(f"the target needs torch's own allocator, which kerncheck replaces: {cause}")


def _lacks_a_device(error: BaseException) -> bool:
    """Whether a library, and no guard of the user's, says so."""
    if isinstance(error, AttributeError):
        is_unbuilt = error.obj is torch._C and torch.version.cuda is None and "cuda" in str(error.name).lower()
        return is_unbuilt or isinstance(error, UnknownPropertyError)
    if _NO_DEVICE.search(str(error)):
        return True
    if not is_deliberate(error) or (is_from_a_statement(error) and is_raised_by_user(error)):
        return False
    return bool(_FOR_GPUS.match(module_that_raised(error)) or _WRONG_DEVICE.search(Raised.of(error).summary))


def _may_be_a_guard(error: BaseException) -> bool:
    """A table of functions by device type is one too."""
    return is_from_a_statement(error) or (isinstance(error, KeyError) and "cpu" in map(str, error.args))
