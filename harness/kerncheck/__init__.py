"""kerncheck: a numerical-correctness regression harness for GPU kernels.

PYTEST_DONT_REWRITE: `kerncheck watch` imports this before pytest starts, which would warn of that.
"""

import importlib
import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kerncheck import strategies as strategies
    from kerncheck.api.checking import check
    from kerncheck.api.keys import CaseKeys, Input, Output, Range
    from kerncheck.api.outcomes import CheckFailed, CheckSkipped
    from kerncheck.backends.tensor_maps import TensorMap, tensor_map
    from kerncheck.capturing.capture import Capture, CaptureWarning, Culprit, capture
    from kerncheck.errors import KerncheckError
    from kerncheck.kinds import Kind
    from kerncheck.module import Module, cuda_type, has_clusters
    from kerncheck.recording.record import Recording, RecordWarning, record
    from kerncheck.results.frames import ResultFrames, load
    from kerncheck.results.model import CaseResult, StoredFinding

__all__ = [
    "Capture",
    "CaptureWarning",
    "CaseKeys",
    "CaseResult",
    "CheckFailed",
    "CheckSkipped",
    "Culprit",
    "Input",
    "KerncheckError",
    "Kind",
    "Module",
    "Output",
    "Range",
    "RecordWarning",
    "Recording",
    "ResultFrames",
    "StoredFinding",
    "TensorMap",
    "capture",
    "check",
    "cuda_type",
    "has_clusters",
    "load",
    "record",
    "tensor_map",
]
__version__ = "0.1.0.dev0"

_EXPORTS = {
    "api.checking": ("check",),
    "api.keys": ("CaseKeys", "Input", "Output", "Range"),
    "api.outcomes": ("CheckFailed", "CheckSkipped"),
    "backends.tensor_maps": ("TensorMap", "tensor_map"),
    "capturing.capture": ("Capture", "CaptureWarning", "Culprit", "capture"),
    "errors": ("KerncheckError",),
    "kinds": ("Kind",),
    "module": ("Module", "cuda_type", "has_clusters"),
    "recording.record": ("Recording", "RecordWarning", "record"),
    "results.frames": ("ResultFrames", "load"),
    "results.model": ("CaseResult", "StoredFinding"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, "strategies"})


if not TYPE_CHECKING:  # or a type checker would accept any misspelt name

    def __getattr__(name: str) -> object:
        # torch takes seconds to import, and neither `kerncheck --help` nor a pytest session must wait for that.
        if name in (*__all__, "strategies") and os.environ.get("KERNCHECK_WATCH"):
            importlib.import_module("torch")  # that starts the watch, which no half-imported module of ours must do
        if name == "strategies":
            return importlib.import_module("kerncheck.strategies")
        for module, names in _EXPORTS.items():
            if name in names:
                value = globals()[name] = getattr(importlib.import_module(f"kerncheck.{module}"), name)
                return value
        raise AttributeError(f"module 'kerncheck' has no attribute {name!r}")
