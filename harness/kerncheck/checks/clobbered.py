"""Do the inputs keep their bits, and through the backward pass, the outputs and upstream gradients?"""

from collections.abc import Iterator
from typing import NamedTuple

import torch

from kerncheck.checks.bits import changed, describe_difference, map_difference
from kerncheck.checks.examination import Examination
from kerncheck.execution.execute import Execution
from kerncheck.execution.naming import gradient_name
from kerncheck.kinds import Kind


class _Kept(NamedTuple):
    """A tensor that must stay as it was."""

    before: torch.Tensor | None
    after: torch.Tensor | None
    deed: str
    keys: str = "`destroys`"  # those that would allow the change


def check_clobbered(exam: Examination, execution: Execution) -> None:
    exam.ran.add(Kind.CLOBBERED)
    kept = dict(_kept(exam, execution))
    befores = {name: each.before for name, each in kept.items()}
    afters = {name: each.after for name, each in kept.items()}
    for name in changed(befores, afters, kept):
        before, after, deed, keys = kept[name]
        difference = describe_difference(before, after, "was {}, is now {}")
        message = f"{deed} {name}: {difference}\nIf that is intended, list {name} under {keys}."
        exam.report(Kind.CLOBBERED, message, name, map_difference(name, before, after))


def _kept(exam: Examination, execution: Execution) -> Iterator[tuple[str, _Kept]]:
    case, buffers, results = exam.stimulus.case, execution.buffers, execution.results
    assert buffers is not None and results is not None
    for name in case.inputs:
        if name in buffers.copies and name not in (*case.inplace, *case.destroys):
            yield name, _Kept(*buffers.copies[name], "changes its input", "`inplace` or `destroys`")
    for name in buffers.outputs:
        upstream = gradient_name(name)
        if upstream in buffers.copies and upstream not in case.inputs and not case.may_destroy_upstream(name):
            yield upstream, _Kept(*buffers.copies[upstream], "its backward pass overwrites the upstream gradient")
        if name not in case.destroys:
            yield name, _Kept(results[name], buffers.returned[name], "its backward pass overwrites the output")
