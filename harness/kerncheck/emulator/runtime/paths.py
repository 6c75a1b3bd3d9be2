"""The lanes of a warp that have gone different ways, and the warp operations at which they wait for each other."""

from kerncheck.emulator.native.memory import copy, each, invoke, sizeof, view
from kerncheck.emulator.native.translate import inline
from kerncheck.emulator.runtime.state import Path, Step, Wait, Warp


def following(step: Step) -> Step:
    return view(Step, step.at + sizeof(Step))


@inline
def park(warp: Warp, step: Step, lanes: int, wait: int) -> None:
    """Sets lanes aside. They merge with any that wait at the same step in the same way."""
    if not lanes:
        return
    for index in range(warp.path_count):
        path = warp.paths[index]
        if path.step.at == step.at and path.wait == wait:
            path.lanes |= lanes
            return
    path = warp.paths[warp.path_count]
    warp.path_count += 1
    path.step = step
    path.lanes = lanes
    path.wait = wait


@inline
def _drop(warp: Warp, path: Path) -> None:
    warp.path_count -= 1
    if path.at != warp.paths[warp.path_count].at:
        copy(path.at, warp.paths[warp.path_count].at, sizeof(Path))


@inline
def next_step(warp: Warp) -> Step:
    """Activates the ready lanes that are furthest behind, so that paths join again. Null if none is ready."""
    best = view(Path, 0)
    for index in range(warp.path_count):
        path = warp.paths[index]
        if path.wait == Wait.READY and (not best or path.step.at < best.step.at):
            best = path
    if not best:
        return view(Step, 0)
    step = best.step
    warp.active = best.lanes
    _drop(warp, best)
    return step


@inline
def waiting(warp: Warp, wait: int) -> int:
    lanes = 0
    for index in range(warp.path_count):
        if warp.paths[index].wait == wait:
            lanes |= warp.paths[index].lanes
    return lanes


def resume(warp: Warp, wait: int, lanes: int) -> None:
    """Makes these waiting lanes ready. Those at a warp operation or a barrier take its result and move past it."""
    index = 0
    while index < warp.path_count:
        path = warp.paths[index]
        going = path.lanes & lanes
        if path.wait != wait or not going:
            index += 1
            continue
        step = path.step
        path.lanes &= ~going
        if not path.lanes:
            _drop(warp, path)
        if wait != Wait.YIELDED:
            if step.helper:
                warp.chosen = lanes
                invoke(step.helper, warp.at, step.at, going)
            step = following(step)
        park(warp, step, going, Wait.READY)


def meet(warp: Warp) -> bool:
    """Completes each warp operation whose members have all come, even if they wait at different steps."""
    complete = 0
    for index in range(warp.path_count):
        path = warp.paths[index]
        if path.wait != Wait.MEETING:
            continue
        alike = 0
        for other in range(warp.path_count):
            if warp.paths[other].wait == Wait.MEETING and warp.paths[other].step.target == path.step.target:
                alike |= warp.paths[other].lanes
        for lane in each(path.lanes):
            absent = warp.members[lane] & warp.live & ~path.lanes
            for member in each(absent & alike):
                if warp.members[member] == warp.members[lane]:
                    absent &= ~(1 << member)
            if not absent:
                complete |= 1 << lane
    resume(warp, Wait.MEETING, complete)
    return complete != 0
