"""Lets a case, whose inputs are flat and named, call a function whose arguments and results are nested."""

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

Steps = tuple[str, ...]  # the way to a value: keys, fields and positions

_RESULTS = (torch.Tensor, np.ndarray, np.generic, int, float, type(None))


@dataclass(frozen=True)
class Slot:
    """Stands for the input, param or `let` value of this name."""

    name: str


def mapped(value: Any, change: Callable[[Any, Steps], object], steps: Steps = ()) -> Any:
    """A copy of the containers, with what `change` makes of all else in them."""
    if isinstance(value, list | tuple):
        keys = getattr(value, "_fields", range(len(value)))
        items = [mapped(each, change, (*steps, str(key))) for key, each in zip(keys, value, strict=True)]
        if hasattr(value, "_fields"):
            return type(value)(*items)
        return tuple(items) if isinstance(value, torch.Size) and Slot in map(type, items) else type(value)(items)
    if isinstance(value, dict):
        changed = copy.copy(value)
        for key, each in value.items():
            changed[key] = mapped(each, change, (*steps, str(key)))
        return changed
    is_record = dataclasses.is_dataclass(value) and not isinstance(value, type | Slot | torch.nn.Module)
    if is_record or isinstance(value, SimpleNamespace):
        changed = copy.copy(value)
        for key in [field.name for field in dataclasses.fields(value)] if is_record else vars(value):
            object.__setattr__(changed, key, mapped(getattr(value, key), change, (*steps, key)))
        return changed
    return change(value, steps)


def found_in(value: object) -> dict[Steps, Any]:
    """All that is no container."""
    found: dict[Steps, Any] = {}
    mapped(value, lambda each, steps: found.setdefault(steps, each))
    return found


class Adapted:
    """Takes a case's values by name. `updated` are the inputs that it returns after the function's own results."""

    def __init__(
        self,
        function: Callable[..., object],
        arguments: tuple[Sequence[object], Mapping[str, object]],
        updated: Sequence[str] = (),
        *,
        with_grad: bool = True,
    ) -> None:
        self.adapted, self.arguments, self.updated, self.with_grad = function, arguments, updated, with_grad
        # Its parameters are found as those of a method's module are.
        self.__self__ = function if isinstance(function, torch.nn.Module) else getattr(function, "__self__", None)
        if not isinstance(self.__self__, torch.nn.Module):
            self.__self__ = None

    def __call__(self, /, **values: object) -> object:
        args, kwargs = mapped(self.arguments, lambda each, _: values[each.name] if isinstance(each, Slot) else each)
        with torch.set_grad_enabled(self.with_grad and torch.is_grad_enabled()):
            returned = self.adapted(*args, **kwargs)
        found = {
            steps: each
            for steps, each in found_in(returned).items()
            if isinstance(each, _RESULTS) or hasattr(each, "__dlpack__") or not steps
        }
        updated = {name: values[name] for name in self.updated}
        if not isinstance(returned, list | tuple) and () not in found:  # a mapping or a record, whose keys are names
            return {".".join(steps): each for steps, each in found.items()} | updated
        if not updated:
            return found[()] if () in found else tuple(found.values())
        own = [each for each in found.values() if each is not None and not any(each is its for its in updated.values())]
        return (*own, *updated.values())
