"""A *step* is one recorded call of an op: its tensors as they were, where it was called, and what is not finite."""

import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from pathlib import Path
from types import FrameType
from typing import NamedTuple

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from kerncheck.errors import display_path
from kerncheck.module import Module
from kerncheck.structure import last_offset, leaves

Ends = tuple[Tensor, Tensor]

_STAMP = -346.0  # an unlikely value that every type of 16 bits or more holds exactly

_PACKAGE = Path(__file__).parents[1]
_OURS = (f"{Path(torch.__file__).parent}/", f"{_PACKAGE / 'capturing'}/", str(_PACKAGE / "module.py"))
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class NonFinite(Flag):
    NONE = 0
    NAN = auto()
    PLUS = auto()
    MINUS = auto()

    def __str__(self) -> str:
        words = {NonFinite.NAN: "NaN", NonFinite.PLUS: "inf", NonFinite.MINUS: "-inf"}
        return " and ".join(words[each] for each in self)


def can_be_bad(tensor: Tensor) -> bool:
    is_packed = "_x2" in str(tensor.dtype) if tensor.itemsize == 1 else False
    return (tensor.is_floating_point() or tensor.is_complex()) and tensor.numel() > 0 and not is_packed


def as_real(tensor: Tensor) -> Tensor:
    """Gives the values in a type that reductions take."""
    if tensor.is_complex():
        return torch.view_as_real(tensor.resolve_conj())
    return tensor.float() if tensor.itemsize == 1 else tensor


def ends_of(tensor: Tensor) -> Ends:
    """Gives the least and greatest value, both NaN if any is. It does not wait for the device."""
    tensor = as_real(tensor)
    if not tensor.is_contiguous():  # in memory's order, or a transposed tensor would be copied first
        tensor = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
    least, greatest = torch.aminmax(tensor)
    return least, greatest


def bad_in(number: float) -> NonFinite:
    if math.isfinite(number):
        return NonFinite.NONE
    return NonFinite.NAN if math.isnan(number) else NonFinite.PLUS if number > 0 else NonFinite.MINUS


def fetched(ends: Sequence[Ends]) -> list[NonFinite]:
    """Says what is not finite in each pair of ends. It waits once for each device that has some."""
    groups: dict[torch.device, dict[torch.dtype, list[int]]] = {}
    for index, (least, _) in enumerate(ends):
        groups.setdefault(least.device, {}).setdefault(least.dtype, []).append(index)
    found = [NonFinite.NONE] * len(ends)
    for device, by_dtype in groups.items():
        if device.type != "cpu":
            torch.accelerator.synchronize(device)  # they may have been computed on other streams
        stacks = [torch.stack([end for index in indices for end in ends[index]]) for indices in by_dtype.values()]
        pairs = torch.cat(stacks).view(-1, 2).tolist()
        for index, (low, high) in zip((index for each in by_dtype.values() for index in each), pairs, strict=True):
            if not math.isfinite(high - low):
                found[index] = bad_in(low) | bad_in(high)
    return found


def stamp(buffer: Tensor) -> None:
    """Marks the first and last element of new memory. That shows later whether even a kernel unseen has written it."""
    if buffer.is_floating_point() and buffer.itemsize > 1 and buffer.numel():
        _corners(buffer).fill_(_STAMP)


def is_stamped(tensor: Tensor) -> bool:
    return tensor.is_floating_point() and tensor.itemsize > 1 and bool((_corners(tensor) == _STAMP).any())


def _corners(tensor: Tensor) -> Tensor:
    last = last_offset(tensor.shape, tensor.stride())
    return tensor.as_strided((2 if last else 1,), (last or 1,))


@dataclass(frozen=True, slots=True)
class NodeRun:
    """One execution of an autograd node. Those of several threads, or of nested passes, interleave."""

    task: int
    node: int
    builds_a_graph: bool = field(compare=False)  # which may keep the node's temporaries alive


@dataclass(frozen=True, slots=True)
class CallSite:
    """For an op of the backward pass, `node` is autograd's, and the rest is where its forward op was called."""

    file: str = ""
    line: int = 0
    layer: torch.nn.Module | None = None
    model: torch.nn.Module | None = None
    node: str | None = None
    run: NodeRun | None = None

    def __str__(self) -> str:
        parts = [self.node] if self.node else []
        if self.layer is not None and self.model is not None:
            name = next((name for name, each in self.model.named_modules() if each is self.layer), "")
            parts.append(f"{type(self.layer).__name__} {name!r}" if name else type(self.layer).__name__)
        if self.file:
            parts.append(f"{display_path(Path(self.file))}:{self.line}")
        return ", ".join(parts)


class CallSites:
    def __init__(self) -> None:
        self._forward: dict[int, CallSite] = {}  # by the number of the autograd node that the op made

    def here(self) -> CallSite:
        node = torch._C._current_autograd_node()
        if node is not None:
            run = NodeRun(torch._C._current_graph_task_id(), node._sequence_nr(), torch.is_grad_enabled())
            return replace(self._forward.get(run.node, CallSite()), node=node.name(), run=run)
        place = _caller()
        self._forward.setdefault(torch.autograd._get_sequence_nr() - 1, place)
        return place


def _caller() -> CallSite:
    frame: FrameType | None = sys._getframe()
    file, line, calls = "", 0, []
    while frame is not None:
        code = frame.f_code
        if code is _MODULE_CALL:
            calls.append(frame)
        elif not file and not code.co_filename.startswith(_OURS):
            file, line = code.co_filename, frame.f_lineno
        frame = frame.f_back
    layer, model = (calls[0].f_locals["self"], calls[-1].f_locals["self"]) if calls else (None, None)
    return CallSite(file, line, layer, model)


class Strides(NamedTuple):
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
    def layout(self) -> Strides:
        return Strides(self.values.shape, self.strides, int(self.offset), self.values.itemsize)


@dataclass(frozen=True)
class ModuleLaunch:
    module: Module
    kernel: str


@dataclass(frozen=True)
class MapOptions:
    """A launch's tensor map is recorded as a list of this and its tensor."""

    options: Mapping[str, object]
    in_memory: bool


Op = torch._ops.OpOverload | ModuleLaunch


@dataclass(frozen=True, slots=True)
class StepOutput:
    """`key` is its place among the op's results, or the argument that the op updated."""

    key: int | Held
    held: Held
    ends: Ends  # its least and greatest value, still on the device


@dataclass(frozen=True, slots=True)
class RecordedOp:
    """One call. Its arguments have a Held in place of each tensor."""

    op: Op
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    outputs: tuple[StepOutput, ...]
    place: CallSite
    on_data: bool  # some operand is data, and so no mask whatever its values

    @property
    def name(self) -> str:
        return self.op.kernel if isinstance(self.op, ModuleLaunch) else str(self.op).removesuffix(".default")

    @property
    def arguments(self) -> list[object]:
        return list(leaves((*self.args, *self.kwargs.values())))

    @property
    def tensors(self) -> list[Held]:
        return list(dict.fromkeys(each for each in self.arguments if isinstance(each, Held)))


@dataclass(frozen=True, eq=False)
class Charge:
    """The claim that a step made a NaN or Inf, and did not only pass one on."""

    step: RecordedOp
    output: StepOutput
    made: NonFinite  # what is new in `output`
    had: NonFinite  # what the step's inputs held
    unread: frozenset[Held]  # arguments that are only destinations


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
    """Whether its storage has been shrunk to nothing, as sharded training does to live tensors."""
    return tensor.numel() > 0 and tensor.untyped_storage().nbytes() == 0
