"""Which lane and register of a warp holds each element of a matrix, and the moves between the two orders."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kerncheck.emulator.isa.builder import Builder
from kerncheck.emulator.isa.lanes import Lanes, concatenated, joined
from kerncheck.emulator.isa.memory import vector_slots

ELEMENT_BITS = {
    **{"s4": 4, "u4": 4, "s8": 8, "u8": 8, "e4m3": 8, "e5m2": 8},
    **{"f16": 16, "bf16": 16, "tf32": 32, "f32": 32, "s32": 32, "f64": 64},
}


class Shape(NamedTuple):
    """The product of an m × k and a k × n matrix."""

    m: int
    n: int
    k: int

    def __str__(self) -> str:
        return f"m{self.m}n{self.n}k{self.k}"


def reordered(values: Lanes, held: Sequence[object], wanted: Sequence[object]) -> Lanes:
    """Picks the `wanted` elements from values that are those in `held`."""
    index = {place: position for position, place in enumerate(held)}
    return values.pick([index[place] for place in wanted])


@dataclass(frozen=True)
class Fragment:
    """One matrix of a product, as a warp's registers hold it.

    PTX documents the layouts of `mma`. Those of `wmma` are the ones that Hopper has.
    """

    role: str  # a, b or c; the result is laid out as c is
    shape: Shape
    element: str
    repeated: bool = False  # `wmma` fills eight registers with copies of a float16 factor

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.element]

    @property
    def size(self) -> tuple[int, int]:
        m, n, k = self.shape
        return {"a": (m, k), "b": (k, n), "c": (m, n)}[self.role]

    @property
    def _packed(self) -> int:
        return max(32 // self.bits, 1)

    @property
    def _registers(self) -> int:
        return self.size[0] * self.size[1] // (32 * self._packed)

    def _places(self) -> list[tuple[int, int]]:
        """The row and column of each lane's first element, then of each lane's second, and so on.

        The matrix is cut into tiles of eight lines, and four lanes share a line. Tiles follow each other down a band
        of lines first, then along the lines, and then comes the next band.
        """
        by_column = self.role == "b" or (self.role == "c" and self.shape.n == 32)
        lines, length = self.size[::-1] if by_column else self.size
        run = 2 if self.role == "c" else self._packed
        band = 8 if self.role == "b" and lines == 16 else min(lines, 16)
        places = [
            (first + tile + lane // 4, start + lane % 4 * run + element)
            for first in range(0, lines, band)
            for start in range(0, length, 4 * run)
            for tile in range(0, band, 8)
            for element in range(run)
            for lane in range(32)
        ]
        return [(along, line) for line, along in places] if by_column else places

    def _order(self, by_column: bool) -> list[tuple[int, int]]:
        return sorted(self._places(), key=lambda place: place[::-1] if by_column else place)

    def read(self, b: Builder, which: int, by_column: bool = False) -> Lanes:
        """The bits of an operand's elements, row by row or column by column. Four-bit ones take a byte each."""
        slots = vector_slots(b, which, 8 if self.repeated else self._registers)[: self._registers]
        name = self.element if self.element in ("f32", "f64") else "b32"
        elements = [piece for slot in slots for piece in self._unpacked(b.read(slot, name).bits)]
        return reordered(concatenated(elements), self._places(), self._order(by_column))

    def _unpacked(self, register: Lanes) -> list[Lanes]:
        if self.bits == 4:
            return [byte >> shift & 15 for byte in register.split(4) for shift in (0, 4)]
        return register.split(self._packed)

    def write(self, b: Builder, which: int, elements: Lanes, by_column: bool = False) -> None:
        """The reverse of `read`."""
        held = reordered(elements, self._order(by_column), self._places())
        pieces = [held.pick(range(first, first + 32)) for first in range(0, held.count, 32)]
        if self.bits == 4:
            pieces = [low | high << 4 for low, high in zip(pieces[::2], pieces[1::2], strict=True)]
        each = len(pieces) // self._registers
        registers = [joined(pieces[first : first + each]) for first in range(0, len(pieces), each)]
        for index, slot in enumerate(vector_slots(b, which, 8 if self.repeated else self._registers)):
            b.write(registers[index % len(registers)], slot)
