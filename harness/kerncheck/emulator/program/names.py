"""Gives each variable of a kernel its memory, and resolves names, scope by scope, to registers and addresses."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import numpy.typing as npt

from kerncheck.emulator.program.ops import BasicBlock, Leaf, Register, Several, Special, Unrunnable
from kerncheck.emulator.ptx.syntax import (
    TYPE_BITS,
    ByteOf,
    FloatLiteral,
    Group,
    Label,
    Name,
    Operand,
    PtxModule,
    PtxVariable,
)
from kerncheck.emulator.runtime.state import (
    GENERIC,
    RANK_SHIFT,
    WINDOW_BITS,
    WINDOW_ORIGIN,
    WINDOWS_A_SPACE,
    AddressSpace,
)

_NUMBERED = re.compile(r"(.*?)(0|[1-9]\d{0,8})")
_ELEMENTS = {letter: index for letters in ("xyzw", "rgba") for index, letter in enumerate(letters)}
# The shared memory that the driver sets aside, which cooperative groups use for tiles of several warps.
_RESERVED = PtxVariable("%reserved_smem_offset_1", "shared", "b8", 512, 16)
_FIRST_SHARED = 1024  # where a GPU puts a kernel's own shared memory
_GAP, _MOST_GAPS = 1024, 24  # what is left between variables there, which keeps every alignment


def rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def aligned_zeros(size: int) -> npt.NDArray[np.uint8]:
    memory = np.zeros(size + 256, np.uint8)
    return memory[-memory.ctypes.data % 256 :][:size]


def literal_bits(value: int | FloatLiteral, name: str) -> int:
    """The bits of a literal, as an operand or an element of the PTX type `name`."""
    width = TYPE_BITS[name]
    if isinstance(value, int):
        if name not in ("f32", "f64"):
            return value != 0 if name == "pred" else value
        number = float(value)
    elif (value.width, width) == (64, 32):
        number = float(np.uint64(value.bits).view(np.float64))
    else:  # ptxas does not widen a float32 literal: it takes its bits
        return value.bits
    with np.errstate(over="ignore"):
        return int(np.array(number, f"f{width // 8}").view(f"u{width // 8}"))


def plain_name(symbol: str) -> str:
    """The last identifier of a mangled name: `tile` for `_ZZ6filterPfE4tile`."""
    if symbol.startswith("__local_depot"):
        return "its local memory"
    if piece := re.fullmatch(r"(.+)_\$_(\d+)", symbol):  # the compiler has split an array into its elements
        return f"{plain_name(piece[1])}[{piece[2]}]"
    if symbol.startswith("_Z"):
        for digits in re.finditer(r"(?=([1-9]\d{0,2})([A-Za-z_]\w*))", symbol):
            length, rest = int(digits[1]), digits[2]
            if len(rest) >= length and re.fullmatch(r"E?(_\d|__\d+_)?", rest[length:]):
                return rest[:length]
        if function := re.match(r"_ZL?(\d{1,3})(\w+)", symbol):
            return function[2][: int(function[1])]
    return symbol


@dataclass(eq=False)
class Storage:
    """The memory of a `__device__` or `__constant__` variable. As on a GPU, it outlives each launch."""

    name: str
    memory: npt.NDArray[np.uint8]
    initial: bytes = b""

    def reset(self) -> None:
        self.memory[:] = 0
        self.memory[: len(self.initial)] = np.frombuffer(self.initial, np.uint8)


@dataclass(frozen=True)
class Placed:
    """A variable in its window. `offset` is as in `Window`, but a parameter's counts from the first parameter."""

    name: str
    space: AddressSpace
    size: int
    offset: int
    dynamic: bool = False
    start: int = 0  # its address


