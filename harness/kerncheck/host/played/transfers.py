"""Copies to and from pinned memory that the host has not waited for."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
from torch import Tensor

from kerncheck.host import tensors
from kerncheck.host.memory import Bytes, bytes_at
from kerncheck.host.streams import Stream, Timeline, first_in_both
from kerncheck.kinds import Kind
from kerncheck.launch import Observation

_MOST = 64  # that are followed at once
EARLY_READ = (
    "what a copy with `non_blocking=True` writes to pinned memory is there only once the host has waited for it"
)
_EARLY_WRITE = "the host changes pinned memory that a copy with `non_blocking=True`, on {}, may still read"


@dataclass(frozen=True, eq=False)
class _Transfer:
    owner: object  # which keeps the memory
    memory: Bytes
    copied: Bytes
    stream: Stream
    tick: int
    is_to_host: bool

    def overlaps(self, others: Iterable[Tensor]) -> bool:
        start = self.memory.ctypes.data
        return first_in_both([(start, start + self.memory.size)], tensors.spans_of(others)) is not None


class Transfers:
    """Each copy is made at once. Until it has ended, what it brings the host is hidden behind poison."""

    hides = True  # False where each of the host's reads is seen, and is put to `reads_early`

    def __init__(self, timeline: Timeline, report: Callable[[Observation], None]) -> None:
        self._timeline, self._report = timeline, report
        self._open: list[_Transfer] = []

    def __bool__(self) -> bool:
        return bool(self._open)

    def begin(self, pinned: Tensor, stream: Stream, poison: int, *, is_to_host: bool) -> None:
        """The copy is the stream's latest work."""
        memory = bytes_at(pinned.data_ptr(), pinned.nbytes)
        self._open.append(
            _Transfer(pinned.untyped_storage(), memory, memory.copy(), stream, stream.clock[stream], is_to_host)
        )
        if is_to_host and self.hides:
            memory[:] = poison
        self._end(self._open[:-_MOST])

    def reads_early(self, read: list[Tensor]) -> bool:
        return any(each.is_to_host and each.overlaps(read) for each in self._open)

    def end_finished(self) -> None:
        self._end([each for each in self._open if self._timeline.is_finished(each.stream, each.tick)])

    def end_on(self, used: list[Tensor] | None) -> None:
        """Before the device uses these CPU tensors, or with None any. Its own work need not wait as the host must."""
        self._end([each for each in self._open if used is None or (used and each.overlaps(used))])

    def _end(self, ended: list[_Transfer]) -> None:
        for each in ended:
            self._open.remove(each)
            if not each.is_to_host and not np.array_equal(each.memory, each.copied):
                self._report(Observation(Kind.RACE, _EARLY_WRITE.format(each.stream.name)))
            if each.is_to_host and self.hides:
                each.memory[:] = each.copied
