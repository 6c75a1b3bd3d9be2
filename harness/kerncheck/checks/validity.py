"""Where several answers are right: does every run's pass the case's `validate`?"""

from kerncheck.checks.examination import MOST_SHOWN, Examination
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind


def check_validity(exam: Examination, results: Results) -> None:
    """Judges the first run, the second call, and each run so far that gave another answer than the first."""
    validator = exam.subject.validator
    assert validator is not None
    names = validator.among(results)
    if any(name in exam.explained or (Kind.SIGNATURE, name) in exam.findings for name in names):
        return exam.skip([Kind.ACCURACY], "the results that `validate` reads have another finding")
    runs = [(exam.first, ""), *((each, "\nAn earlier run on the same inputs passed.") for each in exam.other_answers)]
    if exam.second is not None and exam.second[1].results is not None:
        runs.append((exam.second[1], "\nThis was a second call, on the same tensors refilled with other values."))
    for execution, context in runs:
        objection = exam.objection(execution)
        exam.ran.add(Kind.ACCURACY)
        if objection is not None:
            small = {name: each for name in names if (each := execution.unsorted.get(name)) is not None}
            shown = "".join(
                f"\n{name} is {each.tolist()}" for name, each in small.items() if each.numel() <= MOST_SHOWN
            )
            verb = "fail" if names[1:] else "fails"
            return exam.report(
                Kind.ACCURACY, f"{' and '.join(names)} {verb} `validate`: {objection}{shown}{context}", names[0]
            )
    return None
