"""What every report says in the same words: the verdict, an example, and the command that reproduces a finding."""

import re
import shlex
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from kerncheck.errors import display_path
from kerncheck.results.model import REPRODUCER, CaseResult, Clue, Results, Scalar, StoredExample, StoredFinding

WORST_FIRST = ("error", "failed", "skipped", "passed")

# Spreadsheets that split at semicolons or tabs start a cell after those too, and after a line end.
_FORMULA = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+@＝＋＠－-])")
_TERMINAL_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def exit_status(results: Results) -> int:
    """2 for an error, for an incomplete run or if nothing was checked, else 1 for findings, else 0."""
    return _outcome(results)[0]


def verdict(results: Results) -> str:
    """The exit status in a few words."""
    return _outcome(results)[1]


def _outcome(results: Results) -> tuple[int, str]:
    statuses, is_incomplete = {case.status for case in results.cases}, bool(all_shortfalls(results))
    if "error" in statuses:
        return 2, "Error"
    if "failed" in statuses or any(case.findings for case in results.cases):
        return (2, "Failed and incomplete") if is_incomplete else (1, "Failed")
    if "passed" not in statuses:
        return 2, "Nothing was checked"
    return (2, "Incomplete") if is_incomplete else (0, "Passed")


def shortfalls(results: Results, case: CaseResult) -> list[str]:
    """A message for each way in which the case makes the run incomplete. A case in error has its own."""
    if case.status == "error":
        return []
    unmet = [
        f"{case.name}: the {kind} check is required, but was {case.checks.get(kind, 'not run')}"
        for kind in results.required
        if not case.ran(kind)
    ]
    if case.status == "skipped" and results.skips == "none":
        return [f"{case.name} was skipped: {case.reason}", *unmet]
    if case.status == "skipped" and results.skips == "asked" and case.incomplete:
        advice = "The case did not ask for that, so the run is incomplete. --allow-skip or `allow_skip` accepts it."
        return [f"{case.name} was skipped: {case.reason}\n{advice}", *unmet]
    return unmet


def all_shortfalls(results: Results) -> list[str]:
    return [message for case in results.cases for message in shortfalls(results, case)]


def tally(results: Results) -> str:
    """Such as `3 cases: 1 failed, 2 passed; 1 finding; 120 examples`."""
    statuses = Counter[str](case.status for case in results.cases)
    by_status = ", ".join(f"{statuses[status]:,} {status}" for status in WORST_FIRST if statuses[status])
    known = sum(len(case.known) for case in results.cases)
    return "; ".join(
        [
            counted(len(results.cases), "case") + (by_status and f": {by_status}"),
            counted(sum(len(case.findings) for case in results.cases), "finding")
            + (f", {known} known" if known else ""),
            counted(sum(case.examples for case in results.cases), "example"),
        ]
    )


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def describe_params(params: Mapping[str, Scalar]) -> str:
    return ", ".join(f"{name}={value}" for name, value in params.items())


def describe_example(finding: StoredFinding) -> str:
    """The shrunk example, and the params that it was shrunk from."""
    first = {name: value for name, value in finding.first_params.items() if finding.params.get(name) != value}
    parts = (
        describe_params(finding.params),
        finding.values and f"values {describe_params(finding.values)}",
        finding.layout and f"layout {describe_params(finding.layout)}",
        first and f"shrunk from {describe_params(first)}",
    )
    return "; ".join(str(part) for part in parts if part)


def describe_drawn(example: StoredExample | Clue) -> str:
    """All that decides an example's inputs, without the plain regimes and layouts."""
    values = {name: regime for name, regime in example.values.items() if regime != "normal"}
    layout = {name: choice for name, choice in example.layout.items() if choice != "contiguous"}
    parts = (
        describe_params(example.params),
        f"values {describe_params(values)}" if values else "",
        f"layout {describe_params(layout)}" if layout else "",
        f"seed {example.seed}",
    )
    return "; ".join(filter(None, parts))


def describe_worst(finding: StoredFinding) -> str:
    """The largest error that any example showed, and that example. Empty for a finding that has no size."""
    worst = finding.worst
    if worst is None or worst.excess is None:
        return ""
    regime = "values normal; " if set(worst.values.values()) == {"normal"} else ""
    return f"{worst.excess:.3g} times the bound ({regime}{describe_drawn(worst)})"


