"""Instructions with every name resolved, which the passes in this folder work on."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from kerncheck.emulator.isa.builder import Bundle, Form, Handler, Slot, Traits, UnknownForm
from kerncheck.emulator.isa.handlers import handler_for
from kerncheck.emulator.ptx.syntax import Bracket, FloatLiteral, Instruction
from kerncheck.emulator.runtime.state import MAX_OPERANDS


class Register(NamedTuple):
    number: int
    bits: int
    negated: bool = False


class Special(NamedTuple):
    """A register such as `%tid.x`, or the sink `_`."""

    name: str


Leaf = Register | Special | FloatLiteral | int


class Several(NamedTuple):
    kind: Bracket
    items: tuple[Leaf, ...]


class Unrunnable(Exception):
    """The kernel holds something that the emulator cannot run. By default, that is the instruction at hand."""

    def __init__(self, what: str = "", source: Instruction | None = None) -> None:
        super().__init__(what)
        self.what = what
        self.source = source


def _slot(leaf: Leaf, index: int) -> Slot:
    if isinstance(leaf, Register):
        return Slot("register", index, leaf.bits, leaf.negated)
    if isinstance(leaf, Special):
        return Slot("sink" if leaf.name == "_" else "special", index, name=leaf.name)
    return Slot("literal", index)


@dataclass(eq=False)
class Op:
    """One instruction. It caches what follows from its opcode and operands, so a pass replaces it to change it."""

    opcode: str
    operands: tuple[Leaf | Several, ...]
    source: Instruction
    guard: Register | None = None
    note: str = ""  # what to report if this op stops the launch

    @cached_property
    def name(self) -> str:
        return self.opcode.partition(".")[0]

    @cached_property
    def leaves(self) -> list[Leaf]:
        return [leaf for item in self.operands for leaf in (item.items if isinstance(item, Several) else (item,))]

    @cached_property
    def handler(self) -> Handler:
        shapes: list[Slot | Bundle] = []
        count = 0
        for item in self.operands:
            parts = item.items if isinstance(item, Several) else (item,)
            slots = tuple(_slot(leaf, index) for index, leaf in enumerate(parts, count))
            shapes.append(Bundle(item.kind, slots) if isinstance(item, Several) else slots[0])
            count += len(slots)
        try:
            if count > MAX_OPERANDS:
                raise UnknownForm
            return handler_for(Form(self.opcode, tuple(shapes)))
        except UnknownForm:
            specials = [leaf.name for leaf in self.leaves if isinstance(leaf, Special) and leaf.name != "_"]
            raise Unrunnable(" ".join([self.source.opcode, *specials]), self.source) from None

    @property
    def traits(self) -> Traits:
        return self.handler.traits

    def _registers(self, slots: set[int]) -> list[Register]:
        return [leaf for index, leaf in enumerate(self.leaves) if index in slots and isinstance(leaf, Register)]

    @cached_property
    def reads(self) -> list[Register]:
        return self._registers(self.traits.reads) + ([self.guard] if self.guard else [])

    @cached_property
    def writes(self) -> list[Register]:
        return self._registers(self.traits.writes)


@dataclass(eq=False)
class BasicBlock:
    """A straight run of ops. It ends in `exit`, or a `bra` to the first successor (the last, if the guard fails)."""

    ops: list[Op] = field(default_factory=list)
    successors: list["BasicBlock"] = field(default_factory=list)


class Uses:
    """The ops that set and that read each register, by its number."""

    def __init__(self, blocks: list[BasicBlock]) -> None:
        self.ops = [op for block in blocks for op in block.ops]
        self.setters: dict[int, list[Op]] = {}
        self.readers: dict[int, list[Op]] = {}
        for op in self.ops:
            for register in op.writes:
                self.setters.setdefault(register.number, []).append(op)
            for register in op.reads:
                self.readers.setdefault(register.number, []).append(op)

    def loads_behind(self, leaf: Leaf | None) -> set[Op]:
        """The memory reads from which a value is computed."""
        loads, seen = set(), set()
        pending = [leaf.number] if isinstance(leaf, Register) else []
        while pending:
            for op in self.setters.get(pending.pop(), ()):
                if op.traits.access:
                    loads.add(op)
                elif op not in seen:
                    seen.add(op)
                    pending += [register.number for register in op.reads]
        return loads
