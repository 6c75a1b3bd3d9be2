"""Where a job runs, and on which back end."""

import os
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Protocol, TypeVar

from kerncheck.case.model import Case
from kerncheck.errors import IncompleteInstallError, KerncheckError, SetupError, own_failure
from kerncheck.events import Notify, unheard
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import CancelledError
from kerncheck.workers.worker import Worker

Result = TypeVar("Result")
Work = Callable[[Settings, Notify], Result]

Wanted = Literal["auto", "cuda", "cpu"]


class Site(Protocol):
    """A place where jobs run: this machine, or a cluster."""

    def call(self, work: Work[Result], case: Case | None, settings: Settings, notify: Notify) -> Result:
        """Waits for `work`, which reads the files of `case`. It and its result must pickle. Many may call at once."""


class Machine:
    """Runs each job in the calling thread, on the GPU that has the fewest jobs."""

    def __init__(self, devices: Sequence[str] = ()) -> None:
        self._jobs = dict.fromkeys(devices, 0)
        self._lock = threading.Lock()

    def call(self, work: Work[Result], case: Case | None, settings: Settings, notify: Notify) -> Result:
        with self._lock:
            if device := min(self._jobs, key=self._jobs.__getitem__, default=None):
                self._jobs[device] += 1
        try:
            return work(replace(settings, device=device) if device else settings, notify)
        except KerncheckError:
            raise
        except Exception:  # a bug of ours fails this job, and leaves the others their results
            raise own_failure() from None
        finally:
            if device:
                with self._lock:
                    self._jobs[device] -= 1


@dataclass(frozen=True)
class ChosenBackend:
    settings: Settings
    environment: dict[str, str]
    why_no_gpu: str | None = None
    site: Site = field(default_factory=Machine)


def choose_backend(wanted: Wanted, settings: Settings, site: Site | None = None) -> ChosenBackend:
    """Starts a worker on the back end, which proves that it works."""
    site, why_no_gpu = site or Machine(), None
    if wanted != "cpu":
        try:
            return _try(replace(settings, backend="cuda"), site)
        except (CancelledError, IncompleteInstallError):
            raise
        except SetupError as error:
            if wanted == "cuda":
                raise SetupError(f"the cuda back end cannot run: {error}") from None
            why_no_gpu = str(error)
    return replace(_try(replace(settings, backend="cpu"), site), why_no_gpu=why_no_gpu)


def choose_devices(numbers: Sequence[int], settings: Settings) -> ChosenBackend:
    """Tries each GPU, by torch's number for it. They must be of one architecture, so that the results compare."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = None if visible is None else [name.strip() for name in visible.split(",") if name.strip()]
    devices, choices = [], []
    for number in numbers:
        if names is not None and number >= len(names):
            raise SetupError(f"--devices: there is no GPU {number}: CUDA_VISIBLE_DEVICES is {visible!r}")
        devices.append(str(number) if names is None else names[number])
        try:
            choices.append(_try(replace(settings, backend="cuda"), Machine(devices[-1:])))
        except SetupError as error:
            raise SetupError(f"--devices: GPU {number} cannot be used: {error}") from None
    if len(archs := sorted({choice.environment["arch"] for choice in choices})) > 1:
        raise SetupError(f"--devices: these GPUs are {' and '.join(archs)}. Make a run for each architecture")
    return replace(choices[0], site=Machine(devices))


def describe(settings: Settings, notify: Notify = unheard) -> dict[str, str]:
    with Worker(Assignment(settings)) as worker:
        return worker.describe()


def _try(settings: Settings, site: Site) -> ChosenBackend:
    return ChosenBackend(settings, site.call(describe, None, settings, unheard), site=site)
