"""Makes a finding's example smaller, and finds the earlier calls that it needs to show in a new process."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from kerncheck.case.model import Case
from kerncheck.checks.known import accepted_by
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.engine.tally import Sighting
from kerncheck.errors import KerncheckError
from kerncheck.examples.example import Example
from kerncheck.examples.largest import Tops
from kerncheck.examples.shrink import Exhausted, shrink
from kerncheck.examples.sizes import declared, elements, is_huge, largest_tensor
from kerncheck.kinds import Kind
from kerncheck.results.summary import counted
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import CancelledError
from kerncheck.workers.worker import Worker

_EXECUTIONS = 160
_COST_OF_A_WORKER = 8
_COST_OF_A_HANG = 40
_CHANCY = (Kind.RACE, Kind.NONDETERMINISTIC)
_CONFIRMATIONS = 3
_HUGE_EXECUTIONS = 4
_OVERSIZE_EXECUTIONS = 8
_NOT_RUN = Verdict("inconclusive")
_IMPOSSIBLE = Verdict("inconclusive", fatal=True)  # fatal, so that it costs as much as a lost worker

Examples = tuple[Example, ...]

# In executions. Dropping examples may also cost a few times their number.
_FOR_DROPPING, _FOR_SHRINKING = 200, 120
_MOST_DETAILED = 3  # earlier examples that are shrunk, and named in the message
_UNSTEADY = "It did not recur steadily in a new process, so the reproducer may pass."


class Examiner(Protocol):
    def __call__(self, example: Example, *, oversize: bool = False) -> Verdict: ...


def shrink_sighting(case: Case, sighting: Sighting, examiner: Examiner, settings: Settings) -> Sighting:
    """The sighting at its smallest example. One that never recurs stays as it was seen.

    On a GPU races show only by luck, so there a smaller example must show one several times running.
    """
    if not case.draw:  # the examples are the user's own, or a reproducer's
        return sighting
    left, backend = _EXECUTIONS, settings.backend
    examine = (
        examiner if sighting.position is None else _sparing(case, sighting, examiner, settings)
    )  # audits are cheap
    seen: list[tuple[Example, Finding]] = []
    repeats = _CONFIRMATIONS if backend == "cuda" and sighting.finding.kind in _CHANCY else 1

    def still_fails(example: Example) -> bool:
        nonlocal left
        for _ in range(repeats):
            if left <= 0:
                raise Exhausted
            verdict = _unless_impossible(partial(examine, example))
            left -= _cost_of(verdict)
            if (finding := _same_finding(case, sighting, example, verdict, backend)) is None:
                return False
        assert finding is not None
        seen.append((example, finding))
        return True

    smallest = shrink(case, sighting.example, still_fails)
    finding = next((finding for example, finding in reversed(seen) if example == smallest), sighting.finding)
    return replace(sighting, example=smallest, finding=finding)


def _cost_of(verdict: Verdict) -> int:
    """What it took to get the verdict, counted in ordinary executions."""
    hung = any(finding.kind == Kind.HANG for finding in verdict.findings)
    return _COST_OF_A_HANG if hung else _COST_OF_A_WORKER if verdict.fatal else 1


def _same_finding(case: Case, sighting: Sighting, example: Example, verdict: Verdict, backend: str) -> Finding | None:
    """The sighting's finding in the verdict on another example, unless `known` accepts it there."""
    same = (finding for finding in verdict.findings if finding.key == sighting.finding.key)
    return next((finding for finding in same if accepted_by(case, finding, example, backend) is None), None)


def _unless_impossible(examine: Callable[[], Verdict]) -> Verdict:
    """An example that the case cannot run shows no finding."""
    try:
        return examine()
    except CancelledError:
        raise
    except KerncheckError:
        return _IMPOSSIBLE


def _sparing(case: Case, sighting: Sighting, examine: Examiner, settings: Settings) -> Callable[[Example], Verdict]:
    """Runs only a few large candidates for a finding past the budget, and none for a hang, where they prove nothing."""
    budget, first = settings.budget, sighting.example
    was_huge = is_huge(case, first.params, budget)
    if not was_huge and elements(case, first.params) <= budget.elements:
        return examine
    left = 0 if sighting.finding.kind == Kind.HANG else _HUGE_EXECUTIONS if was_huge else _OVERSIZE_EXECUTIONS
    small = budget.typical if was_huge else Tops(case, settings.seed, budget).ordinary

    def may_overflow(example: Example) -> bool:
        name, count = largest_tensor(case, example.params)
        return count * declared(case)[name].dtype.dtype(case.scope(example.params)).size > budget.huge.offset

    def sparingly(example: Example) -> Verdict:
        nonlocal left
        if not (was_huge and is_huge(case, example.params, budget)):
            if elements(case, example.params) <= small:
                return examine(example)
            if was_huge:
                return _NOT_RUN
        if not left or (was_huge and may_overflow(first) and not may_overflow(example)):
            return _NOT_RUN
        left -= 1
        return examine(example, oversize=not was_huge)

    return sparingly


def recurs_steadily(sighting: Sighting, worker: Worker) -> bool:
    """Whether the finding shows each of a few times. A hang is not waited for again: it must have been shrunk."""
    if sighting.finding.kind == Kind.HANG:
        return sighting.example != replace(sighting.first, arch=sighting.example.arch)
    verdicts = (_unless_impossible(partial(after_earlier, sighting, worker)) for _ in range(_CONFIRMATIONS))
    return all(any(each.key == sighting.finding.key for each in verdict.findings) for verdict in verdicts)


