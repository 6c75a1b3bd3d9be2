"""A value for each lane of a warp. Arithmetic on one writes the LLVM that does it."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kerncheck.emulator.native.text import FunctionText


class Type(NamedTuple):
    kind: str  # u, s or f
    bits: int

    @property
    def llvm(self) -> str:
        return {32: "float", 64: "double"}[self.bits] if self.kind == "f" else f"i{self.bits}"

    @property
    def least(self) -> int:
        return -(1 << self.bits - 1) if self.kind == "s" else 0

    @property
    def greatest(self) -> int:
        return (1 << self.bits - (self.kind == "s")) - 1


def unsigned(bits: int) -> Type:
    return Type("u", bits)


BOOL, U8, U16, U32, U64 = map(unsigned, (1, 8, 16, 32, 64))
S32, S64, F32, F64 = Type("s", 32), Type("s", 64), Type("f", 32), Type("f", 64)
_Operator = Callable[["Lanes", "Lanes | float"], "Lanes"]


def _operator(integer: str, signed: str = "", floating: str = "", swap: bool = False) -> _Operator:
    def apply(self: "Lanes", other: "Lanes | float") -> "Lanes":
        name = {"u": integer, "s": signed or integer, "f": floating}[self.type.kind]
        left, right = (self.like(other), self) if swap else (self, self.like(other))
        return self.let(f"{name} {left.typed}, {right.name}", BOOL if "cmp" in name else self.type)

    return apply


@dataclass(frozen=True, eq=False)
class Lanes:
    """An LLVM vector. An operation takes its type from the left operand, and a Python number fills every lane.

    A shift by the width or more, or an integer division by zero, must never reach a result.
    """

    text: FunctionText
    name: str
    type: Type
    count: int = 32

    __add__ = __radd__ = _operator("add", floating="fadd")
    __sub__ = _operator("sub", floating="fsub")
    __rsub__ = _operator("sub", floating="fsub", swap=True)
    __mul__ = __rmul__ = _operator("mul", floating="fmul")
    __truediv__ = _operator("udiv", "sdiv", "fdiv")
    __rtruediv__ = _operator("udiv", "sdiv", "fdiv", swap=True)
    __and__ = _operator("and")
    __or__ = _operator("or")
    __xor__ = _operator("xor")
    __lshift__ = _operator("shl")
    __rlshift__ = _operator("shl", swap=True)
    __rshift__ = _operator("lshr", "ashr")
    __lt__ = _operator("icmp ult", "icmp slt", "fcmp olt")
    __le__ = _operator("icmp ule", "icmp sle", "fcmp ole")
    __gt__ = _operator("icmp ugt", "icmp sgt", "fcmp ogt")
    __ge__ = _operator("icmp uge", "icmp sge", "fcmp oge")
    eq = _operator("icmp eq", floating="fcmp oeq")
    ne = _operator("icmp ne", floating="fcmp une")

    def __invert__(self) -> "Lanes":
        return self ^ -1

    def __neg__(self) -> "Lanes":
        return self.let(f"fneg {self.typed}") if self.type.kind == "f" else 0 - self

    def __abs__(self) -> "Lanes":
        return self.intrinsic("fabs") if self.type.kind == "f" else (self < 0).choose(-self, self)

    def __bool__(self) -> bool:
        raise TypeError("lanes have no single truth value")

    @property
    def llvm(self) -> str:
        return f"<{self.count} x {self.type.llvm}>"

    @property
    def typed(self) -> str:
        return f"{self.llvm} {self.name}"

    @property
    def bits(self) -> "Lanes":
        return self.view(unsigned(self.type.bits))

    @property
    def is_nan(self) -> "Lanes":
        return self.ne(self)

    def let(self, instruction: str, kind: Type | None = None, count: int = 0) -> "Lanes":
        return Lanes(self.text, self.text.let(instruction), kind or self.type, count or self.count)

    def like(self, value: "Lanes | float", kind: Type | None = None) -> "Lanes":
        if isinstance(value, Lanes):
            return value
        kind = kind or self.type
        if kind.kind == "f":
            rounded = struct.unpack("f", struct.pack("f", value))[0] if kind.bits == 32 else value
            literal = f"0x{struct.pack('>d', rounded).hex()}"
        else:
            literal = str(int(value) % (1 << kind.bits))
        return Lanes(self.text, f"splat ({kind.llvm} {literal})", kind, self.count)

    def listing(self, values: Sequence[int]) -> "Lanes":
        return Lanes(self.text, f"<{', '.join(f'{U32.llvm} {value}' for value in values)}>", U32, len(values))

    def view(self, kind: Type) -> "Lanes":
        """The same bits as another type. If its width differs, so does the count."""
        result = replace(self, type=kind, count=self.count * self.type.bits // kind.bits)
        if result.llvm == self.llvm:
            return result
        return self.let(f"bitcast {self.typed} to {result.llvm}", kind, result.count)

    def to(self, kind: Type) -> "Lanes":
        """Converts the values, as a cast in C does."""
        if kind.llvm == self.type.llvm:
            return self.view(kind)
        wider, source = kind.bits > self.type.bits, self.type.kind
        if source == "f":
            name = ("fpext" if wider else "fptrunc") if kind.kind == "f" else f"fpto{kind.kind}i"
        elif kind.kind == "f":
            name = f"{source}itofp"
        else:
            name = ("sext" if source == "s" else "zext") if wider else "trunc"
        return self.let(f"{name} {self.typed} to <{self.count} x {kind.llvm}>", kind)

    def choose(self, yes: "Lanes | float", no: "Lanes | float", kind: Type = U32) -> "Lanes":
        """Takes `yes` in the lanes where this is true, and `no` in the rest. `kind` is the type if both are numbers."""
        kind = yes.type if isinstance(yes, Lanes) else no.type if isinstance(no, Lanes) else kind
        return self.let(f"select {self.typed}, {self.like(yes, kind).typed}, {self.like(no, kind).typed}", kind)

    def intrinsic(self, name: str, *others: "Lanes | float", flag: bool = False) -> "Lanes":
        suffix = f"v{self.count}{'f' if self.type.kind == 'f' else 'i'}{self.type.bits}"
        arguments = [(self.llvm, self.like(value).name) for value in (self, *others)] + [("i1", "false")] * flag
        return replace(self, name=self.text.call(self.llvm, f"llvm.{name}.{suffix}", *arguments))

    def min(self, other: "Lanes | float") -> "Lanes":
        return (self < other).choose(self, other)

    def max(self, other: "Lanes | float") -> "Lanes":
        return (self > other).choose(self, other)

    def clamp(self, low: float, high: float) -> "Lanes":
        """Limits each lane to a range. A NaN becomes `low`."""
        return self.max(low).min(high)

    def leading_zeros(self) -> "Lanes":
        return self.intrinsic("ctlz", flag=True)

    def pick(self, indices: Sequence[int], more: "Lanes | None" = None) -> "Lanes":
        """Picks elements by position. Those of `more` are numbered after this one's."""
        order = self.listing(indices).typed
        second = self if more is None else more
        return self.let(f"shufflevector {self.typed}, {second.typed}, {order}", count=len(indices))

    def scalar(self) -> str:
        """The first element, as an i64."""
        return self.text.let(f"extractelement {self.to(U64).typed}, i32 0")

    def spread(self) -> "Lanes":
        """The first element in all 32 lanes."""
        return self.pick([0] * 32)

    def split(self, parts: int) -> list["Lanes"]:
        """Each lane's bits in equal pieces, lowest first."""
        width = self.type.bits // parts
        return [(self.bits >> index * width).to(unsigned(width)) for index in range(parts)]


def concatenated(parts: Sequence[Lanes]) -> Lanes:
    """Puts a power of two of equally long vectors end to end."""
    while len(parts) > 1:
        parts = [x.pick(range(2 * x.count), y) for x, y in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def joined(pieces: Sequence[Lanes]) -> Lanes:
    """The reverse of `Lanes.split`."""
    width = pieces[0].type.bits
    result = pieces[0].bits.to(unsigned(width * len(pieces)))
    for index, piece in enumerate(pieces[1:], 1):
        result |= piece.bits.to(result.type) << index * width
    return result
