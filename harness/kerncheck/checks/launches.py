"""The launch audit: would a case's launches start on every architecture that it names?"""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import torch

from kerncheck.backends.base import Planner
from kerncheck.backends.conditions import Conditions
from kerncheck.case.model import Case, CudaTarget
from kerncheck.case.project import DEFAULT_ARCHS
from kerncheck.checks.examination import Subject
from kerncheck.checks.verdict import AuditVerdict, Finding, LaunchRecord
from kerncheck.compile.audit import AuditRow, audit
from kerncheck.compile.clusters import has_clusters
from kerncheck.compile.output import OtherArchError, UnknownArchError
from kerncheck.errors import CompileError, KerncheckError
from kerncheck.examples.example import Example
from kerncheck.examples.packing import as_complex, held_shape
from kerncheck.execution.execute import execute
from kerncheck.execution.functions import bind, describe_exception
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.kinds import Kind

_MOST_UNPLANNED = 20


class _Plan(NamedTuple):
    launches: Sequence[LaunchRecord] = ()
    refusals: Sequence[str] = ()  # of the runtime's, which a launcher did not get round


def audit_examples(
    subject: Subject, examples: Sequence[Example], executed: Mapping[int, Sequence[LaunchRecord]]
) -> AuditVerdict:
    """Audits the launches in `executed`, and for the other examples those that the target makes on meta tensors."""
    case = subject.case
    if case.call:
        return _audit_launcher(subject, examples, executed)
    groups = [(arch,) for arch in case.archs] if uses_sm_count(case) else [case.archs] if case.archs else []
    problems: dict[int, list[str]] = {}
    rows: list[AuditRow] = []
    notes: list[str] = []
    failures: list[str] = []
    planned = [each for archs in groups for each in _launches_on(archs, subject, examples, executed, failures)]
    for archs, launches in planned:
        held = partial(audit, archs=archs, named=case.names_archs, others=(*case.archs, *DEFAULT_ARCHS))
        whole = held(dict.fromkeys(record for records in launches.values() for record in records))
        rows += whole.rows
        notes += whole.unaudited
        if whole.violations:
            for position, records in launches.items():
                problems.setdefault(position, []).extend(found.message for found in held(records).violations)
    return _verdict(problems, rows, notes, failures)


def _launches_on(
    archs: Sequence[str],
    subject: Subject,
    examples: Sequence[Example],
    executed: Mapping[int, Sequence[LaunchRecord]],
    failures: list[str],
) -> list[tuple[Sequence[str], dict[int, Sequence[LaunchRecord]]]]:
    """Each example's launches on `archs`. A launcher that asks for clusters splits them into those with and without."""
    launches: dict[int, Sequence[LaunchRecord]] = {}
    may_differ = []
    for position, example in enumerate(examples):
        if position in executed:
            launches[position] = executed[position]
            if any(geometry.cluster for _, _, geometry in executed[position]):
                may_differ.append(position)
        elif len(failures) < _MOST_UNPLANNED or len(launches) > len(failures):
            planner = Planner(archs[0])
            launches[position] = _plan(subject, example, planner, failures).launches
            if planner.was_asked_for_clusters:
                may_differ.append(position)
    split: list[tuple[Sequence[str], dict[int, Sequence[LaunchRecord]]]] = []
    for answer in dict.fromkeys(map(has_clusters, archs)):
        alike = [arch for arch in archs if has_clusters(arch) == answer]
        own = dict(launches)
        for position in (each for each in may_differ if each in executed or alike[0] != archs[0]):
            planner, raised = Planner(alike[0]), list[str]()
            plan = _plan(subject, examples[position], planner, raised)
            if planner.was_asked_for_clusters and not raised:
                own[position] = plan.launches
        split.append((alike, own))
    return split if any(own != launches for _, own in split) else [(archs, launches)]


