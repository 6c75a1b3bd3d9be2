"""Turns PTX into a cubin with ptxas, which needs no driver or GPU.

nvJitLink would not do: it assembles each function apart, so a kernel that calls one gets other register counts than
the driver and the compilers give it.
"""

import re
import tempfile
from dataclasses import dataclass
from pathlib import Path

from kerncheck.compile import cache, toolkit, wheels
from kerncheck.compile.output import RejectedError, require_known_arch
from kerncheck.errors import SetupError


@dataclass(frozen=True)
class Assembled:
    binary: Path
    log: str
    assembler: str  # name and version


def assemble(ptx: str, arch: str, flags: tuple[str, ...] = ()) -> Assembled:
    """The cached cubin of `ptx`. `flags` are ptxas's."""
    if re.search(rf"^\s*\.target\s+{arch}a\b", ptx, re.MULTILINE):
        arch += "a"
    record, binary = cache.fetch(("ptxas", stamp(), ptx, arch, flags), lambda: _run(ptx, arch, flags))
    return Assembled(binary, record["log"], record["by"])


def stamp() -> str:
    """Changes whenever ptxas does."""
    return f"{_ptxas()} {toolkit.file_stamp(_ptxas())}"


def _ptxas() -> Path:
    ptxas = toolkit.find_ptxas()
    if ptxas is None:
        raise SetupError(
            f"ptxas is not installed. Name a CUDA toolkit with --cuda-home, or: {wheels.install_command('nvcc')}"
        )
    return ptxas


def _run(ptx: str, arch: str, flags: tuple[str, ...]) -> tuple[cache.Record, bytes]:
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        stage = Path(scratch)
        (stage / "PTX").write_bytes(ptx.encode("ascii", errors="replace"))
        lines = ["-lineinfo"] if ".loc" in ptx else []
        try:
            log = toolkit.run(_ptxas(), ["PTX", "-o", "cubin", f"-arch={arch}", "-v", *lines, *flags], stage)
        except RejectedError as error:
            require_known_arch(str(error), "ptxas", arch)
            raise
        version = re.search(r", V([\d.]+)", toolkit.run(_ptxas(), ["--version"], stage))
        return {"log": log, "by": f"ptxas {version[1]}" if version else "ptxas"}, (stage / "cubin").read_bytes()
