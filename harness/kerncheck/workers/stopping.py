"""Ctrl-C, SIGTERM and SIGHUP ask a run to stop. Its jobs then end with what they have, and the results are written."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kerncheck.errors import SetupError

cancelled = threading.Event()

_SAME_SIGNAL = 2.0  # seconds in which another signal is the same one, sent to the process and to its group


class CancelledError(SetupError):
    """The run is being stopped."""


def raise_if_cancelled(within: float = 0.0) -> None:
    # `wait` takes the lock that a signal's handler needs, in the same thread.
    if cancelled.wait(within) if within else cancelled.is_set():
        raise CancelledError("the run was interrupted")


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Within the block, the first signal sets `cancelled`, and a second interrupts as usual."""
    times: list[float] = []

    def stop(number: int, frame: object) -> None:
        times.append(time.monotonic())
        if len(times) == 1:
            cancelled.set()
        elif times[-1] - times[0] > _SAME_SIGNAL:
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under nohup
        numbers.append(signal.SIGHUP)
    is_main = threading.current_thread() is threading.main_thread()
    before = {number: signal.signal(number, stop) for number in numbers if is_main}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
        cancelled.clear()
