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
from kerncheck.launch import KernelError, Launch, Region


def with_races_that_matter(launch: Launch, regions: Sequence[Region], settings: EmulatorSettings) -> Outcome:
    """As `emulate`. Memory is left as one launch in the order of `settings` leaves it."""
    if not settings.find_races:
        return emulate(launch, regions, settings)
    before = _read(regions)
    outcome = emulate(launch, regions, settings)
    if not any(each.kind == Kind.RACE for each in outcome.observations):
        return outcome
    after = _read(regions)
    _write(regions, before)
    try:
        other = emulate(launch, regions, replace(settings, reverses_threads=True, races_within_blocks=False))
        return replace(outcome, observations=other.observations) if _read(regions) == after else outcome
    except KernelError:  # the other order gave it another address, or another trip count
        return outcome
    finally:
        _write(regions, after)


def _read(regions: Sequence[Region]) -> list[bytes]:
    return [bytes((ctypes.c_char * region.size).from_address(region.address)) for region in regions]


def _write(regions: Sequence[Region], contents: Sequence[bytes]) -> None:
    for region, now, content in zip(regions, _read(regions), contents, strict=True):
        if now != content:  # what no kernel writes may be read-only
            ctypes.memmove(region.address, content, region.size)
