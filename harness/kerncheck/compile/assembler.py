"""Turns PTX into a cubin with ptxas, which needs no driver or GPU.

nvJitLink would not do: it assembles each function apart, so a kernel that calls one gets other register counts than
the driver and the compilers give it.
"""

import re
import tempfile
from dataclasses import dataclass
from functools import lru_cache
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

    def make() -> tuple[cache.Record, bytes]:
        cubin, log = run(ptx, arch, flags)
        return {"log": log, "by": f"ptxas {version()}".strip()}, cubin

    record, binary = cache.fetch(("ptxas", stamp(), ptx, arch, flags), make)
    return Assembled(binary, record["log"], record["by"])


def stamp() -> str:
    """Changes whenever ptxas does."""
    ptxas = toolkit.find_ptxas()
    return f"{ptxas} {ptxas and toolkit.file_stamp(ptxas)}"


def version() -> str:
    """Such as 13.0.88. It is empty if there is no ptxas, or one that does not run."""
    return _version(stamp())


@lru_cache(maxsize=4)
def _version(_stamp: str) -> str:
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        try:
            found = re.search(r", V([\d.]+)", toolkit.run(_ptxas(), ["--version"], Path(scratch)))
        except (RejectedError, SetupError):
            return ""
    return found[1] if found else ""


def _ptxas() -> Path:
    ptxas = toolkit.find_ptxas()
    if ptxas is None:
        raise SetupError(
            f"ptxas is not installed. Name a CUDA toolkit with --cuda-home, or: {wheels.install_command('nvcc')}"
        )
    return ptxas


def run(ptx: str, arch: str, flags: tuple[str, ...]) -> tuple[bytes, str]:
    """The cubin and the log, with no cache."""
    if re.search(rf"^\s*\.target\s+{arch}a\b", ptx, re.MULTILINE):
        arch += "a"
    with tempfile.TemporaryDirectory(prefix="kerncheck-") as scratch:
        stage = Path(scratch)
        (stage / "PTX").write_bytes(ptx.encode("ascii", errors="replace"))
        lines = ["-lineinfo"] if ".loc" in ptx else []
        try:
            log = toolkit.run(_ptxas(), ["PTX", "-o", "cubin", f"-arch={arch}", "-v", *lines, *flags], stage)
        except RejectedError as error:
            require_known_arch(str(error), "ptxas", arch)
            raise
        return (stage / "cubin").read_bytes(), log
