"""Runs the program as a child that has our terminal, and listens to all its processes until it ends."""

import ctypes
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import psutil

from kerncheck.kinds import Kind
from kerncheck.launch import Observation
from kerncheck.results.summary import shortened
from kerncheck.watching.ledger import Ledger
from kerncheck.watching.protocol import VARIABLE, Began, Ended, Found, Hello, LeftOut, Place, Plan
from kerncheck.workers.settings import Settings

_POLL = 0.1  # seconds
_LOOK_EVERY = 0.5  # seconds between two looks for processes that are not watched
_SAME_SIGNAL = 2.0  # seconds in which another signal is the same one, sent to the process and to its group
_LONGEST_FOLDER = 70  # a socket's path has about a hundred bytes
_PR_SET_PDEATHSIG = 1
_UNWATCHED = (
    "a process used torch and was not watched, because it has another Python, ignores the environment "
    "or was given its own PYTHONPATH"
)


def supervise(arguments: Sequence[str], settings: Settings, ledger: Ledger, record: Path | None = None) -> int:
    """Runs Python with these arguments. Gives its exit status, as a shell has it."""
    parent = None if len(tempfile.gettempdir()) < _LONGEST_FOLDER else "/tmp"
    with (
        tempfile.TemporaryDirectory(prefix="kerncheck-", dir=parent) as folder,  # which only this user can enter
        socket.socket(socket.AF_UNIX) as listener,
        _gathering_signals() as signals,
    ):
        listener.bind(address := str(Path(folder, "socket")))
        listener.listen(socket.SOMAXCONN)
        cuda_home = str(settings.cuda_home.absolute()) if settings.cuda_home else None
        plan = Plan(address, settings.backend, settings.arch, settings.timeout, settings.memory_limit, cuda_home)
        plan = replace(plan, record=str(record) if record else None)
        program = subprocess.Popen(
            [sys.executable, *arguments], env=_environment(plan), close_fds=False, preexec_fn=_end_with_parent
        )
        try:
            return _Supervisor(program, listener, plan, ledger, signals).run()
        finally:
            program.kill()


