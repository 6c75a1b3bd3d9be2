"""The process's line to the supervisor. All is sent at once, so nothing is lost however the process ends."""

import os
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Client, Connection
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from kerncheck.watching.protocol import Hello, LeftOut, Message, Place

if TYPE_CHECKING:
    from kerncheck.watching.inside.watch import Watch


class Reporter:
    def __init__(self) -> None:
        self.test: str | None = None  # the one that pytest is running
        self.test_file: Path | None = None
        self.watch: Watch | None = None  # once the process has imported torch
        self._connection: Connection | None = None
        self._lock = threading.RLock()

    def connect(self, address: str) -> None:
        def connect() -> None:
            self._connection, self._lock = None, threading.RLock()
            with suppress(OSError):  # a daemon may outlive the supervisor
                self._connection = Client(address, "AF_UNIX")
            self.send(Hello(os.getpid()))

        connect()
        os.register_at_fork(after_in_child=connect)

    def send(self, message: Message) -> None:
        with self._lock, suppress(OSError):
            if self._connection is not None:
                self._connection.send(message)

    def give_up(self, reason: str, place: Place) -> NoReturn:
        self.send(LeftOut(None, place, reason, is_error=True))
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        os._exit(2)


reporter = Reporter()
