"""One turn of a case: a worker of its own runs examples for some seconds, or until something new fails."""

import contextlib
import itertools
import math
import random
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from kerncheck.case.model import Case, Choices
from kerncheck.checks.verdict import Verdict
from kerncheck.dtypes import DType
from kerncheck.engine.fuzz.steering import Steering
from kerncheck.engine.line_coverage import LineCoverage
from kerncheck.engine.search import Search
from kerncheck.engine.shrinking import recurs_steadily, self_contained
from kerncheck.engine.tally import Key, Sighting
from kerncheck.errors import KerncheckError
from kerncheck.events import Notify, unheard
from kerncheck.examples.example import Example
from kerncheck.examples.schedule import OPENING, Schedule, width_kind
from kerncheck.examples.sizes import elements
from kerncheck.examples.space import Space, accepted, sides
from kerncheck.launch import Reach
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.worker import Worker

_NEAR_MISSES = 16
_LONGEST_START = 10.0  # seconds of the first example, which starts the worker, that a turn is not charged for
_BATCHES = 16  # of generated examples between two climbs
_DOUBLING = 16  # examples after which those of a run may be twice as large, up to the budget

Scored = tuple[float, Example]


def _drawn_in(case: Case, example: Example) -> set[str]:
    """The features that the example has before it runs."""
    dtypes = "/".join(str(value) for value in example.params.values() if isinstance(value, DType))
    drawn = [f"{name} is {each}" for name, each in (*example.values.items(), *example.layout.items())]
    for name, value in example.params.items():
        if isinstance(case.params[name], Choices):
            drawn.append(f"{name}={value}")
        elif isinstance(value, int):
            drawn.append(f"{name} has {value.bit_length()} bits, {width_kind(abs(value))}")
    return {f"{dtypes} {each}".strip() for each in drawn}


def _reached_by(verdict: Verdict) -> set[str]:
    """The features that an example gains by running. A case has only so many, so a long run stops adding to them."""
    return {
        *(f"{kernel} in blocks of {'×'.join(map(str, geometry.block))}" for _, kernel, geometry in verdict.launches),
        *(f"{name} at {int(ratio * 10)}/10 of its bound" for name, ratio in verdict.error_ratio.items() if ratio <= 1),
        *(f"{name} tells" for name, rules_out_zeros in verdict.rules_out_zeros.items() if rules_out_zeros),
        *(f"{kind} checked" for kind in verdict.ran),
        *verdict.notes,
        verdict.outcome,
    }


@dataclass(frozen=True)
class Turn:
    case: Case
    seed: int
    seconds: float
    first: Sequence[Example]  # these run before any is drawn
    owed: int  # so many of them run even if the time is up
    near_misses: Sequence[Scored]
    reached: frozenset[str]
    reported: frozenset[Key]
    is_opening: bool
    examples: int = 0  # that the corpus and this run's earlier turns have had
    coverage: LineCoverage = field(default_factory=LineCoverage)  # of this run's earlier turns
    pathfinders: Sequence[Example] = ()  # those that have run
    stored: Sequence[Example] = ()  # the corpus's pathfinders that have not; they run between the drawn examples
    other_archs: int = 0  # how many have had code of their own so far. Together they get half of the turn


@dataclass
class TurnReport:
    """`search.tally.runs` has only the examples that reached something new."""

    search: Search
    examples: int = 0
    reached: set[str] = field(default_factory=set)
    replayed: int = 0  # how many of the turn's first examples were tried
    unrunnable: set[int] = field(default_factory=set)  # the places among them of those that this back end cannot run
    near_misses: list[Scored] = field(default_factory=list)  # of this turn alone
    pathfinders: list[Example] = field(default_factory=list)  # likewise
    novel: set[int] = field(default_factory=set)  # the places of the examples that reached something new
    restored: int = 0  # how many of the turn's `stored` were tried


def _best_of(scored: Sequence[Scored]) -> list[Scored]:
    """The closest calls, no two with the same params."""
    by_params = {repr(example.params): (score, example) for score, example in sorted(scored, key=lambda each: each[0])}
    return sorted(by_params.values(), key=lambda each: -each[0])[:_NEAR_MISSES]


