"""Tells which races between the threads of one Triton program matter.

Where a block of values has fewer elements than the program has threads, the compiler has several threads load each
element and one of them store it. Every update in place then has races, on copies that nothing uses. So a race within a
program counts only if the launch leaves other bytes when each program's threads run in the opposite order.
"""

import ctypes
from collections.abc import Sequence
from dataclasses import replace

from kerncheck.emulator.emulator import EmulatorSettings, Outcome, emulate
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, Observation, Region

_BETWEEN = "Each block is one of the kernel's programs."
_WITHIN = "A program's threads may run in any order, unless a `tl.debug_barrier()` stands between two accesses."


def with_races_that_matter(launch: Launch, regions: Sequence[Region], settings: EmulatorSettings) -> Outcome:
    """As `emulate`. Memory is left as one launch in the order of `settings` leaves it."""
    if not settings.find_races:
        return emulate(launch, regions, settings)
    before = _read(regions)
    settings = replace(settings, races_within_warps=False)  # the compiler keeps a warp's lanes together
    outcome = emulate(launch, regions, settings)
    if not _has_race(outcome):
        return outcome
    after = _read(regions)
    _write(regions, before)
    try:
        other = emulate(launch, regions, replace(settings, reverses_threads=True, races_within_blocks=False))
        if _read(regions) == after or _has_race(other):
            return replace(outcome, observations=tuple(_advised(each, _BETWEEN) for each in other.observations))
    except KernelError:
        pass  # the other order gave it another address, or another trip count
    finally:
        _write(regions, after)
    return replace(outcome, observations=tuple(_advised(each, _WITHIN) for each in outcome.observations))


def _has_race(outcome: Outcome) -> bool:
    return any(each.kind == Kind.RACE for each in outcome.observations)


def _advised(observation: Observation, advice: str) -> Observation:
    is_race = observation.kind == Kind.RACE
    return replace(observation, message=f"{observation.message}\n{advice}") if is_race else observation


def _read(regions: Sequence[Region]) -> list[bytes]:
    return [bytes((ctypes.c_char * region.size).from_address(region.address)) for region in regions]


def _write(regions: Sequence[Region], contents: Sequence[bytes]) -> None:
    for region, now, content in zip(regions, _read(regions), contents, strict=True):
        if now != content:  # what no kernel writes may be read-only
            ctypes.memmove(region.address, content, region.size)