@dataclass
class VariableLayout:
    """Where one kernel's variables are. `storages` is shared by the kernels of one source file."""

    storages: dict[PtxVariable, Storage]
    windows: dict[int, Placed] = field(default_factory=dict)
    sizes: dict[AddressSpace, int] = field(default_factory=lambda: dict.fromkeys(AddressSpace, 0))
    globals: list[Storage] = field(default_factory=list)
    shared: list[PtxVariable] = field(default_factory=list)
    is_packed: bool = False
    _addresses: dict[object, int] = field(default_factory=dict)

    @property
    def has_storages(self) -> bool:
        return any(isinstance(key, Storage) for key in self._addresses)

    def pack(self, variables: Sequence[PtxVariable], dynamic_alignment: int) -> None:
        """Places shared variables in the given order at a GPU's own addresses, but for gaps that show an overrun."""
        self.is_packed, end = True, _FIRST_SHARED
        ordered = sorted(variables, key=lambda variable: (variable != _RESERVED, variable.external))
        for index, variable in enumerate(ordered):
            if variable.external and "dynamic" in self._addresses:
                break
            start = rounded_up(end, max(dynamic_alignment, 16) if variable.external else variable.align)
            if variable == _RESERVED:
                start = _FIRST_SHARED - variable.size
            else:
                end = start + variable.size + _GAP * (index < _MOST_GAPS)
            self.place(variable, AddressSpace.SHARED, start=start)

    def place(self, variable: PtxVariable, space: AddressSpace, depth: int = 0, start: int = 0) -> int:
        """Returns a variable's address. Local variables of one name share memory, unless their call depths differ."""
        dynamic = space == AddressSpace.SHARED and variable.external
        key = "dynamic" if dynamic else (variable, space, depth if space == AddressSpace.LOCAL else 0)
        if key not in self._addresses:
            if space == AddressSpace.SHARED:
                self.shared.append(variable)
            offset = rounded_up(self.sizes[space], 32) + start % 32
            self.sizes[space] = offset + variable.size
            placed = Placed(plain_name(variable.name), space, variable.size, offset, dynamic, start)
            self._addresses[key] = self._window(placed)
        return self._addresses[key]

    def part(self, address: int, start: int, end: int | None) -> int:
        """Gives some bytes of the local variable at `address` a window of their own."""
        whole, key = self.windows[address >> WINDOW_BITS], (address, start)
        if key not in self._addresses:
            size = (whole.size if end is None else end) - start
            self._addresses[key] = self._window(Placed("a local array", AddressSpace.LOCAL, size, whole.offset + start))
        return self._addresses[key]

    def store(self, variable: PtxVariable, resolve: Callable[[Name], int]) -> int:
        """Returns a global or constant variable's address. `resolve` gives the addresses in its initializer."""
        if variable not in self._addresses:
            if variable.external:
                raise Unrunnable(f"a use of {plain_name(variable.name)}, which is defined in another file")
            # Window addresses differ between kernels, so a variable that holds addresses is not shared.
            shared = all(isinstance(value, int | FloatLiteral) for value in variable.values)
            storage = fresh = Storage(plain_name(variable.name), aligned_zeros(variable.size))
            if shared:
                storage = self.storages.setdefault(variable, fresh)
            address = storage.memory.ctypes.data
            if variable.space == "const":
                address = self._window(Placed(storage.name, AddressSpace.CONST, variable.size, address))
            else:
                self.globals.append(storage)
            self._addresses[variable], self._addresses[storage] = address, address  # the key keeps the storage alive
            if storage is fresh:
                storage.initial = b"".join(_element(value, variable.type, resolve) for value in variable.values)
                storage.initial = storage.initial[: variable.size]
                storage.reset()
        return self._addresses[variable]

    def _window(self, placed: Placed) -> int:
        count = sum(other.space == placed.space for other in self.windows.values())
        if count == WINDOWS_A_SPACE or placed.size > WINDOW_ORIGIN:
            limit = f"{WINDOWS_A_SPACE} {placed.space.name.lower()} variables of {WINDOW_ORIGIN:,} bytes each"
            raise Unrunnable(f"a kernel with more than {limit}")
        index = placed.space * WINDOWS_A_SPACE + count
        self.windows[index] = replace(placed, start=placed.start or (index << WINDOW_BITS) + WINDOW_ORIGIN)
        return self.windows[index].start

    def window_at(self, address: int) -> tuple[Placed, int] | None:
        """The variable nearest to a generic address, and the offset from its start."""
        index, within = divmod(address - GENERIC, 1 << WINDOW_BITS)
        if self.is_packed and 0 <= index < WINDOWS_A_SPACE:
            at = address % (1 << RANK_SHIFT)
            shared = [placed for placed in self.windows.values() if placed.space == AddressSpace.SHARED]
            nearest = min(shared, key=lambda placed: _distance(placed, at), default=None)
            return (nearest, at - nearest.start) if nearest else None
        return (self.windows[index], within - WINDOW_ORIGIN) if index in self.windows else None


def _distance(placed: Placed, address: int) -> int:
    beyond = 0 if placed.dynamic else address + 1 - placed.start - placed.size
    return max(placed.start - address, beyond, 0)


