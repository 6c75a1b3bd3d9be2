"""The inside of a worker: it loads one case and answers requests about it."""

import importlib.util
import os
import platform
import sys
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

import psutil
import torch

import kerncheck
from kerncheck import phases
from kerncheck.backends.base import Backend
from kerncheck.backends.cpu.backend import CpuBackend, keep_freed_memory
from kerncheck.backends.select import backend_for, why_no_gpu
from kerncheck.case.code import Operator
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import begin, examine, take_values
from kerncheck.checks.launches import audit_examples, uses_sm_count
from kerncheck.checks.movement import measure, objections
from kerncheck.checks.prebuilt import libraries_with_kernels
from kerncheck.checks.verdict import AuditVerdict
from kerncheck.compile import build, overlay, toolkit
from kerncheck.compile.variants import mentions_arch, variants_of
from kerncheck.errors import (
    KerncheckError,
    MemoryLimitError,
    SetupError,
    UnmetRequirementError,
    is_out_of_memory,
    own_failure,
)
from kerncheck.examples.generator import drawing_backends
from kerncheck.execution import sources
from kerncheck.execution.compilers import adapt_compilers, skip_timing_configs
from kerncheck.execution.needs import played_gpu
from kerncheck.execution.own_imports import OwnImports
from kerncheck.execution.signs import ask_about_devices, defines_kernels, notice_kernels, signs
from kerncheck.execution.targets import PythonCall
from kerncheck.host.played.building import take_over_building
from kerncheck.opinfo.examining import OperatorChecks
from kerncheck.opinfo.listing import list_operators
from kerncheck.workers.capacity import require_room_for_huge
from kerncheck.workers.protocol import (
    Assign,
    Assignment,
    AuditRequest,
    Describe,
    ListOperators,
    Measure,
    Objections,
    Reply,
    Request,
    Sanitize,
    VariantsRequest,
)
from kerncheck.workers.sanitizer import sanitize


class WorkerSetup:
    """Prepares this process for a case, and loads the back end and the case when they are first needed.

    `give_up` is called where no exception can get out, as in the allocator. It must end the process.
    """

    def __init__(self, assignment: Assignment, give_up: Callable[[str], NoReturn]) -> None:
        self.assignment, self._give_up = assignment, give_up
        self._own_modules: set[str] = set()  # those that were imported before the case's
        self.imports: OwnImports | None = None
        torch.set_num_threads(1)  # so that a CPU kernel splits its sums, and gives its bits, whatever --jobs is
        build.on_compile(lambda begins: phases.enter(phases.Phase.COMPILE) if begins else phases.leave())
        adapt_compilers()
        if assignment.settings.cuda_home is not None:
            toolkit.use_cuda_home(assignment.settings.cuda_home)
        if assignment.edits:
            overlay.install(assignment.edits)
            sources.install_edits(assignment.edits)

    def assign(self, assignment: Assignment) -> None:
        """Takes on another case. It has had none so far, or an operator."""
        self.assignment = assignment
        vars(self).pop("operator", None)

    @cached_property
    def backend(self) -> Backend:
        on_gpu = self.assignment.settings.backend == "cuda"
        if on_gpu and (reason := why_no_gpu()):
            raise SetupError(reason)
        backend = backend_for(torch.device("cuda", 0) if on_gpu else torch.device("cpu"))
        if isinstance(backend, CpuBackend) and (arch := self.assignment.settings.arch):
            backend.play(arch)
        keep_freed_memory()
        if on_gpu:
            drawing_backends[backend.device] = backend
        else:
            skip_timing_configs()  # in a library's own subclass of the autotuner
            notice_kernels()
            take_over_building()
        backend.instrument(self._give_up)
        return backend

    @cached_property
    def subject(self) -> Subject:
        case = self.assignment.case
        assert case is not None
        if trees := self.assignment.settings.trees:
            self.imports = self.imports or OwnImports(trees)
            build.share_with(trees)
        for module in case.requires:
            if module != "cuda" and not _is_installed(module):
                raise UnmetRequirementError(f"it requires {module}, which is not installed")
        backend, signs.is_claimed = self.backend, self.assignment.claims_a_gpu
        self._own_modules = set(sys.modules)
        with played_gpu(backend) if signs.is_claimed else nullcontext():
            return Subject.load(case, backend)

    @cached_property
    def operator(self) -> OperatorChecks | None:
        """It stands in for `subject` where the target is `opinfo:`, since each sample has inputs of its own."""
        case = self.assignment.case
        return OperatorChecks(case, self.backend) if case and isinstance(case.target, Operator) else None

    @cached_property
    def may_hide_kernels(self) -> bool:
        """Whether the case's code might launch kernels if it found a GPU. Ask once it has run."""
        if self.backend.device.type != "cpu" or not isinstance(self.subject.target, PythonCall):
            return False
        if self.subject.case.framework:  # no GPU is played for it
            return False
        return ask_about_devices(sys.modules.keys() - self._own_modules) or bool(libraries_with_kernels())


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def serve(connection: Connection, assignment: Assignment) -> None:
    server = _Server(connection, assignment)
    while True:
        try:
            request = connection.recv()
        except EOFError:
            return
        try:
            server.reply(server.answer(request))
        except KerncheckError as error:
            server.reply(error=MemoryLimitError(error.cause, error.where) if is_out_of_memory(error) else error)
        except Exception as error:
            if is_out_of_memory(error):
                server.reply(error=MemoryLimitError(f"the example does not fit in memory: {error}"))
            else:
                server.reply(error=own_failure())


