"""A worker process, as its supervisor sees it."""

import contextlib
import faulthandler
import os
import re
import signal
import sys
import time
from collections.abc import Callable, MutableSequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import cast

from kerncheck import phases
from kerncheck.errors import SetupError
from kerncheck.phases import Cell, Phase
from kerncheck.workers import process_tree
from kerncheck.workers.children import CONTEXT, SERVER_LOST, reap, start_child, stop_child
from kerncheck.workers.process_tree import Waiting
from kerncheck.workers.protocol import Assignment, Reply, Request
from kerncheck.workers.stopping import raise_if_cancelled

_HARNESS_LIMIT = 900.0  # seconds for a phase that runs no target or reference
_IMPORT_LIMIT = 120.0  # seconds for importing the case's code; a longer --timeout raises both
_KEPT_OUTPUT = 4000
_CHILDREN_EVERY = 1.0  # seconds between looks at the memory of a worker's children
# A signal to every process of a job reaches the worker too, or the fork server.
_FROM_OUTSIDE = (-signal.SIGKILL, -signal.SIGTERM, -signal.SIGINT, -signal.SIGHUP, SERVER_LOST)
_MALLOC_GAVE_UP = re.compile(r"^((malloc\w*|free|realloc|munmap_chunk)\(\): |double free or |corrupted )", re.MULTILINE)
_HEAP_DAMAGED = (
    "The heap is damaged, most likely by a write outside a tensor that host code allocated. "
    "The lines below show only where that was noticed."
)


@dataclass(frozen=True)
class Death:
    """How a worker ended. `exit_code` is None if it was killed for passing `limit`, in seconds or in bytes."""

    phase: Phase
    exit_code: int | None
    limit: float
    output: str
    over_memory: bool = False

    @property
    def may_be_from_outside(self) -> bool:
        return self.exit_code in _FROM_OUTSIDE

    @property
    def timed_out(self) -> bool:
        return self.exit_code is None and not self.over_memory

    @property
    def what(self) -> str:
        """Says what happened in one line, which goes after a subject such as "the reference"."""
        if self.over_memory:
            return f"needs more than the {self.limit / 2**20:,.0f} MiB of --max-memory"
        if self.exit_code is None:
            return f"does not finish within {self.limit:g} s"
        if self.exit_code < 0:
            return f"kills its process ({signal.strsignal(-self.exit_code) or f'signal {-self.exit_code}'})"
        return f"ends its process with status {self.exit_code}"

    def __str__(self) -> str:
        cause = [_HEAP_DAMAGED] if self.exit_code == -signal.SIGABRT and _MALLOC_GAVE_UP.search(self.output) else []
        return "\n".join([self.what, *cause, *self.output.strip().splitlines()[-12:]])


