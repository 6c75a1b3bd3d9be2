"""A hook of the build, which asks for the CUDA wheels that fit the environment being installed into.

No fixed list can: CuPy and other libraries load CUDA 13's NVRTC wherever they find it, even beside a CUDA 12 torch.
"""

import os
import re
import subprocess
import sys
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface

# Prints the CUDA release of the installed torch or, with a CPU build, that of CuPy. It imports neither.
_RELEASE = """
import importlib.metadata, importlib.util, pathlib, re
torch = importlib.util.find_spec("torch")
text = pathlib.Path(torch.origin).with_name("version.py").read_text() if torch else ""
built = re.search(r"(?m)^cuda\\b.*?(\\d+\\.\\d+)", text)
print(built[1] if built else "12" if any(importlib.metadata.distributions(name="cupy-cuda12x")) else "")
"""
# A build environment of uv's or of `build`'s own has neither torch nor pip, and says nothing about the user's.
_LACKS_CUPY = """
from importlib.util import find_spec
print("yes" if not find_spec("cupy") and (find_spec("torch") or find_spec("pip")) else "")
"""


class CudaRequirements(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        release = os.environ.get("KERNCHECK_CUDA") or installed_release(sys.executable)
        wanted = [*cuda_requirements(release), *cupy_requirements(sys.executable, release)]
        metadata["dependencies"] = [*self.config["dependencies"], *wanted]


def _ask(python: str, program: str) -> str:
    """pip hides the installed packages from a build, by means of two variables."""
    variables = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "PYTHONNOUSERSITE")}
    done = subprocess.run([python, "-P", "-c", program], env=variables, capture_output=True, text=True, check=False)
    return done.stdout.strip()


def installed_release(python: str) -> str:
    """Such as `12.8`, or nothing."""
    return _ask(python, _RELEASE)


def cupy_requirements(python: str, release: str) -> list[str]:
    """CuPy, only where there is sure to be none: its builds have other names, but overwrite each other's files."""
    major = release.partition(".")[0] or "13"
    return [f"cupy-cuda{major}x>=13.6"] if major in ("12", "13") and _ask(python, _LACKS_CUPY) else []


def cuda_requirements(release: str) -> list[str]:
    """NVRTC, the headers, ptxas and, for CUDA 13, nvcc: all of `release`, or else of any CUDA 13.

    They are named one by one. Given extras of `cuda-toolkit`, pip takes an older torch to suit the newest toolkit.
    """
    if not re.fullmatch(r"(\d+(\.\d+)?)?", release):
        raise ValueError(f"KERNCHECK_CUDA must be a release of CUDA, such as 12.8, not {release!r}")
    major = release.partition(".")[0]
    if major == "12":
        parts = ("cccl", "nvcc", "nvrtc", "runtime")
        return ["cuda-bindings==12.*", *(f"nvidia-cuda-{part}-cu12=={release}.*" for part in parts)]
    if major not in ("", "13"):
        return []  # none would suit that torch, and Python targets need none
    names = ("nvidia-cuda-crt", "nvidia-cuda-nvcc", "nvidia-cuda-nvrtc", "nvidia-cuda-runtime", "nvidia-nvvm")
    cccl = f"nvidia-cuda-cccl>=13,<={release}.999" if "." in release else "nvidia-cuda-cccl==13.*"
    # A torch that is installed along with kerncheck may ask for the bindings of CUDA 12.
    bindings = "cuda-bindings==13.*" if release else "cuda-bindings>=12.8,<14"
    return [bindings, cccl, *(f"{name}=={release or 13}.*" for name in names)]