def rescored(earlier: Sequence[Scored], turn: Turn, report: TurnReport) -> list[Scored]:
    """The closest calls after a turn. One that ran again loses its old score, which other code may have earned."""
    again = turn.first[: report.replayed]
    return _best_of([*(each for each in earlier if each[1] not in again), *report.near_misses])


def play(turn: Turn, settings: Settings, notify: Notify) -> TurnReport:
    report = TurnReport(Search(turn.case, settings, unheard))
    report.search.tally.coverage = turn.coverage.copy()
    shared = turn.seconds / 2 if turn.other_archs else 0.0
    with Worker(Assignment(settings, turn.case)) as worker:
        try:
            with contextlib.suppress(_OverError):
                _Player(replace(turn, seconds=turn.seconds - shared), report, worker, notify).play()
            if turn.seconds > 0 and report.search.tally.findings.keys() <= turn.reported:
                report.search.play_other_archs(worker, shared / max(1, turn.other_archs))
        except KerncheckError as error:
            report.search.error = error
        runs = report.search.tally.runs
        runs[:] = (run for place, run in enumerate(runs) if not place or place in report.novel)
        report.search.files_read, report.search.printed = worker.files_read, worker.printed
    return report


def shrunk(
    case: Case, sighting: Sighting, preceding: tuple[Example, ...], settings: Settings, notify: Notify
) -> tuple[Sighting, bool]:
    """The sighting at its smallest example, and whether it is steady there."""
    with Worker(Assignment(settings, case)) as worker:
        smallest = self_contained(case, sighting, preceding, worker, settings)
        return smallest, recurs_steadily(smallest, worker)


class _OverError(Exception):
    """The turn is over."""


