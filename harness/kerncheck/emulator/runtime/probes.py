"""Notes the first time that each probed step gives an infinity from finite values, and a NaN from numbers."""

from kerncheck.emulator.native.memory import each
from kerncheck.emulator.runtime.state import Step, Warp

RESULT, PLACES = 3, 4  # `machine.probed` holds, for each half, three operands and a result, as 32 float64
_INFINITY = 0x7FF << 52


def inspect(warp: Warp, step: Step, lanes: int, half: int, count: int) -> None:
    """These lanes' results are not finite. `count` is that of their operands, or -1 if they were only moved."""
    if not lanes:
        return
    machine = warp.machine
    machine.origins[2 * step.index].has_carried = 1
    values = machine.probed
    for lane in each(lanes if count >= 0 else 0):
        first = 32 * PLACES * half + lane
        largest = 0
        for place in range(count):
            largest = max(largest, values[first + 32 * place] << 1 >> 1)
        is_nan = values[first + 32 * RESULT] << 1 >> 1 > _INFINITY
        origin = machine.origins[2 * step.index + is_nan]
        if largest < _INFINITY + is_nan and not origin.order:
            machine.origin_count += 1
            origin.order = machine.origin_count
            origin.block = warp.block.serial
            origin.thread = 32 * warp.index + lane
            for place in range(PLACES):
                origin.values[place] = values[first + 32 * place]
