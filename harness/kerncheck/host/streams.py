"""Streams, events and captures. Work runs as soon as it is issued; clocks say what a GPU would have ordered."""

from bisect import bisect
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import count

import numpy as np

from kerncheck.host.statuses import RefusedError, Status
from kerncheck.launch import Footprint, Spans

Action = Callable[[], Footprint]  # does the work
Clock = dict["Stream", int]  # how much of each stream's work is known to be done

_CHUNK, _MOST_CHUNKS = 4096, 4096
_MOST_UNFINISHED = 1024  # of a stream's work. A GPU's queue holds no more, so the host has waited for what came before


@dataclass(eq=False)
class Stream:
    name: str
    is_blocking: bool = False  # it waits for the legacy default stream, and that waits for it
    priority: int = 0
    is_destroyed: bool = False  # its work goes on
    clock: Clock = field(default_factory=dict)
    capture: "Capture | None" = None
    after: frozenset[int] = frozenset()  # in a capture: all the nodes that come before its next one


@dataclass(eq=False)
class Event:
    flags: int = 0
    clock: Clock | None = None  # None until it is recorded
    capture: "Capture | None" = None
    after: frozenset[int] = frozenset()


@dataclass(frozen=True)
class Node:
    what: str
    stream: Stream
    after: frozenset[int]
    action: Action


@dataclass(eq=False)
class Capture:
    """A graph, while it is captured and afterwards."""

    origin: Stream
    is_relaxed: bool  # it allows calls such as cudaMalloc
    nodes: list[Node] = field(default_factory=list)
    streams: list[Stream] = field(default_factory=list)
    failure: str = ""  # what invalidated it
    hazard: str = ""  # why it cannot be replayed once the function that captured it has returned
    doubt: str = ""  # why a replay that works here may not on a GPU
    number: int = field(default_factory=count(1).__next__)
    kept: list[object] = field(default_factory=list)  # torch's memory, which its nodes may use
    allocations: list[int] = field(default_factory=list)  # the addresses of those that it frees, and so owns