class _Player:
    def __init__(self, turn: Turn, report: TurnReport, worker: Worker, notify: Notify) -> None:
        self._turn, self._report, self._worker, self._notify = turn, report, worker, notify
        self._ends = math.inf if turn.seconds > 0 else 0.0
        self._known = set(turn.reported)
        self._passed = self._put_off = 0  # examples
        self._cheap = report.search.settings.budget.typical  # elements
        self._latest_start = time.monotonic() + _LONGEST_START
        budget, constants = report.search.settings.budget, turn.coverage.open_constants()
        self._steering = Steering(Space(turn.case, accepted(turn.case)), budget, turn.seed, turn.pathfinders, constants)

    def play(self) -> None:
        turn, report, search = self._turn, self._report, self._report.search
        search.require_backend()
        for example in turn.first:
            self._try(example, replay=True)
        if not turn.case.draw or turn.seconds <= 0:
            return
        rng, budget = random.Random(turn.seed), search.settings.budget
        schedule = Schedule(turn.case, turn.seed, budget)
        self._cheap = max(self._cheap, 4 * schedule.least)
        if turn.is_opening:
            self._open(schedule)
        # Hypothesis is slow to import, and most faults have shown by now.
        from kerncheck.engine.fuzz.exploring import explore, one_behind
        from kerncheck.strategies import examples_in, examples_near

        spaces = [space for space in sides(turn.case) if space is not None]
        anywhere = examples_in(spaces, budget)
        seen: dict[str, float] = {}
        generated = itertools.count()
        scheduled: list[Example] = []  # those that wait for their size

        def try_generated(example: Example) -> None:
            # Chance is slow to meet each choice and `also` value, so `run`'s schedule goes along while any is left.
            scheduled.extend([next(schedule)] if schedule.owed else ())
            if affordable := next(filter(self._can_afford, scheduled), None):
                scheduled.remove(affordable)
                self._try(affordable)
            self._steer()
            # Hypothesis always starts with the simplest example, which the opening has had.
            if next(generated) and self._can_afford(example):
                self._try(example)

        climbs = not turn.is_opening and rng.random() < 0.4  # a turn may be too short for both
        while True:
            if climbs and (near_misses := rescored(turn.near_misses, turn, report)):
                _, start = near_misses[min(rng.randrange(len(near_misses)) for _ in range(3))]
                start = replace(start, seed=rng.getrandbits(31))  # one seed throughout, or the climb would follow noise
                explore(examples_near(start, spaces[0], budget), rng.getrandbits(48), self._try, {}, climb=True)
            with one_behind(self._worker, try_generated) as try_in_turn:
                for _ in range(_BATCHES):
                    explore(anywhere, rng.getrandbits(48), try_in_turn, seen)
            climbs = True

    def _open(self, schedule: Schedule) -> None:
        """The smallest example, one with real work for the same kernels, and then the schedule's small ones."""
        self._try(smallest := next(schedule))
        if telling := schedule.telling(smallest):
            self._try(telling)
        for _ in range(OPENING - 1):
            self._try(next(schedule))

    def _can_afford(self, example: Example) -> bool:
        """One large example takes as long as dozens of small ones, so those go first."""
        count = self._turn.examples + self._report.examples + self._put_off // _DOUBLING  # lest all be too large
        is_cheap = elements(self._turn.case, example.params) <= self._cheap << min(count // _DOUBLING, 64)
        self._put_off += not is_cheap
        return is_cheap

    def _steer(self) -> None:
        """Runs the next of the corpus's pathfinders, or else a variation of one that has run."""
        turn, report = self._turn, self._report
        if report.restored < len(turn.stored):
            example = turn.stored[report.restored]
            passed = self._passed
            self._try(example)
            report.restored += 1
            # It is dropped only if it is seen to add nothing, which takes a pass on the CPU back end.
            is_seen = report.search.settings.backend == "cpu" and self._passed > passed
            if not is_seen and example not in report.pathfinders:
                self._keep(example, ())
        elif variation := self._steering.next_example():
            self._try(variation)

    def _keep(self, example: Example, reaches: Sequence[Reach]) -> None:
        if self._turn.case.draw and not example.data and self._steering.can_vary(example):
            self._report.pathfinders.append(example)
            self._steering.add(example, reaches)

    def _try(self, example: Example, replay: bool = False) -> float:
        turn, report, search = self._turn, self._report, self._report.search
        is_owed = replay and report.replayed < turn.owed
        is_over = time.monotonic() > self._ends or search.should_stop() or search.tally.findings.keys() - self._known
        if is_over and not is_owed:
            raise _OverError
        runs = search.tally.runs
        before, covered = len(runs), search.tally.coverage.copy()
        newly_drawn = self._new(_drawn_in(turn.case, example))
        is_screened = not (replay or newly_drawn)

        def is_novel(verdict: Verdict) -> bool:
            return bool(covered.beyond(verdict.reached) or self._new(_reached_by(verdict)))

        search.examine(self._worker, example, is_listed=replay, is_novel=is_novel if is_screened else None)
        self._ends = min(self._ends, min(time.monotonic(), self._latest_start) + turn.seconds)
        report.replayed += replay
        if is_owed:  # what the corpus already holds must not end the turn, or short runs would never get further
            self._known |= search.tally.findings.keys()
        if len(runs) == before:  # this back end cannot run it
            report.unrunnable |= {report.replayed - 1} if replay else set()
            return 0.0
        verdict = runs[-1][1]
        report.examples += 1
        self._passed += not verdict.findings
        new = newly_drawn | self._new(_reached_by(verdict))
        report.reached |= new
        if further := covered.beyond(search.tally.coverage.builds.values()):
            self._keep(example, further)
        if new or further:
            report.novel.add(before)
        # How near an example that passed came to an accuracy finding, from 0 to 1.
        score = 0.0 if verdict.findings else min(1.0, max(verdict.error_ratio.values(), default=0.0))
        if score > 0 and not example.data:
            report.near_misses = _best_of([*report.near_misses, (score, example)])
        self._notify("fuzzing", report.examples, len(report.reached), 0)
        return score

    def _new(self, features: set[str]) -> set[str]:
        return features - self._turn.reached - self._report.reached
