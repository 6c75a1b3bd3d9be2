"""A worker that outlives its processes: when one dies, the example gets the blame and the next gets a new one."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import TracebackType
from typing import Self, cast

from kerncheck.checks.verdict import AuditVerdict, Finding, LaunchRecord, Verdict
from kerncheck.engine import spares
from kerncheck.engine.huge import alone_on_device, excuse_death, reviewed, shortage_behind, shortage_in
from kerncheck.engine.process import Death, Process
from kerncheck.engine.protocol import Assignment, Audit, Describe, Examine, Reply, Request, Sanitize
from kerncheck.engine.sanitizer.log import Log
from kerncheck.errors import CaseError, KerncheckError, MemoryLimitError, SetupError, TooLargeError
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import is_huge
from kerncheck.kinds import Kind
from kerncheck.phases import Phase


class Worker:
    """Serves one case. Its methods raise KerncheckError if the case or the machine is at fault."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._process: Process | None = None
        self._stepwise = False  # once a kernel has ruined a context
        self.files_read: set[Path] = set()
        self.printed = ""  # the end of the last answer's output, among those that had any

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self._discard()

    def describe(self) -> dict[str, str]:
        answer = self._ask(Describe())
        if isinstance(answer, Death):
            raise self._error(answer)
        if self._process is None:
            raise SetupError("--max-memory is less than an idle worker needs")
        if self._assignment.case is None and spares.offer(self._process, self._assignment.settings):
            self._process = None
        return cast(dict[str, str], answer)

    def examine(self, example: Example, insist: bool = False) -> Verdict:
        """Raises TooLargeError for a huge example that does not fit."""
        case, settings = self._assignment.case, self._assignment.settings
        if case is None or not is_huge(case, example.params, settings.budget):
            return self._examine_ordinary(example, insist)
        self._discard()  # a process keeps the memory that it has used, so a huge example has one of its own
        with alone_on_device(settings):
            try:
                verdict = self._examine_and_locate(example, insist, settings.budget.huge)
            except KerncheckError as error:
                if shortage := shortage_behind(error):
                    raise TooLargeError(shortage) from None
                raise
            finally:
                self._discard()
        return reviewed(verdict, case, example, settings.budget.huge)

    def _examine_ordinary(self, example: Example, insist: bool) -> Verdict:
        """Another job's huge example may hold the device's memory. One that finds none runs again when that is over."""
        settings = self._assignment.settings
        try:
            verdict = self._examine_and_locate(example, insist, None)
            if not (settings.budget.huge.drawn and shortage_in(verdict)):
                return verdict
        except KerncheckError as error:
            if not (settings.budget.huge.drawn and shortage_behind(error)):
                raise
        self._discard()
        with alone_on_device(settings):
            return self._examine_and_locate(example, insist, None)

    def _examine_and_locate(self, example: Example, insist: bool, huge: Huge | None) -> Verdict:
        verdict = self._examine(example, insist, huge)
        if verdict.fatal and verdict.launches and not self._stepwise:
            self._stepwise = True
            again = self._examine(example, insist, huge)
            return again if again.fatal and again.launches else verdict
        return verdict

    def _examine(self, example: Example, insist: bool, huge: Huge | None) -> Verdict:
        answer = self._ask(Examine(example, insist, self._stepwise, huge))
        if isinstance(answer, Death):
            if huge is not None:
                excuse_death(answer)
            if answer.phase != Phase.TARGET:
                raise self._error(answer)
            finding = Finding(Kind.HANG if answer.exit_code is None and not answer.swollen else Kind.CRASH, str(answer))
            return Verdict("failed", (finding,), frozenset({Kind.CRASH, Kind.HANG}), fatal=True)
        verdict = cast(Verdict, answer)
        if verdict.fatal:
            self._discard()
        return verdict

    def audit(self, examples: Sequence[Example], executed: Mapping[int, Sequence[LaunchRecord]]) -> AuditVerdict:
        answer = self._ask(Audit(examples, executed))
        if isinstance(answer, Death):
            if answer.phase != Phase.TARGET:
                raise self._error(answer)
            return AuditVerdict({}, (), (), unplanned=f"it {str(answer).splitlines()[0]}")
        return cast(AuditVerdict, answer)

    def sanitize(self, request: Sanitize) -> Log:
        answer = self._ask(request)
        return Log(trouble=f"it {str(answer).splitlines()[0]}") if isinstance(answer, Death) else cast(Log, answer)

    def _ask(self, request: Request) -> object:
        is_used = self._process is not None
        process = self._process = self._process or spares.take(self._assignment) or Process(self._assignment)
        reply = process.ask(request)
        if _is_killed(reply) or (is_used and _is_short_of_memory(reply)):
            self._discard()  # neither a leak of earlier examples nor the system's killer is this example's doing
            process = self._process = Process(self._assignment)
            reply = process.ask(request)
        self.printed = process.printed or self.printed
        if isinstance(reply, Death):
            self._discard()
            return reply
        self.files_read |= reply.files_read
        if reply.error is not None:
            self._discard()
            raise reply.error
        if process.past_its_memory():
            self._discard()
        return reply.value

    def _discard(self) -> None:
        if self._process is not None:
            self._process.stop()
            self._process = None

    def _error(self, death: Death) -> KerncheckError:
        case = self._assignment.case
        if case is not None and death.phase == Phase.REFERENCE:
            return CaseError(f"the reference {death}", case.locate("reference"))
        if case is not None and death.phase == Phase.IMPORT:
            return CaseError(f"importing the case's Python code {death}", case.locate("target"))
        return SetupError(f"{'the compiler' if death.phase == Phase.COMPILE else 'the worker'} {death}")


def _is_killed(reply: Reply | Death) -> bool:
    return isinstance(reply, Death) and reply.may_be_from_outside


def _is_short_of_memory(reply: Reply | Death) -> bool:
    return reply.swollen if isinstance(reply, Death) else isinstance(reply.error, MemoryLimitError)
