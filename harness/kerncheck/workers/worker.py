"""A worker that outlives its processes: when one dies, the example gets the blame and the next gets a new one."""

import fcntl
import hashlib
import os
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Self, cast

from kerncheck.case.model import Case
from kerncheck.checks.verdict import AuditVerdict, Finding, LaunchRecord, Verdict
from kerncheck.errors import CaseError, KerncheckError, MemoryLimitError, SetupError, TooLargeError
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements, is_huge, largest_tensor
from kerncheck.kinds import Kind
from kerncheck.phases import Phase
from kerncheck.workers.process import Death, Process
from kerncheck.workers.protocol import Assign, Assignment, AuditRequest, Describe, Examine, Reply, Request, Sanitize
from kerncheck.workers.sanitizer import Log
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import raise_if_cancelled

_POLL = 0.05  # seconds

_lock = threading.Lock()
_spares: dict[Settings, Process] | None = None  # None while nobody would stop them


class TooSlowError(TooLargeError):
    """The target did not finish in time, and the example's size may explain that."""


@contextmanager
def alone_on_device(settings: Settings) -> Iterator[None]:
    """Waits until no other job of this user, in any process, has a huge example on the device."""
    visible = settings.device or os.environ.get("CUDA_VISIBLE_DEVICES", "0")
    device = visible.partition(",")[0].strip() if settings.backend == "cuda" else "cpu"
    name = f"kerncheck-{os.getuid()}-{hashlib.sha256(device.encode()).hexdigest()[:8]}.lock"
    try:
        lock = os.open(Path(tempfile.gettempdir()) / name, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
    except OSError as error:
        raise TooLargeError(f"the file by which huge examples take turns cannot be opened: {error}") from None
    try:
        while not _takes(lock):
            raise_if_cancelled(within=_POLL)
        yield
    finally:
        os.close(lock)


def excuse_death(death: Death) -> None:
    """Raises TooLargeError if the size alone explains it."""
    if death.timed_out and death.phase == Phase.TARGET:
        raise TooSlowError(f"it {death.what}. Unless it hangs, raise --timeout")
    if death.timed_out:
        raise TooLargeError(f"{'the reference' if death.phase == Phase.REFERENCE else 'it'} {death.what}")
    if death.swollen or death.may_be_from_outside:
        raise TooLargeError(f"it {death.what}")


def reviewed(verdict: Verdict, case: Case, example: Example, huge: Huge) -> Verdict:
    """The verdict with advice in its findings."""
    name, count = largest_tensor(case, example.params)
    if count <= huge.offset:
        return verdict
    bits = huge.offset.bit_length()
    advice = (
        f"\n{name} has {count:,} elements. If smaller examples pass, look for a {bits}-bit integer in the indexing."
    )
    return replace(verdict, findings=tuple(replace(each, message=each.message + advice) for each in verdict.findings))


def _takes(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


@contextmanager
def keeping_warm_worker() -> Iterator[None]:
    """One that no case has taken is stopped at the end."""
    global _spares
    spares = _spares = {}
    try:
        yield
    finally:
        with _lock:
            _spares = None
        for process in spares.values():
            process.stop()


def offer(process: Process, settings: Settings) -> bool:
    """Whether it is kept. It must have loaded no case. Only one is, or it might hold a GPU that no job comes to."""
    with _lock:
        if _spares is None or _spares:
            return False
        _spares[_kind(settings)] = process
        return True


def take(assignment: Assignment) -> Process | None:
    """A process that is as if it had been started for `assignment`."""
    if assignment.case is None:
        return None
    with _lock:
        process = _spares.pop(_kind(assignment.settings), None) if _spares else None
    if process is None:
        return None
    is_ready = False
    try:
        # Edits must go in before anything is compiled, so they get a new process, and this one makes way.
        is_ready = not assignment.edits and isinstance(process.ask(Assign(assignment)), Reply)
    finally:
        if not is_ready:
            process.stop()
    return process if is_ready else None


def _kind(settings: Settings) -> Settings:
    """Without those that a process does not read until it has a case."""
    return replace(settings, seed=0, examples=None, jobs=1)


class Worker:
    """Serves one case. Its methods raise KerncheckError if the case or the machine is at fault."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._process: Process | None = None
        self._stepwise = False  # once a kernel has ruined a context
        self.files_read: set[Path] = set()
        self.printed = ""  # the end of the last answer's output, among those that had any
        self.printed_at_finding = ""  # what that was at the last example that failed
        self.preceding: tuple[Example, ...] = ()  # what the last example's process had run before it
        self.longest_execution = 0.0  # of the last example, in seconds
        self._history: list[Example] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: object, trace: TracebackType | None) -> None:
        self.restart()

    def describe(self) -> dict[str, str]:
        answer = self._ask(Describe())
        if isinstance(answer, Death):
            raise self._error(answer)
        if self._process is None:
            raise SetupError("--max-memory is less than an idle worker needs")
        if self._assignment.case is None and offer(self._process, self._assignment.settings):
            self._process = None
        return cast(dict[str, str], answer)

    def examine(self, example: Example, insist: bool = False, oversize: bool = False) -> Verdict:
        """Raises TooLargeError for a huge or `oversize` example that takes too much time or memory."""
        case, settings = self._assignment.case, self._assignment.settings
        if case is not None and (oversize or is_huge(case, example.params, settings.budget)):
            self.preceding = ()
            verdict = self._examine_alone(case, example, insist, oversize)
        else:
            self.preceding = tuple(self._history)
            verdict = self._examine_ordinary(example, insist)
        if verdict.findings:
            self.printed_at_finding = self.printed
        return verdict

    def restart(self) -> None:
        """Ends the process, so that the next request gets a new one."""
        if self._process is not None:
            self._process.stop()
        self._process, self._history = None, []

    def _examine_alone(self, case: Case, example: Example, insist: bool, oversize: bool) -> Verdict:
        """A process keeps the memory that it has used, so this example has one of its own."""
        settings = self._assignment.settings
        huge = settings.budget.huge
        is_sliced = is_huge(case, example.params, settings.budget) or elements(case, example.params) > huge.whole
        self.restart()
        with alone_on_device(settings):
            try:
                verdict = self._examine_and_locate(Examine(example, insist, huge=huge if is_sliced else None), True)
            except (MemoryLimitError, CaseError) as error:
                if oversize or isinstance(error, MemoryLimitError):  # a reference may have a limit of its own
                    raise TooLargeError(error.cause) from None
                raise
            finally:
                self.restart()
        return reviewed(verdict, case, example, huge)

    def _examine_ordinary(self, example: Example, insist: bool) -> Verdict:
        """Another job's huge example may hold the device's memory. One that finds none runs again when that is over."""
        settings = self._assignment.settings
        try:
            return self._examine_and_locate(Examine(example, insist))
        except MemoryLimitError:
            if not settings.budget.huge.drawn:
                raise
        self.restart()
        with alone_on_device(settings):
            return self._examine_and_locate(Examine(example, insist))

    def _examine_and_locate(self, request: Examine, is_large: bool = False) -> Verdict:
        verdict = self._examine(request, is_large)
        if verdict.fatal and verdict.launches and not self._stepwise:
            self._stepwise = True
            again = self._examine(request, is_large)
            return again if again.fatal and again.launches else verdict
        return verdict

    def _examine(self, request: Examine, is_large: bool) -> Verdict:
        answer = self._ask(replace(request, stepwise=self._stepwise))
        if self._process is not None:
            self._history.append(request.example)
        if isinstance(answer, Death):
            if is_large:
                excuse_death(answer)
            if answer.phase != Phase.TARGET:
                raise self._error(answer)
            finding = Finding(Kind.HANG if answer.timed_out else Kind.CRASH, str(answer))
            return Verdict("failed", (finding,), frozenset({Kind.CRASH, Kind.HANG}), fatal=True)
        verdict = cast(Verdict, answer)
        if verdict.fatal:
            self.restart()
        return verdict

    def audit(self, examples: Sequence[Example], executed: Mapping[int, Sequence[LaunchRecord]]) -> AuditVerdict:
        answer = self._ask(AuditRequest(examples, executed))
        if isinstance(answer, Death):
            if answer.phase != Phase.TARGET:
                raise self._error(answer)
            return AuditVerdict({}, (), (), unplanned=f"it {answer.what}")
        return cast(AuditVerdict, answer)

    def sanitize(self, request: Sanitize) -> Log:
        answer = self._ask(request)
        return Log(trouble=f"it {answer.what}") if isinstance(answer, Death) else cast(Log, answer)

    def _ask(self, request: Request) -> object:
        is_used = self._process is not None
        process = self._process = self._process or take(self._assignment) or Process(self._assignment)
        reply = process.ask(request)
        if _is_killed(reply) or (is_used and _is_short_of_memory(reply)):
            self.restart()  # neither a leak of earlier examples nor the system's killer is this example's doing
            process = self._process = Process(self._assignment)
            reply = process.ask(request)
        self.printed = process.printed or self.printed
        self.longest_execution = process.longest_execution
        if isinstance(reply, Death):
            self.restart()
            return reply
        self.files_read |= reply.files_read
        if reply.error is not None:
            self.restart()
            raise reply.error
        if process.past_its_memory():
            self.restart()
        return reply.value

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
