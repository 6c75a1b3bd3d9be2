"""Finds the step that made a NaN or Inf, among those that only passed one on.

A step that seems to have made one gets a *charge*. In the backward pass the step's own autograd node may still mask the
value, and autograd does not show what a node returns. So each charge has a *trail* of the elements that came of it, its
*stains*. The charge stands once a stain *survives*: nothing in its node used it up, or it is there when the block ends.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.multiprocessing.reductions import StorageWeakRef

from kerncheck.capturing.steps import (
    Charge,
    Held,
    ModuleLaunch,
    NodeRun,
    NonFinite,
    RecordedOp,
    StepOutput,
    Strides,
    as_real,
    bad_in,
    can_be_bad,
    ends_of,
    fetched,
    is_freed,
    is_stamped,
)
from kerncheck.execution.op_schemas import picked, schema_of
from kerncheck.structure import leaves

_FLOORS = [torch.finfo(dtype).min for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)]
_FLOORS += [-1e9, -1e10, -1e20, -1e30]  # what else people write for "masked"


def _is_a_mask(result: Tensor, operands: Sequence[Tensor], on_data: bool) -> bool:
    """Whether an elementwise op has -inf only where an operand says "masked".

    Either the operands are masks throughout, as in `log(keep)` and `(1 - keep) * -1e9`, or one has a mask's value at
    each such element, as in `scores + finfo.min`. An op `on_data` has only the second excuse.
    """
    if result.is_complex():
        return False
    infinite = as_real(result).isneginf()
    values = [
        each.to(result.device) if each.is_floating_point() else each.to(result.device).float() for each in operands
    ]
    values = list(map(as_real, values))
    if not on_data and result.numel() > 1 and _are_flags(values):
        return True
    for each in values:
        for floor in _FLOORS:
            if floor >= torch.finfo(each.dtype).min:
                infinite &= each != floor
    return not bool(infinite.any())


def _are_flags(operands: Sequence[Tensor]) -> bool:
    two_valued = all(bool(((each == 0) | (each == each.min()) | (each == 1)).all()) for each in operands)
    return two_valued and any(bool((each == 0).any() or (each == 1).all()) for each in operands)


@dataclass(eq=False)
class _Trail:
    """A charge, and all that came of it."""

    charge: Charge
    kinds: NonFinite
    survived: bool = False


@dataclass(eq=False)
class _Stain:
    """The elements of one result that are bad by a trail's doing. It does not keep their memory alive."""

    trail: _Trail
    layout: Strides
    bad: Tensor
    run: NodeRun
    used: bool = False  # a later op of the same node read it

    @property
    def may_be_saved(self) -> bool:
        """Whether it may be kept for a second backward pass, in which case its being there shows nothing."""
        return self.used and self.run.builds_a_graph


class _Trails:
    """The charges that stand or may yet stand, in order. One that is made outside any node stands at once."""

    def __init__(self) -> None:
        self.all: list[_Trail] = []
        self._stains: dict[StorageWeakRef, list[_Stain]] = {}

    def open(self, charge: Charge) -> _Trail:
        self.all.append(trail := _Trail(charge, charge.made))
        return trail

    def concern(self, step: RecordedOp) -> bool:
        return bool(self._stains) and any(held.memory in self._stains for held in step.tensors)

    def read(self, step: RecordedOp, held: Held) -> list[_Trail]:
        """Notes that the step reads `held`, and gives the trails that lead there."""
        stains = list(self._met(step, held))
        for stain in stains:
            stain.used |= stain.run == step.place.run
        return [stain.trail for stain in stains]

    def overwrite(self, step: RecordedOp, held: Held) -> None:
        for stain in list(self._met(step, held)):
            if stain.layout != held.layout:
                stain.bad &= ~_within(stain, held.layout)
            if stain.layout == held.layout or not stain.bad.any():
                self._stains[held.memory].remove(stain)

    def extend(self, trails: Sequence[_Trail], step: RecordedOp, held: Held, kinds: NonFinite) -> None:
        """Notes that what is not finite in the step's result `held` comes of `trails`."""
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

    def _met(self, step: RecordedOp, held: Held) -> Iterator[_Stain]:
        """Gives the stains that `held` overlaps. One that is met outside its own node may have survived."""
        for stain in self._stains.get(held.memory, ()):
            if stain.layout == held.layout or (stain.bad & _within(stain, held.layout)).any():
                if step.place.run is None:
                    stain.trail.survived |= not stain.may_be_saved
                elif step.place.run != stain.run:  # a checkpoint recomputes in one node what others need too
                    stain.trail.survived |= not stain.used
                yield stain


