"""Shadow memory. A plane is made when it is first needed, and cells are split when a smaller access comes."""

from kerncheck.emulator.native.memory import Array, lowest, view
from kerncheck.emulator.native.translate import inline, rare
from kerncheck.emulator.runtime.state import Access, Machine, Shadow, Step, Strength, Warp
from kerncheck.emulator.runtime.support import allocate


def _plane(machine: Machine, shadow: Shadow, width: int) -> Array[int]:
    return view(Array[int], allocate(machine, 8 * width * ((shadow.size >> shadow.shift) + 1)))


def _split(machine: Machine, shadow: Shadow, old: Array[int], width: int, by: int) -> Array[int]:
    if not old:
        return old
    new = _plane(machine, shadow, width)
    if new:
        for cell in range((shadow.size >> shadow.shift) + 1):
            for part in range(width):
                if old[(cell >> by) * width + part]:
                    new[cell * width + part] = old[(cell >> by) * width + part]
    return new


@rare
def _refine(machine: Machine, shadow: Shadow, shift: int) -> None:
    by = shadow.shift - shift
    shadow.shift = shift
    shadow.writes = _split(machine, shadow, shadow.writes, 1, by)
    shadow.reads = _split(machine, shadow, shadow.reads, 2, by)
    shadow.updates = _split(machine, shadow, shadow.updates, 2, by)
    shadow.flags = _split(machine, shadow, shadow.flags, 1, by)


@inline
def is_update(step: Step) -> bool:
    return step.access != Access.READ and step.strength >= Strength.BLOCK_ATOMIC


def make_room(warp: Warp, step: Step, shadow: Shadow, size: int) -> None:
    """Gives the shadow the cells and planes that this access needs."""
    machine = warp.machine
    if lowest(size) < shadow.shift:
        _refine(machine, shadow, lowest(size))
    if not shadow.writes:
        shadow.writes = _plane(machine, shadow, 1)
    if step.access == Access.READ:
        if not shadow.reads:
            shadow.reads = _plane(machine, shadow, 2)
    elif step.strength:
        if is_update(step) and not shadow.updates:
            shadow.updates = _plane(machine, shadow, 2)
        if (warp.released or warp.acquired) and not shadow.flags:
            shadow.flags = _plane(machine, shadow, 1)
