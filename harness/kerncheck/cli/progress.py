"""Live progress: a bar for each running case on a terminal, and a line as each ends everywhere."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from rich import progress

from kerncheck.cli.terminal import Terminal
from kerncheck.events import Finished, Listener, Progress
from kerncheck.results.summary import counted, printable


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
