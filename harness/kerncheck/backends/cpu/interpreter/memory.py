"""Stands between the interpreter and memory, and checks each access of one launch."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import numpy.typing as npt
import torch
import triton

from kerncheck.backends.base import Trial
from kerncheck.backends.cpu.backend import storages_holding
from kerncheck.errors import UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Observation, Region

Array = npt.NDArray[Any]

# For each element: the last step that wrote it, the first that read it, and whether a write has changed it.
_HISTORY = np.dtype([("written", np.int32), ("read", np.int32), ("changed", bool)])

_MOST_POLLS = 2000  # of memory that does not change
LIBRARIES = tuple(f"{Path(file).parent}/" for file in (triton.__file__, np.__file__, __file__))  # no kernel's own code


class TensorAccess(NamedTuple):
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

    def read(self, access: TensorAccess) -> None:
        history, elements = self._open(access, "reads")
        past = history[elements]
        self._note(access, elements, past["written"], past["changed"])
        history["read"][elements[past["read"] == 0]] = len(self._steps) - 1

    def write(self, access: TensorAccess, changes: Array) -> None:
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

    def _open(self, access: TensorAccess, verb: str) -> tuple[Array, Array]:
        self._steps.append(_Step(self._program, access.line, verb))
        key = access.region.address, access.size
        if key not in self._histories:
            self._histories[key] = np.zeros(access.region.size // access.size + 1, _HISTORY)
        return self._histories[key], access.offsets // access.size

    def _note(self, access: TensorAccess, elements: Array, steps: Array, matters: Array) -> None:
        lanes = np.flatnonzero(matters & (steps > 0) & (steps < self._program.first_step))
        if lanes.size:
            lane = lanes[0]
            self._conflicts.append((self._steps[steps[lane]], self._steps[-1], access.region.name, int(elements[lane])))


class CheckedMemory:
    """Has the interface of the interpreter's native module, to which it passes what is in bounds."""

    def __init__(self, native: Any, kernel: str, tensors: Mapping[str, torch.Tensor], trial: Trial | None) -> None:
        self._native, self._kernel, self._trial = native, kernel, trial
        self._regions: dict[int, Region] = {}
        self._harness = trial.regions if trial else {}
        for name, tensor in tensors.items():
            self._admit(name, tensor.untyped_storage())
        self._has_tables = any(tensor.dtype in (torch.int64, torch.uint64) for tensor in tensors.values())
        self._races = Races(kernel) if trial is not None and trial.conditions.thorough else None
        self._strays: dict[str | None, Observation] = {}  # the first from each buffer
        self._program = ""
        self._polls = 0
        self.is_volatile = False  # of the next load
        self.may_wait = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._native, name)

    def begin(self, program: str) -> None:
        self._program, self._polls = program, 0
        if self._races is not None:
            self._races.begin(program)

    def report(self, trial: Trial) -> None:
        trial.observations += self._strays.values()
        if self._races is not None:
            trial.observations += self._races.observations()
            trial.checked.add(Kind.RACE)

    def load(self, pointers: Array, mask: Array, other: Array, dtype: np.dtype[Any]) -> Array:
        mask = np.asarray(mask)  # a block pointer gives a memoryview
        inside = self._inside("reads", pointers, mask, dtype.itemsize)
        if inside is not mask and self._trial is not None:  # a stray read that may go on gets the padding
            padding = np.full(dtype.itemsize, self._trial.conditions.poison.padding, np.uint8).view(dtype)
            other = np.where(mask & ~inside, padding[0], other)
        if self.is_volatile:
            self._synchronize(may_wait=True, changes=False)
        elif self._races is not None:
            for region, _, offsets in self._by_region(pointers, inside):
                self._races.read(TensorAccess(region, offsets, dtype.itemsize, _line()))
        loaded: Array = self._native.load(pointers, inside, other, dtype)
        return loaded

    def store(self, pointers: Array, values: Array, mask: Array) -> None:
        inside = self._inside("writes", pointers, np.asarray(mask), values.itemsize)
        if self._races is not None:
            changes = _bits(self._peek(pointers, inside, values)) != _bits(values)
            for region, chosen, offsets in self._by_region(pointers, inside):
                self._races.write(TensorAccess(region, offsets, values.itemsize, _line()), changes[chosen])
        self._polls = 0
        self._native.store(pointers, values, inside)

    def atomic_rmw(self, op: object, pointers: Array, values: Array, mask: Array, order: object) -> Array:
        inside = self._inside("atomically updates", pointers, mask, values.itemsize)
        before: Array = self._native.atomic_rmw(op, pointers, values, inside, order)
        self._after_atomic(pointers, inside, before, may_wait=values.dtype.kind != "f")
        return before

    def atomic_cas(self, pointers: Array, expected: Array, values: Array, order: object) -> Array:
        mask = np.ones(pointers.shape, bool)
        self._inside("atomically updates", pointers, mask, values.itemsize, is_fatal=True)  # it takes no mask
        before: Array = self._native.atomic_cas(pointers, expected, values, order)
        self._after_atomic(pointers, mask, before, may_wait=True)
        return before

    def atomic_with(self, op: Callable[[Array, Array], Array], pointers: Array, values: Array, mask: Array) -> Array:
        """For types that the native module cannot add. Lanes that share an address take turns."""
        left = self._inside("atomically updates", pointers, mask, values.itemsize).copy()
        before = np.zeros_like(values)
        while left.any():
            turn = np.zeros(left.shape, bool)
            turn.flat[np.flatnonzero(left)[np.unique(pointers[left], return_index=True)[1]]] = True
            old = self._peek(pointers, turn, values)
            self._native.store(pointers, op(old, values), turn)
            before, left = np.where(turn, old, before), left & ~turn
        self._synchronize(may_wait=False, changes=True)
        return before

    def _peek(self, pointers: Array, mask: Array, like: Array) -> Array:
        values: Array = self._native.load(pointers, mask, like, like.dtype)
        return values

    def _after_atomic(self, pointers: Array, mask: Array, before: Array, may_wait: bool) -> None:
        changes = may_wait and bool((_bits(self._peek(pointers, mask, before)) != _bits(before)).any())
        self._synchronize(may_wait, changes)

    def _synchronize(self, may_wait: bool, changes: bool) -> None:
        self.may_wait |= may_wait
        self._polls = self._polls + 1 if may_wait and not changes else 0
        if self._polls > _MOST_POLLS:
            waits = f"program {self._program} of {self._kernel} waits for another ({_line()})"
            raise UnsupportedError(f"{waits}, and Triton's interpreter runs one at a time")
        if self._races is not None:
            self._races.synchronize()

    def _admit(self, name: str, storage: torch.UntypedStorage) -> None:
        address = storage.data_ptr()
        self._regions.setdefault(address, self._harness.get(address) or Region(name, address, storage.nbytes()))

    def _by_region(self, pointers: Array, mask: Array) -> Iterator[tuple[Region, Array, Array]]:
        """Each buffer that is touched, with the lanes that touch it and their offsets in bytes."""
        if not mask.any():
            return
        active = pointers[mask]
        low, high = int(active.min()), int(active.max())
        for region in self._regions.values():
            if low < region.address + region.size and high >= region.address:
                chosen = mask & (pointers - np.uint64(region.address) < region.size)
                yield region, chosen, (pointers[chosen] - np.uint64(region.address)).astype(np.int64)

    def _inside(self, verb: str, pointers: Array, mask: Array, size: int, is_fatal: bool = False) -> Array:
        """`mask` itself if all its lanes are in bounds. Else raises, or where strays are accepted, leaves them out."""
        strays = self._outside(pointers, mask, size)
        if strays.any() and self._has_tables:
            for storage in storages_holding(pointers[strays]):
                self._admit("a tensor passed by address", storage)
            strays = self._outside(pointers, mask, size)
        if not strays.any():
            return mask
        error = self._error(verb, int(pointers[mask].flat[0]), int(pointers[strays].flat[0]), size)
        if is_fatal or self._trial is None or not self._trial.conditions.survive_strays:
            raise error
        self._strays.setdefault(error.observation.buffer, error.observation)
        return mask & ~strays

    def _outside(self, pointers: Array, mask: Array, size: int) -> Array:
        strays = np.array(np.broadcast_to(mask, pointers.shape), bool)
        for region, chosen, offsets in self._by_region(pointers, strays.copy()):
            ends = offsets + size
            strays[chosen] = (ends > region.size) | (region.pitch > 0 and (ends - 1) % region.pitch >= region.run)
        return strays

    def _error(self, verb: str, first: int, stray: int, size: int) -> KernelError:
        """Names the buffer that is nearest to the first lane."""
        who = f"{_line()} program {self._program} {verb}"
        regions = self._regions.values()
        region = min(regions, key=lambda r: max(r.address - first, first + 1 - r.address - r.size), default=None)
        if region is None or not stray:
            message = f"{self._kernel} {verb} outside every buffer\n{who} address {stray:#x}"
            return KernelError(Kind.OUT_OF_BOUNDS, message)
        offset = stray - region.address
        where = "before the start of" if offset < 0 else "past the end of"
        where = "in a gap of the strided view" if 0 <= offset <= region.size - size else where
        element = f"{region.name}[{offset // size}], of {region.size // size:,}"
        message = f"{self._kernel} {verb} {where} {region.name}\n{who} {element}"
        return KernelError(Kind.OUT_OF_BOUNDS, message, region.name)


def _bits(values: Array) -> Array:
    return np.asarray(values).view(f"u{values.itemsize}")


def _line() -> str:
    """The innermost line of the kernel's own source."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_filename.startswith(LIBRARIES):
        frame = frame.f_back
    assert frame is not None
    return f"{frame.f_code.co_filename.rpartition('/')[2]}:{frame.f_lineno}"
