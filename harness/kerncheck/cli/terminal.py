"""What the commands print. Text from cases, compilers and exceptions is never read as markup."""

import os
import shlex
import sys
import textwrap
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TextIO, cast

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kerncheck.cluster.sites import ChosenBackend
from kerncheck.engine.faults import FaultResult
from kerncheck.errors import display_path
from kerncheck.mutation.ledger import CSV, JSON, Fate, MutantResult, score
from kerncheck.results import covered, summary
from kerncheck.results.diff.model import NOTES, Diff
from kerncheck.results.model import CaseResult, Results, StoredFinding
from kerncheck.results.summary import counted, printable

_STYLES = {"passed": "green", "caught": "green", "failed": "red", "missed": "red", "error": "red", "skipped": "yellow"}
_STYLES |= {"found": "red", "incomplete": "red"}
_DIFF_STYLES = {"passed": "green", "failed": "red", "error": "yellow", "skipped": "cyan", "moved": "blue"}
_LOG_WIDTH = 200
_MOST_ENTRIES = 20  # in a section of a diff
_MOST_EXAMPLES = 3  # in one of those entries


def table_of(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell), _STYLES.get(cell, "")) for cell in row))
    return table


class _ForgivingStream:
    """A stream that goes quiet when its reader, terminal or disk fails: the reports must still be written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> object:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        try:
            self._stream.write(text)
            self._stream.flush()
        except OSError:
            with Path(os.devnull).open("wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())


class Terminal:
    def __init__(self, shows_kernels: bool = False, stream: TextIO | None = None) -> None:
        stream = stream or sys.stdout
        outlet = cast(TextIO, _ForgivingStream(stream)) if stream else None
        self.console = Console(file=outlet, highlight=False, markup=False, emoji=False)
        if not self.console.is_terminal:
            self.console.width = _LOG_WIDTH
        self._shows_kernels = shows_kernels

    def backend(self, choice: ChosenBackend) -> None:
        environment = choice.environment
        line = f"Back end: {choice.settings.backend} ({environment['device']}, {environment['arch']})"
        self._print(f"{line}, because {choice.why_no_gpu}" if choice.why_no_gpu else line)

    def finished(self, result: object) -> None:
        if isinstance(result, FaultResult):
            self._headline(result.status, f"{result.case}[{result.fault}] ({result.faulty.seconds:.1f} s)")
        elif isinstance(result, MutantResult):
            killer = f": {result.kind} in {result.case}" if result.case else ""
            cost = f"{counted(result.examples, 'example')}, {result.seconds:.1f} s"
            self._headline(result.verdict, f"{result.id}{killer} ({cost})")
        elif isinstance(result, CaseResult):
            kinds = ", ".join(dict.fromkeys(finding.kind for finding in result.findings))
            size = counted(len(result.kernels), "build") if self._shows_kernels else counted(result.examples, "example")
            self._headline(result.status, f"{result.name}{kinds and ': '}{kinds} ({size}, {result.seconds:.1f} s)")

    def found(self, case: str, finding: StoredFinding, reproducer: Path) -> None:
        """Prints one line for a finding as soon as `fuzz` has it. The summary has the rest."""
        title = f"{case}: {summary.describe_kind(finding)} ({summary.describe_params(finding.params)})"
        self._headline("found", f"{title.removesuffix(' ()')}, kept in {display_path(reproducer)}")

    def seen(self, case: str, finding: StoredFinding) -> None:
        """Prints one line for a finding as soon as `watch` has it, among the program's own output."""
        title = f"{case}: {summary.describe_kind(finding)} ({summary.describe_params(finding.params)})"
        self._print("")
        self._headline("found", title.removesuffix(" ()"))

    def cases(self, results: Results, folder: Path | None) -> None:
        """With no folder, there are no reproducers to name."""
        counts = Counter(note for case in results.cases for note in case.notes)
        common = [note for note, count in counts.items() if count == len(results.cases) > 2]
        for case in results.cases:
            self._case(case, folder, [note for note in case.notes if note not in common])
        if common:
            self._print("")
            self._headline("note", "every case", "\n".join(common))

    def results(self, results: Results, folder: Path) -> None:
        if self._shows_kernels:
            self._kernels(results)
        self.cases(results, folder)
        self._covered(results)
        gaps = {} if self._shows_kernels else summary.gaps_by_reason(results.cases)
        if gaps:
            self._print("\nNot checked:")
        for (kinds, reason), cases in gaps.items():
            self._print(f"  {kinds} in {cases[0].name if len(cases) == 1 else counted(len(cases), 'case')}: {reason}")
        self.incomplete(summary.all_shortfalls(results))
        style = "bold green" if summary.exit_status(results) == 0 else "bold red"
        self._print(f"\n{summary.verdict(results)}. {summary.tally(results)}.", style)
        self._print(f"Report: {display_path(folder / 'report.html')}")

    def faults(self, results: Sequence[FaultResult]) -> None:
        rows = []
        for result in results:
            found = [result.caught] if result.caught else result.faulty.findings
            kinds = ", ".join(map(summary.describe_kind, found)) or "none"
            needed = str(result.caught.first_example or "audit") if result.caught else "-"
            example = summary.describe_params(result.caught.params) if result.caught else ""
            kinds += "" if result.caught or not result.expect else f" (expected {' or '.join(result.expect)})"
            rows.append((result.case, result.fault, result.status, kinds, needed, example))
        self._table(("case", "fault", "result", "finding", "examples needed", "shrunk example"), rows)
        for result in results:
            if result.faulty.reason:
                self._headline(result.status, result.stored().name, result.faulty.reason)
        caught = sum(result.status == "caught" for result in results)
        self._print(
            f"{caught} of {counted(len(results), 'fault')} caught.",
            "bold green" if caught == len(results) else "bold red",
        )

    def left_out(self, results: Sequence[CaseResult]) -> None:
        for case in results:
            if case.status != "passed":
                self._headline(case.status, f"{case.name} is left out", case.reason or "")

    def mutants_chosen(self, chosen: int, found: int, kept: int) -> None:
        earlier = f" {counted(kept, 'earlier verdict')} kept." if kept else ""
        self._print(f"\n{chosen:,} of {counted(found, 'mutant')} chosen.{earlier}")

    def mutants(self, judgements: Sequence[MutantResult], out: Path | None) -> None:
        left = [each for each in judgements if each.verdict.counts and each.verdict != Fate.KILLED]
        for each in left:
            self._print("")
            change = f"- {each.before}\n+ {each.after}"
            self._headline(each.verdict, each.id, f"{each.file}:{each.line}: {each.message}\n{change}")
        fates = Counter((each.operator, each.verdict) for each in judgements)
        present = [fate for fate in Fate if any(each.verdict == fate for each in judgements)]
        operators = sorted({each.operator for each in judgements})
        rows = [(name, *(str(fates[name, fate]) for fate in present)) for name in operators]
        totals = ("all", *(str(sum(fates[name, fate] for name in operators)) for fate in present))
        self._table(("operator", *present), [*rows, totals])
        self._print(_score_line(judgements), "bold red" if left else "bold green")
        if left:
            self._print(f"To try one again, add: --only {shlex.quote(left[0].id)}")
        if out is not None:
            self._print(f"Verdicts: {display_path(out / JSON)} and {CSV}")

    def diff(self, changes: Diff, page: Path) -> None:
        self._print(f"Base: {changes.base}\nHead: {changes.head}")
        sections = [(change.heading, entries, change.tone) for change, entries in changes.sections.items()]
        for heading, entries, tone in (*sections, (NOTES, list(changes.notes), "skipped")):
            if entries:
                self._print(f"\n{heading}:", f"bold {_DIFF_STYLES[tone]}")
            for entry in entries[:_MOST_ENTRIES]:
                self._print(f"  {entry.title}", _DIFF_STYLES[entry.tone])
                self._print(textwrap.indent(entry.text(_MOST_EXAMPLES), "    "))
            if rest := len(entries[_MOST_ENTRIES:]):
                self._print(f"  and {rest:,} more")
        self._print(f"\n{changes.verdict}. {changes.obstacle or changes.tally}", f"bold {_DIFF_STYLES[changes.tone]}")
        if changes.answer and not changes.obstacle:
            self._print(changes.answer, _DIFF_STYLES[changes.tone])
        self._print(f"Report: {display_path(page)}")

    def say(self, text: str) -> None:
        self._print(text)

    def incomplete(self, shortfalls: Sequence[str]) -> None:
        if shortfalls:
            self._print("")
        for message in shortfalls:
            title, _, body = message.partition("\n")
            self._headline("incomplete", title, body)

    def errors(self, messages: Sequence[str]) -> None:
        for message in messages:
            self._headline("error", message)

    def _case(self, case: CaseResult, folder: Path | None, notes: Sequence[str]) -> None:
        if case.reason or case.findings or case.known or notes:
            self._print("")
        if case.reason:
            self._headline(case.status, case.name, case.reason)
        for finding in case.findings:
            command = summary.reproduce_command(folder, finding) if folder else None
            title = f"{case.name}: {summary.describe_kind(finding)} ({summary.describe_example(finding)})"
            worst = summary.describe_worst(finding)
            lines = (finding.message, worst and f"Worst: {worst}", command and f"Reproduce: {command}")
            self._headline("failed", title.removesuffix(" ()"), "\n".join(filter(None, lines)))
        for finding in case.known:
            self._headline("known", f"{case.name}: {summary.known_text(case, finding)}")
        if notes:
            self._headline("note", case.name, "\n".join(notes))

    def _covered(self, results: Results) -> None:
        lines = []
        for case in results.cases:
            if coverage := case.coverage:
                lines.append(f"{case.name}: {covered.headline(coverage)}")
                lines += [f"  {text}" for text in (*covered.missed_lines(coverage), *covered.uncounted(coverage))]
        if lines := lines + covered.of_the_run(results):
            self._print("\nCovered:\n" + textwrap.indent("\n".join(lines), "  "))

    def _kernels(self, results: Results) -> None:
        rows = [
            (
                case.name,
                each.name,
                each.arch,
                f"{each.registers} of {each.register_limit}",
                *map(str, (each.threads, each.shared, each.spilled)),
            )
            for case in results.cases
            for each in case.kernels
        ]
        self._table(("case", "kernel", "arch", "registers", "threads", "shared bytes", "spilled bytes"), rows)

    def _table(self, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if rows:
            self.console.print(table_of(header, rows))

    def _headline(self, status: str, title: str, body: str = "") -> None:
        line = Text.assemble((status.upper(), _STYLES.get(status, "cyan")), " ", printable(title))
        self.console.print(line, soft_wrap=True)
        if body:
            self._print(textwrap.indent(body, "  "))

    def _print(self, text: str, style: str = "") -> None:
        self.console.print(Text(printable(text), style), soft_wrap=True)


def _score_line(judgements: Sequence[MutantResult]) -> str:
    killed, total = score(judgements)
    share = f" ({1000 * killed // total / 10:g}%)" if total else ""  # rounded down, so that 100% means all
    fates = Counter(each.verdict for each in judgements)
    apart = {"with the same PTX": fates[Fate.UNCHANGED], "that the compiler rejects": fates[Fate.INVALID]}
    others = " and ".join(f"{count:,} {what}" for what, count in apart.items() if count)
    return f"{killed:,} of {counted(total, 'mutant')} killed{share}." + (f" Not counted: {others}." if others else "")
