"""Makes a process ready to execute one case."""

import importlib.util
from collections.abc import Callable
from functools import cached_property
from typing import NoReturn

import torch

from kerncheck import phases
from kerncheck.backends.base import Backend
from kerncheck.backends.select import backend_for, why_no_gpu
from kerncheck.checks.subject import Subject
from kerncheck.compile import build, overlay, toolkit
from kerncheck.errors import SetupError, UnmetRequirementError
from kerncheck.execution import sources
from kerncheck.execution.compilers import adapt_compilers
from kerncheck.workers.protocol import Assignment


class Host:
    """`give_up` must end the process, with a reason."""

    def __init__(self, assignment: Assignment, give_up: Callable[[str], NoReturn]) -> None:
        self.assignment, self._give_up = assignment, give_up
        torch.set_num_threads(1)  # so that a CPU kernel splits its sums, and gives its bits, whatever --jobs is
        build.on_compile(lambda begins: phases.enter(phases.Phase.COMPILE) if begins else phases.leave())
        adapt_compilers()
        if assignment.settings.cuda_home is not None:
            toolkit.use_cuda_home(assignment.settings.cuda_home)
        if assignment.edits:
            overlay.install(assignment.edits)
            sources.install_edits(assignment.edits)

    @cached_property
    def backend(self) -> Backend:
        on_gpu = self.assignment.settings.backend == "cuda"
        if on_gpu and (reason := why_no_gpu()):
            raise SetupError(reason)
        backend = backend_for(torch.device("cuda", 0) if on_gpu else torch.device("cpu"))
        backend.instrument(self._give_up)
        return backend

    @cached_property
    def subject(self) -> Subject:
        case = self.assignment.case
        assert case is not None
        for module in case.requires:
            if module != "cuda" and not _is_installed(module):
                raise UnmetRequirementError(f"it requires {module}, which is not installed")
        return Subject.load(case, self.backend)


def _is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False
