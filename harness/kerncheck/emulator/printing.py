"""A kernel's `printf`, and the text of its assertions."""

import re
import struct
import sys

from kerncheck.emulator.machine import NativeLaunch
from kerncheck.emulator.native.memory import Array, each, view
from kerncheck.emulator.runtime.state import Warp

_MAX_CHARACTERS = 4096  # that one launch may print
_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,3})(?:\.(\*|\d{0,3}))?(hh?|ll?|z|j|t)?([%cdiouxXpeEfFgGaAs])")


class Printer:
    """Carries out `printf`, on standard output, until the launch has printed as much as it may."""

    def __init__(self, run: NativeLaunch) -> None:
        self.run = run
        self.left = _MAX_CHARACTERS

    def print(self, warp: Warp) -> None:
        for lane in each(warp.chosen):
            text = _formatted(self.run, warp, lane)
            sys.stdout.write(text[: self.left])
            self.left -= max(len(text), 1)
            if self.left <= 0:
                print(f"\n[{self.run.launch.kernel.name}: printf past {_MAX_CHARACTERS:,} characters is left out]")
                self.run.machine.quiet = 1
                return


def _formatted(run: NativeLaunch, warp: Warp, lane: int) -> str:
    template, cursor, *_ = _host_arguments(warp, lane)

    def take(code: str) -> int:
        nonlocal cursor
        size = struct.calcsize(code)
        cursor += -cursor % size + size
        return struct.unpack(code, run.read(warp, lane, cursor - size, size).ljust(size, b"\0"))[0]  # type: ignore[no-any-return]

    def convert(match: re.Match[str]) -> str:
        flags, width, precision, length, kind = match.groups()
        if kind == "%":
            return "%"
        width, precision = (str(take("i") % 1000) if part == "*" else part for part in (width, precision))
        layout = f"%{flags}{width}{'' if precision is None else f'.{precision}'}"
        if kind == "s":
            return f"{layout}s" % _string_at(run, warp, lane, take("q"))
        if kind == "p":
            return f"{layout}s" % hex(take("Q"))
        if kind in "aA":
            return f"{layout}s" % float(take("d")).hex()
        if kind in "eEfFgG":
            return f"{layout}{kind}" % take("d")
        code = "q" if length and length[0] != "h" else "i"
        value = take(code if kind in "di" else code.upper())
        return f"{layout}{kind}" % (value & 0xFF if kind == "c" else value)

    return _CONVERSION.sub(convert, _string_at(run, warp, lane, template))


def _host_arguments(warp: Warp, lane: int) -> list[int]:
    return [view(Array[int], warp.data.at)[4 * lane + index] for index in range(4)]


def _string_at(run: NativeLaunch, warp: Warp, lane: int, address: int) -> str:
    return run.read(warp, lane, address, _MAX_CHARACTERS).partition(b"\0")[0].decode(errors="replace")


def asserted(run: NativeLaunch, warp: Warp, lane: int) -> str:
    """The condition of the assertion that this lane has failed."""
    return _string_at(run, warp, lane, _host_arguments(warp, lane)[0])