def _element(value: Operand, name: str, resolve: Callable[[Name], int]) -> bytes:
    if isinstance(value, Name):
        bits = resolve(value)
    elif isinstance(value, ByteOf):
        bits = resolve(value.name) >> value.shift
    else:
        assert isinstance(value, int | FloatLiteral)  # the parser flattens groups
        bits = literal_bits(value, name)
    size = max(TYPE_BITS[name] // 8, 1)
    return (bits % (1 << 8 * size)).to_bytes(size, "little")


@dataclass(frozen=True)
class VariableAddress:
    """A variable's address, and the space that it really lies in."""

    address: int
    space: AddressSpace


_Meaning = Register | Several | VariableAddress | PtxVariable | BasicBlock | Label


@dataclass
class Names:
    """One scope. Registers and memory are given out when a name is first used."""

    linker: "Linker"
    outer: "Names | None" = None
    depth: int = 0
    known: dict[str, _Meaning] = field(default_factory=dict)
    families: dict[str, PtxVariable] = field(default_factory=dict)

    def declare(self, variable: PtxVariable) -> None:
        if variable.count is None:
            self.known[variable.name] = variable
        else:
            self.families[variable.name] = variable

    def find(self, name: str) -> _Meaning | None:
        meaning = self.known.get(name)
        if meaning is None and self.families and (numbered := _NUMBERED.fullmatch(name)):
            family = self.families.get(numbered[1])
            if family and int(numbered[2]) < (family.count or 0):
                meaning = family
        if isinstance(meaning, PtxVariable):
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
            case [Name(text, _, offset), Group("vector", coordinates)]:  # a tensor map
                return Several("address", (self.leaf(Name(text)), offset, *map(self.leaf, coordinates)))
            case [int(address)]:
                return Several("address", (address, 0))
        raise Unrunnable

    def leaf(self, operand: Operand) -> Leaf:
        if isinstance(operand, Group | ByteOf):
            raise Unrunnable
        return self._leaf(operand, self.find(operand.text)) if isinstance(operand, Name) else operand

    def _leaf(self, name: Name, meaning: _Meaning | None) -> Leaf:
        if meaning is None:
            stem, _, element = name.text.rpartition(".")
            vector = self.find(stem) if element in _ELEMENTS else None
            if isinstance(vector, Several) and _ELEMENTS[element] < len(vector.items):
                return vector.items[_ELEMENTS[element]]
            if name.text in self.linker.module.functions:
                return self.linker.address_of(name)
            return Special(name.text)
        if isinstance(meaning, VariableAddress):
            return meaning.address + name.offset
        if not isinstance(meaning, Register) or name.offset or (name.negated and meaning.bits != 1):
            raise Unrunnable
        return meaning._replace(negated=True) if name.negated else meaning


class Linker:
    """Gives out what belongs to the whole kernel: registers, memory and the addresses of functions."""

    FIRST_FUNCTION = 0xF000  # functions get addresses from here on, where no memory is

    def __init__(self, module: PtxModule, layout: VariableLayout) -> None:
        self.module = module
        self.layout = layout
        self.names = Names(self, known={_RESERVED.name: _RESERVED, **module.variables})
        self._numbers = count()

    def register(self, bits: int) -> Register:
        return Register(next(self._numbers), bits)

    def allocate(self, variable: PtxVariable, depth: int) -> Register | Several | VariableAddress:
        if variable.space == "reg":
            registers = tuple(self.register(TYPE_BITS[variable.type]) for _ in range(variable.vector))
            return Several("vector", registers) if len(registers) > 1 else registers[0]
        if variable.space in ("global", "const"):
            return VariableAddress(self.layout.store(variable, self.address_of), AddressSpace[variable.space.upper()])
        space = AddressSpace.SHARED if variable.space == "shared" else AddressSpace.LOCAL
        return VariableAddress(self.layout.place(variable, space, depth), space)

    def address_of(self, name: Name) -> int:
        if name.text in self.module.functions:
            return self.FIRST_FUNCTION + list(self.module.functions).index(self.module.functions[name.text].name)
        meaning = self.names.find(name.text)
        if not isinstance(meaning, VariableAddress):
            raise Unrunnable(f"the address of {name.text}")
        return meaning.address + name.offset + (GENERIC if name.generic and meaning.space != AddressSpace.GLOBAL else 0)
