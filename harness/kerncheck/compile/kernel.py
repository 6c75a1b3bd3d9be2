"""What the compile step takes and gives, and how a kernel is launched."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from kerncheck.dtypes import DType

Compiler = Literal["auto", "nvrtc", "nvcc"]
Dim3 = tuple[int, int, int]


@dataclass(frozen=True)
class Source:
    """A file of kernels and how to build it. Relative paths in `options` start at `folder` (default: the file's)."""

    path: Path
    options: tuple[str, ...] = ()
    compiler: Compiler = "auto"
    form: Literal["cuda", "ptx", "cubin"] = "cuda"
    folder: Path | None = None
    appended: str = ""  # C++ that is compiled as if the file ended with it
    # What else will be asked of the file, and so is compiled at once: kernels' names, and sizes written in C++.
    kernels: tuple[str, ...] = field(default=(), compare=False, repr=False)
    sizes: tuple[str, ...] = field(default=(), compare=False, repr=False)


@dataclass(frozen=True)
class Parameter:
    """One of a kernel's parameters. `opaque` is one whose size alone is known.

    An `opaque` one with a `dtype` is an integer of either sign or, at eight bytes, possibly a pointer.
    """

    kind: Literal["pointer", "scalar", "struct", "opaque"]
    size: int
    dtype: DType | None = None
    align: int = field(default=1, compare=False)  # of a struct


@dataclass(frozen=True)
class Resources:
    """What a kernel needs on one architecture. Sizes are bytes."""

    registers: int
    static_shared: int
    spilled: int
    max_threads: int | None  # from __launch_bounds__
    required_block: Dim3 | None = None  # from .reqntid


@dataclass(frozen=True, eq=False)
class Kernel:
    """One instantiation, built for one architecture. The compile step returns one object for each, so hash by id."""

    source: Source
    name: str  # as the user wrote it: softmax<float>
    symbol: str  # as it is in the PTX
    arch: str
    ptx: str | None  # with .file and .loc lines; None for a cubin source
    binary: Path  # a file that the driver can load
    parameters: tuple[Parameter, ...]
    resources: Resources
    compiler: str  # name and version
    files: frozenset[Path]  # the source and the user's headers that it includes, resolved


@dataclass(frozen=True)
class Geometry:
    """The shape of a launch."""

    grid: Dim3
    block: Dim3
    shared: int = 0
    cooperative: bool = False
    cluster: Dim3 | None = (
        None  # blocks in a cluster; None leaves it to the kernel's `__cluster_dims__`, or else is one
    )
