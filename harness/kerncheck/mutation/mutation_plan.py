"""The kernels that the clean pass reached, their mutants, and the process that builds them."""

import contextlib
import hashlib
import multiprocessing
import re
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Self, cast

from kerncheck.compile import overlay, toolkit
from kerncheck.compile.build import build
from kerncheck.compile.names import qualified
from kerncheck.compile.overlay import read_text
from kerncheck.errors import CompileError, KerncheckError
from kerncheck.mutation.clean import Instance, Witness
from kerncheck.mutation.cuda import cuda_mutants
from kerncheck.mutation.mutant import Declaration, Line, Mutant, identified
from kerncheck.mutation.ptx import ptx_mutants
from kerncheck.mutation.reach import code_digest, compiled_lines, reachable, without_other_kernels
from kerncheck.workers.children import start_child, stop_child
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import raise_if_cancelled

_BUILD_TIMEOUT = 900.0  # seconds for one kernel


@dataclass(frozen=True)
class Built:
    """A kernel's PTX, in brief. A kernel from a cubin has no `files`, since nothing in it can be changed."""

    symbol: str
    digest: str
    lines: frozenset[Line]
    files: frozenset[Path]


class MutantBuilder:
    """Builds edited kernels in a child process. A worker with the same edits then finds them in the compile cache."""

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
        connection, deadline = self._connection(), time.monotonic() + _BUILD_TIMEOUT
        try:
            connection.send(instance)
            while not connection.poll(0.1):
                raise_if_cancelled()
                if time.monotonic() > deadline:
                    raise CompileError(f"the compiler does not finish {instance[1]} within {_BUILD_TIMEOUT:g} s")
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


class MutationPlan:
    """The launched kernels as they build unchanged, the mutants of their files, and which may change which."""

    def __init__(self, witnesses: Sequence[Witness], settings: Settings, arch: str) -> None:
        self.witnesses, self.settings, self.arch = witnesses, settings, arch
        with MutantBuilder(settings, arch, {}) as builder:
            self.built = {each: builder.build(each) for each in set().union(*(each.instances for each in witnesses))}
        forms = {file: source.form for (source, _), built in self.built.items() for file in built.files}
        self.texts = {file: read_text(file) for file in sorted(forms)}
        self.lines = frozenset().union(*(built.lines for built in self.built.values()))
        mutants, declarations = cuda_mutants(
            {file: text for file, text in self.texts.items() if forms[file] == "cuda"}, self.lines
        )
        for file in (file for file, form in forms.items() if form == "ptx"):
            more, declared = ptx_mutants(file, self.texts[file])
            mutants += more
            declarations += declared
        self.mutants = identified(mutants)
        self._uses = {instance: self._used_by(instance, declarations) for instance in self.built}

    def exposed_to(self, mutant: Mutant) -> set[Instance]:
        """The kernels whose code the mutant may change."""
        return {
            instance
            for instance, built in self.built.items()
            if mutant.file in built.files and (mutant.owner in self._uses[instance] or mutant.block & built.lines)
        }

    def nearest_to(self, mutant: Mutant) -> set[Instance]:
        """The kernels that have code from the mutant's statement, or else from its block."""
        for lines in (mutant.statement, mutant.block):
            if found := {instance for instance, built in self.built.items() if lines & built.lines}:
                return found
        return set()

    def digest(self, file: Path) -> str:
        return hashlib.sha256(self.texts[file].encode(errors="replace")).hexdigest()[:16]

    def _used_by(self, instance: Instance, declarations: list[Declaration]) -> set[Declaration]:
        (source, name), built = instance, self.built[instance]
        own = [each for each in declarations if each.file in built.files]
        kernel = built.symbol if source.form == "ptx" else qualified(name)[1]
        return reachable(kernel, re.findall(r"\w+", " ".join((name, *source.options))), own)
