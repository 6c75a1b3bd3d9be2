"""Tells code that stops for want of a GPU from code that is wrong.

A guard can be written in any way and with any message, so its text decides nothing.
"""

import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from types import FrameType
from typing import TYPE_CHECKING, Any

import torch

from kerncheck.backends.base import Backend
from kerncheck.backends.cpu.backend import CpuBackend, UnknownPropertyError
from kerncheck.errors import NoGpuError, UnsupportedError
from kerncheck.execution.compilers import uncompiled
from kerncheck.execution.signs import signs
from kerncheck.execution.tracebacks import (
    Raised,
    is_deliberate,
    is_from_a_statement,
    is_raised_by_user,
    is_users,
    module_that_raised,
)
from kerncheck.phases import Phase, during

if TYPE_CHECKING:
    from kerncheck.host.played.gpu import PlayedGpu

Line = tuple[str, int | None]
Again = Callable[[bool], object]  # runs some code once more, and on a played GPU if it is given True

_ABOUT_A_GPU = re.compile("cuda|gpu|triton", re.IGNORECASE)

# The words of torch, the CUDA runtime, Triton and the dynamic loader, whose errors have no types of their own.
_NO_DEVICE = re.compile(
    r"not compiled with CUDA enabled|Found no NVIDIA driver|No CUDA GPUs are available|\b0 active drivers"
    r"|(?:cudaError|CUDA_ERROR_)(?:InsufficientDriver|NoDevice|NO_DEVICE)|CUDA driver version is insufficient"
    r"|no CUDA-capable device|libcuda\.so|lib(?:cu|nv|c10_cuda|torch_cuda)[\w.-]*: cannot open shared object"
    r"|Cannot access accelerator device|pin_memory allocator|instantiate dummy base class|from the '\w*CUDA' backend"
    r"|doesn't have NCCL built in|ProcessGroupNCCL is only supported with GPUs"
)
_WRONG_DEVICE = re.compile(
    r"\b(?:is_cuda|k?CUDA|GPU)\b|from the 'CPU' backend|cpu tensor\?"
    r"|(?i:\b(?:cuda|gpu) (?:tensor|device)|(?:be|on|supports?) (?:an? |the )?(?:cuda|gpu)\b)"
)
_NOT_ON_HOST = re.compile(r"can't convert cuda:0 device type tensor to numpy|Unsupported device in DLTensor")
_OWN_ALLOCATOR = "CUDAPluggableAllocator"
_FOR_GPUS = re.compile(r"(?:torch\.cuda|torch\.accelerator|cupy|cupy_backends)(?:\.|$)")  # modules


def played_gpu(backend: Backend) -> "AbstractContextManager[PlayedGpu]":
    """A target may mix CPU tensors with the device's, as it could when it got CPU tensors."""
    assert isinstance(backend, CpuBackend)
    with during(Phase.IMPORT):
        from kerncheck.host.played.gpu import playing  # slow to import

    return playing(backend, keeps_devices_apart=False)


def is_guard(error: BaseException, again: Again) -> bool:
    """Whether `again`, which raised `error`, gets past that place when it is told that there is a GPU."""
    with _tracing() as executed:
        if _where_it_stops(partial(again, False)) != _users_lines(error):  # it does not always raise
            return False
    with _forgetting(error):
        told = _where_it_stops(partial(again, True))
    # If it stops on a line that it executed before, it raised as it did, or the played GPU broke it on the way there.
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
def _forgetting(error: BaseException) -> Iterator[None]:
    """In it, the modules that raised `error` do not remember that there is no GPU."""
    with ExitStack() as stack:
        for frame, _ in traceback.walk_tb(error.__traceback__):
            if is_users(frame.f_code.co_filename):
                for name, told in _remembered(frame.f_globals).items():
                    stack.callback(frame.f_globals.__setitem__, name, frame.f_globals[name])
                    frame.f_globals[name] = told
        stack.enter_context(uncompiled())
        yield


def _remembered(names: dict[str, Any]) -> dict[str, object]:
    """New values for the globals in which a module keeps an answer, as in `HAS_CUDA`."""
    return {
        name: True if value is False else value.__wrapped__
        for name, value in names.items()
        if _ABOUT_A_GPU.search(name) and (value is False or hasattr(type(value), "cache_clear"))
    }


def needs_the_host(error: Raised) -> bool:
    """Whether torch refuses something to a tensor only because that says `cuda`."""
    return bool(_NOT_ON_HOST.search(error.summary))


def refuse_if_it_needs_a_gpu(error: BaseException, again: Again, *, is_played: bool = False) -> None:
    """Raises NoGpuError if the code would have gone on with a GPU. With `is_played`, it had one that is played."""
    was_told = is_played and signs.is_claimed
    if (
        _lacks_a_device(error, is_played)
        or (not was_told and _lacks_an_extension(error))
        or (not was_told and _may_be_a_guard(error) and is_guard(error, again))
    ):
        raised = Raised.of(error)
        raise NoGpuError(f"it needs a GPU: {raised.summary}{''.join(f' ({at})' for at in raised.places[-1:])}")


def refuse_if_it_needs_torchs_allocator(error: BaseException) -> None:
    if _OWN_ALLOCATOR in str(error):
        cause = Raised.of(error).text
        raise UnsupportedError(f"the target needs torch's own allocator, which kerncheck replaces: {cause}")


def _lacks_a_device(error: BaseException, is_played: bool) -> bool:
    """Whether a library, and no guard of the user's, says so."""
    if isinstance(error, AttributeError):
        is_unbuilt = error.obj is torch._C and torch.version.cuda is None and "cuda" in str(error.name).lower()
        return is_unbuilt or isinstance(error, UnknownPropertyError)
    if _NO_DEVICE.search(str(error)):
        return True
    if not is_deliberate(error) or (is_from_a_statement(error) and is_raised_by_user(error)):
        return False
    is_misplaced = not is_played and _WRONG_DEVICE.search(Raised.of(error).summary)
    return bool(is_misplaced or _FOR_GPUS.match(module_that_raised(error)))


def _lacks_an_extension(error: BaseException) -> bool:
    """Whether code raises about a GPU on finding None in a global, which an import fills only if there is one."""
    frame, _ = list(traceback.walk_tb(error.__traceback__))[-1]
    is_unfilled = any(frame.f_globals.get(name, True) is None for name in frame.f_code.co_names)
    is_raised = is_from_a_statement(error) and is_raised_by_user(error)
    return is_raised and is_unfilled and bool(_ABOUT_A_GPU.search(str(error)))


def _may_be_a_guard(error: BaseException) -> bool:
    """A table of functions by device type is one too."""
    return is_from_a_statement(error) or (isinstance(error, KeyError) and "cpu" in map(str, error.args))
