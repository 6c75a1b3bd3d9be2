"""Does the target return the results that it should, in their shapes and dtypes?"""

from collections.abc import Mapping

import torch

from kerncheck.checks.bits import form_of
from kerncheck.checks.examination import Examination
from kerncheck.errors import CaseError
from kerncheck.examples.packing import as_pairs
from kerncheck.execution.naming import Results
from kerncheck.execution.targets import PythonCall
from kerncheck.kinds import Kind


def check_declared(exam: Examination, results: Results) -> None:
    """Holds the results to the case's `outputs`."""
    case = exam.stimulus.case
    if not case.outputs:
        if not results and case.reference is None:
            raise CaseError("the target returns nothing; list what it updates under `inplace`", case.locate("target"))
        return
    exam.ran.add(Kind.SIGNATURE)
    for name, buffer in case.outputs.items():
        declared, dtype, got = exam.stimulus.declared(buffer), exam.stimulus.dtype_of(name), exam.first.raw.get(name)
        wanted = declared and as_pairs(torch.empty(declared[0], dtype=declared[1], device="meta"))
        is_bytes = got is not None and dtype is not None and dtype.is_packed and got.itemsize == 1
        if form_of(wanted) != form_of(got.view(torch.uint8) if got is not None and is_bytes else got):
            meant = f"{dtype}, as " if dtype is not None and dtype is not dtype.held_as else ""
            exam.report(
                Kind.SIGNATURE, f"{name} is {form_of(got)}, but the case declares {meant}{form_of(wanted)}", name
            )
    for name in results.keys() - {*case.outputs, *case.inplace, *exam.subject.gradients}:
        exam.report(Kind.SIGNATURE, f"returns {name}, which the case does not declare", name)


def check_absent(exam: Examination, results: Results) -> None:
    """Holds the gradients to the case's `absent`. One that is unwritten has been reported as that."""
    for name, condition in exam.stimulus.case.absent.items():
        if not condition.holds(exam.stimulus.scope):
            continue
        exam.ran.add(Kind.SIGNATURE)
        if (got := results.get(name)) is not None and (Kind.UNWRITTEN, name) not in exam.findings:
            when = f" when {condition.text}" if condition.names else ""
            advice = "An optimizer skips a parameter with no gradient, but updates one whose gradient is zeros."
            exam.report(Kind.SIGNATURE, f"{name} is {form_of(got)}, but it must be absent{when}\n{advice}", name)


def comparable(exam: Examination, results: Results, expected: Mapping[str, torch.Tensor | None]) -> list[str]:
    """Holds the results to the reference's, and returns the names of those whose values can be compared."""
    case = exam.stimulus.case
    exam.ran.add(Kind.SIGNATURE)
    gradients = exam.subject.gradients
    declared = {*case.outputs, *case.inplace}
    if case.outputs and (unknown := sorted(expected.keys() - declared - gradients)):
        raise CaseError(
            f"the reference returns {unknown[0]!r}, which is no output of this case", case.locate("reference")
        )
    names = []
    for name in {**results, **expected}:
        got, wanted = results.get(name), expected.get(name)
        if name in case.given or (Kind.SIGNATURE, name) in exam.findings or (got is None and wanted is None):
            continue
        if got is not None and wanted is not None and got.shape == wanted.shape:
            names.append(name)
        elif name in declared:
            if name in case.inplace and name not in expected:
                raise CaseError(f"the reference must return the new value of {name}", case.locate("reference"))
            if wanted is None:
                exam.notes.append(f"The reference gives no {name}, so its values were not checked.")
            elif got is not None:
                cause = f"the reference's {name} has shape {list(wanted.shape)}, but the case's has {list(got.shape)}"
                raise CaseError(cause, case.locate("reference"))
        elif name in gradients and _stands_for_nothing(exam, name, got, wanted):
            continue
        else:
            shape = "nothing" if wanted is None else f"shape {list(wanted.shape)}"
            advice = (
                "\nAutograd finds no path from the target's results to this tensor."
                if name in gradients and got is None
                else ""
            )
            exam.report(Kind.SIGNATURE, f"{name} is {form_of(got)}, but the reference gives {shape}{advice}", name)
    # Gradients flow from every output, so one that is off spoils them all.
    if any(kind == Kind.SIGNATURE and output not in gradients for kind, output in exam.findings):
        return [name for name in names if name not in gradients]
    return names


def _stands_for_nothing(exam: Examination, name: str, got: torch.Tensor | None, wanted: torch.Tensor | None) -> bool:
    """Autograd reads an absent gradient as zeros. One that is unwritten has been reported as that."""
    present = got if wanted is None else wanted
    return name in exam.explained or (present is not None and not bool(present.to(torch.float64).any()))


def check_buffers_updated(exam: Examination, results: Results) -> None:
    """A module must keep up the state that it shares with the reference, such as a running mean. Any change will do."""
    target = exam.subject.target
    if exam.judge is None or not exam.judge.updated or not isinstance(target, PythonCall):
        return
    if stale := sorted(exam.judge.updated.intersection(target.target.values).difference(exam.first.trial.updated)):
        advice = "If the target is only for inference, put both modules in `eval()` mode."
        exam.report(Kind.SIGNATURE, f"never updates {', '.join(stale)}, as the reference does\n{advice}")
