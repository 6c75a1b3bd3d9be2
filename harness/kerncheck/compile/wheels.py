"""Which CUDA release kerncheck compiles with, and where NVIDIA's wheels for it lie. It does not import torch."""

import importlib.util
import os
import re
import sys
from functools import cache
from pathlib import Path

from kerncheck.errors import SetupError

VARIABLE = "KERNCHECK_CUDA"

# The wheels of CUDA 13 share a folder, and each of CUDA 12's has its own.
_FOLDERS = {
    13: ("cu13",),
    12: ("cuda_nvrtc", "cuda_runtime", "cuda_nvcc", "cuda_cccl", "cublas", "cufft", "curand", "cusolver", "cusparse"),
}


@cache
def release() -> tuple[int, int | None]:
    """The major and, if it is known, minor version: KERNCHECK_CUDA's, or else torch's, or else the newest NVRTC's.

    Torch's comes first because the driver that runs torch can load what that release compiles, but not a later one's.
    """
    if named := os.environ.get(VARIABLE):
        match = re.fullmatch(r"(12|13)(?:\.(\d+))?", named)
        if not match:
            raise SetupError(f"{VARIABLE} must be a release of CUDA 12 or 13, such as 12.8, not {named!r}")
    else:
        match = re.search(r"""(?m)^cuda\b.*['"](12|13)\.(\d+)""", _torch_version_file())
    if match:
        return int(match[1]), int(match[2]) if match[2] else None
    return next((major for major in _FOLDERS if _nvrtc_of(major)), max(_FOLDERS)), None


def torch_folder() -> Path | None:
    spec = importlib.util.find_spec("torch")
    return Path(spec.origin).parent if spec and spec.origin else None


@cache
def roots(major: int | None = None) -> tuple[Path, ...]:
    """The folders that hold the wheels' `bin`, `include` and `lib`, by default for `release`."""
    names = _FOLDERS[major or release()[0]]
    folders = (Path(entry, "nvidia", name).absolute() for entry in sys.path for name in names)
    return tuple(dict.fromkeys(folder for folder in folders if os.access(folder, os.X_OK)))


def nvrtc_library() -> Path | None:
    return _nvrtc_of(release()[0])


@cache
def stamp() -> str | None:
    """Changes whenever the wheel of NVRTC or of its headers does. None if NVRTC is in no wheel."""
    library = nvrtc_library()
    sites = dict.fromkeys(root.parents[1] for root in roots())
    records = [record.name for site in sites for record in sorted(site.glob("nvidia_cuda_*.dist-info"))]
    return repr((records, library.name, library.stat().st_size)) if library else None


def install_command(*parts: str) -> str:
    """The pip command for parts of CUDA, such as `nvrtc`, in the release that torch uses."""
    major, minor = release()
    version = f"{major}.*" if minor is None else f"{major}.{minor}.*"
    if major == 12:  # the crt headers are in nvcc's wheel, and so is NVVM
        names = dict.fromkeys(f"nvidia-cuda-{'nvcc' if part in ('crt', 'nvvm') else part}-cu12" for part in parts)
    else:
        names = dict.fromkeys("nvidia-nvvm" if part == "nvvm" else f"nvidia-cuda-{part}" for part in parts)
    # CCCL's versions do not follow those of CUDA 13.
    return "pip install " + " ".join(f"'{name}=={'13.*' if name.endswith('cccl') else version}'" for name in names)


def _nvrtc_of(major: int) -> Path | None:
    return next((file for root in roots(major) if (file := root / f"lib/libnvrtc.so.{major}").is_file()), None)


def _torch_version_file() -> str:
    folder = torch_folder()
    return (folder / "version.py").read_text() if folder and (folder / "version.py").is_file() else ""
