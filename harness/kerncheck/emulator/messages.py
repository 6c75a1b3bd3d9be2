"""Puts a launch's events into words, with the user's own source lines."""

from kerncheck.emulator.machine import NativeLaunch, holds
from kerncheck.emulator.misuses import MISUSES
from kerncheck.emulator.native.memory import each, view
from kerncheck.emulator.printing import asserted
from kerncheck.emulator.program.ops import Op
from kerncheck.emulator.runtime.mbarriers import BYTES_RANGE, BYTES_SHIFT, COUNT_MASK, EXPECTED_SHIFT, PHASE_SHIFT
from kerncheck.emulator.runtime.state import (
    GENERIC,
    RANK_SHIFT,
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
from kerncheck.launch import KernelError, Observation, Race, Region

_MAX_RACES = 4
_MAX_HINTS = 8
_MAX_WAITS = 6
_NEAR = 1 << 36  # an address further than this from every buffer is shown as a number, not as an offset
_WRAPPED = (
    "wgmma.",
    "ldmatrix.",
    "stmatrix.",
    "mbarrier.",
    "cp.async.bulk",
    "cp.reduce.",
    "st.async",
    "red.async",
    "barrier.cluster",
)
_NO_BUFFER = "a pointer into no buffer, as one to the host's memory or to freed memory is"
_VERBS = {Access.READ: "reads", Access.UPDATE: "atomically updates"}
_HAZARDS = {
    Hazard.IN_FLIGHT: ("with {earlier}", "before that {earlier_noun} has been waited for"),
    Hazard.READ_ONLY_CACHE: (
        "with the read-only cache",
        "through a cache that need not see this kernel's stores (__ldg, or a const __restrict__ pointer)",
    ),
    Hazard.NO_PROXY_FENCE: ("with {later}", "in {later}, with no fence.proxy.async between"),
}
# What the earlier instruction does with a register, and what the later one does.
_REGISTER_HAZARDS = {
    Hazard.ACCUMULATOR_READ: ("issues a wgmma", "reads its accumulator, before a wgmma.wait_group covers it"),
    Hazard.REGISTER_WRITTEN: ("issues a wgmma", "writes one of its registers, before a wgmma.wait_group covers it"),
    Hazard.SHAPES_DIFFER: ("issues a wgmma", "gives its accumulator to one of another shape, with no wait between"),
    Hazard.NO_WGMMA_FENCE: ("sets a register", "gives it to a wgmma, with no wgmma.fence between"),
}
_AWAITED = {
    "until.cluster": "the rest of its cluster",
    "until.committed": "the other warps of its warpgroup",
    "until.registers": "more registers than the block's other warps have given up",
}
_LANE_HINTS = {
    Status.ABSENT_LANE: "shuffles from a lane that is not taking part",
    Status.UNNAMED_LANE: "takes part in a warp operation whose mask leaves it out",
    Status.UNSET_ACCUMULATOR: "has a wgmma add to registers that nothing set",
}


class Messages:
    def __init__(self, run: NativeLaunch) -> None:
        self.run, self.lines = run, run.program.lines
        self.kernel, self.geometry = run.launch.kernel.name, run.launch.geometry

    @property
    def ops(self) -> list[Op]:
        return self.run.program.uses.ops

    def line(self, step: int) -> str:
        """The step's source line. One in a header also gets the kernel's own, and one in a wrapper a few callers."""
        source = self.ops[step].source
        own, callers = self.lines.of(source), self.lines.callers(source)
        if not source.opcode.startswith(_WRAPPED):
            callers = [line for line in callers[-1:] if line.rpartition(":")[0] != own.rpartition(":")[0]]
        return own + (f" (from {', '.join(callers)})" if callers else "")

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
        if found := self.run.steps.layout.window_at(address):
            placed, offset = found
            return Region(placed.name, address - offset, self.run.extent(placed)[0]), placed.space
        homes = self.run.home_regions(event.step)

        def distance(region: Region) -> int:
            return -holds(region, address) or max(region.address - address, address - region.address - region.size, 0)

        nearest = min(homes, key=distance, default=None)
        sure = len(homes) < len(self.run.regions) or address >> 32 not in (0, GENERIC >> 32)
        # Some builds of Python have their heap at low addresses, where an offset from null might also lie.
        sure |= nearest is not None and 1024 * distance(nearest) < address < 1 << 32
        if nearest and len(homes) == len(self.run.regions):  # an argument that is in no buffer may lie nearer
            sure &= not any(0 <= address - word < distance(nearest) for word in self.run.homeless)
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

    def _register_race(self, event: Event) -> Observation:
        earlier, later = _REGISTER_HAZARDS[Hazard(event.cause)]
        lines = [f"{self.kernel} has a race on the registers of a wgmma"]
        if event.other_step:  # else nothing has set the register
            lines.append(f"{self.line(event.other_step)}  warp {event.thread // 32} {earlier}")
        lines.append(f"{self.line(event.step)}  warp {event.thread // 32} {later}")
        return Race(Kind.RACE, "\n".join(lines), among="operation")

    def _race(self, event: Event) -> Observation:
        if event.cause in _REGISTER_HAZARDS:
            return self._register_race(event)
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
            earlier, later = (self.ops[step].name == "factor" for step in (event.other_step, event.step))
            words = {
                "earlier": "a wgmma" if earlier else "an asynchronous copy",
                "earlier_noun": "wgmma" if earlier else "copy",
                "later": "a wgmma" if later else "a bulk copy",
            }
            between, missing = (text.format_map(words) for text in _HAZARDS[Hazard(event.cause)])
        elif one_warp:
            between, missing = "within a warp", "with no __syncwarp or barrier between"
        elif one_block:
            between, missing = "between warps", "with no barrier between"
        elif space == AddressSpace.SHARED:
            between, missing = "between blocks", "with no cluster barrier or mbarrier between"
        else:
            between, missing = "between blocks", "with no fence and atomic flag between"
        is_unordered = event.cause in (Hazard.UNORDERED, Hazard.IN_FLIGHT)
        strengths = {self.ops[step].traits.strength for step in (event.step, event.other_step)}
        if is_unordered and Strength.VOLATILE in strengths:
            missing += " (volatile orders nothing)"
        file, _, line = self.lines.of(self.ops[event.other_step].source).rpartition(":")
        next_file, _, next_line = self.lines.of(self.ops[event.step].source).rpartition(":")
        stands_higher = file == next_file and (len(line), line) < (len(next_line), next_line)
        stands_higher &= not self.ops[event.other_step].source.opcode.startswith(_WRAPPED)
        # The source shows a barrier between them.
        if is_unordered and one_block and stands_higher and event.other_step > event.step:
            missing += f"; {first} has run ahead, into a later call"
        return Race(
            Kind.RACE,
            f"{self.kernel} has a race {between} on {region.name}, in {space.name.lower()} memory\n"
            f"{self.line(event.other_step)}  {first} {self.verb(event.other_step)} {self.element(event)}\n"
            f"{self.line(event.step)}  {second} {self.verb(event.step)} it, {missing}",
            among="operation" if event.cause != Hazard.UNORDERED else "threads" if one_block else "blocks",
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
        if status == Status.MISUSE and event.cause == Misuse.MAP_UNKNOWN:
            return UnsupportedError(f"{self.line(event.step)}: the CPU back end cannot copy through an interleaved map")
        if status in (Status.STALLED, Status.MISUSE):
            error, races = self._stall() if status == Status.STALLED else self._misuse(event), self.races()
            # A race that came first is the likelier cause.
            return KernelError(Kind.RACE, f"{races[0].message}\nAfter that, {error}") if races else error
        return self._stop(event) if status == Status.HOST else self._bad_access(status, event)

    def _bad_access(self, status: Status, event: Event) -> KernelError:
        found, size, verb = self.memory(event), self.ops[event.step].traits.size, self.verb(event.step)
        who = f"{self.line(event.step)}  {self.thread(event.thread, event.block)} {verb}"
        if not found:
            what = "a null pointer" if abs(event.address) < 1 << 32 else _NO_BUFFER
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
        elif (
            self.run.machine.packed_windows
            and (rank := (event.address - GENERIC >> RANK_SHIFT) - 1) in range(17)
            and space == AddressSpace.SHARED
        ):
            where = f"{name} in rank {rank} of its cluster"
            is_there = rank < self.run.machine.cluster_size
            detail += ", with an instruction for its own block" if is_there else ", where the cluster has no such block"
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

    def _stall(self) -> KernelError:
        """Names one thread for each wait, starting with those for bytes, which the others usually wait behind."""
        blocks = self.run.blocks_in(self.run.machine.cursor)
        warps = [view(Warp, block.warps[index]) for block in blocks for index in each(block.live)]
        found: dict[tuple[str, str], str] = {}
        for warp in sorted(warps, key=lambda warp: not (self._is_at_mbarrier(warp) and _bytes_to_come(warp.awaited))):
            step, lane = (warp.paths[0].step, 0) if warp.blocked else (warp.stalled, warp.stalled_lane)
            who = self.thread(32 * warp.index + lane, warp.block.serial)
            found.setdefault((self.line(step.index), self._awaited(warp)), who)
        lines = [f"{line}  {who} waits for {what}" for (line, what), who in found.items()][:_MAX_WAITS]
        title = f"{self.kernel} does not end: its warps wait for what never comes"
        return KernelError(Kind.HANG, "\n".join([title, *lines]))

    def _is_at_mbarrier(self, warp: Warp) -> bool:
        return not warp.blocked and bool(warp.stalled.phased)

    def _awaited(self, warp: Warp) -> str:
        if warp.blocked:
            count = warp.barrier >> 32
            return f"{count or 'all'} threads at barrier {warp.barrier & 0xFFFFFFFF}"
        if not self._is_at_mbarrier(warp):
            return _AWAITED[self.ops[warp.stalled.index].opcode]
        word, found = warp.awaited, self.run.steps.layout.window_at(warp.awaited_at)
        assert found
        name = found[0].name if found[0].size == 8 else f"at byte {found[1]} of {found[0].name}"
        arrivals = f"{word & COUNT_MASK} of {word >> EXPECTED_SHIFT & COUNT_MASK} arrivals"
        phase = f"phase of parity {word >> PHASE_SHIFT & 1}"
        return f"the mbarrier {name}, whose {phase} lacks {arrivals} and {_bytes_to_come(word):,} bytes"

    def _misuse(self, event: Event) -> KernelError:
        kind, title, deed = MISUSES[Misuse(event.cause)]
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
            condition = asserted(self.run, warp, lane)
            return KernelError(Kind.CRASH, f"{self.kernel} fails an assertion: {condition}\n{who} finds it false")
        return KernelError(Kind.CRASH, f"{self.kernel} traps\n{who} {op.note or f'reaches {op.source.opcode}'}")

    def hang(self, why: str) -> KernelError:
        event = self.run.machine.events[0]
        where = f"{self.line(event.step)}  {self.thread(event.thread, event.block)} is still running here"
        return KernelError(Kind.HANG, f"{self.kernel} does not end: {why}\n{where}")


def _bytes_to_come(word: int) -> int:
    return ((word >> BYTES_SHIFT) + BYTES_RANGE // 2) % BYTES_RANGE - BYTES_RANGE // 2


def _coordinates(serial: int, shape: tuple[int, int, int]) -> str:
    if shape[1:] == (1, 1):
        return str(serial)
    ids = (serial % shape[0], serial // shape[0] % shape[1], serial // (shape[0] * shape[1]))
    return str(ids if shape[2] > 1 else ids[:2])
