"""Finds uses of a `wgmma`'s registers while it is in flight. `program.watching` puts in the steps that call these.

A register's tag is `count << 20 | use << 18 | step`. For a `wgmma`, the count is its group's number. For an ordinary
write, it is how many `wgmma.fence` had come before.
"""

from kerncheck.emulator.runtime.state import MAX_STEPS, THREAD_SHIFT, Hazard, Status, Step, Warp
from kerncheck.emulator.runtime.support import note

_WRITTEN, _ACCUMULATOR, _FACTOR, _COPY = range(4)
_COUNT_SHIFT = THREAD_SHIFT + 2


def _tag(count: int, use: int, step: Step) -> int:
    return count << _COUNT_SHIFT | use << THREAD_SHIFT | step.index


def _use_in_flight(warp: Warp, tag: int) -> int:
    return tag >> THREAD_SHIFT & 3 if tag >> _COUNT_SHIFT >= warp.waited else _WRITTEN


def _holds_result(warp: Warp, tag: int) -> bool:
    return _use_in_flight(warp, tag) == _ACCUMULATOR or _use_in_flight(warp, tag) == _COPY


def _report(warp: Warp, step: Step, tag: int, hazard: int) -> None:
    if warp.machine.checking and not step.raced:
        step.raced = 1
        event = note(Status.RACE, warp, step, 0)
        event.other_step = tag & MAX_STEPS - 1
        event.cause = hazard


def on_read(warp: Warp, step: Step, register: int, _: int) -> None:
    if _holds_result(warp, warp.tags[register]):
        _report(warp, step, warp.tags[register], Hazard.ACCUMULATOR_READ)


def on_write(warp: Warp, step: Step, register: int, _: int) -> None:
    if _ACCUMULATOR <= _use_in_flight(warp, warp.tags[register]) <= _FACTOR:
        _report(warp, step, warp.tags[register], Hazard.REGISTER_WRITTEN)
    warp.tags[register] = _tag(warp.wgmma_fences, _WRITTEN, step)


def on_move(warp: Warp, step: Step, register: int, source: int) -> None:
    """The compiler moves results that are in flight from register to register, and the assembler undoes that."""
    tag = warp.tags[source]
    if _holds_result(warp, tag):
        warp.tags[register] = tag | _COPY << THREAD_SHIFT
    else:
        on_write(warp, step, register, 0)
        warp.tags[register] = tag if tag >> THREAD_SHIFT & 3 != _FACTOR else warp.tags[register]


def _check_fence(warp: Warp, step: Step, tag: int) -> None:
    """The compiler may move a write down past its fence, so any fence since the last wait will do."""
    if tag >> THREAD_SHIFT == warp.wgmma_fences << 2 | _WRITTEN and not warp.is_fenced:
        _report(warp, step, tag, Hazard.NO_WGMMA_FENCE)


def on_factor(warp: Warp, step: Step, register: int, _: int) -> None:
    on_read(warp, step, register, 0)
    _check_fence(warp, step, warp.tags[register])
    warp.tags[register] = _tag(warp.commits, _FACTOR, step)


def on_accumulate(warp: Warp, step: Step, register: int, shape: int) -> None:
    tag = warp.tags[register]
    if _holds_result(warp, tag) and warp.machine.steps[tag & MAX_STEPS - 1].operands[1] != shape:
        _report(warp, step, tag, Hazard.SHAPES_DIFFER)
    _check_fence(warp, step, tag)
    warp.tags[register] = _tag(warp.commits, _ACCUMULATOR, step)
