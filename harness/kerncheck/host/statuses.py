"""The values of `cudaError_t` that the stand-in gives."""

from enum import IntEnum


class Status(IntEnum):
    Success = 0
    InvalidValue = 1
    MemoryAllocation = 2
    InvalidConfiguration = 9
    InvalidPitchValue = 12
    InvalidSymbol = 13
    InvalidMemcpyDirection = 21
    InvalidDeviceFunction = 98
    InvalidDevice = 101
    InvalidResourceHandle = 400
    IllegalState = 401
    LaunchOutOfResources = 701
    CooperativeLaunchTooLarge = 720
    NotSupported = 801
    StreamCaptureUnsupported = 900
    StreamCaptureInvalidated = 901
    StreamCaptureMerge = 902
    StreamCaptureUnmatched = 903
    StreamCaptureUnjoined = 904
    StreamCaptureIsolation = 905
    StreamCaptureImplicit = 906
    CapturedEvent = 907
    InvalidClusterSize = 912
    Unknown = 999


def name_of(status: int) -> str:
    """As `cudaGetErrorName` gives it."""
    if status not in set(Status):
        return f"CUDA error {status}"
    return f"cudaError{Status(status).name}" if status else "cudaSuccess"


class RefusedError(Exception):
    """A function of the runtime fails, as it would on a GPU. `why` ends a sentence about the call."""

    def __init__(self, status: Status, why: str) -> None:
        super().__init__(status, why)
        self.status, self.why = status, why
