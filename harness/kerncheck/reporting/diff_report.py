"""`diff.html`, `diff.csv` and `summary.md`. Text from the results stays text in each."""

import pandas as pd

from kerncheck.reporting.csv_report import render_table
from kerncheck.reporting.markdown_report import MAX_CHARACTERS, block, count_fitting, span
from kerncheck.reporting.page import render_page
from kerncheck.results.diff.model import FAILING, Change, Diff, DiffEntry
from kerncheck.results.json_file import RESULTS
from kerncheck.results.output_lock import ClaimedFolder

NOTES = "Not compared by design"
PAGE = "diff.html"

_EXAMPLES_IN_MARKDOWN = 5
_SIGNATURE = b'<meta name="generator" content="kerncheck diff">'


def render_html(diff: Diff) -> str:
    return render_page("diff.html", ("report.css", "diff.css"), diff=diff, notes_heading=NOTES)


def render_csv(diff: Diff) -> str:
    """A row for each entry, and for each example of an entry that lists some."""
    obstacle = [DiffEntry(Change.UNCOMPARED, "", "", diff.obstacle)] if diff.obstacle else []
    rows = [
        (str(entry.change), entry.change in FAILING, entry.case, entry.subject, entry.detail, each)
        for entries in (obstacle, *diff.sections.values())
        for entry in entries
        for each in entry.examples or ("",)
    ]
    columns = ["change", "fails", "case", "subject", "detail", "example"]
    return render_table(pd.DataFrame(rows, columns=columns, dtype=object))


def render_markdown(diff: Diff) -> str:
    parts = [
        f"## kerncheck diff: {diff.verdict}",
        *([block(diff.obstacle)] if diff.obstacle else []),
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
    reports = (PAGE, "diff.csv", "summary.md")
    manifest = ".kerncheck-diff.json"
    writer = "kerncheck diff"

    def write(self, diff: Diff) -> None:
        texts = (render_html(diff), render_csv(diff), render_markdown(diff))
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
