"""An operator's samples, each as named inputs and a function of them."""

import random
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kerncheck.dtypes import DType
from kerncheck.opinfo.database import OpInfo
from kerncheck.structure import leaves

_LONGEST_DESCRIPTION = 300


@dataclass(frozen=True)
class Sample:
    """One call. The first argument's tensor is the input `input`, and the others are `arg1`, `arg2_0` or keywords."""

    operator: OpInfo
    source: Any  # torch's SampleInput
    device: torch.device

    @cached_property
    def tensors(self) -> dict[str, Tensor]:
        """A tensor that is passed twice counts once. One that a GPU's sample keeps on the CPU is no input."""
        found: dict[int, tuple[str, Tensor]] = {}
        self._map(lambda name, each: found.setdefault(id(each), (name, each)) if isinstance(each, Tensor) else each)
        return {name: each for name, each in found.values() if each.device.type == self.device.type}

    @property
    def obstacle(self) -> str | None:
        """Why kerncheck cannot pass its tensors."""
        for each in self.tensors.values():
            if each.layout != torch.strided or each.is_nested:
                return "sparse inputs"
            if DType.parse(each.dtype) is None:
                return f"{str(each.dtype).removeprefix('torch.')} inputs"
        return None

    def inputs(self) -> dict[str, Tensor]:
        """A view is given as its whole storage, so that the operator gets its very strides and offset."""
        return {
            name: each.detach() if _is_whole(each) else each.new_empty(0).set_(each.untyped_storage())
            for name, each in self.tensors.items()
        }

    def call(self, inputs: Mapping[str, Any], device: torch.device) -> object:
        """The operator on these in place of `inputs()`. Whatever the sample says of its device, it runs on this one."""
        given = {
            id(each): inputs[name] if _is_whole(each) else inputs[name].as_strided(*_place(each))
            for name, each in self.tensors.items()
        }

        def replaced(_name: str, value: object) -> object:
            if isinstance(value, Tensor):
                return given[id(value)] if id(value) in given else value.detach().clone()
            is_ours = isinstance(value, str | torch.device) and str(value).partition(":")[0] == self.device.type
            return str(device) if is_ours and device.type != self.device.type else value

        args, kwargs = self._map(replaced)
        with warnings.catch_warnings(action="ignore"):
            return self.operator.op(*args, **kwargs)

    def describe(self) -> str:
        args, kwargs = self._map(lambda _, each: _Shown(each) if isinstance(each, Tensor) else each)
        text = ", ".join([*map(repr, args), *(f"{key}={value!r}" for key, value in kwargs.items())])
        return f"{self.operator.name}({text[:_LONGEST_DESCRIPTION]}{'…' * (len(text) > _LONGEST_DESCRIPTION)})"

    def _map(self, change: Callable[[str, Any], object]) -> tuple[list[Any], dict[str, Any]]:
        def mapped(name: str, value: object) -> object:
            if type(value) in (list, tuple) and isinstance(value, list | tuple):
                return type(value)(mapped(f"{name}_{place}", each) for place, each in enumerate(value))
            return change(name, value)

        args = [mapped(f"arg{place}", each) for place, each in enumerate(self.source.args, 1)]
        kwargs = {key: mapped(f"{key}_" if key in _TAKEN else key, each) for key, each in self.source.kwargs.items()}
        return [mapped("input", self.source.input), *args], kwargs


_TAKEN = ("input", "out", "dtype", "sample")


@dataclass(frozen=True)
class _Shown:
    tensor: Tensor

    def __repr__(self) -> str:
        each = self.tensor
        strides = "" if each.is_contiguous() else f" with strides {list(each.stride())}"
        return f"{str(each.dtype).removeprefix('torch.')}{list(each.shape)}{strides}"


def _is_whole(tensor: Tensor) -> bool:
    return not tensor.numel() or (tensor.is_contiguous() and tensor.nbytes == tensor.untyped_storage().nbytes())


def _place(tensor: Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.storage_offset()


def samples_of(operator: OpInfo, dtype: torch.dtype, device: torch.device, seed: int) -> Iterator[Sample]:
    """In the database's order. Their tensors require gradients if it says that the operator has them."""
    random.seed(seed)
    np.random.seed(seed % 2**32)
    torch.manual_seed(seed % 2**63)
    has_gradients = dtype in operator.supported_backward_dtypes(device.type)
    with warnings.catch_warnings(action="ignore"):
        sources = list(operator.sample_inputs_func(operator, str(device), dtype, has_gradients))
    return (Sample(operator, each, device) for each in sources)


def flat_results(returned: object) -> dict[str, Any]:
    """Named as a target's undeclared results are."""
    if isinstance(returned, list | tuple):
        return {f"out{place}": each for place, each in enumerate(leaves(returned))}
    return {} if returned is None else {"out": returned}
