"""Which findings a case accepts."""

from itertools import chain

from kerncheck.case.model import Case, Known
from kerncheck.checks.verdict import Finding
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind


def accepted_by(case: Case, finding: Finding, example: Example, backend: str) -> Known | None:
    """The `known` entry that covers a finding on this example."""
    if finding.assumes is not None:  # it has many symptoms, so an entry for its layout covers every kind
        name, layout = finding.assumes, example.layout.get(finding.assumes)
        by_layout = (each for each in case.known if each.output == name and layout in each.layout)
        by_kind = (each for each in case.known if each.output in (None, name) and each.kind == finding.kind)
        return next((each for each in chain(by_kind, by_layout) if meets(case, each, example, backend)), None)
    entries = applying(case, finding.kind, example, backend)
    return next((known for known in entries if known.output is None or _is_about(finding, known.output)), None)


def applying(case: Case, kind: Kind, example: Example, backend: str) -> list[Known]:
    """The entries of one kind whose conditions this example meets."""
    return [known for known in case.known if known.kind == kind and meets(case, known, example, backend)]


def meets(case: Case, known: Known, example: Example, backend: str) -> bool:
    return (
        known.holds_on(backend)
        and (not known.layout or any(each in known.layout for each in example.layout.values()))
        and (not known.values or any(each.is_among(known.values) for each in example.values.values()))
        and (known.when is None or known.when.holds(case.scope(example.params)))
    )


def _is_about(finding: Finding, output: str) -> bool:
    """A crash or a race is about every output, and a stray access about the buffer that it strayed from."""
    if finding.output is None and finding.kind == Kind.OUT_OF_BOUNDS:
        return finding.buffer == output
    return finding.output in (None, output)
