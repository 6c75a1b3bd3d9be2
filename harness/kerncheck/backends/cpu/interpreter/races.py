"""Finds programs of one launch whose order would change what one of them reads, or what memory holds at the end."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt

from kerncheck.kinds import Kind
from kerncheck.launch import Observation, Region

Array = npt.NDArray[Any]

# For each element: the last step that wrote it, the first that read it, and whether a write has changed it.
_HISTORY = np.dtype([("written", np.int32), ("read", np.int32), ("changed", bool)])


class Access(NamedTuple):
    region: Region
    offsets: Array  # in bytes
    size: int
    line: str


@dataclass
class _Program:
    name: str
    first_step: int
    synchronizes: bool = False


class _Step(NamedTuple):
    program: _Program
    line: str
    verb: str


class Races:
    """Programs run one after another, so an access is another program's if it came before this one's first step.

    Two programs can order their accesses only if both use atomics or volatile loads. Such a pair is not reported.
    """

    def __init__(self, kernel: str) -> None:
        self._kernel = kernel
        self._program = _Program("", 0)
        self._steps = [_Step(self._program, "", "")]  # step 0 stands for none
        self._histories: dict[tuple[int, int], Array] = {}
        self._conflicts: list[tuple[_Step, _Step, str, int]] = []

    def begin(self, program: str) -> None:
        self._program = _Program(program, len(self._steps))

    def synchronize(self) -> None:
        self._program.synchronizes = True

    def read(self, access: Access) -> None:
        history, elements = self._open(access, "reads")
        past = history[elements]
        self._note(access, elements, past["written"], past["changed"])
        history["read"][elements[past["read"] == 0]] = len(self._steps) - 1

    def write(self, access: Access, changes: Array) -> None:
        """A store of the value that is there already is no race."""
        history, elements = self._open(access, "writes")
        past = history[elements]
        self._note(access, elements, past["written"], changes)
        self._note(access, elements, past["read"], changes)
        history["written"][elements] = len(self._steps) - 1
        history["changed"][elements[changes]] = True

    def observations(self) -> list[Observation]:
        for earlier, later, name, index in self._conflicts:
            if not (earlier.program.synchronizes and later.program.synchronizes):
                lines = [f"{s.line} program {s.program.name} {s.verb} {name}[{index}]" for s in (earlier, later)]
                title = f"{self._kernel} has a race between its programs in {name}"
                return [Observation(Kind.RACE, "\n".join([title, *lines]) + ", and nothing orders the two")]
        return []

    def _open(self, access: Access, verb: str) -> tuple[Array, Array]:
        self._steps.append(_Step(self._program, access.line, verb))
        key = access.region.address, access.size
        if key not in self._histories:
            self._histories[key] = np.zeros(access.region.size // access.size + 1, _HISTORY)
        return self._histories[key], access.offsets // access.size

    def _note(self, access: Access, elements: Array, steps: Array, matters: Array) -> None:
        lanes = np.flatnonzero(matters & (steps > 0) & (steps < self._program.first_step))
        if lanes.size:
            lane = lanes[0]
            self._conflicts.append((self._steps[steps[lane]], self._steps[-1], access.region.name, int(elements[lane])))
