"""The launch audit: would a case's launches start on every architecture that it names?"""

from collections.abc import Mapping, Sequence
from functools import partial

import torch

from kerncheck.backends.base import Planner
from kerncheck.backends.conditions import Conditions
from kerncheck.case.model import Case, CudaTarget
from kerncheck.case.project import DEFAULT_ARCHS
from kerncheck.checks.examination import Subject
from kerncheck.checks.verdict import AuditVerdict, Finding, LaunchRecord
from kerncheck.compile.audit import AuditRow, audit
from kerncheck.examples.example import Example
from kerncheck.execution.execute import execute
from kerncheck.execution.functions import bind, describe_exception
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind

_MOST_UNPLANNED = 20


def audit_examples(
    subject: Subject, examples: Sequence[Example], executed: Mapping[int, Sequence[LaunchRecord]]
) -> AuditVerdict:
    """Audits the launches in `executed`, and for the other examples those that the target makes on meta tensors."""
    case = subject.case
    # Only a launch written in the case can depend on the architecture, through `sm_count`.
    groups = [(arch,) for arch in case.archs] if uses_sm_count(case) else [case.archs] if case.archs else []
    problems: dict[int, list[str]] = {}
    rows: list[AuditRow] = []
    notes: list[str] = []
    failures: list[str] = []
    for archs in groups:
        launches: dict[int, Sequence[LaunchRecord]] = {}
        for position, example in enumerate(examples):
            if position in executed:
                launches[position] = executed[position]
            elif len(failures) < _MOST_UNPLANNED or len(launches) > len(failures):
                launches[position] = _plan(subject, example, archs[0], failures)
        held = partial(audit, archs=archs, named=case.names_archs, others=(*case.archs, *DEFAULT_ARCHS))
        whole = held(dict.fromkeys(record for records in launches.values() for record in records))
        rows += whole.rows
        notes += whole.unaudited
        if whole.violations:
            for position, records in launches.items():
                problems.setdefault(position, []).extend(found.message for found in held(records).violations)
    findings = {
        position: Finding(Kind.LAUNCH, "\n".join(lines)) for position, lines in sorted(problems.items()) if lines
    }
    return AuditVerdict(findings, tuple(rows), tuple(dict.fromkeys(notes)), failures[0] if failures else None)


def uses_sm_count(case: Case) -> bool:
    """Whether a launch that is written in the case depends on the number of multiprocessors."""
    launches = case.target.launches if isinstance(case.target, CudaTarget) else ()
    sizes = [size for spec in launches for size in (*spec.sizes, spec.when) if size]
    return any("sm_count" in size.names for size in sizes)


def _plan(subject: Subject, example: Example, arch: str, failures: list[str]) -> list[LaunchRecord]:
    case, planner = subject.case, Planner(arch)
    scope = case.scope(example.params)
    if case.rejects is not None and case.rejects.holds(scope):
        return []
    try:
        stimulus = Stimulus(case, example, scope, _meta_inputs(case, example))
    except Exception as error:  # a `from` expression that needs values
        failures.append(describe_exception(error).splitlines()[0])
        return []
    execution = execute(subject.target, stimulus, planner, Conditions())
    if execution.raised and all(layout == "contiguous" for layout in example.layout.values()):
        failures.append(execution.raised.splitlines()[0])
    return [(request.source, request.name, request.geometry) for request in planner.requests]


def _meta_inputs(case: Case, example: Example) -> Results:
    scope = case.scope(example.params)
    inputs: Results = {}
    with torch.device("meta"):
        for name, spec in case.inputs.items():
            if spec.when is not None and not spec.when.holds(scope):
                inputs[name] = None
                continue
            if spec.derived is None:
                shape = [size.integer(scope) for size in spec.shape or ()]
            else:
                wide = {
                    key: value.double() if value is not None and value.is_floating_point() else value
                    for key, value in inputs.items()
                }
                shape = list(torch.as_tensor(bind(spec.derived, case)({**scope, **wide})).shape)
            inputs[name] = torch.empty(shape, dtype=spec.dtype.dtype(scope).as_torch)
    return inputs
