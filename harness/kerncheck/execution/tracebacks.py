"""Reads an exception and its traceback: where it was raised, and whether on purpose."""

import dis
import inspect
import re
import sys
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from types import TracebackType

import torch

from kerncheck.errors import display_path
from kerncheck.launch import LauncherError

_HARNESS = Path(__file__).parents[1]
_PYTHON = Path(inspect.__file__).parent
_SPECS = map(find_spec, ("torch", "triton", "jax", "paddle"))
_FRAMEWORKS = [Path(spec.origin).parent for spec in _SPECS if spec and spec.origin]
_LONGEST_MESSAGE = 2000
_MOST_FRAMES = 4

_ALWAYS_SLIPS = (AttributeError, NameError, ImportError, RecursionError)
_OF_NATIVE_CHECKS = (RuntimeError, ValueError, IndexError, AssertionError, SystemExit)
# `x[9]` and `x.shape[9]` fail at the same instruction with the same type. Only the wording tells that Python or NumPy,
# and no operator's check, raised the second.
_PYTHONS_WORDS = re.compile(
    r"index out of range$|^pop from |for axis \d|indices for array|values to unpack|^math domain error|^invalid literal"
    r"|^cannot convert float|not in (list|tuple)$|empty sequence$|argument is empty$|^negative shift|must not be zero$"
)


@dataclass(frozen=True)
class Raised:
    """An exception of the target's."""

    text: str  # the exception, then its frames
    summary: str  # the exception's first line
    places: tuple[str, ...]  # `file:line` of each of those frames
    is_deliberate: bool  # a check made it, and not a slip in the code

    @staticmethod
    def of(error: BaseException) -> "Raised":
        text = "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_MESSAGE]
        text = str(error) if isinstance(error, LauncherError) else text  # its type is not the user's
        frames = _frames_to_show(error)
        places = tuple(f"{display_path(Path(frame.filename))}:{frame.lineno}" for frame in frames)
        lines = (f"{place}  {frame.line}" for place, frame in zip(places, frames, strict=True))
        return Raised("\n".join([text, *lines]), text.partition("\n")[0], places, is_deliberate(error))


def describe_exception(error: BaseException) -> str:
    """The exception, then its last frames and the user's."""
    return Raised.of(error).text


def is_deliberate(error: BaseException) -> bool:
    """Whether a `raise`, an `assert` or an operator's own check made the exception."""
    if isinstance(error, _ALWAYS_SLIPS):
        return False
    if isinstance(error, torch.jit.Error):  # only a scripted `raise` or `assert` makes one
        return True
    if isinstance(error.__cause__, AttributeError | NameError):  # a slip stays one under a catch-all's wrapper
        return False
    if not is_from_a_statement(error):
        if isinstance(error, TypeError):  # an op's schema is checked with a RuntimeError, so this is the op's own
            return module_that_raised(error) == "torch._ops"
        return isinstance(error, _OF_NATIVE_CHECKS) and not _PYTHONS_WORDS.search(str(error))
    file = Path(_innermost(error).tb_frame.f_code.co_filename)
    if _is_pythons(file):  # as `os.environ` raises a KeyError. An enum's refusal of a value is meant
        return module_that_raised(error) == "enum"
    # A compiler wraps what went wrong in the code that it was given.
    return is_deliberate(error.__cause__) if _is_library(file) and error.__cause__ is not None else True


def is_from_a_statement(error: BaseException) -> bool:
    """Whether the instruction that raised is that of a `raise` or an `assert`."""
    last = _innermost(error)
    return last.tb_frame.f_code.co_code[last.tb_lasti : last.tb_lasti + 1] == bytes([dis.opmap["RAISE_VARARGS"]])


def module_that_raised(error: BaseException) -> str:
    return str(_innermost(error).tb_frame.f_globals.get("__name__"))


def is_raised_by_user(error: BaseException) -> bool:
    return is_users(_innermost(error).tb_frame.f_code.co_filename)


@cache
def is_users(filename: str) -> bool:
    """Whether the file is none of kerncheck's, Python's, Triton's or a framework's."""
    return not (_is_harness(Path(filename)) or _is_library(Path(filename)))


def _innermost(error: BaseException) -> TracebackType:
    entry = error.__traceback__ or TracebackType(None, sys._getframe(), 0, 0)  # a cause need not have been raised
    while entry.tb_next is not None:
        entry = entry.tb_next
    return entry


def _frames_to_show(error: BaseException) -> list[traceback.FrameSummary]:
    """None is the harness's, nor a library's on the way to it."""
    stack = [(Path(frame.filename), frame) for frame in traceback.extract_tb(error.__traceback__)]
    entered = max((depth for depth, (file, _) in enumerate(stack) if _is_harness(file)), default=0)
    frames = [
        (file, frame)
        for depth, (file, frame) in enumerate(stack)
        if frame.line and not _is_harness(file) and not (depth < entered and _is_library(file))
    ]
    return [frames[depth][1] for depth in _worth_showing([file for file, _ in frames])]


def _worth_showing(files: Sequence[Path]) -> list[int]:
    """The place that raised, and however deep that is, the last lines of the kernel and of the user's own files."""
    callers = [depth for depth, file in enumerate(files) if not _is_library(file)]
    own = [depth for depth in callers if _package(files[depth]) is None]
    last = range(len(files))[-1 if callers else -_MOST_FRAMES :]
    return sorted({*own[-1:], *callers[-_MOST_FRAMES:], *last})


def _is_harness(file: Path) -> bool:
    return file.is_relative_to(_HARNESS) and not file.is_relative_to(_HARNESS / "bundled")


def _is_library(file: Path) -> bool:
    return _package(file) == "numpy" or any(map(file.is_relative_to, _FRAMEWORKS)) or _is_pythons(file)


def _is_pythons(file: Path) -> bool:
    return _package(file) is None and (file.is_relative_to(_PYTHON) or str(file).startswith("<frozen "))


def _package(file: Path) -> str | None:
    """The installed package that the file belongs to."""
    return next((name for folder, name in pairwise(file.parts) if folder in ("site-packages", "dist-packages")), None)
