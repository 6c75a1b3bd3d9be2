"""Forms of instructions, and the builder with which a definition writes one's handler.

A form is an opcode with the kinds of its operands. Its handler is native code that runs it for the 32 lanes of a warp.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from kerncheck.emulator.isa.lanes import BOOL, U32, U64, Lanes, Type, unsigned
from kerncheck.emulator.native.memory import fields, sizeof
from kerncheck.emulator.native.text import FunctionText
from kerncheck.emulator.native.translate import symbol
from kerncheck.emulator.ptx.syntax import TYPE_BITS, Bracket
from kerncheck.emulator.runtime.state import (
    ALL_LANES,
    Access,
    AddressSpace,
    Control,
    FenceScope,
    Hazard,
    Step,
    Strength,
    Warp,
)

SIGNED = ("s16", "s32", "s64")
INTEGERS = (*SIGNED, "u16", "u32", "u64")
BITS = ("b16", "b32", "b64")
BYTES = ("b8", "u8", "s8")
FLOATS = ("f32", "f64")
HALVES = ("f16", "bf16", "f16x2", "bf16x2")
WARP, STEP = "%a0", "%a1"
_VECTORS = '"min-legal-vector-width"="512" "prefer-vector-width"="512"'

Definition = Callable[["Builder"], None]
DEFINITIONS: dict[str, Definition] = {}


class Slot(NamedTuple):
    """A single operand, or one part of a `Bundle`. `position` is its place in `Step.operands`."""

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


class UnknownForm(Exception):
    """The form is not one that this back end knows."""


@dataclass
class Traits:
    """What the rest of the back end must know about a form."""

    reads: set[int] = field(default_factory=set)
    writes: set[int] = field(default_factory=set)
    literals: dict[int, str] = field(default_factory=dict)  # the PTX type that each is read as
    control: Control = Control.NONE
    meeting: int = 0  # tells one kind of warp operation from another
    whole_warp: bool = False  # all 32 lanes must carry it out together
    access: Access = Access.NONE
    space: AddressSpace = AddressSpace.GENERIC
    size: int = 0
    element: int = 0
    strength: Strength = Strength.PLAIN
    releases: FenceScope = FenceScope.NONE
    acquires: bool = False  # the access acquires even with no fence after it
    phased: bool = False
    remote: bool = False
    route: Hazard = Hazard.UNORDERED
    base: int | None = None  # the slot of the address
    compared: int | None = None  # the slot that a compare-and-swap expects
    may_wait: bool = False  # a loop around it may be waiting for another thread


@dataclass(frozen=True)
class Handler:
    name: str
    module: str  # LLVM text
    helper: str
    traits: Traits


def defines(*names: str) -> Callable[[Definition], Definition]:
    def register(definition: Definition) -> Definition:
        DEFINITIONS.update(dict.fromkeys(names, definition))
        return definition

    return register


def type_of(name: str) -> Type:
    """The type in which lanes hold a PTX type. Narrow and packed floats are held as bits."""
    plain = name in FLOATS or name in SIGNED or name == "s8"
    return Type(name[0] if plain else "u", TYPE_BITS[name])


class Builder:
    """Writes a handler. Results are stored after all operands are read, so the two may share a register."""

    def __init__(self, form: Form) -> None:
        self.name, *self.modifiers = form.opcode.split(".")
        self.operands = form.operands
        self.traits = Traits()
        self._symbol = f"kerncheck.{hashlib.sha256(repr(form).encode()).hexdigest()[:24]}"
        self._declarations: set[str] = set()
        self._used: set[int] = set()
        self._results: list[tuple[Slot, Lanes]] = []
        self._helper = ""
        self.text = FunctionText(self._symbol, 3, self._declarations)
        guard = self.load(self.offset(WARP, self.get(STEP, Step, "guard").scalar()), U32, 1)
        flip = self.get(STEP, Step, "flip").to(U32)
        self.mask = self.get(WARP, Warp, "active").to(U32) & (guard ^ flip)  # the lanes that carry it out, a bit each

    def take(self, *choices: str) -> str:
        """Consumes and returns the first modifier that is one of these, or returns an empty string."""
        found = next((modifier for modifier in self.modifiers if modifier in choices), "")
        if found:
            self.modifiers.remove(found)
        return found

    def need(self, *choices: str) -> str:
        if found := self.take(*choices):
            return found
        raise UnknownForm

    def offset(self, base: str, by: str | int) -> str:
        return self.text.let(f"add i64 {base}, {by}")

    def field(self, base: str, struct: type, name: str, index: int = 0) -> str:
        return self.offset(base, fields(struct)[name].offset + 8 * index)

    def get(self, base: str, struct: type, name: str, index: int = 0) -> Lanes:
        """Loads a field of a native structure, as one lane."""
        return self.load(self.field(base, struct, name, index), U64, 1)

    def put(self, name: str, value: Lanes) -> None:
        self.store(self.field(WARP, Warp, name), value.to(U64))

    def machine(self) -> str:
        return self.get(WARP, Warp, "machine").scalar()

    def load(self, address: str, kind: Type, count: int = 32, volatile: str = "") -> Lanes:
        pointer = self.text.let(f"inttoptr i64 {address} to ptr")
        name = self.text.let(f"load {volatile} <{count} x {kind.llvm}>, ptr {pointer}, align 1")
        return Lanes(self.text, name, kind, count)

    def store(self, address: str, value: Lanes, volatile: str = "") -> None:
        pointer = self.text.let(f"inttoptr i64 {address} to ptr")
        self.text.do(f"store {volatile} {value.typed}, ptr {pointer}, align 1")

    def merge(self, address: str, value: Lanes) -> None:
        """Stores only the lanes that carry out the instruction."""
        if value.type == BOOL:
            self.store(address, value.view(U32) & self.mask | self.load(address, U32, 1) & ~self.mask)
        else:
            self.store(address, self.mask.view(BOOL).choose(value, self.load(address, value.type)))

    def constant(self, value: float, kind: Type = U32) -> Lanes:
        return Lanes(self.text, "", kind).like(value)

    def lane_ids(self) -> Lanes:
        return self.mask.listing(range(32))

    def call(self, function: Callable[..., object], *arguments: str | int) -> str:
        """Writes a call of a function of the runtime."""
        return self.text.call("i64", symbol(function), *[("i64", str(argument)) for argument in arguments])

    def return_if(self, nonzero: str) -> None:
        leave, stay = self.text.labels(2)
        self.text.branch(self.text.let(f"icmp ne i64 {nonzero}, 0"), leave, stay)
        self.hand_over()
        self.text.start(stay)

    def hand_over(self) -> None:
        self.put("chosen", self.mask)
        self.text.do(f"ret i64 {STEP}")

    def operand(self, which: int | Slot | Bundle) -> Slot | Bundle:
        if not isinstance(which, int):
            return which
        if which >= len(self.operands):
            raise UnknownForm
        self._used.add(which)
        return self.operands[which]

    def slot(self, which: int | Slot | Bundle) -> Slot:
        operand = self.operand(which)
        if isinstance(operand, Bundle):
            if operand.kind != "vector" or len(operand.items) != 1:
                raise UnknownForm
            return operand.items[0]
        return operand

    def items(self, which: int, kind: str) -> tuple[Slot, ...]:
        """The parts of a bundle of this kind. A lone operand is its own only part."""
        operand = self.operand(which)
        return operand.items if isinstance(operand, Bundle) and operand.kind == kind else (self.slot(operand),)

    def literal(self, which: int | Slot, name: str = "u64") -> Lanes:
        slot = self.slot(which)
        if slot.kind != "literal":
            raise UnknownForm
        self.traits.literals[slot.position] = name
        return self.get(STEP, Step, "operands", slot.position)

    def _register(self, slot: Slot) -> str:
        return self.offset(WARP, self.get(STEP, Step, "operands", slot.position).scalar())

    def read(self, which: int | Slot | Bundle, name: str) -> Lanes:
        """Reads an operand as a PTX type. A wider register gives its low bits."""
        slot, kind = self.slot(which), type_of(name)
        if slot.kind == "literal":
            return self.literal(slot, name).to(unsigned(kind.bits)).view(kind).spread()
        if slot.kind != "register" or slot.bits < kind.bits or (slot.bits == 1) != (kind == BOOL):
            raise UnknownForm
        self.traits.reads.add(slot.position)
        if kind == BOOL:
            bits = self.load(self._register(slot), U32, 1)
            return (~bits if slot.negated else bits).view(BOOL)
        return self.load(self._register(slot), unsigned(slot.bits)).to(unsigned(kind.bits)).view(kind)

    def sources(self, name: str, count: int) -> list[Lanes]:
        return [self.read(index, name) for index in range(1, count + 1)]

    def write(self, value: Lanes, which: int | Slot = 0) -> None:
        """Sets a result. A wider register is filled according to the value's sign."""
        slot = self.slot(which)
        if slot.kind == "sink":
            return
        if slot.kind != "register" or slot.bits < value.type.bits or (slot.bits == 1) != (value.type == BOOL):
            raise UnknownForm
        self.traits.writes.add(slot.position)
        self._results.append((slot, (value.bits if value.type.kind == "f" else value).to(unsigned(slot.bits))))

    def _store_results(self) -> None:
        results, self._results = [(self._register(slot), value) for slot, value in self._results], []
        if all(value.type == BOOL for _, value in results):
            for address, value in results:
                self.merge(address, value)
            return
        whole, part, end = self.text.labels(3)
        self.text.branch(self.text.let(f"icmp eq i64 {self.mask.scalar()}, {ALL_LANES}"), whole, part)
        for address, value in results:
            self.store(address, value.view(U32) if value.type == BOOL else value)
        self.text.jump(end, part)
        for address, value in results:
            self.merge(address, value)
        self.text.jump(end, end)

    @contextmanager
    def helper(self, masked: bool = True) -> Iterator[None]:
        """Writes `Step.helper`. If it is `masked`, it takes the warp, the step and the lanes to finish."""
        outer = self.text, self.mask, self._results
        self.text, self._results = FunctionText(f"{self._symbol}.helper", 3, self._declarations), []
        self.mask = Lanes(self.text, self.text.let("bitcast i64 %a2 to <1 x i64>"), U64, 1).to(U32)
        yield
        if masked:
            self._store_results()
            self.text.do("ret i64 0")
        self._helper = self.text.render(attributes=_VECTORS)
        self.text, self.mask, self._results = outer

    def call_helper(self) -> None:
        self.text.do(f"call i64 @{self._symbol}.helper(i64 {WARP}, i64 {STEP}, i64 {self.mask.scalar()})")

    def finish(self) -> Handler:
        if self.modifiers or len(self._used) != len(self.operands):
            raise UnknownForm
        self._store_results()
        if self.traits.control in (Control.NONE, Control.MEET):
            following = self.offset(STEP, sizeof(Step))
            handler = self.text.let(f"inttoptr i64 {self.get(following, Step, 'handler').scalar()} to ptr")
            result = self.text.let(f"musttail call i64 {handler}(i64 {WARP}, i64 {following}, i64 poison)")
            self.text.do(f"ret i64 {result}")
        else:
            self.hand_over()
        module = "\n".join([*sorted(self._declarations), self.text.render(attributes=_VECTORS), self._helper])
        return Handler(self._symbol, module, f"{self._symbol}.helper" if self._helper else "", self.traits)
