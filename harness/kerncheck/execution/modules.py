"""The parameters and buffers of a target or a reference that is a `torch.nn.Module`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from kerncheck.execution.isolation.reach import is_plain

_WRAPPED = "_orig_mod"  # the step that `torch.compile` adds to every name


class Weights:
    """Those of the module that a function is, or is a method of. Any other function has none."""

    def __init__(self, function: object) -> None:
        owners = (function, getattr(function, "__self__", None))
        self.module = next((each for each in owners if isinstance(each, torch.nn.Module)), None)
        self._layers = {} if self.module is None else dict(self.module.named_modules(remove_duplicate=False))
        self._slots: dict[str, tuple[Any, str]] = {}
        self.parameters: dict[str, Tensor] = {}  # a tied one under each of its names
        self.state: list[str] = []  # the persistent buffers
        self._tensors: dict[str, Tensor] = {}
        self._gather()

    def move_to(self, device: torch.device) -> None:
        """A module is made on the CPU unless its file says otherwise, and its inputs are on the back end's device."""
        if self.module is not None and device.type == "cuda" and all(each.is_cpu for each in self._tensors.values()):
            self.module.to(device)
            self._gather()

    def tensors(self) -> dict[str, Tensor]:
        """Each once, under its first name."""
        return {name: tensor for name, tensor in self._tensors.items() if self.names_of(name)[0] == name}

    def names_of(self, name: str) -> list[str]:
        """Every name of the tensor that has this one."""
        return self._names[id(self._tensors[name])]

    def reset(self, values: Mapping[str, Tensor]) -> None:
        """Gives buffers these values again, also where a forward pass has put new tensors in their place."""
        for name, value in values.items():
            holder, key = self._slots[name]
            if holder[key] is not None and holder[key].shape == value.shape:
                holder[key] = self._tensors[name]
                holder[key].detach().copy_(value)

    @contextmanager
    def replaced(self, tensors: Mapping[str, Tensor | None]) -> Iterator[None]:
        """The module has these in place of its own, and afterwards forgets what it did meanwhile."""
        holders = [each for layer in self._layers.values() for each in (vars(layer), layer._parameters, layer._buffers)]
        saved = [(holder, dict(holder.items())) for holder in holders]
        try:
            for name, tensor in tensors.items():
                for holder, key in map(self._slots.__getitem__, self.names_of(name)):
                    holder[key] = tensor
            yield
        finally:
            for holder, entries in saved:
                if isinstance(holder, dict):  # a scripted module's is not, and has fixed keys
                    holder.clear()
                for key, value in entries.items():
                    holder[key] = value

    def _gather(self) -> None:
        self.state = []
        for path, layer in self._layers.items():
            for holder in (layer._parameters, layer._buffers):
                for key, tensor in holder.items():
                    name = ".".join(step for step in (*path.split("."), key) if step not in ("", _WRAPPED))
                    if tensor is not None and holder is layer._parameters:
                        self.parameters[name] = tensor
                    if tensor is not None and is_plain(tensor):
                        self._tensors[name], self._slots[name] = tensor, (holder, key)
                        if holder is layer._buffers and key not in layer._non_persistent_buffers_set:
                            self.state.append(name)
        self._names: dict[int, list[str]] = {}
        for name, tensor in self._tensors.items():
            self._names.setdefault(id(tensor), []).append(name)
