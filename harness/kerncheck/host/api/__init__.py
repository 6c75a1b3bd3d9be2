"""The functions of the CUDA runtime that the stand-in has, by their names in C."""

from kerncheck.host.api import devices, driver, kernels, memory, streams, torch_cuda  # noqa: F401 (each fills the table)
from kerncheck.host.api.calling import FUNCTIONS

__all__ = ["FUNCTIONS"]