def _within(stain: _Stain, view: Strides) -> Tensor:
    """Which of the stained result's elements share memory with another view of it."""
    unit = min(stain.layout.itemsize, view.itemsize)
    memory = torch.zeros(max(stain.layout.end, view.end) // unit, dtype=torch.bool, device=stain.bad.device)

    def part(layout: Strides) -> Tensor:
        width = layout.itemsize // unit
        strides = [stride * width for stride in layout.strides]
        return memory.as_strided((*layout.shape, width), (*strides, 1), layout.offset * width)

    part(view).fill_(True)
    return part(stain.layout).any(-1)


class StepJudge:
    """Sees a block's steps in order, some at a time."""

    def __init__(self) -> None:
        self.guilty: Charge | None = None  # the first with finite inputs, once no earlier charge is undecided
        self.notes: list[str] = []
        self._trails = _Trails()
        self._explained = NonFinite.MINUS  # what may be passed on with no remark

    @property
    def charges(self) -> list[Charge]:
        """Those that may still be the verdict."""
        return [trail.charge for trail in self._trails.all]

    def judge(self, steps: Sequence[RecordedOp]) -> None:
        found = iter(fetched([output.ends for step in steps for output in step.outputs]))
        results = [(step, [(output, bad) for output in step.outputs if (bad := next(found))]) for step in steps]
        results = [
            (step, outputs) for step, outputs in results if not outputs or self._is_still_in_memory(step, outputs)
        ]
        given = (held for step, outputs in results if outputs for held in step.tensors)
        inputs = [held for held in dict.fromkeys(given) if can_be_bad(held.values)]
        held_bad = dict(zip(inputs, fetched([ends_of(held.values) for held in inputs]), strict=True))
        for step, outputs in results:
            if self.guilty is None and (outputs or self._trails.concern(step)):
                self._judge(step, outputs, held_bad)
                self._decide()
        self._trails.settle()
        self._decide()

    def verdict(self) -> Charge | None:
        """At the block's end, gives the guilty step, or else the first that made worse of a mask's infinity."""
        self._trails.settle(at_the_end=True)
        self._decide()
        return self.guilty or next(iter(self.charges), None)

    def _decide(self) -> None:
        first = next((trail for trail in self._trails.all if not trail.charge.had), None)
        if first is not None and first.survived:
            self.guilty = first.charge

    def _is_still_in_memory(self, step: RecordedOp, outputs: Sequence[tuple[StepOutput, NonFinite]]) -> bool:
        if not any(is_freed(held.values) for held in (*step.tensors, *(output.held for output, _ in outputs))):
            return True
        self.notes.append(f"{step.name} gave {outputs[0][1]}, but its memory was freed since. Try hold=0.")
        return False

    def _judge(
        self, step: RecordedOp, outputs: Sequence[tuple[StepOutput, NonFinite]], held_bad: dict[Held, NonFinite]
    ) -> None:
        unwritten = {held for held in step.tensors if held.fresh and held in held_bad and is_stamped(held.values)}
        unread = _destinations(step, unwritten)
        if outputs and unwritten - unread:  # what it makes of leftover bits means nothing
            self._explained = ~NonFinite.NONE
            return
        read = {held: self._trails.read(step, held) for held in step.tensors if held not in unread}
        followed = [trail for trails in read.values() for trail in trails]
        had = NonFinite.NONE  # but for what is on a trail
        for held, trails in read.items():
            had |= NonFinite.NONE if trails else held_bad.get(held, NonFinite.NONE)
        for number in step.arguments:
            if isinstance(number, float):
                had |= bad_in(number)
                self._explained |= bad_in(number)
        # A launch lists its inputs among its outputs. One that is still bad is neither mended nor a new result.
        passed = {held for held, trails in read.items() if trails and isinstance(step.op, ModuleLaunch)}
        passed &= {output.key for output, _ in outputs}
        for output in step.outputs:
            if output.key not in passed:
                self._trails.overwrite(step, output.held)
        for output, made in outputs:
            if output.key in passed:
                continue
            if isinstance(output.key, Held) and output.key in unwritten and is_stamped(output.held.values):
                made = _written_part(output.key.values, output.held.values)
            self._note_unexplained(step, had)
            if followed:  # a NaN from elsewhere would account for all of it
                trails = followed if made & ~had and NonFinite.NAN not in had else []
            else:
                trails = self._charge(Charge(step, output, made, had, unread))
            if trails:
                self._trails.extend(trails, step, output.held, made)
            else:
                self._explained |= made

    def _note_unexplained(self, step: RecordedOp, had: NonFinite) -> None:
        for trail in self._trails.all:
            if trail.survived:
                if not trail.charge.had:  # the block has its culprit
                    return
                self._explained |= trail.kinds
        if had & ~self._explained:
            self.notes.append(
                f"{step.name} ({step.place}) was given {had & ~self._explained} that no op seen here made."
                " It comes from before the block, or from a kernel that torch does not dispatch."
            )
        self._explained |= had

    def _charge(self, charge: Charge) -> list[_Trail]:
        """Opens a trail if the step is to blame for something, and no earlier charge that stands outranks it."""
        if any(trail.survived and (charge.had or not trail.charge.had) for trail in self._trails.all):
            return []
        made = _blamed_for(charge)
        return [self._trails.open(replace(charge, made=made))] if made else []


def _blamed_for(charge: Charge) -> NonFinite:
    step, made, had = charge.step, charge.made, charge.had
    schema = None if isinstance(step.op, ModuleLaunch) else schema_of(step.op)
    is_elementwise, may_mask = (schema.elementwise, schema.may_mask) if schema else (False, False)
    if had:  # an elementwise op may just change an infinity's sign
        return (
            NonFinite.NONE
            if NonFinite.NAN in had
            else made & (NonFinite.NAN if is_elementwise else NonFinite.NAN | NonFinite.PLUS) & ~had
        )
    operands = [held.values for held in step.tensors if held not in charge.unread]
    if made is NonFinite.MINUS and may_mask and _is_a_mask(charge.output.held.values, operands, step.on_data):
        return NonFinite.NONE
    return made


def _destinations(step: RecordedOp, unwritten: set[Held]) -> frozenset[Held]:
    """Finds the arguments whose values the step does not use."""
    if isinstance(step.op, ModuleLaunch):
        return frozenset(unwritten)
    schema = schema_of(step.op)
    named = [each for each in leaves(picked(schema.unread, step.args, step.kwargs)) if isinstance(each, Held)]
    unread = {held for held in named if step.arguments.count(held) == 1}  # not in exp(x, out=x)
    if step.kwargs.get("beta") == 0 and step.op.namespace == "aten" and isinstance(step.args[0], Held):
        unread.add(step.args[0])
    if not schema.elementwise:  # it fills the buffer, or a part of it
        unread |= unwritten.intersection(leaves(picked(schema.written, step.args, step.kwargs)))
    return frozenset(unread)


def _written_part(before: Tensor, after: Tensor) -> NonFinite:
    """Says what is not finite among the elements that changed."""
    before, after = as_real(before), as_real(after)
    unchanged = (before == after) | (before.isnan() & after.isnan())
    return fetched([ends_of(torch.where(unchanged, 0, after))])[0]
