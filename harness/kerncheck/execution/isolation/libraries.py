"""The places in torch, NumPy and Python that any reference depends on."""

import ctypes
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NoReturn

import torch
from torch import overrides
from torch.utils import _device, _python_dispatch

from kerncheck.errors import CaseError
from kerncheck.execution.isolation.places import Attributes, Entries, Place, Setting

_MODULES = (
    *("builtins", "math", "cmath", "operator", "numpy", "numpy.linalg", "numpy.fft"),
    *("torch", "torch.functional", "torch._VF", "torch.linalg", "torch.fft", "torch.special", "torch.autograd"),
    *("torch.nn", "torch.nn.functional", "torch._C", "torch._C._nn"),
)
_SMALLEST = float.fromhex("0x1p-1074")


def library_places() -> Iterator[Place]:
    yield from (Attributes(sys.modules[name]) for name in _MODULES if name in sys.modules)
    layers = (each for each in vars(torch.nn).values() if isinstance(each, type))
    yield Attributes(torch.ops.aten)
    yield from map(Attributes, (torch.Tensor, *layers))
    hooks = (each for name, each in vars(torch.nn.modules.module).items() if name.startswith("_global_"))
    yield from (Entries(each) for each in hooks if isinstance(each, dict))
    yield from _modes()
    yield from _flags()


def _modes() -> Iterator[Place]:
    yield _stack(overrides._get_current_function_mode_stack, overrides._push_mode, overrides._pop_mode)
    yield _stack(
        _python_dispatch._get_current_dispatch_mode_stack, _python_dispatch._push_mode, _python_dispatch._pop_mode
    )
    yield Entries(vars(torch._GLOBAL_DEVICE_CONTEXT))  # these two are what `set_default_device` keeps beside its mode
    yield Entries(vars(_device), ["CURRENT_DEVICE"])
    autograd: Any = torch._C._autograd
    yield _stack(
        lambda: [hooks] if (hooks := autograd._top_saved_tensors_default_hooks(True)) else [],
        lambda hooks: autograd._push_saved_tensors_default_hooks(*hooks),
        autograd._pop_saved_tensors_default_hooks,
    )


def _stack(get: Callable[[], list[Any]], push: Callable[[Any], object], pop: Callable[[], object]) -> Place:
    def put(entries: list[Any]) -> None:
        while get():
            pop()
        for entry in entries:
            push(entry)

    return Setting(get, put)


def _flags() -> Iterator[Place]:
    yield Setting(torch.get_default_dtype, torch.set_default_dtype)
    yield Setting(torch.is_grad_enabled, torch._C._set_grad_enabled)
    yield Setting(torch.is_inference_mode_enabled, _refuse_inference_mode)
    yield Setting(
        lambda: (torch.is_anomaly_enabled(), torch.is_anomaly_check_nan_enabled()),
        lambda both: torch.set_anomaly_enabled(*both),
    )
    yield Setting(
        lambda: (torch.are_deterministic_algorithms_enabled(), torch.is_deterministic_algorithms_warn_only_enabled()),
        lambda both: torch._C._set_deterministic_algorithms(both[0], warn_only=both[1]),
    )
    for device in ("cpu", "cuda"):
        yield Setting(partial(torch.is_autocast_enabled, device), partial(torch.set_autocast_enabled, device))
    yield Setting(lambda: _SMALLEST * 2 == 0, torch.set_flush_denormal)
    libc = ctypes.CDLL(None)
    if hasattr(libc, "fegetround"):
        yield Setting(libc.fegetround, libc.fesetround)


def _refuse_inference_mode(_: bool) -> NoReturn:
    raise CaseError("the target leaves `torch.inference_mode` on, which would reach the reference. Use it in a `with`")
