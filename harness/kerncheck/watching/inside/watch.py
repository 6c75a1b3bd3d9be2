"""What a watched process does on both back ends: it keeps one trial open, and empties it after each launch."""

import atexit
import sys
import threading
import time
import traceback
import zlib
from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, NoReturn

from torch._ops import OpOverload
from torch.utils._python_dispatch import TorchDispatchMode

from kerncheck.backends.base import Backend, Trial
from kerncheck.compile import toolkit
from kerncheck.compile.kernel import Kernel
from kerncheck.compile.names import qualified
from kerncheck.errors import KerncheckError, MemoryLimitError, TooLargeError, UnsupportedError
from kerncheck.execution.triton_errors import compile_error, out_of_resources
from kerncheck.imports import after_import
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Observation
from kerncheck.watching.inside.garbage import LARGEST, Garbage
from kerncheck.watching.inside.places import here
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.protocol import Began, Ended, Found, LeftOut, Noted, Place, Plan, Subject, Tuned

OF_GARBAGE = (Kind.UNWRITTEN, Kind.UNINITIALIZED)
# Why those are not looked for.
HAS_FINDING = "not in a launch that has another finding"
TOO_LARGE = f"not in a launch on a tensor of over {LARGEST >> 20} MiB"


@dataclass
class Checked:
    """How far one launch was checked."""

    began: Began
    ran: set[Kind] = field(default_factory=set)
    limited: dict[Kind, str] = field(default_factory=dict)


def subject_of(kernel: Kernel) -> Subject:
    name = "::".join(filter(None, qualified(kernel.name)))
    return Subject(name, kernel.source.path, kernel.files | {kernel.source.path})


