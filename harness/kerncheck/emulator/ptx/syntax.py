"""The syntax tree of a PTX module."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from kerncheck.errors import UnsupportedError

TYPE_BITS = {
    "pred": 1,
    **{f"{kind}{bits}": bits for kind in "bus" for bits in (8, 16, 32, 64)},
    **{"b128": 128, "f16": 16, "bf16": 16, "f16x2": 32, "bf16x2": 32, "tf32": 32, "f32": 32, "f64": 64},
    **{"u16x2": 32, "s16x2": 32, "f32x2": 64, "e4m3x2": 16, "e5m2x2": 16},
    **{"e2m1x2": 8, "e2m3x2": 16, "e3m2x2": 16, "ue8m0x2": 16},
}


class PtxError(UnsupportedError):
    """Text that the parser cannot read."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"the CPU back end cannot read line {line} of the PTX: {cause}")
        self.args = (line, cause)


class SourcePosition(NamedTuple):
    """A source position from `.loc`, and the call that it was inlined into."""

    file: int
    line: int
    column: int
    caller: "SourcePosition | None" = None


@dataclass(frozen=True, slots=True)
class Name:
    """A register, variable, label or function. `generic` is an initializer's `generic(name)`."""

    text: str
    negated: bool = False
    offset: int = 0
    generic: bool = False


@dataclass(frozen=True, slots=True)
class FloatLiteral:
    """A floating-point literal, as its bits."""

    bits: int
    width: int


@dataclass(frozen=True, slots=True)
class ByteOf:
    """An initializer's `0xFF00(name)`: one byte of an address."""

    name: Name
    shift: int


Bracket = Literal["address", "vector", "pair", "list"]


@dataclass(frozen=True, slots=True)
class Group:
    """`[a]`, `{a, b}`, `a|b` or `(a, b)`."""

    kind: Bracket
    items: "tuple[Operand, ...]"


Operand = Name | FloatLiteral | int | Group | ByteOf


@dataclass(frozen=True, slots=True)
class Instruction:
    opcode: str  # with its modifiers: ld.global.f32
    operands: tuple[Operand, ...]
    guard: Name | None
    line: int
    place: SourcePosition | None
    is_stray: bool = False  # it belongs to no line, and `place` is only that of the code before it


@dataclass(frozen=True, slots=True)
class PtxVariable:
    """A declaration. `count` is the 5 of `%r<5>`. An array with no stated length has `size` 0."""

    name: str
    space: str
    type: str
    size: int
    align: int
    vector: int = 1
    count: int | None = None
    values: tuple[Operand, ...] = ()
    external: bool = False


@dataclass(frozen=True, slots=True)
class Label:
    """A label. `targets` is a `.branchtargets` or `.calltargets` list."""

    name: str
    targets: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class PtxScope:
    statements: "tuple[Instruction | PtxVariable | Label | PtxScope, ...]"


@dataclass(frozen=True)
class PtxFunction:
    """A kernel or device function. One that is only declared has no `body`."""

    name: str
    is_kernel: bool
    parameters: tuple[PtxVariable, ...]
    results: tuple[PtxVariable, ...]
    body: PtxScope | None
    directives: dict[str, tuple[int, ...]]


@dataclass(frozen=True)
class PtxModule:
    functions: dict[str, PtxFunction]
    variables: dict[str, PtxVariable]
    files: dict[int, str]
