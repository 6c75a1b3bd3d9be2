"""Finds NVIDIA's tools and headers, and runs the tools."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from kerncheck.compile import wheels
from kerncheck.compile.output import RejectedError
from kerncheck.errors import SetupError

_HEADER_SETS = {"runtime": "cuda_fp16.h", "crt": "crt/host_defines.h", "cccl": "cuda/std/version"}  # by wheel
# CCCL refuses a compiler and headers of different minor releases, which pip readily installs side by side.
MIXED_WHEELS = "-DCCCL_DISABLE_CTK_COMPATIBILITY_CHECK"
# nvcc pastes these into its commands. A Makefile may well export one with another meaning.
_OF_NVCCS_PROFILE = ("INCLUDES", "SYSTEM_INCLUDES", "LIBRARIES", "CUDAFE_FLAGS", "PTXAS_FLAGS")
_cuda_home: Path | None = None


def use_cuda_home(path: Path | None) -> None:
    """Makes this process take nvcc from the toolkit at `path`. None goes back to searching."""
    global _cuda_home
    require_toolkit(path)
    _cuda_home = None if path is None else Path(path).absolute()


def require_toolkit(path: Path | None) -> None:
    if path is not None and not os.path.isfile(Path(path, "bin", "nvcc")):  # noqa: PTH113 (Path.is_file may raise)
        raise SetupError(f"{path} is not a CUDA toolkit: it has no bin/nvcc")


def find_nvcc() -> Path | None:
    """The first nvcc in `use_cuda_home`'s folder, CUDA_HOME, PATH, /usr/local/cuda and NVIDIA's wheels."""
    return _find("nvcc", (_cuda_home,))


def find_ptxas() -> Path | None:
    """As `find_nvcc`, but a wheel's comes before a toolkit that was not named: an old one cannot read NVRTC's PTX."""
    return _find("ptxas", (_cuda_home, *wheels.roots()))


def find_sanitizer(cuda_home: Path | None) -> Path | None:
    """Finds compute-sanitizer where `find_nvcc` looks."""
    return _find("compute-sanitizer", (cuda_home or _cuda_home,))


def run(tool: Path, arguments: list[str], stage: Path) -> str:
    """Runs `tool` in the scratch folder `stage`, and gives its log."""
    inherited = {name: value for name, value in os.environ.items() if name not in _OF_NVCCS_PROFILE}
    try:
        done = subprocess.run(
            [tool, *arguments],
            cwd=stage,
            env=inherited | {"TMPDIR": str(stage), "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            check=False,
        )
    except OSError as error:
        raise SetupError(f"cannot run {tool}: {error.strerror}") from None
    log = done.stdout.decode(errors="replace").strip()
    if done.returncode:
        raise RejectedError(log or f"{tool.name} ended with status {done.returncode}")
    return log


@cache
def header_folders() -> tuple[Path, ...]:
    """NVRTC's include path: the wheels' headers or, if some are missing, a whole toolkit's of the same release.

    Failing that, CUDA 13's wheels fill the gaps in those of CUDA 12.
    """
    folders = _with_cccl(root / "include" for root in wheels.roots())
    if not missing_headers(folders):
        return folders
    nvcc = find_nvcc()
    homes = [nvcc.resolve().parent.parent] if nvcc else []
    toolkits = (
        _with_cccl([folder])
        for home in (*homes, Path("/usr/local/cuda"))
        for folder in (home / "include", *home.glob("targets/*/include"))
    )
    whole = (each for each in toolkits if not missing_headers(each) and major_of(each[0]) == wheels.release()[0])
    return next(whole, tuple(dict.fromkeys(folders + _with_cccl(root / "include" for root in wheels.roots(13)))))


def missing_headers(folders: Sequence[Path]) -> list[str]:
    """The parts of CUDA whose headers are in none of `folders`."""
    return [part for part, header in _HEADER_SETS.items() if not any((each / header).is_file() for each in folders)]


def file_stamp(path: Path) -> str:
    """Changes whenever an installed file does."""
    try:
        status = path.stat()
    except OSError:
        return "missing"
    return f"{status.st_size} {status.st_mtime_ns}"


def _find(tool: str, first: tuple[Path | None, ...]) -> Path | None:
    candidates = [Path(home, "bin", tool) for home in (*first, os.environ.get("CUDA_HOME")) if home]
    candidates += [Path(found)] if (found := shutil.which(tool)) else []
    candidates += [Path(home, "bin", tool) for home in (Path("/usr/local/cuda"), *wheels.roots(), *wheels.roots(13))]
    return next((candidate.absolute() for candidate in candidates if os.access(candidate, os.F_OK)), None)


def _with_cccl(folders: Iterable[Path]) -> tuple[Path, ...]:
    return tuple(each for folder in folders for each in (folder, folder / "cccl") if each.is_dir())


def major_of(folder: Path) -> int | None:
    match = re.search(rb"#define\s+CUDART_VERSION\s+(\d+)", (folder / "cuda_runtime_api.h").read_bytes())
    return int(match[1]) // 1000 if match else None
