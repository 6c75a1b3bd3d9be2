"""Finds the state that a reference can read: the globals that its code names, and whatever those hold."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from kerncheck.execution.isolation.places import Attributes, Entries, Place, Setting, members_of, values_of
from kerncheck.execution.tracebacks import is_users

_MOST_PLACES = 5000  # each is read twice in every execution
_PLAIN_OBJECTS = (torch.nn.Module, SimpleNamespace)


class ReachableState:
    """The nearest places come first. Objects in `leaving_out` are not looked at."""

    def __init__(self, root: object, leaving_out: Iterable[object]) -> None:
        self.places: list[Place] = []
        self.tensors: list[Place] = []
        self._pending = deque([root])
        self._held_modules: list[ModuleType] = []  # these wait until the names that may lead into them are known
        self._names: set[str] = set()
        seen = {id(each): each for each in leaving_out}
        while (self._pending or self._held_modules) and len(self.places) < _MOST_PLACES:
            if not self._pending:
                self._visit_modules([self._held_modules.pop()], self._names, set())
            elif id(value := self._pending.popleft()) not in seen:
                seen[id(value)] = value
                self._visit(value)

    def _visit(self, value: Any) -> None:
        kind = type(value)  # not `isinstance`, which runs the code of a proxy or a lazy module
        if issubclass(kind, torch.Tensor | np.ndarray):
            self._visit_array(value)
        elif issubclass(kind, dict):
            self._add(Entries(value), value.values())
        elif issubclass(kind, list | set):
            self._add(members_of(value), value)
        elif issubclass(kind, tuple):
            self._pending += value
        elif kind is FunctionType:
            self._visit_function(value)
        elif kind is CellType:
            with suppress(ValueError):  # it is empty
                self._pending.append(value.cell_contents)
                put = partial(setattr, value, "cell_contents")
                self.places.append(Setting(lambda: value.cell_contents, put, lambda old, new: old is new))
        elif kind is partial:
            self._pending += (value.func, value.args, value.keywords)
        elif kind is MethodType:
            self._pending += (value.__func__, value.__self__)
        elif kind in (staticmethod, classmethod, property):
            self._pending.append(value.fget if kind is property else value.__func__)
        elif hasattr(kind, "cache_clear") and hasattr(kind, "cache_info"):
            # What the target got from a shared cache, it may have changed.
            self._add(Setting(value.cache_info, lambda _: value.cache_clear()), [value.__wrapped__])
        elif issubclass(kind, type):
            if _is_users_class(value):
                self._add(Attributes(value), (*vars(value).values(), *value.__bases__))
        elif issubclass(kind, ModuleType):
            self._held_modules += [value] if _is_users_module(value) else []
        elif issubclass(kind, _PLAIN_OBJECTS) or _is_users_class(kind):
            self._pending += (kind, getattr(value, "__dict__", None) if kind.__dictoffset__ else None)

    def _visit_array(self, array: Any) -> None:
        if isinstance(array, np.ndarray):
            is_shareable = array.flags.writeable and array.dtype.char in "?bBhilefd" and array.flags.forc
            array = torch.from_numpy(array) if is_shareable and array.dtype.isnative else None
        if array is not None and is_plain(array):
            self.tensors.append(values_of(array))

    def _visit_function(self, function: FunctionType) -> None:
        self._pending.append(vars(function).get("__wrapped__"))
        if not is_users(function.__code__.co_filename):
            return
        cells = function.__closure__ or ()
        self._pending += (*cells, function.__defaults__, function.__kwdefaults__, vars(function))
        names = set(_names(function.__code__))
        self._names |= names
        held = []
        for cell in cells:
            with suppress(ValueError):
                held.append(cell.cell_contents)
        found = [function.__globals__[name] for name in names if name in function.__globals__]
        self._add(Entries(function.__globals__, names), found)
        # A function may import a module inside. An expression cannot, so its `F.layer_norm` is no `layer_norm.py`.
        imported = map(sys.modules.get, () if function.__code__.co_name == "<module>" else names)
        self._visit_modules([*found, *held, *imported], names, set())

    def _visit_modules(self, values: Iterable[Any], names: set[str], seen: set[int]) -> None:
        """Of a module, only the attributes that the code names are within reach."""
        for module in values:
            if issubclass(type(module), ModuleType) and id(module) not in seen:
                seen.add(id(module))
                named = {name: vars(module)[name] for name in names & vars(module).keys()}
                if named:
                    self._add(Entries(vars(module), named.keys()), named.values() if _is_users_module(module) else ())
                    self._visit_modules(named.values(), names, seen)

    def _add(self, place: Place, values: Iterable[object]) -> None:
        self.places.append(place)
        self._pending += values


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether it is a dense tensor that holds its own values."""
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_quantized or tensor.is_nested:
        return False
    return tensor.layout == torch.strided and type(tensor.data) is torch.Tensor


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _is_users_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return bool(file and is_users(file))


def _is_users_class(kind: type) -> bool:
    """One that came by value, from a script or a notebook, has no file here."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    is_missing = kind.__module__ in ("__main__", "__mp_main__") or kind.__module__ not in sys.modules
    return is_missing or (file is not None and file.endswith(".py") and is_users(file))
