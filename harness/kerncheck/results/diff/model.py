"""A diff: its entries, and what they add up to."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, Self

from kerncheck.results.diff.lines import ChangedLine
from kerncheck.results.model import CaseResult, StoredFinding, StoredMap
from kerncheck.results.summary import counted

NOTES = "Not compared by design"


class Change(StrEnum):
    """The kinds of entry, in the order of the reports. The value is what `diff.csv` says."""

    NEW = "new", "New findings", "failed"
    LOST = "lost", "Lost cases, checks and bits", "failed"
    SPREAD = "spread", "Known findings that spread", "failed"
    WEAKENED = "weakened", "Weakened cases", "failed"
    WORSE = "accuracy-worse", "Worse accuracy", "error"
    BITS = "bits", "Changed bits", "moved"
    LINES = "lines", "What moved the bits", "moved"
    UNCOMPARED = "not-compared", "Not compared", "error"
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


FAILING = (Change.NEW, Change.LOST, Change.SPREAD, Change.WEAKENED, Change.BITS)


@dataclass(frozen=True)
class Moved:
    """How far an output moved, over some of the examples in which it did. Only `compare` has the values for that."""

    examples: int
    share: float  # of their elements
    usual: float  # at least nine in ten of those moved no farther
    farthest: float
    unit: str
    map: StoredMap | None


@dataclass(frozen=True)
class ChangedBits:
    standing: Literal["correct", "less accurate", "wrong", "unjudged"]  # head's, in those examples
    numbers: tuple[int, ...]  # their places among head's examples, from 1
    errors: tuple[tuple[float, float], ...]  # base's and head's
    are_ratios: bool  # to the bound. If not, they are RMS errors
    moved: Moved | None = None
    growth: float | None = None  # of the RMS error, where that is clear


@dataclass(frozen=True)
class DiffEntry:
    change: Change
    case: str  # empty if it is about the whole run
    subject: str  # a finding, an output, a kernel or a check; empty if it is about the whole case
    detail: str
    examples: tuple[str, ...] = ()
    bits: ChangedBits | None = None
    lines: tuple[ChangedLine, ...] = ()
    head: CaseResult | None = None  # for new findings and changed bits
    finding: StoredFinding | None = None

    @property
    def tone(self) -> str:
        """The status whose colour it takes."""
        if self.change is Change.BITS and self.bits is not None:
            return {"wrong": "failed", "less accurate": "error"}.get(self.bits.standing, self.change.tone)
        return self.change.tone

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
        return self._outcome[0]

    @property
    def tone(self) -> str:
        """The status whose colour the verdict takes."""
        return self._outcome[1]

    @property
    def answer(self) -> str:
        """The first line of the entry that decides the verdict, if one does."""
        entry = self._outcome[2]
        if entry is None:
            return self.obstacle
        line = entry.detail.partition("\n")[0]
        return f"{entry.case}: {line}" if entry.bits else f"{entry.title}: {line}"

    @property
    def _outcome(self) -> tuple[str, str, DiffEntry | None]:
        if self.obstacle:
            return "Cannot compare", "error", None
        sections = self.sections
        bits = {entry.bits.standing: entry for entry in reversed(sections.get(Change.BITS, ())) if entry.bits}
        first = {change: entries[0] for change, entries in sections.items()}
        for words, tone, entry in (
            ("Broken", "failed", first.get(Change.NEW) or first.get(Change.SPREAD)),
            ("Bits changed, still wrong", "failed", bits.get("wrong")),
            ("Checks less", "failed", first.get(Change.WEAKENED) or first.get(Change.LOST)),
            ("Less accurate", "error", bits.get("less accurate") or first.get(Change.WORSE)),
            ("Bits changed", "moved", bits.get("unjudged")),
            ("Bits changed, still correct", "moved", bits.get("correct")),
        ):
            if entry is not None:
                return words, tone, entry
        if Change.UNCOMPARED in sections:
            return "No regression in the part that could be compared", "error", None
        return "No regression" if sections.keys() - {Change.REMAINING} else "No change", "passed", None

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
