"""A worker as the engine uses it. If its process dies, that is blamed on the example, and the next gets a new one."""

import fcntl
import hashlib
import os
import signal
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Self, cast

from kerncheck.case.model import Case
from kerncheck.checks.assumptions import LayoutBlame
from kerncheck.checks.known import meets
from kerncheck.checks.verdict import AuditVerdict, Finding, LaunchRecord, Movement, Verdict
from kerncheck.compile.limits import DEFAULT_ARCH
from kerncheck.compile.output import OtherArchError, UnknownArchError
from kerncheck.compile.variants import Instantiation, Variants
from kerncheck.errors import (
    CaseError,
    CompileError,
    KerncheckError,
    MemoryLimitError,
    NoGpuError,
    SetupError,
    TooLargeError,
    UnsupportedError,
)
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements, is_huge, largest_tensor
from kerncheck.kinds import Kind
from kerncheck.opinfo.writing import Listed
from kerncheck.phases import Phase
from kerncheck.workers import warm_worker
from kerncheck.workers.process import Death, Process
from kerncheck.workers.protocol import (
    Assignment,
    AuditRequest,
    Describe,
    Examine,
    ListOperators,
    Measure,
    Objections,
    Reply,
    Request,
    Sanitize,
    VariantsRequest,
)
from kerncheck.workers.sanitizer import Log
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import raise_if_cancelled

_MOST_TRIES = 2  # examples that are tried again with a GPU claimed. The first may have no work
_POLL = 0.05  # seconds
_ONLY_SCREENED = "A screen saw this. The full examination of the same example, which followed, did not."


class TooSlowError(TooLargeError):
    """The target did not finish in time, and the example's size may explain that."""


