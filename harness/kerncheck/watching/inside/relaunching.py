"""Finds the garbage that one launch leaves, by launching it again with other bytes in place of the poison."""

from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod

import torch
from torch import Tensor

from kerncheck.backends.conditions import LARGE, Poison
from kerncheck.checks.bits import as_bits, describe_difference, holds_byte, same_bits
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Observation, Spans
from kerncheck.oracle.where import describe
from kerncheck.watching.inside.garbage import Form, Garbage
from kerncheck.watching.inside.poison import POISON, dependent, fill, poison_in
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.protocol import Began, Found, Noted

_ADVICE = "`--backend cpu` names the source lines."
_MOST_HINTS = 3
_OWN_BYTES = 11  # large ones, so that a copy of one buffer's poison is not taken for another's own


@dataclass(eq=False)
class Buffer:
    """All of a storage that a kernel can reach."""

    name: str
    memory: Tensor  # its bytes
    form: Form | None = None

    @cached_property
    def values(self) -> Tensor:
        form = self.form
        if form is None or form.dtype.itemsize > 8 or prod(form.shape) * form.dtype.itemsize != self.memory.numel():
            return self.memory
        return self.memory.view(form.dtype).view(form.shape)


Source = Buffer | str  # of garbage. A string is the field of `Poison` for memory that is no buffer


class LostError(KernelError):
    """A launch has ruined a GPU's context, so memory cannot be put back."""


