"""Holds one revision's results against another's, or against its reference. They pass between workers as bytes."""

import io
import math
from dataclasses import replace
from typing import Any

import torch

from kerncheck.checks import signature
from kerncheck.checks.accuracy import Judge
from kerncheck.checks.bits import differing, same_form
from kerncheck.checks.examination import Examination
from kerncheck.checks.verdict import Movement
from kerncheck.execution.naming import Results
from kerncheck.execution.reference import Reference
from kerncheck.oracle.where import map_of

_NEAR_ZERO = 1 / 16  # of a row's RMS, as in the report's histograms


def packed(exam: Examination, results: Results) -> bytes:
    """The first execution's results, with what a reference needs to judge them."""
    stream, first = io.BytesIO(), exam.first
    groups = {"results": dict(results), "unsorted": dict(first.unsorted), "upstream": dict(exam.stimulus.upstream)}
    torch.save({**groups, "narrowed": first.trial.narrowed}, stream)
    return stream.getvalue()


def _unpacked(values: bytes, device: torch.device | str = "cpu") -> Any:
    return torch.load(io.BytesIO(values), map_location=device, weights_only=True)


def objections(exam: Examination, values: bytes) -> dict[str, str]:
    """What `reference` and `validate` have against packed results, by those keys. The target does not run."""
    subject, found = exam.subject, {}
    theirs = _unpacked(values, subject.backend.device)
    stimulus = replace(exam.stimulus, upstream=theirs["upstream"])  # not being the exam's, it is not drawn again
    if subject.reference is not None:
        judge = Judge(exam, Reference(subject.reference, stimulus, theirs["unsorted"], theirs["narrowed"]))
        judge.check(theirs["results"], signature.comparable(exam, theirs["results"], judge.expected))
        if finding := next(iter(exam.findings.values()), None):
            found["reference"] = finding.message
    if subject.validator is not None and (objection := subject.validator.objection(stimulus, theirs["unsorted"])):
        found["validate"] = objection
    return found


def measure(before: bytes, after: bytes) -> dict[str, Movement]:
    """For each result that both have in one form."""
    old, new = (
        {name: each for name, each in _unpacked(values)["results"].items() if each is not None}
        for values in (before, after)
    )
    alike = (name for name in old if name in new and same_form(old[name], new[name]) and old[name].numel())
    return {name: _movement(name, old[name], new[name]) for name in alike}


def _movement(name: str, old: torch.Tensor, new: torch.Tensor) -> Movement:
    moved = differing(old, new)
    count, is_float = int(moved.sum()), old.is_floating_point() or old.is_complex()
    one, other = (
        torch.atleast_1d(each).to(torch.complex128 if old.is_complex() else torch.float64) for each in (old, new)
    )
    distance = (one - other).abs()
    if is_float:  # cancellation leaves a small value with its neighbours' absolute error
        form, size = torch.finfo(old.dtype), torch.maximum(one.abs(), other.abs()).nan_to_num(0, 0, 0)
        largest = size.amax(-1, keepdim=True).clamp(min=form.tiny)
        floor = _NEAR_ZERO * largest * (size / largest).square().mean(-1, keepdim=True).sqrt()
        distance /= torch.maximum(size, floor).clamp(min=form.tiny).log2().floor().exp2() * form.eps
    distance = distance.nan_to_num(torch.inf, torch.inf).masked_fill(one.isnan() & other.isnan(), 0)
    if not count:
        return Movement(old.numel(), 0, 0, 0, is_float, None)
    distance = distance[torch.atleast_1d(moved)]
    usual = float(distance.kthvalue(math.ceil(0.9 * count)).values)
    return Movement(old.numel(), count, usual, float(distance.max()), is_float, map_of(name, moved))
