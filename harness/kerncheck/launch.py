"""A launch as a back end receives it, and what a back end can say about one."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Literal

from kerncheck.compile.kernel import Geometry, Kernel
from kerncheck.compile.options import split_arch
from kerncheck.kinds import Kind

# The bytes of each type of a tensor map's elements, in the order of `CUtensorMapDataType`.
ELEMENT_SIZES = {
    **{"u8": 1, "u16": 2, "u32": 4, "s32": 4, "u64": 8, "s64": 8},
    **{"f16": 2, "f32": 4, "f64": 8, "bf16": 2, "f32.ftz": 4, "tf32": 4, "tf32.ftz": 4},
}
SWIZZLES = (0, 32, 64, 128)  # bytes, in the order of `CUtensorMapSwizzle`


@dataclass(frozen=True)
class Region:
    """Memory that a kernel may touch. In a strided view only the first `run` bytes of every `pitch` belong to it."""

    name: str
    address: int
    size: int
    run: int = 0
    pitch: int = 0


Spans = Sequence[Sequence[int]]  # the start and the end of each, in order of address and apart


@dataclass(frozen=True)
class Footprint:
    """The global memory that a launch touched. What it both read and wrote may be listed as written alone."""

    read: Spans = ()
    written: Spans = ()
    updated: Spans = ()  # by atomics


@dataclass(frozen=True)
class Launch:
    """A kernel with its arguments, each as the bytes of its parameter."""

    kernel: Kernel
    geometry: Geometry
    arguments: tuple[bytes, ...]


@dataclass(frozen=True)
class TiledTensor:
    """The arguments of `cuTensorMapEncodeTiled`. Dimensions are innermost first, as the driver takes them."""

    address: int
    element: str  # one of ELEMENT_SIZES
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of all dimensions but the innermost
    box: tuple[int, ...]
    steps: tuple[int, ...]  # between the elements that a copy takes
    swizzle: int = 0  # 0, 32, 64 or 128 bytes
    fills_nan: bool = False

    def problems(self, arch: str) -> list[str]:
        """Each rule of `cuTensorMapEncodeTiled` that this breaks. The words suit either order of dimensions."""
        if split_arch(arch)[0] < 90:
            return [f"tensor maps need sm_90 or later, not {arch}"]
        if not 1 <= len(self.sizes) <= 5:
            return [f"it has {len(self.sizes)} dimensions, and must have 1 to 5"]
        found = [f"its address is {self.address % 16} bytes past a multiple of 16"] if self.address % 16 else []
        for what, values, most in (("size", self.sizes, 2**32), ("box size", self.box, 256), ("step", self.steps, 8)):
            found += [f"a {what} is {each:,}, and must be 1 to {most:,}" for each in values if not 1 <= each <= most]
        # The manual also has each stride span the dimension before it, but CUTLASS passes them in any order.
        found += [
            f"a stride is {each:,} bytes, and must be a multiple of 16 from 0 to below 2**40"
            for each in self.strides
            if each % 16 or not 0 <= each < 2**40
        ]
        row = self.box[0] * ELEMENT_SIZES[self.element]
        if row % 16:
            found.append(f"the box's innermost size is {row:,} bytes, and must be a multiple of 16")
        if self.swizzle not in SWIZZLES:
            found.append(f"the swizzle is {self.swizzle}, and must be 0, 32, 64 or 128 bytes")
        elif 0 < self.swizzle < row:
            found.append(f"the box's innermost size is {row:,} bytes, and must be at most the swizzle's {self.swizzle}")
        if self.fills_nan and self.element[0] in "us":
            found.append(f"only floating types can be filled with NaN, and its elements are {self.element}")
        return list(dict.fromkeys(found))


@dataclass(frozen=True)
class Turn:
    """The configs that an autotuned kernel could take in one launch. A seed larger by `n` would start at the `n`th."""

    kernel: str
    configs: tuple[str, ...]
    taken: int  # those before it cannot run


@dataclass(frozen=True)
class Observation:
    """A defect that a back end saw directly. The first line of `message` stands alone; later ones name source lines."""

    kind: Kind
    message: str
    buffer: str | None = None  # for a stray access: the buffer that it strayed from, if that is known
    between: tuple[str, ...] = ()  # for a race between streams: the two kernels or other pieces of work


@dataclass(frozen=True, kw_only=True)
class Race(Observation):
    """A data race between two accesses. `threads` are of one block, and an `operation` is an asynchronous one."""

    among: Literal["threads", "blocks", "operation"]


class Way(IntEnum):
    """What a warp's active lanes did at a branch."""

    TARGET = 1
    OTHERWISE = 2
    PARTED = 4  # some went each way


@dataclass(frozen=True)
class Build:
    """What there is to reach in one instantiation of a kernel. Only the user's own files count."""

    name: str
    digest: str
    file: Path | None  # that defines it, if its PTX says
    blocks: int
    places: tuple[tuple[Path, int, int], ...]  # each a file, a line, and a number for the part of the line
    lines: Mapping[Path, Sequence[int]]  # all that the PTX names, also those that have no place
    constants: Mapping[int, Sequence[int]]  # by block: the whole numbers that decide the branch at its end


@dataclass(frozen=True)
class Reach:
    """What some emulated launches reached of a build."""

    build: Build
    ways: int  # a byte of `Way` bits for the branch that ends each block, the first one lowest
    blocks: int  # a bit for each
    places: int

    def __or__(self, other: "Reach") -> "Reach":
        return Reach(self.build, self.ways | other.ways, self.blocks | other.blocks, self.places | other.places)

    def open_constants(self) -> Iterator[Sequence[int]]:
        """Those of each branch that has gone only one way."""
        for block, numbers in self.build.constants.items():
            if self.ways >> 8 * block & 0xFF in (Way.TARGET, Way.OTHERWISE):
                yield numbers


class KernelError(RuntimeError):
    """A launch failed, or its kernel could not go on."""

    def __init__(self, kind: Kind, message: str, buffer: str | None = None) -> None:
        super().__init__(kind, message, buffer)
        self.observation = Observation(kind, message, buffer)

    def __str__(self) -> str:
        return self.observation.message


class LauncherError(RuntimeError):
    """A C++ launcher threw an exception, or tried to end the process. The message says which."""


class TensorMapError(KernelError):
    """The driver refuses a tensor map. A launcher may go on without one, so this is a finding only if it escapes."""

    def __init__(self, problems: Sequence[str], subject: str = "a tensor map") -> None:
        super().__init__(Kind.LAUNCH, f"{subject} is refused: {'; '.join(problems)}")
        self.args, self.problems = (problems, subject), problems