class Relaunch:
    """Make it before the launch. All its methods must be called where they are `unseen`."""

    def __init__(self, garbage: Garbage, began: Began, buffers: Sequence[Buffer]) -> None:
        self._garbage, self._began, self._buffers = garbage, began, buffers
        self._before = [each.values.clone() for each in buffers]
        masks = {each: poison_in(each.values) for each in buffers}
        self._poisoned = {each: mask for each, mask in masks.items() if mask.any()}
        self._origins = {each: garbage.origins.get(each.memory.data_ptr()) for each in self._poisoned}
        self._passed_on: set[Buffer] = set()

    def has_poison_in(self, spans: Spans) -> bool:
        """Whether those addresses held any before the launch. The buffers must be in host memory."""
        edges = torch.tensor(spans, dtype=torch.int64, device="cpu").view(-1, 2)
        for buffer, mask in self._poisoned.items():
            places = ((edges - buffer.memory.data_ptr()) // buffer.values.itemsize).clamp(0, mask.numel())
            if (places := places[places[:, 0] < places[:, 1]]).numel():
                poisoned_before = torch.searchsorted(mask.flatten().nonzero().flatten(), places)
                if (poisoned_before[:, 0] < poisoned_before[:, 1]).any():
                    return True
        return False

    def look_for_dependence(self, again: Callable[[Poison], None], others: Sequence[str], hints: Sequence[str]) -> None:
        """`again` makes the launch. Memory is left as the real launch left it, but that garbage is marked."""
        sources: list[Source] = [*self._poisoned, *others]
        found: dict[Source, list[Tensor] | KernelError] = {}
        with self._keeping_results() as after:
            together = self._follows(sources, after, again)
            if isinstance(together, KernelError) or any(each.any() for each in together):
                found = {source: self._follows([source], after, again) for source in sources}
        for source, marks in found.items():
            if isinstance(marks, KernelError):
                self._blame_failure(source, marks, hints)
                continue
            for buffer, mark in zip(self._buffers, marks, strict=True):
                if mark.any():
                    self._blame(source, buffer, mark, hints)

    def look_for_race(self, launches: Sequence[Callable[[], None]]) -> bool:
        """Whether the launches, which differ only in timing, leave other bits. It reports that."""
        first: list[Tensor] = []
        with self._keeping_results():
            for launch in launches:
                self._put_back(self._before)
                launch()
                first = first or [each.values.clone() for each in self._buffers]
                for buffer, steady in zip(self._buffers, first, strict=True):
                    if not same_bits(steady, buffer.values):
                        head = f"{self._began.subject.name} makes {buffer.name} change with the timing of threads"
                        lines = [f"{head}: {describe_difference(steady, buffer.values)}", _ADVICE]
                        reporter.send(self._found(Kind.RACE, lines, None))
                        return True
        return False

    @contextmanager
    def _keeping_results(self) -> Iterator[list[Tensor]]:
        after, is_lost = [each.values.clone() for each in self._buffers], False
        try:
            yield after
        except LostError:
            is_lost = True
            raise
        finally:
            if not is_lost:
                self._put_back(after)

    def note_unwritten(self) -> None:
        """A buffer is this kernel's to fill if it wrote some of it, or if nobody has written any."""
        for buffer, before in self._poisoned.items():
            if buffer in self._passed_on:
                continue
            left, address, origin = before & poison_in(buffer.values), buffer.memory.data_ptr(), self._origins[buffer]
            if not left.any():
                self._garbage.origins.pop(address, None)
            elif (before.all() and origin is None) or not torch.equal(left, before):
                message = f"{self._began.subject.name} leaves {buffer.name} unwritten: {describe(left)}"
                self._garbage.note_origin(address, self._found(Kind.UNWRITTEN, [message], buffer.name))

    def _follows(
        self, sources: Collection[Source], after: Sequence[Tensor], again: Callable[[Poison], None]
    ) -> list[Tensor] | KernelError:
        def attempt(byte: int | None) -> list[Tensor]:
            self._put_back(self._before)
            fills = {} if byte is None else {each: self._byte_for(each, byte) for each in sources}
            for source, own in fills.items():
                if isinstance(source, Buffer):
                    fill(source.values, self._poisoned[source], own)
            again(replace(POISON, **{source: own for source, own in fills.items() if isinstance(source, str)}))
            results = [each.values.clone() for each in self._buffers]
            for buffer, result, real in zip(self._buffers, results, after, strict=True):
                if buffer in fills:  # what the kernel did not touch is no result
                    untouched = self._poisoned[buffer] & holds_byte(result, fills[buffer])
                    as_bits(result).copy_(torch.where(untouched, as_bits(real), as_bits(result)))
            return results

        try:
            return dependent(after, attempt, self._garbage.confirmations)
        except LostError:
            raise
        except KernelError as error:
            return error

    def _byte_for(self, source: Source, byte: int) -> int:
        if byte != LARGE.scratch or not isinstance(source, Buffer):
            return byte
        return byte - 1 - self._buffers.index(source) % _OWN_BYTES

    def _put_back(self, contents: Sequence[Tensor]) -> None:
        for buffer, content in zip(self._buffers, contents, strict=True):
            if not torch.equal(as_bits(buffer.values), as_bits(content)):  # what no kernel writes may be read-only
                as_bits(buffer.values).copy_(as_bits(content))

    def _blame(self, source: Source, buffer: Buffer, marks: Tensor, hints: Sequence[str]) -> None:
        """Garbage in a part of a tensor may be padding, so that waits until the program uses it."""
        subject, garbage = self._began.subject, self._garbage
        head = f"{subject.name} makes {buffer.name} depend on {_words_for(source)}: {describe(marks)}"
        kind = Kind.OUT_OF_BOUNDS if source == "padding" else Kind.UNINITIALIZED
        own = self._found(kind, [head, *hints[:_MOST_HINTS]], buffer.name)
        if isinstance(source, str):
            reporter.send(own)
            return
        earlier = self._origins[source]
        self._passed_on |= {buffer, source}
        is_used = garbage.pass_on(earlier or own, buffer.values, marks)
        if earlier and is_used:
            garbage.report(earlier, f"{subject.name} uses that{self._began.place.at}.")
        elif not earlier and (is_used or marks.all()):
            garbage.report(own, "")
        elif not earlier:
            note = f"Part of {buffer.name} depends on {_words_for(source)}. The program was not seen to use it."
            reporter.send(Noted(subject, note, unless=kind))

    def _blame_failure(self, source: Source, error: KernelError, hints: Sequence[str]) -> None:
        name = self._began.subject.name
        lines = [f"{name} depends on {_words_for(source)}", *hints[:_MOST_HINTS], f"With other bytes there, {error}"]
        if isinstance(source, Buffer) and (earlier := self._origins[source]):
            self._garbage.report(earlier, f"{name} uses that{self._began.place.at}.")
        else:
            reporter.send(self._found(Kind.OUT_OF_BOUNDS if source == "padding" else Kind.UNINITIALIZED, lines, None))

    def _found(self, kind: Kind, lines: Sequence[str], output: str | None) -> Found:
        return Found(self._began.subject, self._began.place, Observation(kind, "\n".join(lines)), output)


def _words_for(source: Source) -> str:
    if isinstance(source, Buffer):
        return f"elements of {source.name} that nothing wrote"
    return "memory outside its buffers" if source == "padding" else "shared or local memory that nothing wrote"
