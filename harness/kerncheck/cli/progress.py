"""What is shown while jobs run: progress bars, or for `fuzz` a live table, which in a log is a line now and then."""

import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING

from rich import progress
from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from kerncheck.cli.terminal import Terminal, table_of
from kerncheck.events import Finished, Listener, Progress
from kerncheck.results.summary import counted, printable

if TYPE_CHECKING:  # only `fuzz` needs to import these
    from kerncheck.engine.fuzz.campaign import Campaign, Standing

_LINE_EVERY = 30.0  # seconds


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


@contextmanager
def showing_campaign(terminal: Terminal, campaign: "Campaign", seconds: float) -> Iterator[None]:
    console, over, started = terminal.console, threading.Event(), time.monotonic()

    def totals() -> Text:
        standings = campaign.standings()
        elapsed, examples = time.monotonic() - started, sum(each.examples for each in standings)
        return Text(
            f"{timedelta(seconds=round(elapsed))} of {timedelta(seconds=round(seconds))}: "
            f"{counted(examples, 'example')}, {examples / max(elapsed, 1e-3):.1f} a second; "
            f"{counted(sum(each.reached for each in standings), 'feature')} reached; "
            f"{counted(sum(each.findings for each in standings), 'finding')}"
        )

    def frame() -> Group:
        standings = sorted(campaign.standings(), key=lambda each: (each.activity in ("", "ended"), -each.findings))
        shown = sorted(standings[: max(1, console.height - 8)], key=lambda each: each.name)
        return Group(_table(shown), totals())

    def log() -> None:
        while not over.wait(_LINE_EVERY):
            console.print(totals())

    if console.is_terminal:
        with Live(get_renderable=frame, console=console, transient=True, refresh_per_second=2):
            yield
    else:
        threading.Thread(target=log, daemon=True).start()
        try:
            yield
        finally:
            over.set()
    console.print(_table(campaign.standings()), totals())


def _table(standings: Sequence["Standing"]) -> Table:
    rows = [
        (
            each.name,
            f"{each.examples:,}",
            f"{each.seconds:,.0f}",
            f"{each.examples / max(each.seconds, 1e-3):.1f}",
            f"{each.reached:,}",
            str(each.findings),
            each.activity,
        )
        for each in standings
    ]
    return table_of(("case", "examples", "seconds", "a second", "features", "findings", ""), rows)
