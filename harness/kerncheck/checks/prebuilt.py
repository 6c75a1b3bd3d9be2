"""Is a failure only that of a prebuilt CUDA library, whose launches do nothing without a GPU?"""

import re
import struct
import sys
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.checks.bits import same_bits
from kerncheck.checks.examination import Examination
from kerncheck.errors import NoGpuError
from kerncheck.kinds import Kind

# Libraries that come with torch, Triton, CuPy or the toolkit are loaded whatever the case does.
_FRAMEWORKS = re.compile(r"-packages/(torch|triton|nvidia|cupy\w*|cuda)/|/lib(cu[a-z]+|nv|nccl|torch|c10)[^/]*$")
_OF_VALUES = (Kind.ACCURACY, Kind.NONFINITE, Kind.BITWISE)


def refuse_if_nothing_could_launch(exam: Examination) -> None:
    """Raises NoGpuError if a prebuilt CUDA library was called, and the findings look like a failed launch."""
    if exam.subject.backend.device.type != "cpu" or not exam.findings or not _looks_unlaunched(exam):
        return
    if (libraries := libraries_with_kernels()) and (libraries := _called(exam, libraries)):
        raise NoGpuError(f"it needs a GPU: the kernels in {libraries[0].name} are prebuilt, and cannot run here")


def _called(exam: Examination, libraries: list[Path]) -> list[Path]:
    """Those that the target may call, found by running it once more. Many are loaded only by some package's import."""
    files = {name: file for name, module in sys.modules.copy().items() if (file := _file_of(module))}
    watched = {*files.values(), *map(Path, torch.ops.loaded_libraries)}  # a call through ctypes cannot be seen
    called: set[Path | None] = set()

    def profile(frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call":
            called.add(files.get(getattr(function, "__module__", None) or ""))
        elif event == "call" and frame.f_code.co_name == "__call__" and frame.f_globals is vars(torch._ops):
            is_torchs = str(frame.f_locals.get("self")).startswith(("aten.", "prims.", "profiler."))
            called.update(() if is_torchs else watched)

    earlier = sys.getprofile()
    sys.setprofile(profile)
    try:
        exam.attempt(AGAIN)
    finally:
        sys.setprofile(earlier)
    return [each for each in libraries if each in called or each not in watched]


def _file_of(module: object) -> Path | None:
    file = getattr(module, "__dict__", {}).get("__file__")
    return Path(file).resolve() if isinstance(file, str) and file.endswith(".so") else None


def _looks_unlaunched(exam: Examination) -> bool:
    """The launch's status was raised, or a result still holds what it did before."""
    first = exam.first
    if first.trial.observations:
        return False
    if first.results is None:
        return first.error is not None and first.error.is_deliberate
    if exam.has(Kind.UNWRITTEN) or exam.has(Kind.UNINITIALIZED):
        return True
    wrong = (first.results.get(each.output or "") for each in exam.findings.values() if each.kind in _OF_VALUES)
    return any(_is_untouched(exam, result) for result in wrong if result is not None)


def _is_untouched(exam: Examination, result: torch.Tensor) -> bool:
    """Whether it is all one value, as `zeros` and `full` make it, or a copy of an input."""
    values = result.to(torch.float64).nan_to_num().flatten()
    return bool((values == values[:1]).all()) or any(same_bits(result, each) for each in exam.stimulus.inputs.values())


def libraries_with_kernels() -> list[Path]:
    try:
        mappings = Path("/proc/self/maps").read_text(errors="replace")
    except OSError:
        return []
    files = dict.fromkeys(re.findall(r"^\S+ r-x[^/\n]+(/.+)$", mappings, re.MULTILINE))
    return [Path(file) for file in files if not _FRAMEWORKS.search(file) and _holds_kernels(file)]


@cache
def _holds_kernels(file: str) -> bool:
    """Whether the ELF file has the section in which nvcc puts device code."""
    try:
        with Path(file).open("rb") as stream:
            sections, entry_size, names_index = struct.unpack("<40xQ10xH2xH", stream.read(64))
            stream.seek(sections + names_index * entry_size)
            offset, size = struct.unpack("<24xQQ", stream.read(40))
            stream.seek(offset)
            return b".nv_fatbin\0" in stream.read(min(size, 1 << 20))
    except (OSError, ValueError, struct.error):
        return False
