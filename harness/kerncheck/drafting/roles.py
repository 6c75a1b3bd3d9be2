"""Drafts the lines for a kernel's tensors and scalars."""

from dataclasses import dataclass
from typing import Literal

from kerncheck.drafting import conventions
from kerncheck.drafting.accesses import Accesses
from kerncheck.drafting.draft import Line
from kerncheck.drafting.slots import Slot
from kerncheck.dtypes import DType


@dataclass(frozen=True)
class Role:
    kind: Literal["input", "output", "inplace", "sum"]  # a sum is an output that atomics build up from zero
    guess: str = ""


def role_of(slot: Slot, seen: Accesses) -> Role:
    if slot.type.is_const:
        return Role("input")
    if seen.is_atomic:
        return Role("sum", "cleared for the atomics")
    if seen.writes and seen.reads and min(seen.reads) < min(seen.writes):
        return Role("inplace", "read, then written")
    if seen.writes:
        return Role("output")
    if conventions.is_output(slot.name):
        return Role("output", "an output, by its name")
    if conventions.is_input(slot.name) or (seen.reads and not seen.escapes):
        return Role("input", "not const, but not seen to be written")
    return Role("inplace", "not const, so it may be read and written. Move a pure result to `outputs`")


def scalar_line(slot: Slot, dtype: DType) -> Line:
    """For a scalar that is no size."""
    if dtype is DType.BOOL:
        return Line(slot.name, "[false, true]", "either setting suits these tensors")
    if dtype.is_floating:
        return Line(slot.name, conventions.usual_float(slot.name) or "0.5", "a usual value")
    if slot.type.is_enum:
        return Line(slot.name, "0", f"one value of {slot.type.spelling}")
    if conventions.words(slot.name) & {"offset", "start", "padding", "pad"} or conventions.is_stride(slot.spelled):
        return Line(slot.name, "0", "its meaning is unknown")
    return Line(slot.name, "{min: 1, max: 4}", "its meaning is unknown")
