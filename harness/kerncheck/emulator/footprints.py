"""Reads from a finished launch's shadows which global memory it touched."""

import ctypes

import numpy as np

from kerncheck.emulator.machine import NativeLaunch
from kerncheck.emulator.native.memory import Array
from kerncheck.emulator.runtime.state import Shadow
from kerncheck.launch import Footprint


def footprint_of(run: NativeLaunch) -> Footprint:
    buffers = [run.machine.buffers[index] for index in range(run.machine.buffer_count)]
    shadows = sorted(
        {each.shadow.at: each.shadow for each in buffers if each.shadow.at}.values(), key=lambda s: s.start
    )
    return Footprint(
        read=[span for shadow in shadows for span in _spans(shadow, shadow.reads, 2)],
        written=[span for shadow in shadows for span in _spans(shadow, shadow.writes, 1)],
        updated=[span for shadow in shadows for span in _spans(shadow, shadow.updates, 2)],
    )


def _spans(shadow: Shadow, table: Array[int], width: int) -> list[list[int]]:
    """The runs of cells that have a record in a table of `width` records a cell."""
    if not table.at:
        return []
    cells = (shadow.size >> shadow.shift) + 1
    records = np.frombuffer(memoryview((ctypes.c_char * (8 * cells * width)).from_address(table.at)), np.int64)
    touched = np.zeros(cells + 2, np.bool_)  # with an untouched cell at each end
    np.logical_or(records[::width], records[width - 1 :: width], out=touched[1:-1])
    (edges,) = (touched[1:] != touched[:-1]).nonzero()
    spans: list[list[int]] = ((edges << shadow.shift) + shadow.start).reshape(-1, 2).tolist()
    return spans
