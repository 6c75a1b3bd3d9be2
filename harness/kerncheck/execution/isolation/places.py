"""Places in which a process keeps state. Each can be read, compared with an earlier reading, and changed."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from types import ModuleType
from typing import Any

import torch

State = dict[Any, Any]

ABSENT = object()  # the value of a key that a place does not have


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
        self._last = self._live.copy()

    def read(self) -> State:
        """Torch has thousands, and they seldom change, so they are not copied again while they compare equal."""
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

    def _is_change(self, key: Any, old: Any, new: Any) -> bool:
        return not self._same(old, new)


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