@dataclass(frozen=True, eq=False)
class Work:
    what: str
    stream: Stream
    tick: int
    footprint: Footprint
    is_earlier: bool = False  # it is left from the call before this one

    @cached_property
    def chunks(self) -> frozenset[int] | None:
        """Roughly where it touches memory, which rules out most conflicts at once. None if that is too much."""
        spans = (*self.footprint.read, *self.footprint.written, *self.footprint.updated)
        if len(spans) > _MOST_CHUNKS or sum(end - start for start, end in spans) > _MOST_CHUNKS * _CHUNK:
            return None
        return frozenset(chunk for start, end in spans for chunk in range(start // _CHUNK, (end - 1) // _CHUNK + 1))


@dataclass(frozen=True)
class Conflict:
    """Two pieces of work that nothing orders touch an address, and one of them changes it."""

    earlier: Work
    later: Work
    verbs: tuple[str, str]
    address: int


class Timeline:
    def __init__(self) -> None:
        self.legacy = Stream("the default stream")
        self.blocking: list[Stream] = []
        self.captures: list[Capture] = []  # those under way
        self.conflicts: list[Conflict] = []
        self._host: Clock = {}
        self._unfinished: dict[Stream, list[Work]] = {}  # as far as the host knows

    def unfinished(self) -> Iterator[Work]:
        return (work for works in self._unfinished.values() for work in works)

    def is_finished(self, stream: Stream, tick: int) -> bool:
        """Whether the host knows that the stream has come so far."""
        return all(work.tick > tick for work in self._unfinished.get(stream, [])[:1])

    def may_overtake(self, stream: Stream) -> bool:
        """Whether the stream's next work may run beside some that the previous call left."""
        return any(work.is_earlier and work.tick > stream.clock.get(work.stream, 0) for work in self.unfinished())

    def submit(self, stream: Stream, what: str, action: Action) -> None:
        """Does the work now, unless the stream is being captured."""
        if capture := self._capture_of(stream):
            capture.nodes.append(Node(what, stream, stream.after, action))
            stream.after |= {len(capture.nodes) - 1}
            return
        work = Work(what, stream, self._advance(stream), action())
        for other, works in self._unfinished.items():
            if not self.conflicts and works[-1].tick > (known := stream.clock.get(other, 0)):
                self.conflicts += filter(None, (_conflict(each, work) for each in works if each.tick > known))
        works = self._unfinished.setdefault(stream, [])
        works.append(work)
        if len(works) > 2 * _MOST_UNFINISHED:
            del works[:_MOST_UNFINISHED]

    def forget(self, gone: Spans) -> None:
        """No work that is unfinished has touched these addresses, which are about to be other memory's."""
        starts = [start for start, _ in gone]

        def left(spans: Spans) -> Spans:
            return [span for span in spans if not (at := bisect(starts, span[0])) or span[0] >= gone[at - 1][1]]

        for works in self._unfinished.values():
            for place, work in enumerate(works):
                touched = work.footprint
                kept = Footprint(left(touched.read), left(touched.written), left(touched.updated))
                works[place] = replace(work, footprint=kept)
            works[:-1] = (each for each in works[:-1] if each.footprint != Footprint([], [], []))

    def record(self, event: Event, stream: Stream) -> None:
        event.capture, event.after = self._capture_of(stream), stream.after
        if event.capture is None:
            self._advance(stream)
            event.clock = dict(stream.clock)

    def wait(self, stream: Stream, event: Event) -> None:
        """Later work on the stream comes after the event. One that was never recorded orders nothing."""
        own = self._capture_of(stream)
        if event.capture in self.captures:
            assert event.capture is not None
            if stream is self.legacy:
                raise self._invalidate(event.capture, Status.StreamCaptureImplicit, "the default stream would join it")
            if own not in (None, event.capture):
                raise self._invalidate(event.capture, Status.StreamCaptureMerge, "it would merge two captures")
            if own is None:
                self._enlist(stream, event.capture)
            stream.after |= event.after
        elif own and event.clock is not None:
            raise self._invalidate(own, Status.StreamCaptureIsolation, "the event was recorded outside the capture")
        elif event.clock is not None:
            self._advance(stream)
            _join(stream.clock, event.clock)

    def follow(self, stream: Stream, other: Stream) -> None:
        """Later work on the stream comes after all that the other has now."""
        _join(stream.clock, other.clock)

    def finish_stream(self, stream: Stream) -> None:
        """The host waits for the stream."""
        if capture := self._capture_of(stream):
            raise self._invalidate(capture, Status.StreamCaptureUnsupported, "it waits for a stream that is captured")
        self._advance(stream)
        self._learn(stream.clock)

    def finish_event(self, event: Event) -> None:
        if event.capture is not None and event.capture in self.captures:
            raise self._invalidate(event.capture, Status.CapturedEvent, "it waits for an event that is captured")
        self._learn(event.clock or {})

    def finish_all(self) -> None:
        self._unfinished.clear()
        self._host.clear()  # with nothing unfinished, there is nothing left to order

    def settle(self, lasting: Callable[[Footprint], Footprint]) -> None:
        """Between two calls, where a caller need not wait. The last one's use of lasting memory stays unfinished."""
        works, self._unfinished = list(self.unfinished()), {}
        for work in works:
            left = None if work.is_earlier or self.conflicts else lasting(work.footprint)
            if left and (left.read or left.written or left.updated):
                earlier = Work(f"the previous call's {work.what}", work.stream, work.tick, left, is_earlier=True)
                self._unfinished.setdefault(work.stream, []).append(earlier)
        self._host.clear()  # all that it knew to be done is gone
        for capture in list(self.captures):
            self.drop(capture)
        self.blocking = [stream for stream in self.blocking if not stream.is_destroyed]
        self.conflicts = []

    def forbid_in_capture(self, why: str, *, unless_relaxed: bool) -> None:
        for capture in self.captures:
            if not (unless_relaxed and capture.is_relaxed):
                raise self._invalidate(capture, Status.StreamCaptureUnsupported, why)

    def begin_capture(self, stream: Stream, *, is_relaxed: bool) -> None:
        if stream is self.legacy:
            raise RefusedError(Status.StreamCaptureUnsupported, "the default stream cannot be captured")
        if stream.capture:
            raise RefusedError(Status.IllegalState, "the stream is being captured already")
        self.captures.append(Capture(stream, is_relaxed))
        self._enlist(stream, self.captures[-1])

    def end_capture(self, stream: Stream) -> Capture:
        if (capture := stream.capture) is None:
            raise RefusedError(Status.IllegalState, "the stream is not being captured")
        if capture.origin is not stream:
            raise RefusedError(Status.StreamCaptureUnmatched, "the capture began on another stream")
        left_out = [node for index, node in enumerate(capture.nodes) if index not in stream.after]
        self.drop(capture)
        if capture.failure:
            raise RefusedError(Status.StreamCaptureInvalidated, capture.failure)
        if left_out:
            raise RefusedError(Status.StreamCaptureUnjoined, f"{stream.name} never waits for {left_out[0].what}")
        return capture

    def drop(self, capture: Capture) -> None:
        self.captures.remove(capture)
        for stream in capture.streams:
            stream.capture, stream.after = None, frozenset()

    def replay(self, graph: Capture, stream: Stream) -> None:
        """Launches a graph. Its branches are ordered with each other only as they were in the capture."""
        if capture := self._capture_of(stream):
            raise self._invalidate(capture, Status.StreamCaptureUnsupported, "a graph is launched into a capture")
        self._advance(stream)
        branches = {
            each: Stream(f"a graph's branch from {each.name}", clock=dict(stream.clock)) for each in graph.streams
        }
        ticks: list[tuple[Stream, int]] = []
        for node in graph.nodes:
            branch = branches[node.stream]
            _join(branch.clock, dict(ticks[index] for index in sorted(node.after)))
            self.submit(branch, node.what, node.action)
            ticks.append((branch, branch.clock[branch]))
        _join(stream.clock, dict(ticks))

    def _capture_of(self, stream: Stream) -> Capture | None:
        if stream is self.legacy and (other := next((each.capture for each in self.blocking if each.capture), None)):
            why = "the default stream would wait for a stream that is captured"
            raise self._invalidate(other, Status.StreamCaptureImplicit, why)
        if stream.capture and stream.capture.failure:
            raise RefusedError(Status.StreamCaptureInvalidated, stream.capture.failure)
        return stream.capture

    def _enlist(self, stream: Stream, capture: Capture) -> None:
        stream.capture = capture
        capture.streams.append(stream)

    def _invalidate(self, capture: Capture, status: Status, why: str) -> RefusedError:
        capture.failure = capture.failure or why
        return RefusedError(status, why)

    def _advance(self, stream: Stream) -> int:
        others = self.blocking if stream is self.legacy else [self.legacy] if stream.is_blocking else []
        for clock in (self._host, *(other.clock for other in others)):
            _join(stream.clock, clock)
        # Streams come and go, and one with nothing unfinished needs no entry.
        stream.clock = {each: tick for each, tick in stream.clock.items() if each in self._unfinished or each is stream}
        stream.clock[stream] = stream.clock.get(stream, 0) + 1
        return stream.clock[stream]

    def _learn(self, clock: Clock) -> None:
        _join(self._host, clock)
        left = {
            stream: [work for work in works if work.tick > self._host.get(stream, 0)]
            for stream, works in self._unfinished.items()
        }
        self._unfinished = {stream: works for stream, works in left.items() if works}


def _join(clock: Clock, other: Clock) -> None:
    for stream, tick in other.items():
        if tick > clock.get(stream, 0):
            clock[stream] = tick


def _conflict(earlier: Work, later: Work) -> Conflict | None:
    if earlier.chunks is not None and later.chunks is not None and earlier.chunks.isdisjoint(later.chunks):
        return None

    def by_verb(each: Footprint) -> dict[str, Spans]:
        return {"writes": each.written, "updates": each.updated, "reads": each.read}

    for first, one in by_verb(earlier.footprint).items():
        for second, other in by_verb(later.footprint).items():
            if (first != second or first == "writes") and (address := first_in_both(one, other)) is not None:
                return Conflict(earlier, later, (first, second), address)
    return None


def first_in_both(one: Spans, other: Spans) -> int | None:
    if not one or not other:
        return None
    ours, theirs = np.array(one, np.int64), np.array(other, np.int64)
    nearest = theirs[np.minimum(np.searchsorted(theirs[:, 1], ours[:, 0], side="right"), len(theirs) - 1)]
    starts = np.maximum(ours[:, 0], nearest[:, 0])
    shared = starts[starts < np.minimum(ours[:, 1], nearest[:, 1])]
    return int(shared[0]) if shared.size else None
