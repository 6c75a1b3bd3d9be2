"""Adds up the verdicts on a case's examples."""

import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from operator import itemgetter

from kerncheck.case.model import Case
from kerncheck.checks.assumptions import SYMPTOMS
from kerncheck.checks.known import accepted_by, meets
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.engine.line_coverage import LineCoverage
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements
from kerncheck.kinds import Kind
from kerncheck.oracle.figures import ErrorMap
from kerncheck.results.model import Key

__all__ = ["Key", "Sighting", "Tally"]


@dataclass
class Sighting:
    """A finding, with the example in which it was first seen and the smallest one so far."""

    finding: Finding
    example: Example
    first: Example
    position: int | None  # counted from 1; None for the launch audit
    occurrences: int = 1
    mapped: tuple[Example, ErrorMap] | None = None  # the map with the most to see: a shrunk example is too small
    earlier: tuple[Example, ...] = ()  # what the same process must run first, for the finding to show
    worst: tuple[Example, float] | None = None  # the example with the largest error, as a multiple of its bound
    largest: tuple[Example, int] | None = None  # the example with the most elements
    absent_as: str | None = None  # the case's own architecture, if only another one showed it

    def absorb(self, other: "Sighting") -> None:
        """Counts more occurrences of the same finding, and keeps the examples that say most about it."""
        self.occurrences += other.occurrences
        self.worst = max(filter(None, (self.worst, other.worst)), key=itemgetter(1), default=None)
        self.largest = max(filter(None, (self.largest, other.largest)), key=itemgetter(1), default=None)
        if other.mapped is not None:
            self.offer_map(*other.mapped)

    def offer_map(self, example: Example, drawn: ErrorMap | None) -> None:
        if drawn is not None and (self.mapped is None or drawn.detail > self.mapped[1].detail):
            self.mapped = example, drawn


@dataclass
class Tally:
    case: Case
    backend: str
    runs: list[tuple[Example, Verdict]] = field(default_factory=list)
    findings: dict[Key, Sighting] = field(default_factory=dict)
    known: dict[tuple[int, Key], Sighting] = field(default_factory=dict)  # by the entry's position, too
    met: set[int] = field(default_factory=set)  # the positions of the entries whose conditions some example met
    losses: Counter[str] = field(default_factory=Counter)  # hangs and lost workers that `known` does not cover
    coverage: LineCoverage = field(default_factory=LineCoverage)
    seen_by: Counter[Kind] = field(default_factory=Counter)  # for each check, the examples that it saw
    second_calls: int = 0
    screened: int = 0  # examples that got no more than a screen

    @property
    def verdicts(self) -> list[Verdict]:
        return [verdict for _, verdict in self.runs]

    def add(self, example: Example, verdict: Verdict) -> None:
        self.coverage.add(verdict.reached)
        self.runs.append((example, replace(verdict, reached=())))  # each would hold a copy of its builds
        self.seen_by.update(verdict.ran)
        self.second_calls += verdict.has_second_call
        self.screened += verdict.is_screen
        self.met |= {
            entry
            for entry, known in enumerate(self.case.known)
            if entry not in self.met and meets(self.case, known, example, self.backend)
        }
        new = [finding for finding in verdict.findings if self.note(finding, example, len(self.runs), verdict.arch)]
        if any(finding.kind == Kind.HANG for finding in new):
            self.losses["hang"] += 1
        elif new and verdict.fatal:
            self.losses["worker"] += 1

    def merge_assumptions(self, earlier: Collection[str] = ()) -> set[Key]:
        """Leaves one finding for each tensor whose layout the target assumes: that with the most telling symptom.

        The `earlier` tensors have theirs elsewhere. Returns the keys of the findings that were dropped.
        """
        assumed = {key: name for key, each in self.findings.items() if (name := each.finding.assumes)}
        ordered = sorted(assumed, key=lambda key: SYMPTOMS.index(key[0]), reverse=True)
        kept = {assumed[key]: key for key in ordered if assumed[key] not in earlier}
        dropped = assumed.keys() - kept.values()
        for key, sighting in self.findings.items():
            seen = [
                sighting.finding,
                *(each for verdict in self.verdicts for each in verdict.findings if each.key == key),
            ]
            if all(each.needs_layout_of & {*kept, *earlier} for each in seen):
                dropped.add(key)
        for name, key in kept.items():
            examples = sum(any(each.assumes == name for each in verdict.findings) for verdict in self.verdicts)
            self.findings[key].occurrences = max(self.findings[key].occurrences, examples)
        self.findings = {key: sighting for key, sighting in self.findings.items() if key not in dropped}
        return dropped

    def note(
        self,
        finding: Finding,
        example: Example,
        position: int | None,
        arch: str | None = None,
        *,
        excusable: bool = True,
    ) -> bool:
        """Returns False if the finding is a known one, which only an `excusable` one can be.

        `arch` is the verdict's. The sighting's example keeps it, so that it shrinks and is reproduced as that GPU.
        """
        known = accepted_by(self.case, finding, example, self.backend) if excusable else None
        largest = example, elements(self.case, example.params)
        seen = Sighting(finding, replace(example, arch=arch), example, position, largest=largest)
        seen.offer_map(example, finding.map)
        if finding.excess is not None and not math.isnan(finding.excess):
            seen.worst = example, finding.excess
        if known is None:
            sighting = self.findings.setdefault(finding.key, seen)
        else:
            sighting = self.known.setdefault((self.case.known.index(known), finding.key), seen)
        if sighting is not seen:
            sighting.absorb(seen)
        return known is None
