"""The ops that have run but have not been judged yet, with their tensors as they were."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from kerncheck.capturing.places import Place
from kerncheck.capturing.values import Bad
from kerncheck.module import Module
from kerncheck.structure import last_offset, leaves


class Layout(NamedTuple):
    """Where a tensor's elements lie in its storage."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    itemsize: int

    @property
    def end(self) -> int:
        """In bytes."""
        return (self.offset + last_offset(self.shape, self.strides) + 1) * self.itemsize


class Held:
    """A tensor's values at one moment. `values` shares its memory until something is about to write there."""

    __slots__ = ("fresh", "memory", "offset", "strides", "values")

    def __init__(self, tensor: Tensor, fresh: bool) -> None:
        self.values = tensor.detach()  # which keeps its shape when the tensor's is changed in place
        self.strides, self.offset = tensor.stride(), tensor.storage_offset()
        self.fresh = fresh  # its memory came from `empty`
        self.memory = StorageWeakRef(tensor.untyped_storage())  # the program's, even when `values` is a copy

    @property
    def layout(self) -> Layout:
        return Layout(self.values.shape, self.strides, int(self.offset), self.values.itemsize)


@dataclass(frozen=True)
class Launch:
    module: Module
    kernel: str


@dataclass(frozen=True, slots=True)
class Output:
    """`key` is its place among the op's results, or the argument that the op updated."""

    key: int | Held
    held: Held
    ends: tuple[Tensor, Tensor]  # its least and greatest value, still on the device


@dataclass(frozen=True, slots=True)
class Step:
    """One call. Its arguments have a Held in place of each tensor."""

    op: torch._ops.OpOverload | Launch
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    outputs: tuple[Output, ...]
    place: Place
    on_data: bool  # an operand is no mask, whatever its values

    @property
    def name(self) -> str:
        return self.op.kernel if isinstance(self.op, Launch) else str(self.op).removesuffix(".default")

    @property
    def arguments(self) -> list[object]:
        return list(leaves((*self.args, *self.kwargs.values())))

    @property
    def tensors(self) -> list[Held]:
        return list(dict.fromkeys(each for each in self.arguments if isinstance(each, Held)))


@dataclass(frozen=True, eq=False)
class Charge:
    """`made` is new in `output`. `had` is what the step's inputs held, and `unread` are its mere destinations."""

    step: Step
    output: Output
    made: Bad
    had: Bad
    unread: frozenset[Held]


class Holdings:
    """Holds each view once, and copies it only before a write."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._views: dict[int, dict[object, Held]] = {}

    def hold(self, tensor: Tensor, fresh: bool) -> Held:
        views = self._views.setdefault(tensor.untyped_storage()._cdata, {})
        key = (tensor.dtype, tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.is_conj(), tensor.is_neg())
        if (held := views.get(key)) is None:
            held = views[key] = Held(tensor, fresh)
            self.nbytes += tensor.nbytes
        return held

    def before_write(self, tensor: Tensor) -> None:
        for held in self._views.pop(tensor.untyped_storage()._cdata, {}).values():
            if not is_freed(held.values):
                held.values = held.values.clone()


def is_freed(tensor: Tensor) -> bool:
    """Sharded training shrinks the storage of a live tensor to nothing."""
    return tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0
