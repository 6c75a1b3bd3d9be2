"""What torch's extension builder gives nvcc for a file that includes torch's headers."""

import sysconfig
from collections.abc import Iterable
from pathlib import Path

from kerncheck.compile import wheels

_OWN_HEADERS = ("torch/", "ATen/", "c10/")
_HEADERS = (*_OWN_HEADERS, "pybind11/", "Python.h")
# Without these, an operator on c10::Half is ambiguous. With them, __half has none.
_HALF_MACROS = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
)


def folders(headers: Iterable[str]) -> tuple[Path, ...]:
    """The include path, if one of `headers` needs torch's."""
    torch = wheels.torch_folder() if any(name.startswith(_HEADERS) for name in headers) else None
    if torch is None:
        return ()
    return torch / "include", torch / "include/torch/csrc/api/include", Path(sysconfig.get_path("include"))


def flags(headers: Iterable[str]) -> list[str]:
    """The options that such a file always gets."""
    if not (path := folders(headers)):
        return []
    found = [*(f"-I{folder}" for folder in path), "-DTORCH_EXTENSION_NAME=extension"]
    if not (path[0] / "c10/cuda/impl/cuda_cmake_macros.h").is_file():  # a CPU build of torch
        found.append("-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE")
    return found


def half_flags(headers: Iterable[str], own: Iterable[str]) -> list[str]:
    """The macros that turn off the 16-bit types' operators, but for those that the `own` options set or unset."""
    if not any(name.startswith(_OWN_HEADERS) for name in headers):
        return []
    settled = {flag[2:].partition("=")[0] for flag in own if flag.startswith(("-D", "-U"))}
    return [f"-D{macro}" for macro in _HALF_MACROS if macro not in settled]
