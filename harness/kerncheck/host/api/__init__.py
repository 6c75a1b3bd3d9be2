"""The functions of the CUDA runtime that the stand-in has, by their names in C."""

# Each module fills the table.
from kerncheck.host.api import devices, driver, kernels, memory, streams, torch_cuda, torch_stable  # noqa: F401
from kerncheck.host.api.calling import FUNCTIONS

__all__ = ["FUNCTIONS"]
