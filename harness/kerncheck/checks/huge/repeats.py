"""Repeats a huge example under other poisons, holding two copies of its tensors at a time.

Nothing else varies, so any difference is a fault. The usual search for its cause runs on the first piece that shows it.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch

from kerncheck.backends.base import Backend
from kerncheck.backends.conditions import LARGE, NAN, ZERO, Conditions
from kerncheck.checks.bits import Spot, describe_difference, differing, first_spot, hint, holds_byte, same_form
from kerncheck.checks.examination import Examination, StoppedError
from kerncheck.checks.stability import Stability
from kerncheck.checks.verdict import Finding
from kerncheck.examples.budget import Huge
from kerncheck.examples.pieces import indexed
from kerncheck.execution.buffers import Buffers
from kerncheck.execution.naming import Results
from kerncheck.execution.stimulus import Stimulus
from kerncheck.execution.targets import Inputs
from kerncheck.kinds import Kind

_PIECES_IN_A_COPY = 64  # to the host, for a digest


def digest_and_free(exam: Examination, results: Results) -> None:
    """Frees the first execution's buffers, and takes the digests before any check changes the inputs."""
    assert exam.huge is not None
    exam.first = replace(exam.first, buffers=None)
    if not exam.subject.backend.is_ruined():
        exam.take_digests(_PIECES_IN_A_COPY * exam.huge.piece)


def check_repeats(exam: Examination, results: Results) -> None:
    promises_bits, huge = exam.subject.promises_bits, exam.huge
    assert huge is not None
    spots: dict[str, Spot] = {}
    for poison in (LARGE, ZERO):
        spots = _spots(exam, results, exam.run(Conditions(poison)), huge) | spots
    exam.ran |= {Kind.UNWRITTEN, Kind.UNINITIALIZED}
    if any(map(promises_bits, results)):
        exam.ran.add(Kind.NONDETERMINISTIC)
    if loose := [name for name in results if not promises_bits(name)]:
        reason = f"in a huge example, {', '.join(loose)} may differ between runs by any amount"
        exam.unchecked[Kind.NONDETERMINISTIC] = reason
        exam.notes.append(f"With `deterministic: false` or `validate`, {reason}: only NaN and poison were looked for.")
    if spots:
        _report(exam, results, spots, huge)
    exam.has_repeated = not exam.has_new(Kind.RACE)


def _report(exam: Examination, results: Results, spots: Mapping[str, Spot], huge: Huge) -> None:
    """Reports why the runs differ at these spots. An output that gets a finding counts as explained throughout."""
    promises_bits, causes = exam.subject.promises_bits, _causes(exam, results, spots)
    has_cause = bool(causes) or exam.has(Kind.OUT_OF_BOUNDS) or exam.has(Kind.RACE)
    for name, spot in spots.items():
        tensor = results[name]
        assert tensor is not None
        place = f"{spot.describe()}.{hint(name, spot.first, tensor.dtype.itemsize, huge)}"
        own = [finding for finding in causes if finding.map is not None and finding.map.tensor == name]
        for finding in own if tensor is exam.first.raw[name] else ():  # or else it is about the whole tensor
            part = indexed(name, spot.piece.index)
            whole = f"\nThe indices are those of {part}. In all of {name} the runs differ in {place}"
            drawn = finding.map and replace(finding.map, tensor=part)
            exam.report(finding.kind, finding.message + (whole if spot.piece.index else ""), finding.output, drawn)
        if not has_cause and promises_bits(name):  # seen once, and never dropped because it does not recur
            exam.report(Kind.NONDETERMINISTIC, f"{name} differs between runs on the same inputs: {place}", name)
        if own or promises_bits(name):
            exam.explain(name, torch.tensor(True))
    for finding in causes:
        exam.findings.setdefault(finding.key, finding)


def _spots(exam: Examination, results: Results, again: Results, huge: Huge) -> dict[str, Spot]:
    spots = {}
    for name in {**results, **again}:
        one, other = results.get(name), again.get(name)
        if not same_form(one, other):
            message = f"{name} differs between runs on the same inputs: {describe_difference(one, other)}"
            exam.report(Kind.NONDETERMINISTIC, message, name)
        elif one is not None and other is not None:
            marks = differing if exam.subject.promises_bits(name) else _poisoned
            if (spot := first_spot(one, other, huge.piece, marks)) is not None:
                spots[name] = spot
    return spots


def _poisoned(first: torch.Tensor, second: torch.Tensor) -> torch.Tensor:
    """`first` is from under the poison that is NaN."""
    return differing(first, second) & (holds_byte(first, NAN.output) | first.float().isnan())


def _causes(exam: Examination, first: Results, spots: Mapping[str, Spot]) -> list[Finding]:
    """The findings about a target that runs in full, but gives only the pieces that have the spots."""

    whole = {name for name in spots if first[name] is not exam.first.raw[name]}  # its bytes are not its values

    def narrowed(results: Results) -> Results:
        return {
            name: tensor[spot.piece.index]
            if tensor is not None and tensor.shape == spot.shape and name not in whole
            else tensor
            for name, spot in spots.items()
            for tensor in [results.get(name)]
        }

    def target(stimulus: Stimulus, inputs: Inputs, buffers: Buffers, backend: Backend) -> Results:
        results = exam.subject.target(stimulus, inputs, buffers, backend)
        buffers.returned = {}  # so that the pieces are copied, and the rest is freed
        return narrowed(results)

    subject = replace(exam.subject, target=target)  # type: ignore[arg-type]
    near = Examination(subject, exam.stimulus, dict(exam.findings))
    try:
        Stability(
            near, replace(exam.first, results=narrowed(first), raw=narrowed(exam.first.raw)), None, guard_pages=False
        ).check()
    except StoppedError:
        exam.findings |= near.findings
        raise
    return [finding for key, finding in near.findings.items() if key not in exam.findings]
