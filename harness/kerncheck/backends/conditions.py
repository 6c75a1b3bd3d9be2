"""What the harness varies between executions of one example. A correct target's results depend on none of it."""

from dataclasses import dataclass
from enum import Enum, auto


@dataclass(frozen=True)
class Poison:
    """The byte that fills each kind of memory before the target runs."""

    output: int  # declared outputs of a CUDA target
    scratch: int  # its workspace, and whatever a Python target allocates
    padding: int  # around buffers, and in the gaps of strided views
    shared: int
    unused: int  # the elements of inputs that the case marks so


# 0xFF is NaN in every floating type. `fmaxf` swallows that, so the second poison is large and positive; its bytes
# differ so that a copy of one kind of memory is not taken for another. Zero shows what `fminf` and flags would hide.
NAN = Poison(0xFF, 0xFF, 0xFF, 0xFF, 0xFF)
LARGE = Poison(output=0x7A, scratch=0x7B, padding=0x79, shared=0x78, unused=0x77)
ZERO = Poison(0, 0, 0, 0, 0)
# A minimum of negative values hides all three. It costs another execution, so it waits for a read of unwritten memory.
NEGATIVE = Poison(output=0xFA, scratch=0xFB, padding=0xF9, shared=0xF8, unused=0xF7)


class Placement(Enum):
    """Where buffers lie relative to unmapped memory."""

    PADDED = auto()  # far from it: a stray write hits a canary, which names the buffer and spares the context
    END = auto()  # their last 16 bytes touch it
    START = auto()
    PLAIN = auto()  # wherever the driver puts them, with no poison or guard: for a tool that knows their sizes


class Late(Enum):
    """On a GPU, the streams that are held back while the target is called on a side stream."""

    CALLER = auto()
    OTHERS = auto()


@dataclass(frozen=True)
class Conditions:
    """`schedule` is None for the kernel as it ships, 0 for its instrumented build with no delays, or else a seed."""

    poison: Poison = NAN
    placement: Placement = Placement.PADDED
    schedule: int | None = None
    thorough: bool = False  # also make the checks that one execution of an example settles
    survive_strays: bool = False  # where the back end can, it records a stray access and lets the kernel run on
    probes: bool = False  # where kernels are emulated, finds the lines at which infinities and NaNs begin
    repadded: tuple[str, int] | None = None  # one of the harness's buffers, and another byte for its padding alone
    tunes: bool = False  # an autotuned kernel first tries some of its configs, as in its first call on a GPU
    late: Late | None = None
    repoisoned: tuple[str, int] | None = None  # one input, and another byte for its unused elements alone

    def padding_of(self, buffer: str) -> int:
        return self.repadded[1] if self.repadded and self.repadded[0] == buffer else self.poison.padding

    def unused_of(self, name: str) -> int:
        return self.repoisoned[1] if self.repoisoned and self.repoisoned[0] == name else self.poison.unused


FIRST = Conditions(thorough=True)
AGAIN = Conditions()
# No delays, but the instrumented build: its shared memory is poisoned even if another process shares the GPU.
STEADY = Conditions(schedule=0)
