"""What is kept of a call of an operator: its form, its numbers, and what its tensors show."""

import keyword
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import torch
from torch import Tensor

from kerncheck.api.adapting import Slot, Steps, mapped
from kerncheck.api.seen import SeenTensor, can_be_input
from kerncheck.capturing.saving import spelled
from kerncheck.case.given import SETTINGS
from kerncheck.errors import UnsupportedError

MOST_STORED = 2**14  # elements of index data or of a mask

_RESERVED = (*SETTINGS, "out", "sm_count", "torch", "F", "math", "inf", "nan", "op", "results")


class Sort(Enum):
    ATEN = auto()
    CUSTOM_OP = auto()
    EXTENSION = auto()
    LAUNCHER = auto()  # the Python function that launches a kernel
    LAUNCH = auto()  # a kernel with its grid, where no launcher can be called again


@dataclass(frozen=True)
class Callee:
    name: str  # of the operator, and so of its file
    sort: Sort
    function: Any
    names: tuple[str, ...] = ()  # of the positional arguments, as far as they are known
    home: Any = None  # the module that has it, or else the one that called it


class Verbatim(str):
    """Is written into code as it stands."""

    def __repr__(self) -> str:
        return str(self)


@dataclass(eq=False)
class Call:
    callee: Callee
    arguments: tuple[Sequence[object], Mapping[str, object]]  # with a Slot for each tensor and number
    tensors: dict[str, SeenTensor]
    numbers: dict[str, int | float]
    data: dict[str, Tensor]  # what may be stored
    device: torch.device
    trained: set[str]  # these require gradients
    unwritten: set[str]  # destinations, whose values mean nothing
    updated: list[str] = field(default_factory=list)
    launches: bool = False  # a kernel or an extension, on the way
    backward: set[str] = field(default_factory=set)  # the operators that computed its gradients
    is_differentiated: bool = False

    @property
    def form(self) -> object:
        """Calls of one form differ only in sizes, layouts and values."""
        tensors = [(name, each.dtype, len(each.shape)) for name, each in self.tensors.items()]
        kinds = [type(each) for each in self.numbers.values()]
        return self.callee.function, repr((self.arguments, tensors, kinds, sorted(self.unwritten)))

    def spelled(self, words: Mapping[str, str]) -> list[str]:
        """Its arguments as code. `words` stand for the slots of their names."""

        def word(value: object, _: Steps) -> object:
            return Verbatim(words.get(value.name, value.name)) if isinstance(value, Slot) else value

        args, kwargs = mapped(self.arguments, word)
        return [*(spelled(each, {}) for each in args), *(f"{key}={spelled(kwargs[key], {})}" for key in kwargs)]


def call_of(
    callee: Callee,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    unread: Sequence[Tensor],
    *,
    weights: bool,
) -> tuple[Call, dict[str, Tensor]]:
    """Looks at the arguments before the call, and also gives its tensors by name. Raises UnsupportedError."""
    tensors: dict[str, Tensor] = {}
    numbers: dict[str, int | float] = {}

    def slot(value: Any, steps: Steps) -> object:
        position = int(steps[1]) if steps[0] == "0" else None
        first = steps[1] if position is None else (*callee.names[position:], f"arg{position}")[0]
        name = re.sub(r"\W+", "_", "_".join([first, *steps[2:]]))
        while name in (*_RESERVED, *tensors, *numbers) or keyword.iskeyword(name):
            name += "_"
        if isinstance(value, Tensor):
            if not can_be_input(value):
                raise UnsupportedError(f"no case can draw its {first}, which is {value.dtype} and {value.layout}")
            # The gradient of a tensor that is passed twice, and an update of it, are those of one input.
            name = next(
                (known for known, each in tensors.items() if each is value and callee.sort is not Sort.ATEN), name
            )
            tensors[name] = value
            return Slot(name)
        if type(value) is int or (type(value) is float and math.isfinite(value)):
            numbers[name] = value
            return Slot(name)
        if isinstance(value, torch.device) and tensors:
            return Verbatim(f"{next(iter(tensors))}.device")
        if type(value).__module__.startswith("triton.language"):  # a dtype, or a constexpr
            return slot(value.value, steps) if hasattr(value, "value") else Verbatim(repr(value))
        return None if isinstance(value, torch.Generator) else value

    arguments = mapped((tuple(args), dict(kwargs)), slot)
    unwritten = {name for name, each in tensors.items() if any(each is its for its in unread)}
    seen = {name: SeenTensor.of(each, has_values=name not in unwritten) for name, each in tensors.items()}
    data = {
        name: each.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, each in tensors.items()
        if name not in unwritten and (weights or _is_index_data(each, seen[name], callee))
    }
    device = next((each.device for each in tensors.values() if not each.is_cpu), torch.device("cpu"))
    trained = {name for name, each in tensors.items() if each.requires_grad}
    call = Call(callee, arguments, seen, numbers, data, device, trained, unwritten)
    call.spelled({})  # which raises if an argument cannot be written down
    return call, tensors


def _is_index_data(tensor: Tensor, seen: SeenTensor, callee: Callee) -> bool:
    """Narrow integers, and those that fill their type, may be quantised weights.

    To torch's own ops, floats that are 0 or 1 are values like any others, and dropout's differ in each run.
    """
    is_mask = seen.is_mask and not (callee.sort is Sort.ATEN and seen.is_finite)
    is_packed = seen.dtype.size < 4 or max(-seen.low, seen.high) >= 2**30
    is_index = is_mask or tensor.dtype == torch.bool or (seen.is_integer and not is_packed)
    return is_index and seen.numel <= MOST_STORED and not isinstance(tensor, torch.nn.Parameter)
