"""Finds the step that made a NaN or Inf, among those that only passed one on."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kerncheck.capturing.masks import is_a_mask
from kerncheck.capturing.schemas import picked, schema_of
from kerncheck.capturing.steps import Held, Launch, Output, Step, is_freed, leaves
from kerncheck.capturing.values import Bad, as_real, bad_in, can_be_bad, ends_of, fetched, is_stamped


@dataclass(frozen=True)
class Charge:
    """`made` is new in `output`. `had` is what the step's inputs held, and `unread` are its mere destinations."""

    step: Step
    output: Output
    made: Bad
    had: Bad
    unread: frozenset[Held]


class Judge:
    """Sees a block's steps in order, some at a time."""

    def __init__(self) -> None:
        self.guilty: Charge | None = None  # the first with finite inputs
        self.suspect: Charge | None = None  # the first that made worse of an infinity, such as a mask's
        self.notes: list[str] = []
        self._explained = Bad.MINUS  # what may be passed on with no remark

    def judge(self, steps: Sequence[Step]) -> None:
        found = iter(fetched([output.ends for step in steps for output in step.outputs]))
        results = [(step, [(output, bad) for output in step.outputs if (bad := next(found))]) for step in steps]
        results = [(step, outputs) for step, outputs in results if outputs and self._is_whole(step, outputs)]
        inputs = list({held: None for step, _ in results for held in step.tensors if can_be_bad(held.values)})
        held_bad = dict(zip(inputs, fetched([ends_of(held.values) for held in inputs]), strict=True))
        for step, outputs in results:
            if self.guilty is None:
                self._judge(step, outputs, held_bad)

    def _is_whole(self, step: Step, outputs: Sequence[tuple[Output, Bad]]) -> bool:
        if not any(is_freed(held.values) for held in (*step.tensors, *(output.held for output, _ in outputs))):
            return True
        self.notes.append(f"{step.name} gave {outputs[0][1]}, but its memory was freed since. Try hold=0.")
        return False

    def _judge(self, step: Step, outputs: Sequence[tuple[Output, Bad]], held_bad: dict[Held, Bad]) -> None:
        unwritten = {held for held in step.tensors if held.fresh and held in held_bad and is_stamped(held.values)}
        unread = _destinations(step, unwritten)
        read = [held for held in step.tensors if held not in unread]
        if unwritten - unread:  # what it makes of leftover bits means nothing
            self._explained = ~Bad.NONE
            return
        had = Bad.NONE
        for held in read:
            had |= held_bad.get(held, Bad.NONE)
        for number in step.arguments:
            if isinstance(number, float):
                had |= bad_in(number)
                self._explained |= bad_in(number)
        schema = None if isinstance(step.op, Launch) else schema_of(step.op)
        is_elementwise, may_mask = (schema.elementwise, schema.may_mask) if schema else (False, False)
        for output, made in outputs:
            if isinstance(output.key, Held) and output.key in unwritten and is_stamped(output.held.values):
                made = _written_part(output.key.values, output.held.values)
            if made and not had:
                operands = [held.values for held in read]
                if made is Bad.MINUS and may_mask and is_a_mask(output.held.values, operands, step.on_data):
                    continue
                self.guilty = Charge(step, output, made, had, unread)
                return
            if had & ~self._explained:
                self.notes.append(
                    f"{step.name} ({step.place}) was given {had & ~self._explained} that no op seen here made."
                    " It comes from before the block, or from a kernel that torch does not dispatch."
                )
            # An elementwise op may just change an infinity's sign.
            worse = made & (Bad.NAN if is_elementwise else Bad.NAN | Bad.PLUS) & ~had
            if worse and Bad.NAN not in had and self.suspect is None:
                self.suspect = Charge(step, output, worse, had, unread)
            self._explained |= made | had


def _destinations(step: Step, unwritten: set[Held]) -> frozenset[Held]:
    """Arguments whose values the step does not use."""
    if isinstance(step.op, Launch):
        return frozenset(unwritten)
    schema = schema_of(step.op)
    named = [each for each in leaves(picked(schema.unread, step.args, step.kwargs)) if isinstance(each, Held)]
    unread = {held for held in named if step.arguments.count(held) == 1}  # not in exp(x, out=x)
    if step.kwargs.get("beta") == 0 and step.op.namespace == "aten" and isinstance(step.args[0], Held):
        unread.add(step.args[0])
    if not schema.elementwise:  # it fills the buffer, or a part of it
        unread |= unwritten.intersection(leaves(picked(schema.written, step.args, step.kwargs)))
    return frozenset(unread)


def _written_part(before: Tensor, after: Tensor) -> Bad:
    """What is bad among the elements that changed."""
    before, after = as_real(before), as_real(after)
    unchanged = (before == after) | (before.isnan() & after.isnan())
    return fetched([ends_of(torch.where(unchanged, 0, after))])[0]
