"""What `diff` and `report` do and print."""

import textwrap
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import cast

from rich.console import Console
from rich.text import Text

from kerncheck.case.project import project_defaults
from kerncheck.cli import quantities
from kerncheck.cli.terminal import Terminal
from kerncheck.errors import SetupError, display_path
from kerncheck.reporting.baseline import BaselineFolder
from kerncheck.reporting.copy_reproducers import carry_reproducers
from kerncheck.reporting.diff_report import NOTES, PAGE, DiffFolder
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.diff.comparison import compare
from kerncheck.results.diff.model import Diff
from kerncheck.results.json_file import RESULTS
from kerncheck.results.merge import merge
from kerncheck.results.model import Results
from kerncheck.results.source import ResultsSource
from kerncheck.results.summary import all_shortfalls, exit_status, printable, tally

_COLOURS = {"passed": "green", "failed": "red", "error": "yellow", "skipped": "cyan"}
_MOST_ENTRIES = 20
_MOST_EXAMPLES = 3


def diff(base: Path, head: Path, allow_bits: Sequence[str], out: Path) -> int:
    patterns = allow_bits or cast(Sequence[str], project_defaults(Path.cwd()).get("allow_bits", ()))
    changes = compare(ResultsSource.read(base), ResultsSource.read(head), patterns)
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


def report(paths: Sequence[Path], out: Path | None, flags: Mapping[str, bool]) -> int:
    out, sources = out or _default("out", "reports/latest"), _read(paths)
    in_place = any(source.folder.resolve() == out.resolve() for source in sources)
    with ResultsFolder(out, keep_reproducers=in_place) as folder:
        results = _under(flags, merge(sources, partial(carry_reproducers, folder)))
        folder.write(results)
    Terminal().results(results, folder.path)
    return exit_status(results)


def baseline(paths: Sequence[Path], out: Path | None, flags: Mapping[str, bool]) -> int:
    """Findings may stand in a baseline. What was not checked may not: later runs would be compared with nothing."""
    results = _under(flags, merge(_read(paths), lambda _, case: case))
    if exit_status(results) == 2:
        causes = [f"{case.name}: {case.reason}" for case in results.cases if case.status == "error"]
        Terminal().errors(causes + all_shortfalls(results) or ["nothing was checked"])
        raise SetupError("no baseline was written, since these results are not complete")
    with BaselineFolder(out or _default("baseline", "reports/baseline")) as folder:
        folder.write(results)
    file = folder.path / RESULTS
    print(f"{tally(results)}.\nBaseline: {display_path(file)} ({file.stat().st_size / 1000:,.0f} kB)")
    return 0


def _under(flags: Mapping[str, bool], results: Results) -> Results:
    """Which skips are accepted is up to the command line, then to the options of the runs, then to the project."""
    stored = {"allow_skip": results.skips == "all", "fail_on_skip": results.skips == "none"}
    skips = quantities.skips(flags, stored, project_defaults(Path.cwd()))
    return results.model_copy(update={"skips": skips or results.skips})


def _read(paths: Sequence[Path]) -> list[ResultsSource]:
    files = {(path / RESULTS if path.is_dir() else path).resolve(): path for path in paths}
    return list(map(ResultsSource.read, files.values()))


def _default(key: str, own: str) -> Path:
    return cast(Path, project_defaults(Path.cwd()).get(key, Path(own)))
