"""Finds where the program is."""

import sys
import threading
import traceback
from functools import cache
from pathlib import Path
from types import FrameType

from kerncheck.execution.tracebacks import is_users
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.protocol import Place

_RUNNERS = frozenset({"_pytest", "pluggy", "pytest", "xdist", "execnet"})


def here(error: BaseException | None = None) -> Place:
    """Where the program is now, or where it raised the error."""
    if error is not None:
        stack = list(traceback.walk_tb(error.__traceback__))[::-1]
    else:
        stack = list(traceback.walk_stack(sys._getframe()))
        # A backward pass may have a thread of its own, while the main thread waits at the line that asked for it.
        if (main := threading.main_thread()) is not threading.current_thread():
            stack += traceback.walk_stack(sys._current_frames().get(main.ident or 0))
    own = [(frame, line) for frame, line in stack if _is_users(frame)]
    outer = [(frame, line) for frame, line in own if _is_tests_or_scripts(frame)]
    lines = ((_path(frame.f_code.co_filename), line) for frame, line in (*own[:1], *outer[:2]))
    return Place(reporter.test, tuple(dict.fromkeys(lines))[:2])


def _is_users(frame: FrameType) -> bool:
    package = str(frame.f_globals.get("__package__")).partition(".")[0]
    return is_users(frame.f_code.co_filename) and package not in _RUNNERS


def _is_tests_or_scripts(frame: FrameType) -> bool:
    if reporter.test is not None:
        return _path(frame.f_code.co_filename) == reporter.test_file
    return frame.f_globals.get("__name__") in ("__main__", "__mp_main__")


@cache
def _path(filename: str) -> Path:
    return Path(filename).absolute()
