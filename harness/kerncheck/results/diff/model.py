"""A diff: its entries, and what they add up to."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self

from kerncheck.results.summary import counted


class Change(StrEnum):
    """The kinds of entry, in the order of the reports. The value is what `diff.csv` says."""

    NEW = "new", "New findings", "failed"
    LOST = "lost", "Lost cases, checks and bits", "failed"
    SPREAD = "spread", "Known findings that spread", "failed"
    BITS = "bits", "Changed bits", "failed"
    UNCOMPARED = "not-compared", "Not compared", "error"
    WORSE = "accuracy-worse", "Worse accuracy", "error"
    REMAINING = "remaining", "Remaining findings", "error"
    FIXED = "fixed", "Fixed findings", "passed"
    BETTER = "accuracy-better", "Better accuracy", "passed"
    ALLOWED = "bits-allowed", "Allowed changes of bits", "skipped"
    RESOURCES = "resources", "Registers, spills and compiler", "skipped"
    ENVIRONMENT = "environment", "Environment", "skipped"
    ADDED = "added", "Added cases", "skipped"

    heading: str
    tone: str  # the status whose colour it takes

    def __new__(cls, value: str, heading: str, tone: str) -> Self:
        change = str.__new__(cls, value)
        change._value_, change.heading, change.tone = value, heading, tone
        return change


FAILING = (Change.NEW, Change.LOST, Change.SPREAD, Change.BITS)


@dataclass(frozen=True)
class DiffEntry:
    change: Change
    case: str  # empty if it is about the whole run
    subject: str  # a finding, an output, a kernel or a check; empty if it is about the whole case
    detail: str
    examples: tuple[str, ...] = ()

    @property
    def title(self) -> str:
        return ": ".join(filter(None, (self.case, self.subject))) or "all cases"

    def text(self, most_examples: int) -> str:
        rest = len(self.examples) - most_examples
        return "\n".join([self.detail, *self.examples[:most_examples], *([f"and {rest:,} more"] if rest > 0 else [])])


@dataclass(frozen=True)
class Compared:
    """How many cases, examples and kernel builds both runs have in a comparable form."""

    cases: int = 0
    examples: int = 0
    kernels: int = 0


@dataclass(frozen=True)
class Diff:
    base: str
    head: str
    compared: Compared
    entries: tuple[DiffEntry, ...]
    notes: tuple[DiffEntry, ...]  # what cannot be compared even between two runs of the same code
    obstacle: str = ""  # why the runs cannot be compared, if so

    @property
    def exit_status(self) -> int:
        if self.obstacle:
            return 2
        return 1 if any(entry.change in FAILING for entry in self.entries) else 0

    @property
    def verdict(self) -> str:
        changes = {entry.change for entry in self.entries}
        if self.exit_status:
            return "Cannot compare" if self.obstacle else "Regressed"
        if Change.UNCOMPARED in changes:
            return "No regression in the part that could be compared"
        return "No regression" if changes - {Change.REMAINING} else "No change"

    @property
    def tone(self) -> str:
        """The status whose colour the verdict takes."""
        if self.exit_status == 1:
            return "failed"
        return "error" if self.obstacle or Change.UNCOMPARED in self.sections else "passed"

    @property
    def tally(self) -> str:
        compared = self.compared
        return (
            f"Compared {counted(compared.cases, 'case')}, {counted(compared.examples, 'example')} "
            f"and {counted(compared.kernels, 'kernel build')}."
        )

    @property
    def sections(self) -> dict[Change, list[DiffEntry]]:
        grouped = {change: [entry for entry in self.entries if entry.change == change] for change in Change}
        return {change: entries for change, entries in grouped.items() if entries}
