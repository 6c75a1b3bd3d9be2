"""What a supervisor does around a huge or oversize example."""

import fcntl
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from kerncheck.case.model import Case
from kerncheck.checks.verdict import Verdict
from kerncheck.errors import TooLargeError
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import largest_tensor
from kerncheck.phases import Phase
from kerncheck.workers.process import Death
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import raise_if_cancelled

_POLL = 0.05  # seconds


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