class Watch:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.garbage = Garbage(confirmations=6 if plan.backend == "cuda" else 1)  # there atomics move bits at random
        self.backend: Backend | None = None  # on a GPU, not until the program opens it
        self.lasting = ExitStack()  # it is never closed: tensors outlive Python's own end
        self.lock = threading.RLock()
        self.is_lost = False  # nothing more can run in this process
        self._subjects: dict[str, Subject] = {}  # by the name of each instantiation
        self._latest: Subject | None = None
        self._said: deque[Observation | KerncheckError] = deque(maxlen=4)
        self._refusal: str | None = None  # why a part of this test could not run
        if plan.cuda_home is not None:
            toolkit.use_cuda_home(Path(plan.cuda_home))

    def begin(self) -> None:
        reporter.watch = self
        self.garbage.watch_exits()
        self.lasting.enter_context(_Ops(self))
        after_import("torch._dynamo", _hide_from_dynamo)
        shown = sys.excepthook

        def explain_and_show(kind: type[BaseException], error: BaseException, trace: Any) -> None:
            self.explain(error)
            shown(kind, error, trace)

        sys.excepthook = explain_and_show
        atexit.register(self.end_test)

    def give_up(self, reason: str) -> NoReturn:
        """Ends the process, where no exception can get out."""
        reporter.give_up(reason, here())

    def call(self, op: OpOverload, args: Any, kwargs: Any) -> Any:
        """Every op of torch's comes through here."""
        result = self.garbage.through(op, args, kwargs)
        if self.backend is not None and self.backend.trial is not None and self.backend.trial.observations:
            self.settle()  # while the line is still the one that raced
        return result

    def begin_test(self, name: str) -> None:
        """Each test takes its own config of an autotuned kernel, whichever others run."""
        if self.backend is not None:
            self.backend.example_seed = zlib.crc32(name.encode(errors="replace"))

    def end_test(self) -> None:
        """Also at the end of the program."""
        self.settle()
        self._said.clear()
        self._refusal = None

    def settle(self) -> None:
        """Reports what the trial holds, and empties it, since it lasts as long as the program."""
        with self.lock:
            if self.backend is None or (trial := self.backend.trial) is None:
                return
            for seen in trial.observations:
                racing = next(filter(None, map(self._subjects.get, seen.between)), None)
                self.say(seen, racing if seen.between else self._latest)
            if trial.error is not None:
                self.say(trial.error, None)
            for note in trial.notes:
                reporter.send(Noted(self._latest, note))
            for turn in trial.turns:
                if tuned := self._subjects.get(turn.kernel):
                    reporter.send(Tuned(tuned, turn))
            vars(trial).update(vars(Trial(trial.conditions, trial.regions)))

    def turn_to(self, kernel: Kernel) -> Subject:
        """What the trial gets from now on is about this kernel."""
        self.settle()
        self._latest = self._subjects[kernel.name] = subject_of(kernel)
        return self._latest

    @contextmanager
    def launching(self, kernel: Kernel) -> Iterator[Checked]:
        """Surrounds a launch. What it raises is reported, and goes on to the program, as a GPU's error would."""
        with self.lock:
            subject = self.turn_to(kernel)
            checked, started = Checked(Began(subject, here())), time.monotonic()
            reporter.send(checked.began)
            try:
                yield checked
            except KernelError as error:
                checked.ran.add(error.observation.kind)
                self.say(error.observation, subject)
                raise
            except KerncheckError as error:
                self.say(error, subject)
                raise
            finally:
                reporter.send(Ended(frozenset(checked.ran), tuple(checked.limited.items()), time.monotonic() - started))

    def say(self, what: Observation | KerncheckError, subject: Subject | None, place: Place | None = None) -> None:
        """Each thing once, although a launch raises it, its trial keeps it and a test ends with it."""
        if any(what is each for each in self._said):
            return
        self._said.append(what)
        if isinstance(what, Observation):
            reporter.send(Found(subject, place or here(), what))
            return
        is_limit, topic = isinstance(what, UnsupportedError), "size" if isinstance(what, TooLargeError) else ""
        self._refusal = str(what) if is_limit else self._refusal
        reporter.send(LeftOut(subject, place or here(), str(what), not is_limit, topic))

    def explain(self, error: BaseException) -> str | None:
        """Reports an exception that ends a test or the program, if it is about a kernel or about kerncheck.

        Gives the reason if the code is sound, and cannot run here.
        """
        self.settle()
        if not isinstance(error, Exception):
            return None
        place = here(error)
        if self.backend is not None:
            if shortage := out_of_resources(error, self.backend.arch):
                reporter.send(Found(_triton_kernel_in(error), place, shortage))
            elif failure := compile_error(error, self.backend.arch):
                self.say(failure, _triton_kernel_in(error), place)
        cause: BaseException | None = error
        while cause is not None and not isinstance(cause, KerncheckError):
            cause = cause.__cause__ or cause.__context__
        if (cause is None and self._refusal is None) or isinstance(cause, MemoryLimitError):
            cause = self.excuse(error) or cause
        if cause is not None:
            self.say(cause, None, place)
        return self._refusal  # which may have reached the test as another error, through an extension

    def excuse(self, error: Exception) -> UnsupportedError | None:
        """What the program's exception amounts to, if the back end caused it."""
        return None


def _triton_kernel_in(error: BaseException) -> Subject | None:
    kind = sys.modules["triton"].JITFunction
    owners = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    kernel = next((each for each in owners if isinstance(each, kind)), None)
    return kernel and Subject(kernel.fn.__name__, file := Path(kernel.fn.__code__.co_filename), frozenset({file}))


class _Ops(TorchDispatchMode):
    supports_higher_order_operators = True

    def __init__(self, watch: Watch) -> None:
        super().__init__()
        self._watch = watch

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        return True  # compiled code stays compiled

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Dynamo is slow to import, so that waits until the program does

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not isinstance(func, OpOverload):
            return func(*args, **kwargs or {})
        return self._watch.call(func, args, kwargs or {})


def _hide_from_dynamo(dynamo: ModuleType) -> None:
    _Ops.__torch_dispatch__ = dynamo.disable(_Ops.__torch_dispatch__)  # type: ignore[method-assign]
