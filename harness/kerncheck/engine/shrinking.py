"""Makes a finding's example smaller, within a count of executions."""

from collections.abc import Callable
from dataclasses import replace
from typing import Protocol

from kerncheck.case.model import Case
from kerncheck.checks.known import accepted_by
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.engine.tally import Sighting
from kerncheck.errors import KerncheckError
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.shrink import Exhausted, shrink
from kerncheck.examples.sizes import declared, elements, is_huge, largest_tensor
from kerncheck.examples.tops import Tops
from kerncheck.kinds import Kind
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import CancelledError
from kerncheck.workers.worker import Worker

_EXECUTIONS = 160
COST_OF_A_WORKER = 8
_COST_OF_A_HANG = 40
_CHANCY = (Kind.RACE, Kind.NONDETERMINISTIC)
_CONFIRMATIONS = 3
_HUGE_EXECUTIONS = 4
_OVERSIZE_EXECUTIONS = 8
_NOT_RUN = Verdict("inconclusive")


class Examiner(Protocol):
    def __call__(self, example: Example, *, oversize: bool = False) -> Verdict: ...


def shrink_sighting(case: Case, sighting: Sighting, examiner: Examiner, settings: Settings) -> Sighting:
    """The sighting at its smallest example. One that never recurs stays as it was seen.

    On a GPU races show only by luck, so there a smaller example must show one several times running.
    """
    if not case.draw:  # the examples are the user's own, or a reproducer's
        return sighting
    left, backend = _EXECUTIONS, settings.backend
    examine: Callable[[Example], Verdict] = examiner
    is_hang = sighting.finding.kind == Kind.HANG  # a large candidate's time-out would prove nothing
    if sighting.position is not None and is_huge(case, sighting.example.params, settings.budget):  # audits are cheap
        examine = _sparing(case, sighting.example, examiner, settings.budget, 0 if is_hang else _HUGE_EXECUTIONS)
    elif sighting.position is not None and elements(case, sighting.example.params) > settings.budget.elements:
        allowed = 0 if is_hang else _OVERSIZE_EXECUTIONS
        examine = _sparing_oversize(case, examiner, Tops(case, settings.seed, settings.budget).ordinary, allowed)
    seen: list[tuple[Example, Finding]] = []
    repeats = _CONFIRMATIONS if backend == "cuda" and sighting.finding.kind in _CHANCY else 1

    def recurs(example: Example) -> Finding | None:
        nonlocal left
        if left <= 0:
            raise Exhausted
        try:
            verdict = examine(example)
        except CancelledError:
            raise
        except KerncheckError:  # this smaller example is not one that the case can run
            left -= COST_OF_A_WORKER
            return None
        left -= cost_of(verdict)
        return same_finding(case, sighting, example, verdict, backend)

    def still_fails(example: Example) -> bool:
        for _ in range(repeats):
            if (finding := recurs(example)) is None:
                return False
        assert finding is not None
        seen.append((example, finding))
        return True

    smallest = shrink(case, sighting.example, still_fails)
    finding = next((finding for example, finding in reversed(seen) if example == smallest), sighting.finding)
    return replace(sighting, example=smallest, finding=finding)


def cost_of(verdict: Verdict) -> int:
    """What it took to get the verdict, counted in ordinary executions."""
    hung = any(finding.kind == Kind.HANG for finding in verdict.findings)
    return _COST_OF_A_HANG if hung else COST_OF_A_WORKER if verdict.fatal else 1


def same_finding(case: Case, sighting: Sighting, example: Example, verdict: Verdict, backend: str) -> Finding | None:
    """The sighting's finding in the verdict on another example, unless `known` accepts it there."""
    same = (finding for finding in verdict.findings if finding.key == sighting.finding.key)
    return next((finding for finding in same if accepted_by(case, finding, example, backend) is None), None)


def _sparing_oversize(case: Case, examine: Examiner, ordinary: int, left: int) -> Callable[[Example], Verdict]:
    """For a finding past the budget: it runs only `left` candidates of more than `ordinary` elements."""

    def sparingly(example: Example) -> Verdict:
        nonlocal left
        if elements(case, example.params) <= ordinary:
            return examine(example)
        left -= 1
        return examine(example, oversize=True) if left >= 0 else _NOT_RUN

    return sparingly


def _sparing(
    case: Case, first: Example, examine: Callable[[Example], Verdict], budget: Budget, left: int
) -> Callable[[Example], Verdict]:
    """For a finding in a huge example: it runs small candidates, and `left` huge ones that may still overflow."""

    def may_overflow(example: Example) -> bool:
        name, count = largest_tensor(case, example.params)
        return count * declared(case)[name].dtype.dtype(case.scope(example.params)).size > budget.huge.offset

    def sparingly(example: Example) -> Verdict:
        nonlocal left
        if not is_huge(case, example.params, budget):
            return examine(example) if elements(case, example.params) <= budget.typical else _NOT_RUN
        if not left or (may_overflow(first) and not may_overflow(example)):
            return _NOT_RUN
        left -= 1
        return examine(example)

    return sparingly


def recurs_steadily(sighting: Sighting, worker: Worker) -> bool:
    """Whether the finding shows each of a few times. A hang is not waited for again: it must have been shrunk."""
    if sighting.finding.kind == Kind.HANG:
        return sighting.example != sighting.first
    try:
        verdicts = (after_earlier(sighting, worker) for _ in range(_CONFIRMATIONS))
        return all(any(each.key == sighting.finding.key for each in verdict.findings) for verdict in verdicts)
    except CancelledError:
        raise
    except KerncheckError:
        return False


def after_earlier(sighting: Sighting, worker: Worker) -> Verdict:
    """The verdict on the sighting's example. If it needs earlier ones, they run first, in a new process."""
    if sighting.earlier:
        worker.restart()
    for example in sighting.earlier:
        worker.examine(example)
    return worker.examine(sighting.example)