def after_earlier(sighting: Sighting, worker: Worker) -> Verdict:
    """The verdict on the sighting's example. If it needs earlier ones, they run first, in a new process."""
    if sighting.earlier:
        worker.restart()
    for example in sighting.earlier:
        worker.examine(example)
    return worker.examine(sighting.example)


def self_contained(case: Case, sighting: Sighting, preceding: Examples, worker: Worker, settings: Settings) -> Sighting:
    """The sighting at its smallest, with the examples that must run before it. `preceding` did when it was seen.

    A finding that needs none costs one new process more than shrinking does.
    """
    histories: list[tuple[Example, Examples]] = []

    def recorded(example: Example, oversize: bool = False) -> Verdict:
        verdict = worker.examine(example, oversize=oversize)
        histories.append((example, worker.preceding))
        return verdict

    small = shrink_sighting(case, sighting, recorded, settings)
    before_small = next((before for example, before in reversed(histories) if example == small.example), preceding)
    replays = _Replays(case, sighting, worker, settings)
    if not before_small or replays.shows((), small.example):
        return small
    ways = [(small, before_small)]
    if small.example != sighting.example:
        if not preceding or replays.shows((), sighting.example):  # what the candidates left behind misled the shrinking
            return replays.shrunk(sighting)
        ways.append((sighting, preceding))
    for seen, history in ways:
        if earlier := replays.needed(history, seen.example):
            return _explained(replays.shrunk(replace(seen, earlier=earlier)))
    return _saying(small, _UNSTEADY)


class _Replays:
    """Runs lists of examples, and looks for the finding in the last of each."""

    def __init__(self, case: Case, sighting: Sighting, worker: Worker, settings: Settings) -> None:
        self._case, self._sighting, self._worker, self._settings = case, sighting, worker, settings
        self._left = 0

    def shows(self, earlier: Sequence[Example], example: Example) -> bool:
        self._worker.restart()
        self._left -= _COST_OF_A_WORKER
        return self._is_in(self._run(earlier, example), example)

    def needed(self, history: Examples, example: Example) -> Examples:
        """A short part of the history after which the example shows the finding, or none if luck seems to decide."""
        count = len(history)
        lengths = [length for length in (4**power for power in range(1, count.bit_length())) if length < count]
        guesses = [history[-1:], history[:1], *(history[-length:] for length in lengths), history][: count**2]
        earlier = next((guess for guess in guesses if self.shows(guess, example)), ())
        self._left = _FOR_DROPPING + 4 * len(earlier)
        part = len(earlier)
        while part > 1 and len(earlier) > 1:
            part, end = -(-part // 2), len(earlier)
            while end > 0 and self._left > 0:
                rest = (*earlier[: max(0, end - part)], *earlier[end:])
                if rest and self.shows(rest, example):
                    earlier = rest
                end -= part
        return earlier if earlier and self.shows(earlier, example) and not self.shows((), example) else ()

    def shrunk(self, sighting: Sighting) -> Sighting:
        """Shrinks the example after its earlier ones, and then those."""
        self._left = _FOR_SHRINKING
        sighting = shrink_sighting(self._case, sighting, partial(self._examine_after, sighting.earlier), self._settings)
        earlier = list(sighting.earlier)

        def still_serves(place: int, candidate: Example) -> bool:
            if self._left <= 0:
                raise Exhausted
            return self.shows([*earlier[:place], candidate, *earlier[place + 1 :]], sighting.example)

        for place in range(len(earlier) if self._case.draw and len(earlier) <= _MOST_DETAILED else 0):
            self._left = _FOR_SHRINKING // len(earlier)
            earlier[place] = shrink(self._case, earlier[place], partial(still_serves, place))
        return replace(sighting, earlier=tuple(earlier))

    def _examine_after(self, earlier: Examples, example: Example, oversize: bool = False) -> Verdict:
        """Most candidates pass, so only one that fails in the used process is given a new one."""
        if self._left <= 0:
            raise Exhausted
        verdict = self._run(earlier, example, oversize)
        if self._is_in(verdict, example) and len(self._worker.preceding) > len(earlier):
            self._worker.restart()
            self._left -= _COST_OF_A_WORKER
            verdict = self._run(earlier, example, oversize)
        return verdict

    def _run(self, earlier: Sequence[Example], example: Example, oversize: bool = False) -> Verdict:
        """Each is examined as an entry of the reproducer's `examples` will be."""
        verdict = _NOT_RUN
        for each, is_oversize in (*((each, False) for each in earlier), (example, oversize)):
            verdict = _unless_impossible(partial(self._worker.examine, each, is_listed=True, oversize=is_oversize))
            self._left -= _cost_of(verdict)
            if verdict is _IMPOSSIBLE:
                break
        return verdict

    def _is_in(self, verdict: Verdict, example: Example) -> bool:
        return _same_finding(self._case, self._sighting, example, verdict, self._settings.backend) is not None


def _explained(sighting: Sighting) -> Sighting:
    earlier = sighting.earlier
    named = "; ".join(each.describe_params() for each in earlier) if len(earlier) <= _MOST_DETAILED else ""
    what = counted(len(earlier), "earlier example") + (f" ({named})" if named.strip("; ") else "")
    return _saying(sighting, f"It shows only after {what} in the same process, which the reproducer runs first.")


def _saying(sighting: Sighting, line: str) -> Sighting:
    return replace(sighting, finding=replace(sighting.finding, message=f"{sighting.finding.message}\n{line}"))
