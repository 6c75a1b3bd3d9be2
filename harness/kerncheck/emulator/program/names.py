"""What the names in a function stand for, scope by scope."""

import re
from dataclasses import dataclass, field
from itertools import count

from kerncheck.emulator.program.ops import BasicBlock, Leaf, Register, Several, Special, Unrunnable
from kerncheck.emulator.program.variables import Layout
from kerncheck.emulator.ptx.syntax import TYPE_BITS, ByteOf, Group, Label, Module, Name, Operand, Variable
from kerncheck.emulator.runtime.state import GENERIC, Space

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,8})")
_ELEMENTS = {letter: index for letters in ("xyzw", "rgba") for index, letter in enumerate(letters)}
# The shared memory that the driver sets aside, which cooperative groups use for tiles of several warps.
_RESERVED = Variable("%reserved_smem_offset_1", "shared", "b8", 512, 16)


@dataclass(frozen=True)
class Memory:
    """A variable's address, and the space that it really lies in."""

    address: int
    space: Space


Meaning = Register | Several | Memory | Variable | BasicBlock | Label


@dataclass
class Names:
    """One scope. Registers and memory are given out when a name is first used."""

    linker: "Linker"
    outer: "Names | None" = None
    depth: int = 0
    known: dict[str, Meaning] = field(default_factory=dict)
    families: dict[str, Variable] = field(default_factory=dict)

    def declare(self, variable: Variable) -> None:
        if variable.count is None:
            self.known[variable.name] = variable
        else:
            self.families[variable.name] = variable

    def find(self, name: str) -> Meaning | None:
        meaning = self.known.get(name)
        if meaning is None and self.families and (numbered := _NUMBERED.fullmatch(name)):
            family = self.families.get(numbered[1])
            if family and int(numbered[2]) < (family.count or 0):
                meaning = family
        if isinstance(meaning, Variable):
            meaning = self.known[name] = self.linker.allocate(meaning, self.depth)
        if meaning is None and self.outer:
            return self.outer.find(name)
        return meaning

    def operand(self, operand: Operand) -> Leaf | Several:
        if isinstance(operand, Name):
            meaning = self.find(operand.text)
            return meaning if isinstance(meaning, Several) else self._leaf(operand, meaning)
        if not isinstance(operand, Group):
            return self.leaf(operand)
        if operand.kind != "address":
            return Several(operand.kind, tuple(map(self.leaf, operand.items)))
        match operand.items:
            case [Name(text, _, offset)]:
                return Several("address", (self.leaf(Name(text)), offset))
            case [int(address)]:
                return Several("address", (address, 0))
        raise Unrunnable("", None)

    def leaf(self, operand: Operand) -> Leaf:
        if isinstance(operand, Group | ByteOf):
            raise Unrunnable("", None)
        return self._leaf(operand, self.find(operand.text)) if isinstance(operand, Name) else operand

    def _leaf(self, name: Name, meaning: Meaning | None) -> Leaf:
        if meaning is None:
            stem, _, element = name.text.rpartition(".")
            vector = self.find(stem) if element in _ELEMENTS else None
            if isinstance(vector, Several) and _ELEMENTS[element] < len(vector.items):
                return vector.items[_ELEMENTS[element]]
            if name.text in self.linker.module.functions:
                return self.linker.address_of(name)
            return Special(name.text)
        if isinstance(meaning, Memory):
            return meaning.address + name.offset
        if not isinstance(meaning, Register) or name.offset or (name.negated and meaning.bits != 1):
            raise Unrunnable("", None)
        return meaning._replace(negated=True) if name.negated else meaning


class Linker:
    """Gives out what belongs to the whole kernel: registers, memory and the addresses of functions."""

    FIRST_FUNCTION = 0xF000  # no memory is there

    def __init__(self, module: Module, layout: Layout) -> None:
        self.module = module
        self.layout = layout
        self.names = Names(self, known={_RESERVED.name: _RESERVED, **module.variables})
        self._numbers = count()

    def register(self, bits: int) -> Register:
        return Register(next(self._numbers), bits)

    def allocate(self, variable: Variable, depth: int) -> Register | Several | Memory:
        if variable.space == "reg":
            registers = tuple(self.register(TYPE_BITS[variable.type]) for _ in range(variable.vector))
            return Several("vector", registers) if len(registers) > 1 else registers[0]
        if variable.space in ("global", "const"):
            return Memory(self.layout.store(variable, self.address_of), Space[variable.space.upper()])
        space = Space.SHARED if variable.space == "shared" else Space.LOCAL
        return Memory(self.layout.place(variable, space, depth), space)

    def address_of(self, name: Name) -> int:
        if name.text in self.module.functions:
            return self.FIRST_FUNCTION + list(self.module.functions).index(self.module.functions[name.text].name)
        meaning = self.names.find(name.text)
        if not isinstance(meaning, Memory):
            raise Unrunnable(f"the address of {name.text}", None)
        return meaning.address + name.offset + (GENERIC if name.generic and meaning.space != Space.GLOBAL else 0)
