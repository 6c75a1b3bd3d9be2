"""Puts a launch's events and its `printf` calls into words, with the user's own source lines."""

import re
import struct
import sys
from pathlib import PurePath

from kerncheck.compile.kernel import Kernel
from kerncheck.emulator.machine import NativeLaunch, holds
from kerncheck.emulator.native.memory import Array, each, view
from kerncheck.emulator.ptx.syntax import Instruction
from kerncheck.emulator.runtime.state import (
    GENERIC,
    Access,
    AddressSpace,
    Control,
    Event,
    Hazard,
    Misuse,
    Status,
    Strength,
    Warp,
)
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Observation, Region

_TOOLKIT_FOLDERS = frozenset({"cccl", "cub", "thrust", "crt", "cooperative_groups", "targets", "nvidia"})
_MAX_CHARACTERS = 4096  # that one launch may print
_CONVERSION = re.compile(r"%([-+ #0]*)(\*|\d{0,3})(?:\.(\*|\d{0,3}))?(hh?|ll?|z|j|t)?([%cdiouxXpeEfFgGaAs])")
_MAX_RACES = 4
_MAX_HINTS = 8
_NEAR = 1 << 36  # an address further than this from every buffer is shown as a number, not as an offset
_VERBS = {Access.READ: "reads", Access.UPDATE: "atomically updates"}
_HAZARDS = {
    Hazard.IN_FLIGHT: ("with an asynchronous copy", "before that copy has been waited for"),
    Hazard.READ_ONLY_CACHE: (
        "with the read-only cache",
        "through a cache that need not see this kernel's stores (__ldg, or a const __restrict__ pointer)",
    ),
    Hazard.NO_PROXY_FENCE: ("with a bulk copy", "in a bulk copy, with no fence.proxy.async between"),
}
_LANE_HINTS = {
    Status.ABSENT_LANE: "shuffles from a lane that is not taking part",
    Status.UNNAMED_LANE: "takes part in a warp operation whose mask leaves it out",
}
# The kind of finding, what the kernel does, and what the thread does.
_MISUSES = {
    Misuse.BARRIER_NUMBER: (Kind.RACE, "uses a barrier that does not exist", "names barrier {value}; the last is 15"),
    Misuse.BARRIER_COUNT: (
        Kind.RACE,
        "has a barrier with an impossible count",
        "counts {value} threads, which is not a positive multiple of 32",
    ),
    Misuse.BARRIER_TOO_LARGE: (
        Kind.RACE,
        "has a barrier with an impossible count",
        "counts {value} threads, in a block of {threads}",
    ),
    Misuse.BARRIER_COUNTS_DIFFER: (
        Kind.RACE,
        "uses one barrier with two counts at once",
        "counts {value} threads\n{other} has arrived with another count",
    ),
    Misuse.BARRIER_REDUCTION: (
        Kind.RACE,
        "uses one barrier with and without a reduction at once",
        "arrives in one way\n{other} has arrived in the other",
    ),
    Misuse.BARRIER_OVERRUN: (
        Kind.RACE,
        "opens a barrier before any thread waits at it",
        "arrives a second time, and is counted in place of another warp",
    ),
    Misuse.BARRIER_LANES: (
        Kind.RACE,
        "has a barrier that not all live threads reach",
        "and another lane of its warp give different barrier numbers or counts",
    ),
    Misuse.WARP_MASK: (
        Kind.RACE,
        "has a __syncwarp whose mask leaves out a caller",
        "is not in the mask that it gives",
    ),
    Misuse.PART_OF_A_WARP: (
        Kind.RACE,
        "has a matrix instruction that only part of a warp reaches",
        "reaches {opcode} with {value} of the 32 lanes",
    ),
    Misuse.MATRIX_ADDRESS: (
        Kind.RACE,
        "has a wmma load or store whose lanes name different matrices",
        "gives another address or stride than the first lane of its warp",
    ),
    Misuse.MBARRIER_UNSET: (
        Kind.RACE,
        "uses an mbarrier that is not set up",
        "updates it before its init, after its inval, or with a count of 0",
    ),
    Misuse.MBARRIER_ARRIVALS: (
        Kind.RACE,
        "has an mbarrier with more arrivals than its count",
        "arrives in a phase that has had all its arrivals",
    ),
    Misuse.MBARRIER_BYTES: (
        Kind.RACE,
        "has an mbarrier that expects too few bytes, so it can open before its copies end",
        "leaves a phase with all its arrivals, and with {value:,} more bytes copied than expected",
    ),
    Misuse.BULK_SIZE: (Kind.MISALIGNED, "makes a bulk copy whose size is no multiple of 16", "copies {value:,} bytes"),
    Misuse.SOURCE_SIZE: (
        Kind.CRASH,
        "has a cp.async whose source size exceeds its copy size",
        "asks for {value:,} bytes in a copy of {size}",
    ),
}