class Process:
    def __init__(self, assignment: Assignment) -> None:
        raise_if_cancelled()
        settings = assignment.settings
        timeout = settings.timeout
        self._max_memory = settings.memory_limit
        self._next_look_at_children = time.monotonic() + _CHILDREN_EVERY
        self._limits = {Phase.TARGET: timeout, Phase.REFERENCE: timeout, Phase.IMPORT: max(timeout, _IMPORT_LIMIT)}
        self._tail = b""
        try:
            self._start(assignment)
        except (OSError, EOFError) as error:
            raise SetupError(f"cannot start a worker: {error}") from None

    def _start(self, assignment: Assignment) -> None:
        self._cells = cast(MutableSequence[float], CONTEXT.RawArray("d", phases.new_cells()))
        self._connection, theirs = CONTEXT.Pipe()
        self._output, their_output = CONTEXT.Pipe(duplex=False)
        # The CPU back end sees no GPU, so that a case runs alike on a machine that has one.
        device = "" if assignment.settings.backend == "cpu" else assignment.settings.device
        main = partial(_main, theirs, their_output, self._cells, assignment)
        with theirs, their_output:
            self._process = start_child(main, {} if device is None else {"CUDA_VISIBLE_DEVICES": device})
        assert self._process.pid is not None
        self._waiting = Waiting(self._process.pid)

    def ask(self, request: Request, on_sent: Callable[[], object] = lambda: None) -> Reply | Death:
        """Sends the request and waits for the answer, unless the worker dies or passes a limit first."""
        self._tail = b""
        asked, self._cells[Cell.LONGEST] = phases.now(self._cells), 0.0
        with contextlib.suppress(OSError):  # a worker that has died is found below
            self._connection.send(request)
        self._waiting.restart()
        on_sent()
        watched: list[Connection | int] = [self._connection, self._output, self._process.sentinel]
        while True:
            raise_if_cancelled()
            ready = wait(watched, timeout=0.1)
            if self._output in ready and not self._read_output():
                watched.remove(self._output)
            phase = Phase(int(self._cells[Cell.PHASE]))
            if self._connection in ready:
                try:
                    return cast(Reply, self._connection.recv())
                except (EOFError, OSError):
                    watched.remove(self._connection)
            if self._process.sentinel in ready:
                exit_code = reap(self._process)
                raise_if_cancelled(within=0.3 if exit_code in _FROM_OUTSIDE else 0)
                self._drain()
                return Death(phase, exit_code, 0, self._crash_output())
            if death := self._past_its_time(phase, asked) or self.past_its_memory():
                return death

    def _past_its_time(self, phase: Phase, asked: float) -> Death | None:
        cells = self._cells
        if (excused := self._waiting.since_last_look()) is None:
            return None
        cells[Cell.EXCUSED] += excused
        limit = self._limits.get(phase, max(_HARNESS_LIMIT, self._limits[Phase.TARGET]))
        is_late = phases.now(cells) - max(asked, cells[Cell.BEGAN]) > limit and phase == cells[Cell.PHASE]
        return Death(phase, None, limit, "") if is_late else None

    def past_its_memory(self) -> Death | None:
        assert self._process.pid is not None
        used = process_tree.own_memory(self._process.pid)
        if time.monotonic() > self._next_look_at_children:
            used += process_tree.descendants_memory(self._process.pid)
            self._next_look_at_children = time.monotonic() + _CHILDREN_EVERY
        phase = Phase(int(self._cells[Cell.PHASE]))
        return Death(phase, None, self._max_memory, "", over_memory=True) if used > self._max_memory else None

    @property
    def longest_execution(self) -> float:
        """In seconds, since the last request."""
        return self._cells[Cell.LONGEST]

    @property
    def printed(self) -> str:
        """The end of what it has printed since the last request."""
        self._drain()
        return self._tail.decode(errors="replace")[-_KEPT_OUTPUT:]

    def stop(self) -> None:
        stop_child(self._process)
        self._connection.close()
        self._output.close()

    def _drain(self) -> None:
        for _ in range(16):  # a child of the worker may never stop printing
            if not (self._output.poll() and self._read_output()):
                break

    def _read_output(self) -> bool:
        chunk = os.read(self._output.fileno(), 1 << 16)
        self._tail = (self._tail + chunk)[-(1 << 16) :]
        return bool(chunk)

    def _crash_output(self) -> str:
        """Gives what the worker printed, with faulthandler's stack cut down to the target's own frames."""
        printed, _, dump = self._tail.decode(errors="replace").partition("Fatal Python error")
        stack = dump.partition("Current thread")[2].partition("\n\n")[0].splitlines()[1:]
        harness = str(Path(__file__).parents[1] / "execution")
        own = next((stack[:depth] for depth, frame in enumerate(stack) if harness in frame), [])
        return "\n".join([printed[-_KEPT_OUTPUT:].rstrip(), *(frame.strip() for frame in own[:4])])


def _main(connection: Connection, output: Connection, cells: MutableSequence[float], assignment: Assignment) -> None:
    for stream in (1, 2):
        os.dup2(output.fileno(), stream)
    sys.dont_write_bytecode = True  # an edit within the second in which it was cached would go unseen
    sys.stdout = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)  # noqa: SIM115
    faulthandler.enable()
    phases.publish_to(cells)

    def detach() -> None:  # if a target forks and the child returns into the harness, it must not answer as the worker
        connection.close()
        phases.publish_to(phases.new_cells())

    os.register_at_fork(after_in_child=detach)

    from kerncheck.workers.serve import serve

    serve(connection, assignment)
