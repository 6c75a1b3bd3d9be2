"""Makes sure that a finding shows in a new process, as in its reproducer, after any examples that it needs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from kerncheck.case.model import Case
from kerncheck.checks.verdict import Verdict
from kerncheck.engine.shrinking import COST_OF_A_WORKER, cost_of, same_finding, shrink_sighting
from kerncheck.engine.tally import Sighting
from kerncheck.errors import KerncheckError
from kerncheck.examples.example import Example
from kerncheck.examples.shrink import Exhausted, shrink
from kerncheck.results.summary import counted
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import CancelledError
from kerncheck.workers.worker import Worker

Examples = tuple[Example, ...]

# In executions. Dropping examples may also cost a few times their number.
_FOR_DROPPING, _FOR_SHRINKING = 200, 120
_MOST_DETAILED = 3  # earlier examples that are shrunk, and named in the message
_UNSTEADY = "It did not recur steadily in a new process, so the reproducer may pass."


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
        self._left -= COST_OF_A_WORKER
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
            self._left -= COST_OF_A_WORKER
            verdict = self._run(earlier, example, oversize)
        return verdict

    def _run(self, earlier: Sequence[Example], example: Example, oversize: bool = False) -> Verdict:
        """Each is examined as an entry of the reproducer's `examples` will be."""
        try:
            for each in earlier:
                self._left -= cost_of(self._worker.examine(each, insist=True))
            verdict = self._worker.examine(example, insist=True, oversize=oversize)
        except CancelledError:
            raise
        except KerncheckError:
            self._left -= COST_OF_A_WORKER
            return Verdict("inconclusive")
        self._left -= cost_of(verdict)
        return verdict

    def _is_in(self, verdict: Verdict, example: Example) -> bool:
        return same_finding(self._case, self._sighting, example, verdict, self._settings.backend) is not None


def _explained(sighting: Sighting) -> Sighting:
    earlier = sighting.earlier
    named = "; ".join(each.describe_params() for each in earlier) if len(earlier) <= _MOST_DETAILED else ""
    what = counted(len(earlier), "earlier example") + (f" ({named})" if named.strip("; ") else "")
    return _saying(sighting, f"It shows only after {what} in the same process, which the reproducer runs first.")


def _saying(sighting: Sighting, line: str) -> Sighting:
    return replace(sighting, finding=replace(sighting.finding, message=f"{sighting.finding.message}\n{line}"))
