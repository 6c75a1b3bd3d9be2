"""Tells which races between the threads of one Triton program matter.

Where a block of values has fewer elements than the program has threads, the compiler has several threads load each
element and one of them store it. Every update in place then has races, on copies that nothing uses. So a race within a
program counts only if the launch leaves other bytes when each program's threads run in the opposite order.
"""

import ctypes
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from kerncheck.emulator.emulator import EmulatorSettings, Outcome, emulate
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Launch, Observation, Race, Region

_ADVICE = {
    "blocks": "Each block is one of the kernel's programs.",
    "threads": "A program's threads may run in any order, unless a `tl.debug_barrier()` stands between two accesses.",
}


def with_races_that_matter(launch: Launch, regions: Sequence[Region], settings: EmulatorSettings) -> Outcome:
    """As `emulate`. Memory is left as one launch in the order of `settings` leaves it."""
    if not settings.find_races:
        return emulate(launch, regions, settings)
    before: dict[Region, bytes] = {}
    settings = replace(settings, races_within_warps=False)  # the compiler keeps a warp's lanes together
    outcome = emulate(launch, regions, settings, lambda writable: before.update(_read(writable)))
    if not _has_race(outcome):
        return outcome
    after, counted = _read(before), outcome
    _write(before)
    try:
        other = emulate(launch, regions, replace(settings, reverses_threads=True, races_within_blocks=False))
        if _read(before) == after or _has_race(other):
            counted = other
    except KernelError:
        pass  # the other order gave it another address, or another trip count
    finally:
        _write(after)
    return replace(outcome, observations=tuple(map(_advised, counted.observations)))


def _has_race(outcome: Outcome) -> bool:
    return any(each.kind == Kind.RACE for each in outcome.observations)


def _advised(found: Observation) -> Observation:
    advice = _ADVICE.get(found.among) if isinstance(found, Race) else None
    return replace(found, message=f"{found.message}\n{advice}") if advice else found


def _read(regions: Iterable[Region]) -> dict[Region, bytes]:
    return {region: bytes((ctypes.c_char * region.size).from_address(region.address)) for region in regions}


def _write(contents: Mapping[Region, bytes]) -> None:
    for region, now in _read(contents).items():
        if now != contents[region]:  # what the kernel does not write may be read-only
            ctypes.memmove(region.address, contents[region], region.size)
