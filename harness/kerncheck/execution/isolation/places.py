"""Places in which a process keeps state. Each can be read, compared with an earlier reading, and changed."""

import ctypes
import gc
import operator
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from types import ModuleType
from typing import Any, NoReturn

import numpy as np
import torch
from torch import overrides
from torch.utils import _device, _python_dispatch

from kerncheck.errors import CaseError

State = dict[Any, Any]

ABSENT = object()  # the value of a key that a place does not have

_MODULES = (
    *("builtins", "math", "cmath", "operator", "numpy", "numpy.linalg", "numpy.fft"),
    *("torch", "torch.functional", "torch._VF", "torch.linalg", "torch.fft", "torch.special", "torch.autograd"),
    *("torch.nn", "torch.nn.functional", "torch._C", "torch._C._nn"),
)
_NOTHING: State = {}
_SMALLEST = float.fromhex("0x1p-1074")


def _version_of(entries: dict[str, Any]) -> ctypes.c_uint64:
    """The word in which CPython, up to 3.13, counts the changes to a dictionary. It lives as long as that does."""
    return ctypes.c_uint64.from_address(id(entries) + object.__basicsize__ + ctypes.sizeof(ctypes.c_ssize_t))


def _has_versions() -> bool:
    if sys.implementation.name != "cpython" or sys.version_info >= (3, 14):
        return False
    probe = {"key": 0}
    before = _version_of(probe).value
    probe["key"] = 1
    return _version_of(probe).value != before


_HAS_VERSIONS = _has_versions()


class Place(ABC):
    @abstractmethod
    def read(self) -> State: ...

    @abstractmethod
    def write(self, changes: State) -> None: ...

    def changes_since(self, before: State) -> State:
        now = self.read()
        if now is before:
            return {}
        pairs = ((key, before.get(key, ABSENT), now.get(key, ABSENT)) for key in before | now)
        return {key: new for key, old, new in pairs if old is not new and self._is_change(key, old, new)}

    def _is_change(self, key: Any, old: Any, new: Any) -> bool:
        return True


class Entries(Place):
    """Those of a dictionary, such as an object's attributes or a module's globals. With `keys`, only some."""

    def __init__(self, entries: dict[Any, Any], keys: Collection[str] | None = None) -> None:
        self._entries, self._keys = entries, keys

    def read(self) -> State:
        entries = self._entries
        if not entries:  # as most are
            return _NOTHING
        return dict(entries) if self._keys is None else {key: entries[key] for key in self._keys if key in entries}

    def write(self, changes: State) -> None:
        for key, value in changes.items():
            if value is ABSENT:
                self._entries.pop(key, None)
            else:
                self._entries[key] = value

    def _is_change(self, key: Any, old: Any, new: Any) -> bool:
        return not (old is ABSENT and isinstance(new, ModuleType))  # which an import binds once


class Attributes(Place):
    """Those of a module or a class. A new one that hides nothing is no change: the reference may need it too."""

    def __init__(self, owner: ModuleType | type) -> None:
        self.owner, self._live = owner, vars(owner)
        (behind,) = gc.get_referents(self._live) if isinstance(owner, type) else (self._live,)
        self.version = _version_of(behind) if _HAS_VERSIONS else None
        self._last, self._last_version = self._live.copy(), -1

    def read(self) -> State:
        """Torch has thousands, and they seldom change, so they are not copied again until they do."""
        if self.version is not None:
            if self.version.value != self._last_version:
                self._last_version, self._last = self.version.value, self._live.copy()
            return self._last
        try:
            is_stale = self._live != self._last
        except (RuntimeError, ValueError):  # one array has replaced another
            is_stale = True
        if is_stale:
            self._last = self._live.copy()
        return self._last

    def write(self, changes: State) -> None:
        for key, value in changes.items():
            if value is not ABSENT:
                setattr(self.owner, key, value)
            elif key in vars(self.owner):
                delattr(self.owner, key)

    def _is_change(self, key: Any, old: Any, new: Any) -> bool:
        bases = self.owner.__bases__ if isinstance(self.owner, type) else ()
        return old is not ABSENT or any(hasattr(base, key) for base in bases)


class Namespaces:
    """The attributes of torch's and Python's own modules and classes, which each execution would have to go through."""

    def __init__(self) -> None:
        modules = (sys.modules[name] for name in _MODULES if name in sys.modules)
        layers = (each for each in vars(torch.nn).values() if isinstance(each, type))
        owners: list[ModuleType | type] = [*modules, torch.ops.aten, torch.Tensor, *layers]
        self._places = list(map(Attributes, owners))
        self._states = [place.read() for place in self._places]
        self._words = [each.version for each in self._places if each.version is not None]
        self._versions = np.zeros(len(self._words), np.uint64)

    def refresh(self) -> list[tuple[Place, State]]:
        """The places that may have changed since the last call, each with its state then."""
        versions, self._versions = self._versions, np.frombuffer(b"".join(self._words), np.uint64)
        moved = (versions != self._versions).nonzero()[0].tolist() if self._words else range(len(self._places))
        earlier: list[tuple[Place, State]] = [(self._places[at], self._states[at]) for at in moved]
        for at in moved:
            self._states[at] = self._places[at].read()
        return earlier


class Setting(Place):
    """One value with a getter and a setter."""

    def __init__(
        self, get: Callable[[], Any], put: Callable[[Any], object], same: Callable[[Any, Any], bool] = operator.eq
    ) -> None:
        self._get, self._put, self._same = get, put, same

    def read(self) -> State:
        return {"value": self._get()}

    def write(self, changes: Mapping[str, Any]) -> None:
        self._put(changes["value"])

    def changes_since(self, before: State) -> State:
        old, new = before["value"], self._get()
        return {} if old is new or self._same(old, new) else {"value": new}


def members_of(collection: list[Any] | set[Any]) -> Place:
    def put(members: list[Any]) -> None:
        collection.clear()
        (collection.extend if isinstance(collection, list) else collection.update)(members)

    return Setting(lambda: [*collection], put, lambda old, new: [*map(id, old)] == [*map(id, new)])


def values_of(tensor: torch.Tensor) -> Place:
    """Bits are compared, since a kernel's write moves no version counter."""

    def put(values: torch.Tensor) -> None:
        if (values.shape, values.dtype, values.device) == (tensor.shape, tensor.dtype, tensor.device):
            tensor.data.copy_(values)
        else:
            tensor.data = values

    def same(old: torch.Tensor, new: torch.Tensor) -> bool:
        alike = (old.shape, old.dtype, old.device) == (new.shape, new.dtype, new.device)
        return alike and torch.equal(*(each.view(-1).view(torch.uint8) for each in (old, new)))

    return Setting(lambda: tensor.new_empty(tensor.shape).copy_(tensor.detach()), put, same)


def library_places() -> Iterator[Place]:
    """Those beside `Namespaces`."""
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
