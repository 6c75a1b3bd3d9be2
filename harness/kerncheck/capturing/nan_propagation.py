"""Follows a NaN or Inf through its autograd node: torch's formulas often compute 0/0 and then mask it.

Autograd does not show what a running node returns. So a value has survived if nothing in its node used it up, or if it
is still there when the block ends.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from kerncheck.capturing.places import Run
from kerncheck.capturing.steps import Charge, Held, Layout, Step
from kerncheck.capturing.values import Bad, as_real


@dataclass(eq=False)
class Trail:
    """A charge, and all that came of it."""

    charge: Charge
    kinds: Bad
    survived: bool = False


@dataclass(eq=False)
class _Stain:
    """The elements of one result that are bad by a trail's doing. It does not keep their memory alive."""

    trail: Trail
    layout: Layout
    bad: Tensor
    run: Run
    used: bool = False  # a later op of the same node read it

    @property
    def may_be_saved(self) -> bool:
        """As a temporary for a second backward pass: then its being there shows nothing."""
        return self.used and self.run.builds_a_graph


class Trails:
    """The charges that stand or may yet stand, in order. One that is made outside any node stands at once."""

    def __init__(self) -> None:
        self.all: list[Trail] = []
        self._stains: dict[StorageWeakRef, list[_Stain]] = {}

    def open(self, charge: Charge) -> Trail:
        self.all.append(trail := Trail(charge, charge.made))
        return trail

    def concern(self, step: Step) -> bool:
        return bool(self._stains) and any(held.memory in self._stains for held in step.tensors)

    def read(self, step: Step, held: Held) -> list[Trail]:
        """Notes that the step reads `held`, and gives the trails that lead there."""
        stains = list(self._met(step, held))
        for stain in stains:
            stain.used |= stain.run == step.place.run
        return [stain.trail for stain in stains]

    def overwrite(self, step: Step, held: Held) -> None:
        for stain in list(self._met(step, held)):
            if stain.layout != held.layout:
                stain.bad &= ~_within(stain, held.layout)
            if stain.layout == held.layout or not stain.bad.any():
                self._stains[held.memory].remove(stain)

    def extend(self, trails: Sequence[Trail], step: Step, held: Held, kinds: Bad) -> None:
        """What is bad in the step's result `held` comes of `trails`."""
        for trail in dict.fromkeys(trails):
            trail.kinds |= kinds
            if step.place.run is None:
                trail.survived = True
            elif not trail.survived:
                bad = ~as_real(held.values).isfinite()
                stain = _Stain(trail, held.layout, bad.any(-1) if held.values.is_complex() else bad, step.place.run)
                self._stains.setdefault(held.memory, []).append(stain)

    def settle(self, *, at_the_end: bool = False) -> None:
        """Decides what no later step can change, and drops the trails that came to nothing."""
        waiting: dict[StorageWeakRef, list[_Stain]] = {}
        for memory, stains in self._stains.items():
            is_gone = memory.expired()
            for stain in stains:
                if is_gone or at_the_end:
                    stain.trail.survived |= not (stain.used if is_gone else stain.may_be_saved)
                elif not stain.trail.survived:
                    waiting.setdefault(memory, []).append(stain)
        self._stains = waiting
        undecided = {stain.trail for stains in waiting.values() for stain in stains}
        self.all = [trail for trail in self.all if trail.survived or trail in undecided]

    def _met(self, step: Step, held: Held) -> Iterator[_Stain]:
        for stain in self._stains.get(held.memory, ()):
            if stain.layout == held.layout or (stain.bad & _within(stain, held.layout)).any():
                if step.place.run is None:
                    stain.trail.survived |= not stain.may_be_saved
                elif step.place.run != stain.run:  # a checkpoint recomputes in one node what others need too
                    stain.trail.survived |= not stain.used
                yield stain


def _within(stain: _Stain, view: Layout) -> Tensor:
    """Which of the stained result's elements share memory with another view of it."""
    unit = min(stain.layout.itemsize, view.itemsize)
    memory = torch.zeros(max(stain.layout.end, view.end) // unit, dtype=torch.bool, device=stain.bad.device)

    def part(layout: Layout) -> Tensor:
        width = layout.itemsize // unit
        strides = [stride * width for stride in layout.strides]
        return memory.as_strided((*layout.shape, width), (*strides, 1), layout.offset * width)

    part(view).fill_(True)
    return part(stain.layout).any(-1)