class Worker:
    """Serves one case. Its methods raise KerncheckError if the case or the machine is at fault."""

    def __init__(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._process: Process | None = None
        self._stepwise = False  # True once a kernel has ruined a CUDA context
        self.files_read: set[Path] = set()
        self.printed = ""  # the end of the output of the last request that had any
        self.printed_at_finding = ""  # `printed`, as it was at the last example that failed
        self.preceding: tuple[Example, ...] = ()  # what the last example's process had run before it
        self.longest_execution = 0.0  # of the last example, in seconds
        self.on_sent: Callable[[], object] = lambda: None  # hears of each request, before the wait for its answer
        self._history: list[Example] = []
        self._layouts: LayoutBlame | None = None
        self._screens = 0
        self._is_suspect = False  # an example had a finding, or a request no answer, so no other case may follow
        self._tries_left = _MOST_TRIES
        self._has_doubted_a_crash = False
        self._demanded = assignment.settings.arch  # by `--arch`, which outranks an example's own
        self._own_arch: str | None = None  # the case's, once it has failed to build for the default one
        archs = assignment.case.archs if assignment.case else ()
        self._untried = [arch for arch in archs if arch != DEFAULT_ARCH]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        process, is_sound = self._process, self._history and not self._is_suspect and exception[0] is None
        if process is not None and is_sound and warm_worker.offer(process, self._assignment):
            self._process = None
        self.restart()

    def describe(self) -> dict[str, str]:
        answer = self._answer_to(Describe())
        if self._process is None:
            raise SetupError("--max-memory is less than an idle worker needs")
        if self._assignment.case is None and warm_worker.offer(self._process, self._assignment):
            self._process = None
        return cast(dict[str, str], answer)

    def examine(self, example: Example, is_listed: bool = False, oversize: bool = False) -> Verdict:
        """Checks an example. Raises TooLargeError for a huge or `oversize` one that takes too much time or memory.

        One that fails in some layout is also run in others, to learn whether that is the cause.
        """
        verdict = self._examine_as_it_is(example, is_listed, oversize)
        return verdict if oversize else self._with_layouts_blamed(example, verdict)

    def screen(self, example: Example, is_novel: Callable[[Verdict], bool]) -> Verdict:
        """Takes a quick look at an example. The full examination follows if that finds anything, or `is_novel`.

        Only the full one can tell a `known` finding from its symptoms, so where one applies there is no screen.
        """
        case, backend = self._assignment.case, self._assignment.settings.backend
        assert case is not None
        if any(meets(case, known, example, backend) for known in case.known):
            return self.examine(example)
        self._screens += 1
        seen = self._examine_as_it_is(example, screen=self._screens - 1)
        if not (seen.is_screen and (seen.findings or is_novel(seen))):
            return self._with_layouts_blamed(example, seen)
        preceding, verdict = self.preceding, self.examine(example)
        if verdict.findings or not seen.findings:
            return verdict
        self.preceding = preceding
        findings = tuple(replace(each, message=f"{each.message}\n{_ONLY_SCREENED}") for each in seen.findings)
        return replace(verdict, outcome="failed", findings=findings, fatal=seen.fatal)

    def _with_layouts_blamed(self, example: Example, verdict: Verdict) -> Verdict:
        case, settings = self._assignment.case, self._assignment.settings
        if case is None or not verdict.findings or is_huge(case, example.params, settings.budget):
            return verdict
        preceding, printed = self.preceding, self.printed_at_finding
        self._layouts = self._layouts or LayoutBlame(case, settings.backend)
        with suppress(UnsupportedError, CompileError):  # contiguous tensors may reach a kernel that cannot run here
            verdict = self._layouts.applied(example, verdict, self._examine_as_it_is)
        self.preceding, self.printed_at_finding = preceding, printed
        return verdict

    def _examine_as_it_is(
        self, example: Example, is_listed: bool = False, oversize: bool = False, screen: int | None = None
    ) -> Verdict:
        """On the CPU, a case that does not build for the default GPU goes on as the first of its `archs` that does."""
        request = Examine(example, is_listed, screen=screen)
        if self._assignment.settings.backend != "cpu":
            return self._examine_as(None, request, oversize)
        examine = partial(self._examine_on_cpu, request, oversize)
        try:
            verdict = examine()
        except NoGpuError:
            if not self._claim_a_gpu():
                raise
            return examine()
        if verdict.triton_kernels or verdict.launches:
            self._tries_left = 0
        is_idle = verdict.may_hide_kernels and verdict.outcome != "rejected"
        if is_idle and _has_crashed(verdict) and not (self._tries_left or self._has_doubted_a_crash):
            self._has_doubted_a_crash = True
            self._tries_left = int(not self._assignment.claims_a_gpu and self._crashes_alone(examine))
        return (self._trying_with_a_gpu(examine) if is_idle else None) or verdict

    def _crashes_alone(self, examine: Callable[[], Verdict]) -> bool:
        """Whether it crashes in a new process too. Then the cause may be that its imports saw no GPU."""
        preceding, printed = self.preceding, self.printed
        self.restart()
        try:
            return _has_crashed(examine())
        finally:
            self.restart()
            self.preceding, self.printed = preceding, printed

    def _claim_a_gpu(self) -> bool:
        """A library may have learned on import that there is none. So new processes are told otherwise from the start.

        Gives False if they are already.
        """
        if self._assignment.claims_a_gpu:
            return False
        self.restart()
        self._assignment = replace(self._assignment, claims_a_gpu=True)
        return True

    def _trying_with_a_gpu(self, examine: Callable[[], Verdict]) -> Verdict | None:
        """The claim holds from now on if it makes the target launch a kernel. If not, this gives None."""
        assignment, preceding, printed = self._assignment, self.preceding, self.printed
        if not self._tries_left or not self._claim_a_gpu():
            return None
        self._tries_left -= 1
        with suppress(NoGpuError, CaseError):
            verdict = examine()
            if verdict.triton_kernels or verdict.launches or any(each.kind == Kind.LAUNCH for each in verdict.findings):
                return verdict
        self.restart()
        self._assignment, self.preceding, self.printed = assignment, preceding, printed
        return None

    def _examine_on_cpu(self, request: Examine, oversize: bool) -> Verdict:
        chosen = self._demanded or request.example.arch or self._own_arch
        try:
            return self._examine_as(chosen, request, oversize)
        except (CompileError, OtherArchError):
            while chosen is None and self._untried:
                self._own_arch = self._untried.pop(0)
                try:
                    return self._examine_as(self._own_arch, request, oversize)
                except (CompileError, OtherArchError, UnknownArchError):
                    self._own_arch = None
            raise

    def _examine_as(self, arch: str | None, request: Examine, oversize: bool) -> Verdict:
        """Each GPU gets a new process, because a launcher may remember what it was told about the device."""
        if arch != self._assignment.settings.arch:
            self.restart()
            self._assignment = replace(self._assignment, settings=replace(self._assignment.settings, arch=arch))
        is_fallback = arch is not None and not (self._demanded or request.example.arch)
        case, settings, example = self._assignment.case, self._assignment.settings, replace(request.example, arch=arch)
        if case is not None and (oversize or is_huge(case, example.params, settings.budget)):
            self.preceding = ()
            verdict = self._examine_alone(case, example, request.is_listed, oversize)
        else:
            self.preceding = tuple(self._history)
            verdict = self._examine_ordinary(replace(request, example=example))
        if verdict.findings:
            self.printed_at_finding, self._is_suspect = self.printed, True
        return replace(verdict, arch=arch, is_fallback=is_fallback)

    def restart(self) -> None:
        """Ends the process, so that the next request gets a new one."""
        if self._process is not None:
            self._process.stop()
        self._process, self._history = None, []

    def _examine_alone(self, case: Case, example: Example, is_listed: bool, oversize: bool) -> Verdict:
        """Gives a large example a process of its own, since a process keeps the memory that it has used."""
        settings = self._assignment.settings
        huge = settings.budget.huge
        is_sliced = is_huge(case, example.params, settings.budget) or elements(case, example.params) > huge.whole
        self.restart()
        with alone_on_device(settings):
            try:
                verdict = self._examine_and_locate(Examine(example, is_listed, huge=huge if is_sliced else None), True)
            except (MemoryLimitError, CaseError) as error:
                if oversize or isinstance(error, MemoryLimitError):  # a reference may have a limit of its own
                    raise TooLargeError(error.cause) from None
                raise
            finally:
                self.restart()
        return _with_indexing_advice(verdict, case, example, huge)

    def _examine_ordinary(self, request: Examine) -> Verdict:
        """Tries again if memory runs out, after any huge example of another job has left the device."""
        settings = self._assignment.settings
        try:
            return self._examine_and_locate(request)
        except MemoryLimitError:
            if not settings.budget.huge.drawn:
                raise
        self.restart()
        with alone_on_device(settings):
            return self._examine_and_locate(request)

    def _examine_and_locate(self, request: Examine, is_large: bool = False) -> Verdict:
        """The first time that a launch ruins the context, runs the example again stepwise to learn which it was."""
        verdict = self._examine(request, is_large)
        if verdict.fatal and verdict.launches and not (self._stepwise or verdict.is_screen):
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
                _raise_if_size_explains(answer)
            if answer.phase != Phase.TARGET:
                raise self._error(answer)
            case, message = self._assignment.case, str(answer)
            if case is not None and case.call and answer.exit_code == -signal.SIGSEGV:
                message = f"the launcher {answer.what}\nOne cause: host code cannot read or write device memory."
            finding = Finding(Kind.HANG if answer.timed_out else Kind.CRASH, message)
            return Verdict("failed", (finding,), frozenset({Kind.CRASH, Kind.HANG}), fatal=True)
        verdict = cast(Verdict, answer)
        if verdict.fatal:
            self.restart()
        return verdict

    def audit(self, examples: Sequence[Example], executed: Mapping[int, Sequence[LaunchRecord]]) -> AuditVerdict:
        try:
            answer = self._ask(AuditRequest(examples, executed))
        except NoGpuError:
            if not self._claim_a_gpu():
                raise
            answer = self._ask(AuditRequest(examples, executed))
        if isinstance(answer, Death):
            if answer.phase != Phase.TARGET:
                raise self._error(answer)
            return AuditVerdict({}, (), (), unplanned=f"it {answer.what}")
        return cast(AuditVerdict, answer)

    def variants(self, kernels: Mapping[Instantiation, str], archs: Sequence[str], of_all: bool) -> Variants:
        return cast(Variants, self._answer_to(VariantsRequest(kernels, archs, of_all)))

    def measure(self, before: bytes, after: bytes) -> dict[str, Movement]:
        return cast(dict[str, Movement], self._answer_to(Measure(before, after)))

    def objections(self, example: Example, values: bytes) -> dict[str, str]:
        return cast(dict[str, str], self._answer_to(Objections(example, values)))

    def operators(self, request: ListOperators) -> list[Listed]:
        return cast(list[Listed], self._answer_to(request))

    def sanitize(self, request: Sanitize) -> Log:
        answer = self._ask(request)
        return Log(trouble=f"it {answer.what}") if isinstance(answer, Death) else cast(Log, answer)

    def _answer_to(self, request: Request) -> object:
        """For a request during which the process's death is an error, and no finding."""
        answer = self._ask(request)
        if isinstance(answer, Death):
            raise self._error(answer)
        return answer

    def _ask(self, request: Request) -> object:
        is_used = self._process is not None
        process = self._process = self._process or warm_worker.take(self._assignment) or Process(self._assignment)
        was_suspect, self._is_suspect = self._is_suspect, True
        reply = process.ask(request, self.on_sent)
        if _is_killed(reply) or (is_used and _is_short_of_memory(reply)):
            self.restart()  # neither a leak of earlier examples nor the system's killer is this example's doing
            process = self._process = Process(self._assignment)
            reply = process.ask(request)
        self.printed, self._is_suspect = process.printed or self.printed, was_suspect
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
        while not _try_lock(lock):
            raise_if_cancelled(within=_POLL)
        yield
    finally:
        os.close(lock)


def _raise_if_size_explains(death: Death) -> None:
    if death.timed_out and death.phase == Phase.TARGET:
        raise TooSlowError(f"it {death.what}. Unless it hangs, raise --timeout")
    if death.timed_out:
        raise TooLargeError(f"{'the reference' if death.phase == Phase.REFERENCE else 'it'} {death.what}")
    if death.over_memory or death.may_be_from_outside:
        raise TooLargeError(f"it {death.what}")


def _with_indexing_advice(verdict: Verdict, case: Case, example: Example, huge: Huge) -> Verdict:
    """Adds a hint about narrow indices to the findings of an example that is large enough to overflow them."""
    name, count = largest_tensor(case, example.params)
    if count <= huge.offset:
        return verdict
    bits = huge.offset.bit_length()
    advice = (
        f"\n{name} has {count:,} elements. If smaller examples pass, look for a {bits}-bit integer in the indexing."
    )
    return replace(verdict, findings=tuple(replace(each, message=each.message + advice) for each in verdict.findings))


def _try_lock(lock: int) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _is_killed(reply: Reply | Death) -> bool:
    return isinstance(reply, Death) and reply.may_be_from_outside


def _is_short_of_memory(reply: Reply | Death) -> bool:
    return reply.over_memory if isinstance(reply, Death) else isinstance(reply.error, MemoryLimitError)


def _has_crashed(verdict: Verdict) -> bool:
    return any(each.kind == Kind.CRASH for each in verdict.findings)
