"""Tells the user's Python code that its tensors are on a GPU, so that it goes on to launch its kernels.

The tensors stay in host memory, and torch and the harness still hear the truth.
"""

import ctypes
import functools
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import torch
from torch.utils import _device, _triton

from kerncheck.backends.cpu.backend import PLAYED_DEVICE
from kerncheck.execution.tracebacks import is_users
from kerncheck.imports import after_import

_LIKE = ("empty", "zeros", "ones", "full", "rand", "randn", "randint")
_NEW = ("empty", "empty_strided", "zeros", "ones", "full", "tensor")
_ABSENT = object()

Function = Callable[..., Any]


@dataclass
class Need:
    """What this process has learned about its case's code."""

    defines_kernels: bool = False
    is_on: bool = False  # every execution is told that there is a GPU
    is_eager: bool = False  # `torch.compile` has failed on it


need = Need()


def notice_kernels() -> None:
    """From now on, `need` knows whether the user's code has defined a Triton kernel."""

    def adapt(triton: ModuleType) -> None:
        define = triton.JITFunction.__init__

        @functools.wraps(define)
        def define_and_notice(kernel: Any, *args: object, **kwargs: object) -> None:
            define(kernel, *args, **kwargs)
            need.defines_kernels |= is_users(kernel.fn.__code__.co_filename)

        triton.JITFunction.__init__ = define_and_notice

    after_import("triton", adapt)


class _CurrentStream:
    """The only one. Code that makes another still needs a GPU."""

    cuda_stream, device = 0, PLAYED_DEVICE

    def synchronize(self) -> None:
        """A launch has ended by the time that it returns."""


@contextmanager
def pretending() -> Iterator[None]:
    """It must be left in the same scope of isolation in which it was entered."""
    patches = _patches()
    saved = [(owner, name, vars(owner).get(name, _ABSENT)) for owner, name in patches]
    for (owner, name), value in patches.items():
        setattr(owner, name, value)
    try:
        yield
    finally:
        for owner, name, value in saved:
            if value is _ABSENT:
                delattr(owner, name)
            else:
                setattr(owner, name, value)


@functools.cache
def answers() -> dict[Function, Function]:
    """For each of torch's questions about the machine, what answers it while pretending."""
    return {getattr(*place): _answering(getattr(*place), answer) for place, answer in _QUESTIONS.items()}


_QUESTIONS: dict[tuple[Any, str], object] = {
    (torch.cuda, "is_available"): True,
    (torch.cuda, "device_count"): 1,
    (torch.cuda, "is_bf16_supported"): True,
    (torch.cuda, "current_device"): 0,
    (torch.cuda, "set_device"): None,
    (torch.cuda, "current_stream"): _CurrentStream(),
    (torch.cuda, "is_current_stream_capturing"): False,
    (torch.accelerator, "is_available"): True,
    (_triton, "has_triton"): True,
}


@functools.cache
def _patches() -> dict[tuple[Any, str], object]:
    from kerncheck.host.python_driver import Library  # slow to import

    tensor = torch.Tensor
    patches: dict[tuple[Any, str], object] = {place: answers()[getattr(*place)] for place in _QUESTIONS}
    for name, value in (("is_cuda", True), ("is_cpu", False), ("device", PLAYED_DEVICE)):
        patches[tensor, name] = property(_answering(getattr(tensor, name).__get__, value))
    patches[tensor, "get_device"] = _answering(tensor.get_device, 0)
    patches[tensor, "cuda"] = lambda self, *_, **__: self
    for name in ("_exchange_device", "_maybe_exchange_device"):  # `with torch.cuda.device(0)` does nothing
        patches[torch.cuda, name] = lambda _: -1
    patches[torch.version, "cuda"] = torch.version.cuda or "13.0"
    patches[ctypes, "CDLL"] = Library
    makers = [(torch, each.__name__) for each in _device._device_constructors() if hasattr(torch, each.__name__)]
    makers += [(torch, f"{name}_like") for name in _LIKE]
    for place in (*makers, *((tensor, f"new_{name}") for name in _NEW), (tensor, "to")):
        patches[place] = _on_the_host(getattr(*place))
    return patches


def _answering(ask: Function, answer: object) -> Function:
    def answering(*args: object, **kwargs: object) -> object:
        return answer if is_users(sys._getframe(1).f_code.co_filename) else ask(*args, **kwargs)

    return answering


def _on_the_host(make: Function) -> Function:
    def make_on_the_host(*args: object, **kwargs: object) -> object:
        if (device := kwargs.get("device")) is not None:
            kwargs["device"] = "cpu" if isinstance(device, int) else _host(device)
        return make(*map(_host, args), **kwargs)

    return make_on_the_host


def _host(value: object) -> object:
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value
