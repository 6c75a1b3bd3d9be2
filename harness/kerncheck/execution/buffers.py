"""The tensors of one execution, in a back end's guarded memory."""

import math
from itertools import compress

import torch

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.launch import Observation, Region
from kerncheck.case.model import Layout
from kerncheck.examples.layouts import arrangement
from kerncheck.examples.pieces import anywhere
from kerncheck.kinds import Kind

_BYTES_AT_ONCE = 1 << 28


class Buffers:
    """Keeps them alive until the execution has been examined."""

    def __init__(self, backend: Backend, trial: Trial) -> None:
        self._backend, self._trial = backend, trial
        self._storages: list[tuple[torch.UntypedStorage, Region]] = []

    def filled(self, name: str, shape: tuple[int, ...], dtype: torch.dtype, byte: int) -> torch.Tensor:
        """A contiguous tensor in which every byte is `byte`."""
        storage = self._backend.allocate(name, math.prod(shape) * dtype.itemsize, byte)
        self._keep(storage, Region(name, self._address(storage), storage.nbytes()))
        return self._empty(dtype).set_(storage, 0, shape, arrangement(shape, Layout.CONTIGUOUS).strides)

    def copy(self, name: str, values: torch.Tensor, layout: Layout) -> torch.Tensor:
        """`values` in the given layout, with poison in whatever the view leaves out."""
        plan, item = arrangement(tuple(values.shape), layout), values.dtype.itemsize
        storage = self._backend.allocate(name, plan.extent * item, self._trial.conditions.padding_of(name))
        address, size = self._address(storage) + plan.offset * item, max(0, plan.extent - plan.offset) * item
        self._keep(storage, Region(name, address, size, plan.run * item, plan.pitch * item))
        return self._empty(values.dtype).set_(storage, plan.offset, values.shape, plan.strides).copy_(values)

    def writes_in_gaps(self) -> list[Observation]:
        """The back end watches around each storage; this looks at what lies inside one but outside its view."""
        gaps: list[tuple[str, str, torch.Tensor]] = []
        for storage, region in self._storages:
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
        self._storages.append((storage, region))
        self._trial.regions[self._address(storage)] = region

    def _address(self, storage: torch.UntypedStorage) -> int:
        return 0 if storage.device.type == "meta" else storage.data_ptr()

    def _empty(self, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(0, dtype=dtype, device=self._backend.device)


def _holds_other_than(memory: torch.Tensor, byte: int) -> torch.Tensor:
    return anywhere(lambda part: part != byte, memory, most=_BYTES_AT_ONCE)
