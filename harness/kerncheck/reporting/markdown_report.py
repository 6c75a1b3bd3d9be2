"""`summary.md`, short enough for a pull-request comment. Users' text stands only in code spans and blocks."""

import re
from collections.abc import Iterable, Iterator
from itertools import accumulate
from pathlib import Path

from kerncheck.results import covered, summary
from kerncheck.results.model import Results
from kerncheck.results.summary import counted, describe_kind, describe_reach, finding_text, printable, shortened

MAX_CHARACTERS = 60_000  # GitHub takes 65,536 in a comment
_LONGEST_BLOCK = 2000
_LONGEST_SPAN = 300
_CASES_NAMED = 5


def span(text: str) -> str:
    text = shortened(" ".join(printable(text).split()), _LONGEST_SPAN) or " "
    ticks, gap = _fence(text, 1), " " if "`" in text else ""
    return f"{ticks}{gap}{text}{gap}{ticks}"


def block(text: str) -> str:
    text = shortened(printable(text), _LONGEST_BLOCK)
    return f"{_fence(text, 3)}text\n{text}\n{_fence(text, 3)}"


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def count_fitting(sizes: Iterable[int], room: int) -> int:
    """How many texts of these sizes fit into `room`, with a blank line after each."""
    return sum(end <= room for end in accumulate(size + 2 for size in sizes))


def render_markdown(results: Results, folder: Path) -> str:
    parts = [
        f"## kerncheck: {summary.verdict(results)}",
        f"{summary.tally(results)}. Back end {span(results.backend)}, seed {results.seed}.",
    ]
    room = MAX_CHARACTERS - 1000
    sections = {
        "Errors": [f"{span(case.name)}\n\n{block(case.reason)}" for case in results.cases if case.status == "error"],
        "Incomplete": list(map(block, summary.all_shortfalls(results))),
        "Findings": [
            f"{span(case.name)}: {span(describe_kind(finding))}\n\n{block(finding_text(folder, finding))}"
            for case in results.cases
            for finding in case.findings
        ]
        + [
            f"{span(case.name)}\n\n{block(case.reason)}"
            for case in results.cases
            if case.status == "failed" and not case.findings
        ],
        "Not checked": list(_not_checked(results)),
        "Known findings": [
            f"- {span(case.name)}: {span(describe_kind(finding))}, accepted as {span(finding.reason or '')}: "
            f"{span(describe_reach(case, finding))}"
            for case in results.cases
            for finding in case.known
        ],
        "Covered": list(_covered(results)),
        "Notes": [f"- {span(case.name)}: {span(note)}" for case in results.cases for note in case.notes],
    }
    for title, entries in sections.items():
        if not entries:
            continue
        shown = entries[: count_fitting(map(len, entries), room // 2)]  # leaves room for the sections after it
        body = ("\n" if entries[0].startswith("- ") else "\n\n").join(shown)
        rest = len(entries) - len(shown)
        parts += filter(None, [f"### {title}", body, f"And {rest:,} more: see `report.html`." if rest else ""])
        room -= len(body)
    return "\n\n".join(parts) + "\n"


def _covered(results: Results) -> Iterator[str]:
    yield from (f"- {span(text)}" for text in covered.of_the_run(results))
    for case in results.cases:
        if coverage := case.coverage:
            gaps = (f"\n  - {span(text)}" for text in (*covered.missed_lines(coverage), *covered.uncounted(coverage)))
            yield f"- {span(case.name)}: {span(covered.headline(coverage))}{''.join(gaps)}"


def _not_checked(results: Results) -> Iterator[str]:
    for case in results.cases:
        if case.status == "skipped":
            yield f"- {span(case.name)} was skipped: {span(case.reason)}"
    for (kinds, reason), cases in summary.gaps_by_reason(results.cases).items():
        names = counted(len(cases), "case") if len(cases) > _CASES_NAMED else ", ".join(span(c.name) for c in cases)
        yield f"- {kinds} in {names}: {span(reason)}"
