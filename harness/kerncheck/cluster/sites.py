"""Where a job runs: on one of this machine's devices here, and on a cluster in `cluster.py`."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Protocol, TypeVar

from kerncheck.case.model import Case
from kerncheck.errors import KerncheckError, own_failure
from kerncheck.events import Notify
from kerncheck.workers.settings import Settings

Result = TypeVar("Result")
Work = Callable[[Settings, Notify], Result]


class Site(Protocol):
    def call(self, work: Work[Result], case: Case | None, settings: Settings, notify: Notify) -> Result:
        """Waits for `work`, which reads the files of `case`. It and its result must pickle. Many may call at once."""


class Machine:
    """Gives each job the GPU that has the fewest."""

    def __init__(self, devices: Sequence[str] = ()) -> None:
        self._jobs = dict.fromkeys(devices, 0)
        self._lock = threading.Lock()

    def call(self, work: Work[Result], case: Case | None, settings: Settings, notify: Notify) -> Result:
        try:
            return self._call(work, settings, notify)
        except KerncheckError:
            raise
        except Exception:  # it costs this job, and not the others' results
            raise own_failure() from None

    def _call(self, work: Work[Result], settings: Settings, notify: Notify) -> Result:
        if not self._jobs:
            return work(settings, notify)
        with self._lock:
            device = min(self._jobs, key=self._jobs.__getitem__)
            self._jobs[device] += 1
        try:
            return work(replace(settings, device=device), notify)
        finally:
            with self._lock:
                self._jobs[device] -= 1
