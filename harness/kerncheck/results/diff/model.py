"""A diff: its entries, and what they add up to."""

from dataclasses import dataclass
from enum import StrEnum

from kerncheck.results.summary import counted


class Change(StrEnum):
    """The kinds of entry, in the order of the reports. The value is what `diff.csv` says."""

    NEW = "new"
    LOST = "lost"
    SPREAD = "spread"
    BITS = "bits"
    UNCOMPARED = "not-compared"
    WORSE = "accuracy-worse"
    REMAINING = "remaining"
    FIXED = "fixed"
    BETTER = "accuracy-better"
    ALLOWED = "bits-allowed"
    RESOURCES = "resources"
    ENVIRONMENT = "environment"
    ADDED = "added"

    @property
    def heading(self) -> str:
        return _HEADINGS[self]

    @property
    def tone(self) -> str:
        """The status whose colour it takes."""
        if self in FAILING:
            return "failed"
        if self in (Change.UNCOMPARED, Change.WORSE, Change.REMAINING):
            return "error"
        return "passed" if self in (Change.FIXED, Change.BETTER) else "skipped"


FAILING = (Change.NEW, Change.LOST, Change.SPREAD, Change.BITS)

_HEADINGS = {
    Change.NEW: "New findings",
    Change.LOST: "Lost cases, checks and bits",
    Change.SPREAD: "Known findings that spread",
    Change.BITS: "Changed bits",
    Change.UNCOMPARED: "Not compared",
    Change.WORSE: "Worse accuracy",
    Change.REMAINING: "Remaining findings",
    Change.FIXED: "Fixed findings",
    Change.BETTER: "Better accuracy",
    Change.ALLOWED: "Allowed changes of bits",
    Change.RESOURCES: "Registers, spills and compiler",
    Change.ENVIRONMENT: "Environment",
    Change.ADDED: "Added cases",
}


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
    """How much was held against its like."""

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
