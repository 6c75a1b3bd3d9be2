"""Runs a case on the unchanged source, to learn what each example launches and costs."""

import time
from collections.abc import Mapping
from dataclasses import dataclass

from kerncheck.case.model import BadCase, Case
from kerncheck.checks.verdict import LaunchRecord
from kerncheck.compile.kernel import Source
from kerncheck.engine.search import Search
from kerncheck.engine.storing import bad_case_result, case_result
from kerncheck.events import Notify
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind
from kerncheck.results.model import CaseResult
from kerncheck.workers.settings import Settings

Instance = tuple[Source, str]  # a kernel's file and name


@dataclass(frozen=True, eq=False)
class Witness:
    """An example that passes on the unchanged source, so that a finding in it is the mutant's doing."""

    case: Case
    example: Example
    launches: tuple[LaunchRecord, ...]
    instances: frozenset[Instance]
    seconds: float
    digests: Mapping[str, str]  # of the outputs that promise their bits


def run_clean(case: Case | BadCase, settings: Settings, witnesses: list[Witness], notify: Notify) -> CaseResult:
    """Adds to `witnesses`, if the case passes. One that fails is an error here: it would fail on every mutant."""
    if isinstance(case, BadCase):
        return bad_case_result(case)
    begun: dict[int, float] = {}

    def timed(activity: str, done: int, total: int, findings: int) -> None:
        begun[len(search.tally.runs)] = time.monotonic()
        notify(activity, done, total, findings)

    started = time.monotonic()
    search = Search(case.model_copy(update={"archs": ()}), settings, timed, wanted=tuple(Kind))
    search.run()
    result = case_result(search.result(), case.name, time.monotonic() - started)
    if result.status == "failed":
        finding = result.findings[0]
        reason = f"it fails on the unchanged source, so it cannot judge a mutant: {finding.kind}: {finding.message}"
        return result.model_copy(update={"status": "error", "reason": reason})
    if result.status != "passed":
        return result
    found = _witnesses(search, begun)
    if not found:
        return result.model_copy(update={"status": "skipped", "reason": "it launches no CUDA source through kerncheck"})
    witnesses += found
    return result


def _witnesses(search: Search, begun: Mapping[int, float]) -> list[Witness]:
    now = time.monotonic()
    return [
        Witness(
            search.case,
            example,
            verdict.launches,
            frozenset((source, name) for source, name, _ in verdict.launches),
            begun.get(position + 1, now) - begun[position],
            {name: bits for name, bits in verdict.output_digests.items() if search.case.is_deterministic(name)},
        )
        for position, (example, verdict) in enumerate(search.tally.runs)
        if verdict.launches
    ]