class _Server:
    def __init__(self, connection: Connection, assignment: Assignment) -> None:
        self._connection = connection
        self._files_told: set[Path] = set()
        self._host = WorkerSetup(assignment, self._give_up)

    def answer(self, request: Request) -> object:
        try:
            return self._answer(request)
        finally:
            if self._host.imports is not None:
                self._host.imports.require_own_code(build.files_read())

    def _answer(self, request: Request) -> object:
        if isinstance(request, Measure):
            return measure(request.before, request.after)
        if isinstance(request, Objections):
            return objections(begin(self._host.subject, request.example), request.values)
        if isinstance(request, Describe):
            versions = {
                "kerncheck": kerncheck.__version__,
                "python": platform.python_version(),
                "torch": str(torch.__version__),
            }
            return self._host.backend.describe() | versions
        if isinstance(request, Assign):
            self._host.assign(request.assignment)
            return None
        if isinstance(request, Sanitize):
            return sanitize(self._host.assignment, request)
        if isinstance(request, ListOperators):
            seed = self._host.assignment.settings.seed
            return list_operators(request.patterns, request.dtypes, self._host.backend.device, seed)
        if isinstance(request, AuditRequest) and self._host.operator:
            return AuditVerdict({}, (), (), unplanned=None)  # torch launches its kernels itself
        if isinstance(request, AuditRequest):
            return audit_examples(self._host.subject, request.examples, request.executed)
        if isinstance(request, VariantsRequest):
            kernels = [each for each, own in request.kernels.items() if request.of_all or mentions_arch(*each, own)]
            return variants_of(kernels, set(request.archs))
        self._host.backend.waits_at_each_launch = request.stepwise
        self._host.backend.example_seed = request.example.seed
        if self._host.operator:
            return self._host.operator.examine(request.example, request.is_listed)
        if request.huge is None:
            if self._host.assignment.only_values:
                verdict = take_values(self._host.subject, request.example)
            else:
                verdict = examine(self._host.subject, request.example, request.is_listed, screen=request.screen)
            asks = self._host.backend.was_asked or uses_sm_count(self._host.subject.case)
            is_idle = not (verdict.launches or verdict.triton_kernels)
            may_hide = is_idle and (defines_kernels() or self._host.may_hide_kernels)
            return replace(
                verdict,
                asks_about_device=asks,
                asks_for_clusters=self._host.backend.was_asked_for_clusters,
                defines_kernels=defines_kernels(),
                may_hide_kernels=may_hide,
            )
        subject, device = self._host.subject, self._host.backend.device
        free = torch.cuda.mem_get_info(device)[0] if device.type == "cuda" else psutil.virtual_memory().available
        require_room_for_huge(subject.case, request.example, self._host.assignment.settings, request.huge, free)
        return examine(subject, request.example, huge=request.huge)

    def reply(self, value: object = None, error: KerncheckError | None = None) -> None:
        files = (build.files_read() | sources.edited_files_read) - self._files_told
        self._files_told |= files
        self._connection.send(Reply(value, error, files))

    def _give_up(self, reason: str) -> NoReturn:
        self.reply(error=MemoryLimitError(reason))
        os._exit(1)