def _environment(plan: Plan) -> dict[str, str]:
    path = os.pathsep.join(filter(None, (str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH"))))
    return os.environ | {"PYTHONPATH": path, VARIABLE: str(plan), f"{VARIABLE}_PREFIX": sys.prefix}


def _end_with_parent(prctl: Any = ctypes.CDLL(None).prctl) -> None:  # noqa: B008
    prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


@contextmanager
def _gathering_signals() -> Iterator[list[tuple[int, float]]]:
    """Signals are the program's to handle. One that is ignored, as under nohup, stays so."""
    signals: list[tuple[int, float]] = []
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
    before = {
        number: signal.signal(number, lambda number, _: signals.append((number, time.monotonic())))
        for number in numbers
        if signal.getsignal(number) != signal.SIG_IGN
    }
    try:
        yield signals
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


@dataclass
class _Process:
    pid: int = 0
    launch: Began | None = None  # the one under way
    since: float = 0.0


class _Supervisor:
    def __init__(
        self,
        program: "subprocess.Popen[bytes]",
        listener: socket.socket,
        plan: Plan,
        ledger: Ledger,
        signals: list[tuple[int, float]],
    ) -> None:
        self._program, self._listener, self._plan, self._ledger = program, listener, plan, ledger
        self._signals = signals
        self._interrupted: float | None = None  # when the first signal to stop came
        self._processes: dict[Connection, _Process] = {}
        self._greeted: set[int] = set()
        self._strangers: dict[int, str] = {}  # processes that use torch and have not said hello, with their commands
        self._next_look = 0.0
        self._last_place = Place()

    def run(self) -> int:
        while self._program.poll() is None:
            self._listen(_POLL)
            self._pass_on_signals()
            if time.monotonic() > self._next_look:
                self._end_hung_processes()
                self._look_for_strangers()
                self._next_look = time.monotonic() + _LOOK_EVERY
        deadline = time.monotonic() + _SAME_SIGNAL  # a daemon that it left may never be quiet
        while self._listen(0) and time.monotonic() < deadline:
            pass
        for connection in list(self._processes):
            self._lose(connection)
        for command in self._strangers.values():
            self._ledger.add(LeftOut(None, Place(), f"{_UNWATCHED}: {command}", topic=_UNWATCHED))
        status = self._program.returncode
        if status < 0 or self._interrupted or any(number == signal.SIGINT for number, _ in self._signals):
            how = f"ended by a signal ({signal.strsignal(-status)})" if status < 0 else "interrupted"
            last = f". Its last launch was{self._last_place.at}" if self._last_place.lines else ""
            self._ledger.add(LeftOut(None, Place(), f"it was {how}, so the rest of it was not checked{last}"))
        return status if status >= 0 else 128 - status

    def _listen(self, seconds: float) -> bool:
        ready = wait([self._listener, *self._processes], seconds)
        for each in ready:
            if isinstance(each, Connection):
                self._hear(each)
            else:
                self._processes[Connection(self._listener.accept()[0].detach())] = _Process()
        return bool(ready)

    def _hear(self, connection: Connection) -> None:
        process = self._processes[connection]
        try:
            message = connection.recv()
        except (EOFError, OSError):
            self._lose(connection)
            return
        if isinstance(message, Hello):
            process.pid = message.pid
            self._greeted.add(message.pid)
            self._strangers.pop(message.pid, None)
        elif isinstance(message, Began):
            process.launch, process.since, self._last_place = message, time.monotonic(), message.place
        elif not isinstance(message, Ended):
            self._ledger.add(message)
        elif process.launch is not None:
            self._ledger.add_launch(process.launch.subject, message)
            process.launch = None

    def _lose(self, connection: Connection) -> None:
        if launch := self._processes.pop(connection).launch:
            self._ledger.add(LeftOut(launch.subject, launch.place, "its process ended during a launch"))
        connection.close()

    def _pass_on_signals(self) -> None:
        """Ctrl-C reaches the program by itself, so it first gets a moment to end. A second one kills it."""
        while self._signals:
            number, when = self._signals[0]
            if number == signal.SIGINT and time.monotonic() < when + _SAME_SIGNAL / 2:
                return
            del self._signals[0]
            if number in (signal.SIGINT, signal.SIGTERM):
                self._interrupted = self._interrupted or when
                if when > self._interrupted + _SAME_SIGNAL:
                    _kill(self._program.pid)
            if number != signal.SIGINT or not _is_in_the_foreground():
                self._program.send_signal(number)

    def _end_hung_processes(self) -> None:
        """The emulator ends a hung kernel by itself. On a GPU only the end of its process does."""
        for connection, process in self._processes.items() if self._plan.backend == "cuda" else ():
            launch, limit = process.launch, self._plan.timeout
            if launch and time.monotonic() - process.since > limit and not connection.poll():
                seen = Observation(Kind.HANG, f"{launch.subject.name} does not finish within {limit:g} s")
                self._ledger.add(Found(launch.subject, launch.place, seen))
                self._ledger.add_launch(launch.subject, Ended(frozenset({Kind.HANG}), (), limit))
                process.launch = None
                _kill(process.pid)

    def _look_for_strangers(self) -> None:
        family = _family(self._program.pid)
        self._greeted &= {each.pid for each in family}
        for each in family:
            with suppress(psutil.Error, OSError):
                if each.pid in self._greeted or each.pid in self._strangers or each.environ().get(VARIABLE) == "":
                    continue
                # A child that has yet to start its own program still looks like its parent.
                is_settled = time.time() - each.create_time() > _LOOK_EVERY and each.cmdline() != _parents(each)
                if is_settled and b"/libtorch" in Path(f"/proc/{each.pid}/maps").read_bytes():
                    self._strangers[each.pid] = shortened(" ".join(each.cmdline()), 200)


def _parents(process: psutil.Process) -> list[str]:
    parent = process.parent()
    return parent.cmdline() if parent else []


def _family(pid: int) -> list[psutil.Process]:
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.Error:
        return []


def _kill(pid: int) -> None:
    for each in _family(pid):
        with suppress(psutil.Error):
            each.kill()


def _is_in_the_foreground() -> bool:
    """Of a terminal, which sends Ctrl-C to the whole group."""
    with suppress(OSError), Path("/dev/tty").open() as terminal:
        return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    return False