def _audit_launcher(
    subject: Subject, examples: Sequence[Example], executed: Mapping[int, Sequence[LaunchRecord]]
) -> AuditVerdict:
    """Runs the host code as each architecture, with no kernel, since it may choose other launches there."""
    case = subject.case
    plans: dict[str, dict[int, _Plan]] = {}
    failures: list[str] = []
    unbuilt: list[KerncheckError] = []
    for arch in (*case.archs, *DEFAULT_ARCHS) if case.archs else ():
        if arch not in plans and (arch in case.archs or not plans):
            try:
                plans[arch] = _plan_launcher(subject, examples, executed, _lasting_planner(arch), failures)
            except (CompileError, OtherArchError, UnknownArchError) as error:
                unbuilt.append(error)
    if unbuilt and not plans:
        raise unbuilt[0]
    problems: dict[int, list[str]] = {}
    rows: list[AuditRow] = []
    notes: list[str] = []
    for arch in case.archs:
        # Where it does not build, another architecture's launches let the audit say so, or excuse that.
        own = plans.get(arch) or {at: _Plan(plan.launches) for at, plan in next(iter(plans.values())).items()}
        held = partial(audit, archs=[arch], named=case.names_archs, others=(*case.archs, *DEFAULT_ARCHS))
        whole = held(dict.fromkeys(record for plan in own.values() for record in plan.launches))
        rows += whole.rows
        notes += whole.unaudited
        for position, plan in own.items():
            found = [each.message for each in held(plan.launches).violations] if whole.violations else []
            problems.setdefault(position, []).extend([*found, *(f"As {arch}: {each}" for each in plan.refusals)])
    return _verdict(problems, rows, notes, failures)


def _plan_launcher(
    subject: Subject,
    examples: Sequence[Example],
    executed: Mapping[int, Sequence[LaunchRecord]],
    planner: Planner,
    failures: list[str],
) -> dict[int, _Plan]:
    plans = {}
    for position, example in enumerate(examples):
        own: list[str] = []
        plans[position] = _plan(subject, example, planner, own)
        if own and executed.get(position) and not planner.was_asked:
            plans[position] = _Plan(executed[position])
        else:
            failures += own
    return plans


@cache
def _lasting_planner(arch: str) -> Planner:
    """A launcher's statics last, so it may ask about the device only once."""
    return Planner(arch)


def _verdict(
    problems: Mapping[int, list[str]], rows: list[AuditRow], notes: list[str], failures: list[str]
) -> AuditVerdict:
    findings = {
        position: Finding(Kind.LAUNCH, "\n".join(lines)) for position, lines in sorted(problems.items()) if lines
    }
    return AuditVerdict(findings, tuple(rows), tuple(dict.fromkeys(notes)), failures[0] if failures else None)


def uses_sm_count(case: Case) -> bool:
    """Whether a launch that is written in the case depends on the number of multiprocessors."""
    launches = case.target.launches if isinstance(case.target, CudaTarget) else ()
    sizes = [size for spec in launches for size in (*spec.sizes, spec.when) if size]
    return any("sm_count" in each.names for each in (*sizes, case.call) if each)


def _plan(subject: Subject, example: Example, planner: Planner, failures: list[str]) -> _Plan:
    case, planner.requests = subject.case, []
    scope = case.scope(example.params)
    if case.rejects is not None and case.rejects.holds(scope):
        return _Plan()
    try:
        stimulus = Stimulus(case, example, scope, _meta_inputs(case, example))
    except Exception as error:  # a `from` expression that needs values
        failures.append(describe_exception(error).splitlines()[0])
        return _Plan()
    execution = execute(subject.target, stimulus, planner, Conditions())
    if execution.raised and all(layout == "contiguous" for layout in example.layout.values()):
        failures.append(execution.raised.splitlines()[0])
    refusals = [each.message for each in execution.trial.observations if each.kind == Kind.LAUNCH]
    return _Plan([(request.source, request.name, request.geometry) for request in planner.requests], refusals)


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
                for key, value in wide.items():
                    if value is not None and case.inputs[key].dtype.dtype(scope).is_complex:
                        wide[key] = as_complex(value)
                shape = list(torch.as_tensor(bind(spec.derived, case)({**scope, **wide})).shape)
            dtype = spec.dtype.dtype(scope)
            inputs[name] = torch.empty(held_shape(shape, dtype), dtype=dtype.held_as.as_torch)
    return inputs
