"""A launch as a back end receives it, and what a back end can say about one."""

from collections.abc import Sequence
from dataclasses import dataclass

from kerncheck.compile.kernel import Geometry, Kernel
from kerncheck.kinds import Kind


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
    element: str  # u8, u16, u32, s32, u64, s64, f16, f32, f64, bf16, f32.ftz, tf32 or tf32.ftz
    sizes: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes, of all dimensions but the innermost
    box: tuple[int, ...]
    steps: tuple[int, ...]  # between the elements that a copy takes
    swizzle: int = 0  # 0, 32, 64 or 128 bytes
    fills_nan: bool = False


@dataclass(frozen=True)
class Observation:
    """A defect that a back end saw directly. The first line of `message` stands alone; later ones name source lines."""

    kind: Kind
    message: str
    buffer: str | None = None  # for a stray access: the buffer that it strayed from, if that is known


class KernelError(RuntimeError):
    """A launch failed, or its kernel could not go on."""

    def __init__(self, kind: Kind, message: str, buffer: str | None = None) -> None:
        super().__init__(kind, message, buffer)
        self.observation = Observation(kind, message, buffer)

    def __str__(self) -> str:
        return self.observation.message
