"""Calls to the CUDA driver, and what its errors say about a kernel."""

from typing import Any

from cuda.bindings import driver as cu

from kerncheck.kinds import Kind
from kerncheck.launch import Observation

_KINDS = {
    "CUDA_ERROR_ILLEGAL_ADDRESS": (Kind.OUT_OF_BOUNDS, "accesses memory outside every buffer"),
    "CUDA_ERROR_INVALID_ADDRESS_SPACE": (Kind.OUT_OF_BOUNDS, "accesses memory in the wrong address space"),
    "CUDA_ERROR_MISALIGNED_ADDRESS": (Kind.MISALIGNED, "makes a misaligned access"),
    "CUDA_ERROR_ASSERT": (Kind.CRASH, "fails an assert"),
    "CUDA_ERROR_LAUNCH_TIMEOUT": (Kind.HANG, "is stopped by the display watchdog"),
}


class DriverError(RuntimeError):
    """A driver call failed."""


def ok(reply: tuple[Any, ...]) -> Any:
    """The value in a driver call's reply, if the call succeeded."""
    if reply[0] != cu.CUresult.CUDA_SUCCESS:
        raise DriverError(reply[0].name)
    return reply[1] if len(reply) == 2 else reply[1:]


def wait_for_device() -> Observation | None:
    """Waits for all work. A kernel's error, once there is one, comes back from every later call in this process."""
    (status,) = cu.cuCtxSynchronize()
    if status == cu.CUresult.CUDA_SUCCESS:
        return None
    kind, what = _KINDS.get(status.name, (Kind.CRASH, "stops with an error"))
    return Observation(kind, f"{what} ({status.name})")
