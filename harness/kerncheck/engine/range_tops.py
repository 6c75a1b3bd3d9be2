"""Takes each range as far toward its upper end as this machine allows, and says where that falls short."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from kerncheck.case.model import Case
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.engine.tally import Tally
from kerncheck.errors import UnsupportedError
from kerncheck.examples.domains import number_of
from kerncheck.examples.example import Example
from kerncheck.examples.largest import Tops
from kerncheck.examples.sizes import elements
from kerncheck.kinds import Kind
from kerncheck.workers.settings import Settings
from kerncheck.workers.worker import TooSlowError, Worker

_STEPS_BACK = 4
_STEP = 4  # each takes so many times fewer elements
_SLOWER_AT_MOST = 32  # what one step may cost in time: twice as much as if the work were quadratic


@dataclass(frozen=True)
class _Obstacle:
    example: Example
    error: UnsupportedError


class RangeTops:
    """Knows which of a case's drawn examples are the tops of ranges, and what stood in their way."""

    def __init__(self, case: Case, settings: Settings, tally: Tally) -> None:
        self._case, self._settings, self._tally = case, settings, tally
        self._tops = Tops(case, settings.seed, settings.budget)
        self._aims = {name: self._tops.example(name).params for name in self._tops.ends}  # the latest for each range
        self._obstacles: dict[str, _Obstacle] = {}
        self._timed_out: tuple[Example, Example] | None = None  # a huge example that is no top, and a smaller one

    def is_oversize(self, example: Example) -> bool:
        """Whether only the search for the top takes it past the budget, so that its size may excuse a failure."""
        is_ours = example.params in self._aims.values() or example in (self._timed_out or ())
        return is_ours and self._size(example) > self._tops.ordinary

    def note(self, example: Example, error: UnsupportedError) -> bool:
        """Returns whether the example that could not run is a range's top."""
        names = [name for name, params in self._aims.items() if params == example.params]
        self._obstacles |= dict.fromkeys(names, _Obstacle(example, error))
        if not names and isinstance(error, TooSlowError) and self._timed_out is None:
            self._timed_out = example, self._tops.smaller(example, _STEP)
        return bool(names)

    def step_back(self, worker: Worker, examine: Callable[[Example], object]) -> None:
        """Tries smaller examples where a top could not run. `examine` adds to the tally, or else calls `note`."""
        for name in list(self._obstacles):
            for _ in range(_STEPS_BACK):
                obstacle = self._obstacles[name]
                example = self._tops.example(name, self._size(obstacle.example) // _STEP)
                is_timed = isinstance(obstacle.error, TooSlowError)
                if not is_timed and number_of(example.params[name]) <= self._reached(name):
                    break
                self._aims[name] = example.params
                examine(example)
                if self._obstacles[name] is obstacle:
                    if is_timed:
                        self._look_for_hang(obstacle.example, example, worker.longest_execution)
                    break
        if self._timed_out is not None:
            examine(self._timed_out[1])
            self._look_for_hang(*self._timed_out, worker.longest_execution)

    def shortfalls(self) -> tuple[list[str], list[str]]:
        """A line for each range whose top no example had. Those that only `--examples` cut short come second."""
        unreached, unasked = [], []
        for name in self._tops.ends:
            top, reached = number_of(self._tops.highest(name)[name]), self._reached(name)
            if -math.inf < reached < top:
                line = f"{name} was tried up to {reached:,} of {top:,}"
                if why := self._why(name, reached):
                    unreached.append(f"{line}: {why}")
                else:
                    unasked.append(f"{line}: --examples leaves out the rest.")
        return unreached, unasked

    def _look_for_hang(self, slow: Example, quick: Example, seconds: float) -> None:
        """Size does not explain a time-out if an example that is little smaller takes next to no time."""
        limit = self._settings.timeout
        has_finished = any(example is quick and verdict.output_digests for example, verdict in self._tally.runs[-1:])
        is_near = self._size(slow) <= (_STEP + 1) * self._size(quick)
        if is_near and has_finished and seconds * _SLOWER_AT_MOST < limit:
            message = f"does not finish within {limit:g} s, although it is quick with {quick.describe_params()}"
            finding = Finding(Kind.HANG, message)
            self._tally.add(slow, Verdict("failed", (finding,), frozenset({Kind.CRASH, Kind.HANG}), fatal=True))

    def _why(self, name: str, reached: float) -> str:
        if obstacle := self._obstacles.get(name):
            return f"with {obstacle.example.describe_params()}, {str(obstacle.error).splitlines()[0].rstrip('.')}"
        if reached >= number_of(self._aims[name][name]):
            return f"a larger one takes more than this back end's {self._tops.most:,} elements"
        return "the run ended early" if self._settings.examples is None else ""

    def _reached(self, name: str) -> float:
        return self._tops.reached(name, (example for example, _ in self._tally.runs))

    def _size(self, example: Example) -> int:
        return elements(self._case, example.params)