def describe_reach(case: CaseResult, finding: StoredFinding) -> str:
    """How much a known finding covered: its count of examples, its worst error and its largest example."""
    if finding.first_example is None:
        count = f"{counted(finding.occurrences, 'example')} of the launch audit"
    else:
        count = f"{finding.occurrences:,} of {counted(case.examples, 'example')}"
    worst, largest = describe_worst(finding), describe_params(finding.largest.params) if finding.largest else ""
    return ", ".join(filter(None, (count, worst and f"at worst {worst}", largest and f"the largest with {largest}")))


def known_text(case: CaseResult, finding: StoredFinding) -> str:
    is_one_of_several = finding.buffer and sum(each.kind == finding.kind for each in case.known) > 1
    origin = f" from {finding.buffer}" if is_one_of_several else ""
    return f"{describe_kind(finding)}{origin} ({finding.reason}): {describe_reach(case, finding)}"


def describe_kind(finding: StoredFinding) -> str:
    return f"{finding.kind} in {finding.output}" if finding.output else str(finding.kind)


def reproduce_command(folder: Path, finding: StoredFinding) -> str | None:
    """The shell command that runs the finding's reproducer from the working directory.

    A case file is code, so results that name one outside their own `repro/` get no command.
    """
    if finding.reproducer is None or not REPRODUCER.fullmatch(finding.reproducer):
        return None
    path = display_path(folder / finding.reproducer)
    return shlex.join(["kerncheck", "run", f"./{path}" if path.startswith("-") else path])


def finding_text(folder: Path, finding: StoredFinding) -> str:
    """A finding's cause, source lines, example and command, for reports that are plain text."""
    example, command = describe_example(finding), reproduce_command(folder, finding)
    source = (f"{line.file}:{line.line} | {line.text.strip()}" for line in finding.source if line.named)
    labelled = {"Example": example, "Worst": describe_worst(finding), "Reproduce": command}
    return "\n".join([finding.message, *source, *(f"{label}: {text}" for label, text in labelled.items() if text)])


def gaps(case: CaseResult) -> dict[str, list[str]]:
    """The checks that a user would expect, and that ran only in part or not at all, by the reason."""
    by_reason: dict[str, list[str]] = {}
    for kind, status in case.statuses.items():
        if status.is_expected and status.extent in ("partial", "none"):
            by_reason.setdefault(str(status) if status.ran else status.why, []).append(str(kind))
    return by_reason


def examples_seen(case: CaseResult) -> str:
    """How many examples each check saw, the largest number first."""
    by_count: dict[int, list[str]] = {}
    for kind, count in case.seen_by.items():
        by_count.setdefault(count, []).append(str(kind))
    if case.second_calls:
        by_count.setdefault(case.second_calls, []).append("a second call")
    parts = [f"{count:,} by {', '.join(by_count[count])}" for count in sorted(by_count, reverse=True)]
    return "; ".join([*parts, *(f"{count:,} again as {arch}" for arch, count in case.other_archs.items())])


def gap_lines(case: CaseResult) -> list[str]:
    return [f"{', '.join(kinds)}: {reason}" for reason, kinds in gaps(case).items()]


def gaps_by_reason(cases: Iterable[CaseResult]) -> dict[tuple[str, str], list[CaseResult]]:
    """The cases that ran without some checks, by those checks and the reason."""
    grouped: dict[tuple[str, str], list[CaseResult]] = {}
    for case in cases:
        if case.status in ("passed", "failed"):
            for reason, kinds in gaps(case).items():
                grouped.setdefault((", ".join(kinds), reason), []).append(case)
    return grouped


def shortened(text: str, longest: int) -> str:
    """Cuts out the middle: the end of a finding is its command, and the end of a traceback is its cause."""
    return text if len(text) <= longest else f"{text[: longest // 2]} […] {text[-longest // 2 :]}"


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it is safe in XML and cannot disguise itself."""
    text = _TERMINAL_COLOUR.sub("", text.replace("\r\n", "\n"))
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def as_cell(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
