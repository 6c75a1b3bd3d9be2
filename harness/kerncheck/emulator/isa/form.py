"""A form is an opcode with its modifiers and the kinds of its operands. One native handler serves all its uses."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kerncheck.emulator.ptx.syntax import Bracket
from kerncheck.emulator.runtime.state import Access, Control, Reach, Space, Strength


class Slot(NamedTuple):
    """An operand that is not made of others. `position` is its place in `Step.operands`."""

    kind: Literal["register", "literal", "sink", "special"]
    position: int
    bits: int = 0
    negated: bool = False
    name: str = ""


class Bundle(NamedTuple):
    kind: Bracket
    items: tuple[Slot, ...]


class Form(NamedTuple):
    opcode: str
    operands: tuple[Slot | Bundle, ...]


class Refusal(Exception):
    """The form is not one that this back end knows."""


@dataclass
class Traits:
    """What the rest of the back end must know about a form."""

    reads: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)
    literals: dict[int, str] = field(default_factory=dict)  # the PTX type that each is read as
    control: Control = Control.NONE
    meeting: int = 0
    access: Access = Access.NONE
    space: Space = Space.GENERIC
    size: int = 0
    element: int = 0
    strength: Strength = Strength.PLAIN
    releases: Reach = Reach.NONE
    acquires: bool = False  # with no fence after it
    base: int | None = None  # the slot of the address
    compared: int | None = None  # the slot that a compare-and-swap expects
    may_wait: bool = False  # a loop around it may be waiting for another thread


@dataclass(frozen=True)
class Handler:
    name: str
    module: str  # LLVM text
    helper: str
    traits: Traits
