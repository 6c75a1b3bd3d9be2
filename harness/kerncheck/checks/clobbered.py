"""Do the inputs keep their bits, and through the backward pass, the outputs and upstream gradients?"""

import torch

from kerncheck.checks.bits import changed, describe_difference, map_difference
from kerncheck.checks.examination import Examination
from kerncheck.examples.packing import as_pairs
from kerncheck.execution.naming import Results, gradient_name
from kerncheck.kinds import Kind


def check_clobbered(exam: Examination, results: Results) -> None:
    case, buffers = exam.stimulus.case, exam.first.buffers
    assert buffers is not None
    exam.ran.add(Kind.CLOBBERED)
    deeds: dict[str, str] = {}  # for each tensor that must stay as it was, what a change would mean
    copies = dict[str, tuple[torch.Tensor | None, torch.Tensor | None]]()  # before and after
    copies |= {name: (as_pairs(copy.values), as_pairs(copy.tensor.detach())) for name, copy in buffers.copies.items()}
    for name in case.inputs:
        if name in copies and name not in (*case.inplace, *case.destroys):
            deeds[name] = "changes its input"
    for name in buffers.outputs:
        upstream = gradient_name(name)
        if upstream in buffers.copies and upstream not in case.inputs and not case.may_destroy_upstream(name):
            deeds[upstream] = "its backward pass overwrites the upstream gradient"
        if name not in case.destroys:
            deeds[name] = "its backward pass overwrites the output"
            copies[name] = exam.first.raw[name], buffers.returned[name]
    befores, afters = ({name: pair[side] for name, pair in copies.items()} for side in (0, 1))
    for name in changed(befores, afters, deeds):
        keys = "`inplace` or `destroys`" if name in case.inputs and name not in buffers.outputs else "`destroys`"
        difference = describe_difference(*copies[name], "was {}, is now {}")
        message = f"{deeds[name]} {name}: {difference}\nIf that is intended, list {name} under {keys}."
        exam.report(Kind.CLOBBERED, message, name, map_difference(name, *copies[name]))
