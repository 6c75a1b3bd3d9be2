"""Does the `same_bits_as` target give the same bits?"""

from kerncheck.backends.conditions import AGAIN
from kerncheck.case.model import CudaTarget
from kerncheck.checks.bits import describe_difference, map_difference, same_bits
from kerncheck.checks.examination import Examination
from kerncheck.checks.refusals import attempt_allowing_refusal, with_named_layouts_only
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind


def check_twin(exam: Examination, results: Results) -> None:
    if exam.subject.twin is None:
        return
    case, drawn = exam.stimulus.case, exam.stimulus
    is_cuda = isinstance(case.same_bits_as, CudaTarget)
    if is_cuda and not isinstance(case.target, CudaTarget):  # it cannot refuse a layout that was drawn for Python
        exam.stimulus = with_named_layouts_only(drawn)
    twin = exam.accept(attempt_allowing_refusal(exam, exam.subject.twin), "This was the `same_bits_as` target.")
    if exam.stimulus.example != drawn.example:  # a layout may change bits, so both get the same
        results = exam.run(AGAIN)
    exam.stimulus = drawn
    if lacking := exam.subject.parameter_gradients - twin.keys():
        exam.notes.append(f"The `same_bits_as` target has no {', '.join(sorted(lacking))} to compare.")
        results = {name: tensor for name, tensor in results.items() if name not in lacking}
    if len(results) == len(twin) and {"out", "out0"} <= {*results, *twin}:  # a lone tensor, and a tuple of one
        twin = dict(zip(results, twin.values(), strict=True))
    for name in {**results, **twin}:
        if name in exam.explained or (Kind.NONDETERMINISTIC, name) in exam.findings:
            continue
        if is_cuda and name in exam.subject.gradients:
            exam.notes.append("A CUDA `same_bits_as` target has no gradients, so only the outputs were compared.")
            continue
        exam.ran.add(Kind.BITWISE)
        one, other = results.get(name), twin.get(name)
        if not same_bits(one, other):
            message = f"{name} differs from `same_bits_as`: {describe_difference(one, other)}"
            exam.report(Kind.BITWISE, message, name, map_difference(name, one, other))
