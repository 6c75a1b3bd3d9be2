"""Tells code that stops for want of a GPU from code that is wrong.

A guard can be written in any way and with any message, so its text decides nothing.
"""

import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import FrameType
from typing import Any

import torch

from kerncheck.backends.cpu.backend import UnknownPropertyError
from kerncheck.errors import NoGpuError, UnsupportedError
from kerncheck.execution.compilers import uncompiled
from kerncheck.execution.pretence import answers, pretending
from kerncheck.execution.tracebacks import (
    Raised,
    is_deliberate,
    is_from_a_statement,
    is_raised_by_user,
    is_users,
    module_that_raised,
)

Line = tuple[str, int | None]

_ABOUT_A_GPU = re.compile("cuda|gpu|triton", re.IGNORECASE)

# The words of torch, the CUDA runtime, Triton and the dynamic loader, whose errors have no types of their own.
_NO_DEVICE = re.compile(
    r"not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available|\b0 active drivers"
    r"|(?:cudaError|CUDA_ERROR_)(?:InsufficientDriver|NoDevice|NO_DEVICE)|CUDA driver version is insufficient"
    r"|no CUDA-capable device|libcuda\.so|lib(?:cu|nv|c10_cuda|torch_cuda)[\w.-]*: cannot open shared object"
    r"|Cannot access accelerator device|pin_memory allocator|instantiate dummy base class"
)
_WRONG_DEVICE = re.compile(
    r"\b(?:is_cuda|k?CUDA|GPU)\b|from the 'CPU' backend|cpu tensor\?"
    r"|(?i:\b(?:cuda|gpu) (?:tensor|device)|(?:be|on|supports?) (?:an? |the )?(?:cuda|gpu)\b)"
)
_OWN_ALLOCATOR = "CUDAPluggableAllocator"
_FOR_GPUS = re.compile(r"(?:torch\.cuda|torch\.accelerator|cupy|cupy_backends)(?:\.|$)")  # modules


def is_guard(error: BaseException, again: Callable[[], object]) -> bool:
    """Whether `again`, which raised `error`, gets past that place when it is told that there is a GPU."""
    with _tracing() as executed:
        if _where_it_stops(again) != _users_lines(error):  # it does not always raise
            return False
    with _pretending(error):
        told = _where_it_stops(again)
    # If it stops on a line that it executed before, it raised as it did, or the pretence broke it on the way there.
    return told is None or not executed.issuperset(told)


def _where_it_stops(run: Callable[[], object]) -> set[Line] | None:
    try:
        run()
    except (Exception, SystemExit) as error:
        return _users_lines(error) or None
    return None


def _users_lines(error: BaseException) -> set[Line]:
    lines = ((frame.f_code.co_filename, line) for frame, line in traceback.walk_tb(error.__traceback__))
    return {(file, line) for file, line in lines if is_users(file)}


@contextmanager
def _tracing() -> Iterator[set[Line]]:
    """Gathers the user's lines that are executed."""
    executed: set[Line] = set()

    def trace(frame: FrameType, _event: str, _argument: object) -> Any:
        executed.add((frame.f_code.co_filename, frame.f_lineno))
        return trace if is_users(frame.f_code.co_filename) else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield executed
    finally:
        sys.settrace(earlier)


@contextmanager
def _pretending(error: BaseException) -> Iterator[None]:
    """Also where the modules that raised `error` remember that there is no GPU."""
    told_by_question = answers()
    with pretending(), ExitStack() as stack:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if is_users(frame.f_code.co_filename):
                for name, told in _remembered(frame.f_globals, told_by_question).items():
                    stack.callback(frame.f_globals.__setitem__, name, frame.f_globals[name])
                    frame.f_globals[name] = told
        stack.enter_context(uncompiled())
        yield


def _remembered(names: dict[str, Any], answers: dict[Any, Callable[..., object]]) -> dict[str, object]:
    """New values for the globals in which a module keeps a question, or its answer, as in `HAS_CUDA`."""
    told: dict[str, object] = {}
    for name, value in names.items():
        if any(value is each for each in answers):
            told[name] = answers[value]
        elif _ABOUT_A_GPU.search(name) and (value is False or hasattr(type(value), "cache_clear")):
            told[name] = True if value is False else value.__wrapped__
    return told


def refuse_if_it_needs_a_gpu(error: BaseException, again: Callable[[], object]) -> None:
    """Raises UnsupportedError if the code would have gone on with a GPU. `again` runs that code once more."""
    if _lacks_a_device(error) or _lacks_an_extension(error) or (_may_be_a_guard(error) and is_guard(error, again)):
        raised = Raised.of(error)
        raise NoGpuError(f"it needs a GPU: {raised.summary}{''.join(f' ({at})' for at in raised.places[-1:])}")


def refuse_if_it_needs_torchs_allocator(error: BaseException) -> None:
    if _OWN_ALLOCATOR in str(error):
        cause = Raised.of(error).text
        raise UnsupportedError(f"the target needs torch's own allocator, which kerncheck replaces: {cause}")


def _lacks_a_device(error: BaseException) -> bool:
    """Whether a library, and no guard of the user's, says so."""
    if isinstance(error, AttributeError):
        is_unbuilt = error.obj is torch._C and torch.version.cuda is None and "cuda" in str(error.name).lower()
        return is_unbuilt or isinstance(error, UnknownPropertyError)
    if _NO_DEVICE.search(str(error)):
        return True
    if not is_deliberate(error) or (is_from_a_statement(error) and is_raised_by_user(error)):
        return False
    return bool(_FOR_GPUS.match(module_that_raised(error)) or _WRONG_DEVICE.search(Raised.of(error).summary))


def _lacks_an_extension(error: BaseException) -> bool:
    """Whether code raises about a GPU on finding None in a global, which an import fills only if there is one."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    is_unfilled = any(frame.f_globals.get(name, True) is None for name in frame.f_code.co_names)
    is_raised = is_from_a_statement(error) and is_raised_by_user(error)
    return is_raised and is_unfilled and bool(_ABOUT_A_GPU.search(str(error)))


def _may_be_a_guard(error: BaseException) -> bool:
    """A table of functions by device type is one too."""
    return is_from_a_statement(error) or (isinstance(error, KeyError) and "cpu" in map(str, error.args))
