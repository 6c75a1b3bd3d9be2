"""What the commands print. Text from cases, compilers and exceptions is never read as markup."""

import os
import sys
import textwrap
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO, cast

from rich import box, progress
from rich.console import Console
from rich.table import Table
from rich.text import Text

from kerncheck.cluster.sites import ChosenBackend
from kerncheck.engine.faults import FaultResult
from kerncheck.errors import display_path
from kerncheck.events import Finished, Listener, Progress
from kerncheck.results import summary
from kerncheck.results.model import CaseResult, Results, StoredFinding
from kerncheck.results.summary import counted, printable

_STYLES = {"passed": "green", "caught": "green", "failed": "red", "missed": "red", "error": "red", "skipped": "yellow"}
_STYLES |= {"found": "red", "incomplete": "red"}
_LOG_WIDTH = 200


def table_of(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    table = Table(box=box.SIMPLE_HEAD)
    for title in header:
        table.add_column(title, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell), _STYLES.get(cell, "")) for cell in row))
    return table


class _Outlet:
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
    def __init__(self, shows_kernels: bool = False) -> None:
        outlet = cast(TextIO, _Outlet(sys.stdout)) if sys.stdout else None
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
        elif isinstance(result, CaseResult):
            kinds = ", ".join(dict.fromkeys(finding.kind for finding in result.findings))
            size = counted(len(result.kernels), "build") if self._shows_kernels else counted(result.examples, "example")
            self._headline(result.status, f"{result.name}{kinds and ': '}{kinds} ({size}, {result.seconds:.1f} s)")

    def found(self, case: str, finding: StoredFinding, reproducer: Path) -> None:
        """One line, as a long run finds it. The summary has the rest."""
        title = f"{case}: {summary.describe_kind(finding)} ({summary.describe_params(finding.params)})"
        self._headline("found", f"{title.removesuffix(' ()')}, kept in {display_path(reproducer)}")

    def cases(self, results: Results, folder: Path | None) -> None:
        """With no folder, there are no reproducers to name."""
        for case in results.cases:
            self._case(case, folder)

    def results(self, results: Results, folder: Path) -> None:
        if self._shows_kernels:
            self._kernels(results)
        self.cases(results, folder)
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

    def incomplete(self, shortfalls: Sequence[str]) -> None:
        if shortfalls:
            self._print("")
        for message in shortfalls:
            title, _, body = message.partition("\n")
            self._headline("incomplete", title, body)

    def errors(self, messages: Sequence[str]) -> None:
        for message in messages:
            self._headline("error", message)

    def _case(self, case: CaseResult, folder: Path | None) -> None:
        if case.reason or case.findings or case.known or case.notes:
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
        if case.notes:
            self._headline("note", case.name, "\n".join(case.notes))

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


@contextmanager
def showing_progress(terminal: Terminal) -> Iterator[Listener]:
    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TextColumn("{task.fields[state]}", markup=False),
        progress.TimeElapsedColumn(),
        console=terminal.console,
        transient=True,
        disable=not terminal.console.is_terminal,
    )
    tasks: dict[int, progress.TaskID] = {}
    lock = threading.Lock()

    def listen(event: Progress | Finished) -> None:
        with lock:
            if isinstance(event, Finished):
                if event.task in tasks:
                    bars.remove_task(tasks.pop(event.task))
                terminal.finished(event.result)
                return
            state = f"{event.activity} {event.done}/{event.total}" if event.total else event.activity
            state += f", {counted(event.findings, 'finding')}" if event.findings else ""
            if event.task not in tasks:
                tasks[event.task] = bars.add_task(printable(event.name), state=state)
            bars.update(tasks[event.task], completed=event.done, total=event.total + 1, state=state)

    with bars:
        yield listen
