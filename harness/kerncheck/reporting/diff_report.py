"""`diff.html`, `diff.csv`, `summary.md` and `findings.sarif`. Text from the results stays text in each."""

from collections.abc import Iterator

import pandas as pd

from kerncheck.kinds import Kind
from kerncheck.reporting import pictures
from kerncheck.reporting.csv_report import render_table
from kerncheck.reporting.markdown_report import MAX_CHARACTERS, block, count_fitting, span
from kerncheck.reporting.page import render_page
from kerncheck.reporting.sarif_report import SARIF, Remark, remark_on, render_sarif
from kerncheck.results.diff.model import FAILING, NOTES, Change, Diff, DiffEntry
from kerncheck.results.json_file import RESULTS
from kerncheck.results.model import finding_id
from kerncheck.results.output_lock import ClaimedFolder

PAGE = "diff.html"

_EXAMPLES_IN_MARKDOWN = 5
_MARKS = {"failed": "✕", "error": "▼", "moved": "≈", "passed": "✓"}  # so that colour is not the only difference
_CIRCLES = {"failed": "🔴", "error": "🟠", "moved": "🔵", "passed": "🟢"}
_SIGNATURE = b'<meta name="generator" content="kerncheck diff">'


def render_html(diff: Diff) -> str:
    styles = ("report.css", "pictures.css", "diff.css")
    return render_page("diff.html", styles, diff=diff, notes_heading=NOTES, pictures=pictures, marks=_MARKS)


def render_csv(diff: Diff) -> str:
    """A row for each entry, and for each example of an entry that lists some."""
    obstacle = [DiffEntry(Change.UNCOMPARED, "", "", diff.obstacle)] if diff.obstacle else []
    rows = [
        (
            str(entry.change),
            entry.change in FAILING,
            entry.case,
            entry.subject,
            entry.detail,
            each,
            diff.verdict,
            *_figures(entry),
        )
        for entries in (obstacle, *diff.sections.values())
        for entry in entries
        for each in entry.examples or ("",)
    ]
    columns = ["change", "fails", "case", "subject", "detail", "example", "verdict"]
    columns += ["head", "share_moved", "farthest", "error_base", "error_head"]
    return render_table(pd.DataFrame(rows, columns=columns, dtype=object))


def _figures(entry: DiffEntry) -> tuple[object, ...]:
    """The errors are the largest, as shares of the bound."""
    if (bits := entry.bits) is None:
        return ("",) * 5
    errors = [max(side) for side in zip(*bits.errors, strict=True)] if bits.errors and bits.are_ratios else ["", ""]
    return bits.standing, *((bits.moved.share, bits.moved.farthest) if bits.moved else ("", "")), *errors


def remarks_of(diff: Diff) -> Iterator[Remark]:
    """The new findings, and the lines that moved bits."""
    for entry in diff.entries:
        if entry.head and entry.finding:
            yield remark_on(entry.head, entry.finding)
        moved = (each.detail.partition("\n")[0] for each in diff.entries if each.bits and each.case == entry.case)
        for line in (line for line in entry.lines if line.is_in_head and line.line):
            text = f"{entry.case}: {line}\n{next(moved, '')}".strip()
            identity = finding_id(entry.case, Kind.BITWISE, f"{line.path} {line.text}")
            yield Remark("bits", "warning", text, [(line.path, line.line)], identity)


def render_markdown(diff: Diff) -> str:
    parts = [
        f"## {_CIRCLES[diff.tone]} kerncheck diff: {diff.verdict}",
        *([block(diff.answer)] if diff.answer else []),
        f"{diff.tally} Base: {span(diff.base)}. Head: {span(diff.head)}.",
    ]
    sections = [(change.heading, entries, change.tone != "skipped") for change, entries in diff.sections.items()]
    sections += [(NOTES, list(diff.notes), False)] if diff.notes else []
    # The room is in bytes, to be safe however characters are counted. A section takes at most half of what is left.
    room = MAX_CHARACTERS - len("".join(parts).encode()) - 200 * len(sections)
    for position, (heading, entries, is_open) in enumerate(sections):
        texts = [f"{span(entry.title)}\n\n{block(entry.text(_EXAMPLES_IN_MARKDOWN))}" for entry in entries]
        shown = texts[: count_fitting((len(text.encode()) for text in texts), room // min(2, len(sections) - position))]
        room -= sum(len(text.encode()) + 2 for text in shown)
        if rest := len(entries) - len(shown):
            shown.append(f"And {rest:,} more: see `diff.html`.")
        title = f"{heading} ({len(entries):,})"
        parts += [f"### {title}", *shown] if is_open else [f"<details><summary>{title}</summary>", *shown, "</details>"]
    return "\n\n".join(parts) + "\n"


class DiffFolder(ClaimedFolder):
    reports = (PAGE, "diff.csv", "summary.md", SARIF)
    manifest = ".kerncheck-diff.json"
    writer = "kerncheck diff"

    def write(self, diff: Diff) -> None:
        texts = (render_html(diff), render_csv(diff), render_markdown(diff), render_sarif(remarks_of(diff)))
        self._write_reports(dict(zip(self.reports, texts, strict=True)))

    def _vouches_for_itself(self) -> bool:
        if not (self.path / PAGE).is_file():
            return False
        with (self.path / PAGE).open("rb") as stream:
            return _SIGNATURE in stream.read(1000)

    def _check_ownership(self) -> None:
        if (self.path / RESULTS).exists():
            raise self._refusal("it holds a run's results, and `summary.md` there is the run's")
        super()._check_ownership()