class Lines:
    def __init__(self, kernel: Kernel, files: dict[int, str]) -> None:
        self.kernel = kernel
        self.paths = {number: PurePath(path) for number, path in files.items()}
        names = {file.name for file in kernel.files}
        self.own = {number for number, path in self.paths.items() if path.name in names}
        if not self.own:  # PTX that was built elsewhere
            self.own = {number for number, path in self.paths.items() if not _TOOLKIT_FOLDERS & set(path.parts)}

    def of(self, instruction: Instruction | None) -> str:
        """The instruction's `file:line`, at the innermost call that is not in a library's header."""
        name = self.kernel.source.path.name
        if instruction is None:
            return name
        place = instruction.place
        while place and place.caller and not (place.file in self.own and place.line):
            place = place.caller
        if place and place.file in self.paths:
            return f"{self.paths[place.file].name}:{place.line}"
        is_ptx = self.kernel.source.form == "ptx"
        return f"{name}:{instruction.line}" if is_ptx else f"{name} (PTX line {instruction.line})"


class Messages:
    def __init__(self, run: NativeLaunch, lines: Lines) -> None:
        self.run, self.lines, self.ops = run, lines, run.program.ops
        self.kernel, self.geometry = run.launch.kernel.name, run.launch.geometry

    def line(self, step: int) -> str:
        return self.lines.of(self.ops[step].source)

    def thread(self, thread: int, block: int | None = None, with_warp: bool = False) -> str:
        text = f"thread {_coordinates(thread, self.geometry.block)}"
        if with_warp:
            text = f"warp {thread // 32} ({text})"
        if block is None or self.geometry.grid == (1, 1, 1):
            return text
        return f"{text} of block {_coordinates(block, self.geometry.grid)}"

    def memory(self, event: Event) -> tuple[Region, AddressSpace] | None:
        """The buffer or variable that an access was meant for."""
        address = event.address
        if found := self.run.program.layout.window_at(address):
            placed, offset = found
            return Region(placed.name, address - offset, self.run.extent(placed)[0]), placed.space
        homes = self.run.home_regions(event.step)

        def distance(region: Region) -> int:
            return -holds(region, address) or max(region.address - address, address - region.address - region.size, 0)

        nearest = min(homes, key=distance, default=None)
        sure = len(homes) < len(self.run.regions) or address >> 32 not in (0, GENERIC >> 32)
        return (nearest, AddressSpace.GLOBAL) if nearest and sure and distance(nearest) < _NEAR else None

    def element(self, event: Event) -> str:
        """Names what was accessed: `tile[3]`, or a byte offset where the access's elements may not be the array's."""
        found, traits = self.memory(event), self.ops[event.step].traits
        if not found:
            return f"address {event.address % 2**64:#x}"
        offset = event.address - found[0].address
        if not offset and found[0].size == traits.size and found[1] == AddressSpace.SHARED:
            return found[0].name
        packed = traits.size > traits.element and ".f" not in self.ops[event.step].opcode
        if packed or offset % traits.element or found[1] == AddressSpace.LOCAL:
            return f"byte {offset} of {found[0].name}"
        return f"{found[0].name}[{offset // traits.element}]"

    def verb(self, step: int) -> str:
        return _VERBS.get(self.ops[step].traits.access, "writes")

    def _events(self, *kinds: Status) -> list[Event]:
        machine = self.run.machine
        return [event for index in range(machine.event_count) if (event := machine.events[index + 1]).kind in kinds]

    def strays(self) -> tuple[Observation, ...]:
        """The stray accesses that the kernel survived: one for each buffer and kind of access."""
        found: dict[tuple[str | None, str], Observation] = {}
        for event in self._events(Status.OUT_OF_BOUNDS):
            stray = self._bad_access(Status.OUT_OF_BOUNDS, event).observation
            found.setdefault((stray.buffer, self.verb(event.step)), stray)
        return tuple(found.values())

    def races(self) -> tuple[Observation, ...]:
        """The data races: one for each pair of source lines."""
        found: dict[frozenset[str], Observation] = {}
        for event in self._events(Status.RACE):
            if len(found) < _MAX_RACES:
                found.setdefault(frozenset({self.line(event.step), self.line(event.other_step)}), self._race(event))
        return tuple(found.values())

    def _race(self, event: Event) -> Observation:
        found = self.memory(event)
        assert found
        region, space = found
        one_block = event.block == event.other_block
        one_warp = one_block and event.thread // 32 == event.other_thread // 32
        first, second = (
            self.thread(thread, None if one_block else block, one_block and not one_warp)
            for thread, block in ((event.other_thread, event.other_block), (event.thread, event.block))
        )
        if event.cause != Hazard.UNORDERED:
            between, missing = _HAZARDS[Hazard(event.cause)]
        elif one_warp:
            between, missing = "within a warp", "with no __syncwarp or barrier between"
        elif one_block:
            between, missing = "between warps", "with no barrier between"
        else:
            between, missing = "between blocks", "with no fence and atomic flag between"
        is_unordered = event.cause in (Hazard.UNORDERED, Hazard.IN_FLIGHT)
        strengths = {self.ops[step].traits.strength for step in (event.step, event.other_step)}
        if is_unordered and Strength.VOLATILE in strengths:
            missing += " (volatile orders nothing)"
        file, _, line = self.line(event.other_step).rpartition(":")
        next_file, _, next_line = self.line(event.step).rpartition(":")
        stands_higher = file == next_file and (len(line), line) < (len(next_line), next_line)
        # The source shows a barrier between them.
        if is_unordered and one_block and stands_higher and event.other_step > event.step:
            missing += f"; {first} has run ahead, into a later call"
        return Observation(
            Kind.RACE,
            f"{self.kernel} has a race {between} on {region.name}, in {space.name.lower()} memory\n"
            f"{self.line(event.other_step)}  {first} {self.verb(event.other_step)} {self.element(event)}\n"
            f"{self.line(event.step)}  {second} {self.verb(event.step)} it, {missing}",
        )

    def hints(self) -> tuple[str, ...]:
        found: dict[tuple[str, int, str | None], str] = {}
        for event in self._events(Status.UNWRITTEN, *_LANE_HINTS):
            line, what = self.line(event.step), _LANE_HINTS.get(Status(event.kind))
            memory = None
            if event.kind == Status.UNWRITTEN:
                memory = self.memory(event)
                what = f"{self.verb(event.step)} {self.element(event)}, which nothing wrote"
            key = (line, event.kind, memory[0].name if memory else None)
            found.setdefault(key, f"{line} {self.thread(event.thread, event.block)} {what}")
        return tuple(found.values())[:_MAX_HINTS]

    def failure(self, status: Status) -> Exception:
        event = self.run.machine.events[0]
        if status == Status.NO_MEMORY:
            return UnsupportedError(f"the CPU back end ran out of memory while it checked {self.kernel}")
        if status == Status.DIVERGED:
            return self._divergence(event)
        if status == Status.MISUSE:
            return self._misuse(event)
        return self._stop(event) if status == Status.HOST else self._bad_access(status, event)

    def _bad_access(self, status: Status, event: Event) -> KernelError:
        found, size, verb = self.memory(event), self.ops[event.step].traits.size, self.verb(event.step)
        who = f"{self.line(event.step)}  {self.thread(event.thread, event.block)} {verb}"
        if not found:
            what = "a null pointer" if abs(event.address) < 1 << 32 else "a pointer into no buffer"
            return KernelError(Kind.OUT_OF_BOUNDS, f"{self.kernel} {verb} through {what}\n{who} {self.element(event)}")
        region, space = found
        offset = event.address - region.address
        is_plain = space in (AddressSpace.GLOBAL, AddressSpace.LOCAL)
        name = region.name if is_plain else f"{region.name} ({space.name.lower()} memory)"
        detail = f"{who} {self.element(event)}: {size} bytes at offset {offset:,}"
        if status == Status.MISALIGNED:
            cause = f"from an address that is {event.address % size} past a multiple of {size}"
            return KernelError(Kind.MISALIGNED, f"{self.kernel} makes a misaligned access to {name}\n{detail}, {cause}")
        if offset < 0 or offset + size > region.size:
            where = f"{'before the start' if offset < 0 else 'past the end'} of {name}"
            detail += f", where {region.name} has {region.size:,} bytes"
        elif region.pitch:
            where = f"in a gap of the strided view {name}"
            detail += f", where only the first {region.run:,} bytes of every {region.pitch:,} belong to it"
        else:
            where = f"{name} with an instruction that is not for that memory"
        return KernelError(Kind.OUT_OF_BOUNDS, f"{self.kernel} {verb} {where}\n{detail}", name)

    def _divergence(self, event: Event) -> KernelError:
        def waits(step: int, thread: int, block: int | None) -> str:
            op = self.ops[step]
            whom = "its whole warp" if op.traits.whole_warp else "the lanes in its mask"
            what = "a barrier" if op.traits.control != Control.MEET else f"{op.source.opcode} for {whom}"
            return f"{self.line(step)}  {self.thread(thread, block)} waits at {what}"

        lines = [
            f"{self.kernel} has a barrier that not all live threads reach",
            waits(event.step, event.thread, event.block),
        ]
        if (event.step, event.thread) != (event.other_step, event.other_thread):
            lines.append(f"{waits(event.other_step, event.other_thread, None)} instead")
        return KernelError(Kind.RACE, "\n".join(lines))

    def _misuse(self, event: Event) -> KernelError:
        kind, title, deed = _MISUSES[Misuse(event.cause)]
        other = f"{self.line(event.other_step)}  {self.thread(event.other_thread)}"
        size, threads = self.ops[event.step].traits.size, self.run.machine.threads
        opcode = self.ops[event.step].source.opcode
        deed = deed.format(opcode=opcode, value=event.value, size=size, threads=threads, other=other)
        who = f"{self.line(event.step)}  {self.thread(event.thread, event.block)}"
        return KernelError(kind, f"{self.kernel} {title}\n{who} {deed}")

    def _stop(self, event: Event) -> Exception:
        op, warp, lane = self.ops[event.step], self.run.machine.warp, event.thread % 32
        who = f"{self.line(event.step)}  {self.thread(event.thread, event.block)}"
        if op.opcode == "host.refuse":
            return UnsupportedError(f"{self.line(event.step)}: the CPU back end cannot run {op.note}")
        if op.opcode == "host.__assertfail":
            condition = _string_at(self.run, warp, lane, _host_arguments(warp, lane)[0])
            return KernelError(Kind.CRASH, f"{self.kernel} fails an assertion: {condition}\n{who} finds it false")
        return KernelError(Kind.CRASH, f"{self.kernel} traps\n{who} {op.note or f'reaches {op.source.opcode}'}")

    def hang(self, why: str) -> KernelError:
        event = self.run.machine.events[0]
        where = f"{self.line(event.step)}  {self.thread(event.thread, event.block)} is still running here"
        return KernelError(Kind.HANG, f"{self.kernel} does not end: {why}\n{where}")


def _coordinates(serial: int, shape: tuple[int, int, int]) -> str:
    if shape[1:] == (1, 1):
        return str(serial)
    ids = (serial % shape[0], serial // shape[0] % shape[1], serial // (shape[0] * shape[1]))
    return str(ids if shape[2] > 1 else ids[:2])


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
