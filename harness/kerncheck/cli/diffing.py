"""What `diff` does and prints."""

import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from rich.console import Console
from rich.text import Text

from kerncheck.case.project import project_defaults
from kerncheck.errors import display_path
from kerncheck.reporting.diff_folder import PAGE, DiffFolder
from kerncheck.reporting.diff_report import NOTES
from kerncheck.results.diff.comparison import compare
from kerncheck.results.diff.model import Diff
from kerncheck.results.source import Source
from kerncheck.results.summary import printable

_COLOURS = {"passed": "green", "failed": "red", "error": "yellow", "skipped": "cyan"}
_MOST_ENTRIES = 20
_MOST_EXAMPLES = 3


def diff(base: Path, head: Path, allow_bits: Sequence[str], out: Path) -> int:
    patterns = allow_bits or cast(Sequence[str], project_defaults(Path.cwd()).get("allow_bits", ()))
    changes = compare(Source.read(base), Source.read(head), patterns)
    with DiffFolder(out) as folder:
        folder.write(changes)
    _show(changes, folder.path / PAGE)
    return changes.exit_status


def _show(changes: Diff, page: Path) -> None:
    lines = [(f"Base: {changes.base}\nHead: {changes.head}", "")]
    sections = [(change.heading, entries, change.tone) for change, entries in changes.sections.items()]
    for heading, entries, tone in (*sections, (NOTES, list(changes.notes), "skipped")):
        if entries:
            lines.append((f"\n{heading}:", f"bold {_COLOURS[tone]}"))
        for entry in entries[:_MOST_ENTRIES]:
            lines += [(f"  {entry.title}", _COLOURS[tone]), (textwrap.indent(entry.text(_MOST_EXAMPLES), "    "), "")]
        if rest := len(entries[_MOST_ENTRIES:]):
            lines.append((f"  and {rest:,} more", ""))
    lines.append((f"\n{changes.verdict}. {changes.obstacle or changes.tally}", f"bold {_COLOURS[changes.tone]}"))
    lines.append((f"Report: {display_path(page)}", ""))
    console = Console()
    for text, style in lines:
        console.print(Text(printable(text), style), soft_wrap=True)
