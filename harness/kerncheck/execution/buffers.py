"""The tensors of one execution, in a back end's guarded memory."""

import math
from collections.abc import Collection, Sequence
from itertools import compress, count
from typing import NamedTuple

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.case.model import Layout
from kerncheck.examples.layouts import arrangement, with_strides
from kerncheck.examples.pieces import anywhere
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind
from kerncheck.launch import Observation, Region
from kerncheck.structure import unrepeated

_BYTES_AT_ONCE = 1 << 28
_versions = count(1 << 10, 1 << 10)  # far enough apart for a target's own updates


class GuardedCopy(NamedTuple):
    values: torch.Tensor  # which the target never sees
    tensor: torch.Tensor


def renew_version(tensor: torch.Tensor) -> torch.Tensor:
    """Gives it a version that no tensor had lately, since its address and `id` may be those of an earlier one."""
    torch._C._autograd._unsafe_set_version_counter((tensor,), (next(_versions) % 2**31,))
    return tensor


class Buffers:
    """Keeps them alive until the execution has been examined. Those of `earlier` are refilled, not made anew."""

    def __init__(self, backend: Backend, trial: Trial, earlier: "Buffers | None" = None) -> None:
        self._backend, self._trial, self.earlier = backend, trial, earlier
        self._storages: dict[str, tuple[torch.UntypedStorage, Region]] = {}
        self.copies: dict[str, GuardedCopy] = {}  # the inputs and upstream gradients
        self._shown: dict[str, tuple[torch.Tensor, torch.Tensor]] = {}  # as the harness and as the target see each
        self.returned: Results = {}  # the results, in the memory in which the target returned them
        self.outputs: tuple[str, ...] = ()  # those of them that a backward pass has followed

    def filled(self, name: str, shape: tuple[int, ...], dtype: torch.dtype, byte: int) -> torch.Tensor:
        """A contiguous tensor in which every byte is `byte`."""
        storage = self._backend.allocate(name, math.prod(shape) * dtype.itemsize, byte)
        self._keep(storage, Region(name, self._address(storage), storage.nbytes()))
        return self._empty(dtype).set_(storage, 0, shape, arrangement(shape, Layout.CONTIGUOUS).strides)

    def declared(self, stimulus: Stimulus, leaving_out: Collection[str] = ()) -> Results:
        """A CUDA target's outputs and workspace, full of poison unless the case says otherwise."""
        case, poison = stimulus.case, self._trial.conditions.poison
        tensors: Results = {}
        for group, byte in ((case.outputs, poison.output), (case.workspace, poison.scratch)):
            for name, buffer in group.items():
                form = None if name in leaving_out else stimulus.declared(buffer)
                fill = 0 if buffer.init == "zeros" else byte
                tensors[name] = form and self.shown(name, self.filled(name, *form, fill))
        return tensors

    def copy(self, name: str, values: torch.Tensor, layout: Layout, strides: Sequence[int] = ()) -> torch.Tensor:
        """`values` in the given layout, with poison in whatever the view leaves out."""
        shape, item = tuple(values.shape), values.dtype.itemsize
        plan = with_strides(shape, layout, strides) if strides else arrangement(shape, layout)
        if self.earlier is not None and (old := self.earlier.copies.get(name)) is not None:
            storage, region = self.earlier._storages[name]
            wanted = (values.dtype, values.shape, plan.strides, region.address, plan.extent * item)
            tensor = old.tensor  # which a target that destroys it may have reshaped or freed
            if (tensor.dtype, tensor.shape, tensor.stride(), tensor.data_ptr(), storage.nbytes()) == wanted:
                self._keep(storage, region)
                _forget_graph(tensor)
                if values is not old.values:
                    renew_version(_fill(tensor.detach(), values))
                self.copies[name] = GuardedCopy(values, tensor)
                return tensor
        storage = self._backend.allocate(name, plan.extent * item, self._trial.conditions.padding_of(name))
        address, size = self._address(storage) + plan.offset * item, max(0, plan.extent - plan.offset) * item
        self._keep(storage, Region(name, address, size, plan.run * item, plan.pitch * item))
        tensor = _fill(self._empty(values.dtype).set_(storage, plan.offset, values.shape, plan.strides), values)
        self.copies[name] = GuardedCopy(values, renew_version(tensor))
        return tensor

    def shown(self, name: str, tensor: torch.Tensor) -> torch.Tensor:
        """One of these as the target gets it: on the played GPU, if there is one."""
        if Backend.played is None:
            return tensor
        given = Backend.played.given(tensor, self._storages[name][1])
        earlier, is_changed = self.earlier, True
        refilled, old = earlier._shown.get(name, (None, given)) if earlier else (None, given)
        if earlier and refilled is tensor and _place(old) == _place(given):
            _forget_graph(given := old)
            is_changed = self.copies[name].values is not earlier.copies[name].values
        if is_changed:
            renew_version(given)
        self._shown[name] = tensor, given
        return given

    def holds(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor is a view of one of these, also by way of NumPy or DLPack."""
        return any(0 <= tensor.data_ptr() - region.address < region.size for _, region in self._storages.values())

    def writes_in_gaps(self) -> list[Observation]:
        """The back end watches around each storage; this looks at what lies inside one but outside its view."""
        gaps: list[tuple[str, str, torch.Tensor]] = []
        for storage, region in self._storages.values():
            lead = region.address - self._address(storage)
            if region.size == 0 or not (lead or region.pitch):
                continue
            memory = self._empty(torch.uint8).set_(storage)
            if lead:
                gaps.append((region.name, "just before the start of", memory[:lead]))
            if region.pitch:
                shape = ((region.size - 1) // region.pitch, region.pitch - region.run)
                between = memory.as_strided(shape, (region.pitch, 1), lead + region.run)
                gaps.append((region.name, "in the gaps of the strided view", between))
        flags = [_holds_other_than(gap, self._trial.conditions.padding_of(name)) for name, _, gap in gaps]
        written = compress(gaps, torch.stack(flags).tolist() if gaps else [])
        return [Observation(Kind.OUT_OF_BOUNDS, f"writes {place} {name}", name) for name, place, _ in written]

    def _keep(self, storage: torch.UntypedStorage, region: Region) -> None:
        self._storages[region.name] = storage, region
        self._trial.regions[self._address(storage)] = region

    def _address(self, storage: torch.UntypedStorage) -> int:
        return 0 if storage.device.type == "meta" else storage.data_ptr()

    def _empty(self, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(0, dtype=dtype, device=self._backend.device)


def _fill(tensor: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
    if 0 not in tensor.stride():
        return tensor.copy_(values)
    once = unrepeated(tensor.stride())
    tensor[once].copy_(values[once])
    return tensor


def _place(tensor: torch.Tensor) -> tuple[object, ...]:
    return tensor.dtype, tensor.shape, tensor.stride(), tensor.data_ptr()


def _forget_graph(tensor: torch.Tensor) -> None:
    if not tensor.is_leaf:  # an update in place made it part of the earlier call's graph
        tensor.detach_()
    if tensor._backward_hooks:
        tensor._backward_hooks.clear()


def _holds_other_than(memory: torch.Tensor, byte: int) -> torch.Tensor:
    return anywhere(lambda part: part != byte, memory, most=_BYTES_AT_ONCE)
