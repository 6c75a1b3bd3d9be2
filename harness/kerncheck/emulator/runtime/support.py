"""What all parts of the runtime need: memory that lasts for the launch, and events for Python to put into words."""

from kerncheck.emulator.native.memory import Array, calloc, copy, free, lowest, view
from kerncheck.emulator.native.translate import rare
from kerncheck.emulator.runtime.state import MAX_EVENTS, Block, Cluster, Event, LaunchState, Pause, Status, Step, Warp


def warp_of(block: Block, index: int) -> Warp:
    return view(Warp, block.warps[index])


def block_of_rank(cluster: Cluster, rank: int) -> Block:
    return view(Block, cluster.blocks[rank])


def stall(warp: Warp, step: Step, lane: int) -> None:
    """Lets the rest of the cluster run before the warp tries a wait again."""
    warp.pausing |= Pause.STALL
    warp.stalled = step
    warp.stalled_lane = lane


@rare
def allocate(machine: LaunchState, size: int) -> int:
    """Returns zeroed memory that starts on a cache line. If there is none, stops the launch and returns null."""
    raw = calloc(1, size + 128)
    if not raw:
        machine.status = Status.NO_MEMORY
        return 0
    view(Array[int], raw)[0] = machine.allocations
    machine.allocations = raw
    return raw + 8 + 63 & ~63


def enlarged(machine: LaunchState, old: int, size: int, room: int) -> int:
    new = allocate(machine, room)
    if new and size:
        copy(new, old, size)
    return new


def release_memory(machine: LaunchState) -> None:
    while machine.allocations:
        raw = machine.allocations
        machine.allocations = view(Array[int], raw)[0]
        free(raw)


def _describe(event: Event, kind: int, warp: Warp, step: Step, lane: int) -> Event:
    event.kind = kind
    event.step = step.index
    event.block = warp.block.serial
    event.thread = warp.index * 32 + lane
    event.address = warp.addresses[lane]
    return event


@rare
def note(kind: int, warp: Warp, step: Step, lane: int) -> Event:
    """Records an event. Hints may fill half of the list; past its end, the last entry is overwritten."""
    machine = warp.machine
    if kind > Status.RACE:
        step.hinted = 1
        if machine.event_count >= MAX_EVENTS // 2:
            return machine.events[0]
    machine.event_count = min(machine.event_count + 1, MAX_EVENTS)
    return _describe(machine.events[machine.event_count], kind, warp, step, lane)


@rare
def stop(kind: int, warp: Warp, step: Step, lane: int) -> Event:
    machine = warp.machine
    machine.status = kind
    machine.warp = warp
    machine.step = step
    return _describe(machine.events[0], kind, warp, step, lane)


@rare
def misuse(cause: int, warp: Warp, step: Step, lane: int, value: int) -> Event:
    event = stop(Status.MISUSE, warp, step, lane)
    event.cause = cause
    event.value = value
    return event


def note_lanes(kind: int, warp: Warp, step: Step, lanes: int) -> None:
    """Records that a warp operation gave these lanes the poison."""
    if warp.machine.checking and not step.hinted:
        note(kind, warp, step, lowest(lanes))
