"""Finds loaded libraries that hold CUDA kernels, which the CPU back end never sees launched."""

import re
import struct
from functools import cache
from pathlib import Path

# Those that come with torch, Triton, CuPy or the toolkit are loaded whatever the case does.
_FRAMEWORKS = re.compile(r"-packages/(torch|triton|nvidia|cupy\w*|cuda)/|/lib(cu[a-z]+|nv|nccl|torch|c10)[^/]*$")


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
