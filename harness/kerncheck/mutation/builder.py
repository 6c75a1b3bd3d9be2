"""Compiles kernels with edited files, in a process of its own: a mutant can crash or stall a compiler."""

import contextlib
import multiprocessing
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self, cast

from kerncheck.compile import overlay, toolkit
from kerncheck.compile.build import build
from kerncheck.errors import CompileError, KerncheckError
from kerncheck.mutation.clean import Instance
from kerncheck.mutation.mutant import Line
from kerncheck.mutation.reach import code_digest, compiled_lines, without_other_kernels
from kerncheck.workers.children import start_child, stop_child
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import raise_if_cancelled

_PATIENCE = 900.0  # seconds for one kernel


@dataclass(frozen=True)
class Built:
    """A kernel's PTX, in brief. A kernel from a cubin has no `files`, since nothing in it can be changed."""

    symbol: str
    digest: str
    lines: frozenset[Line]
    files: frozenset[Path]


class Builder:
    """What it builds is in the compile cache afterwards, where a worker with the same edits finds it."""

    def __init__(self, settings: Settings, arch: str, edits: Mapping[Path, str]) -> None:
        self._arguments = (settings.cuda_home, arch, edits)
        self._started: tuple[BaseProcess, Connection] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._started is not None:
            child, connection = self._started
            stop_child(child)
            connection.close()

    def build(self, instance: Instance) -> Built:
        connection, deadline = self._connection(), time.monotonic() + _PATIENCE
        try:
            connection.send(instance)
            while not connection.poll(0.1):
                raise_if_cancelled()
                if time.monotonic() > deadline:
                    raise CompileError(f"the compiler does not finish {instance[1]} within {_PATIENCE:g} s")
            answer = connection.recv()
        except (EOFError, OSError):
            raise CompileError(f"the compiler dies on {instance[1]}") from None
        if isinstance(answer, KerncheckError):
            raise answer
        return cast(Built, answer)

    def _connection(self) -> Connection:
        if self._started is None:
            ours, theirs = multiprocessing.Pipe()
            with theirs:
                self._started = start_child(partial(_serve, theirs, *self._arguments), {}), ours
        return self._started[1]


def _serve(connection: Connection, cuda_home: Path | None, arch: str, edits: Mapping[Path, str]) -> None:
    toolkit.use_cuda_home(cuda_home)
    overlay.install(edits)
    with contextlib.suppress(EOFError, OSError):  # the supervisor has gone
        while True:
            source, name = connection.recv()
            try:
                kernel = build(source, name, arch)
            except KerncheckError as error:
                connection.send(error)
            else:
                ptx = without_other_kernels(kernel.ptx or "", kernel.symbol)
                files = kernel.files if ptx else frozenset()
                connection.send(Built(kernel.symbol, code_digest(ptx), compiled_lines(ptx), files))
