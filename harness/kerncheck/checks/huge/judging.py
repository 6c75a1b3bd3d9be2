"""Judges a huge example's values in a few slices of its rows, and keeps account of what was not judged."""

import math
import random
from dataclasses import replace
from functools import reduce
from itertools import pairwise
from operator import add

import torch

from kerncheck.backends.conditions import AGAIN
from kerncheck.checks.accuracy import Judge
from kerncheck.checks.bits import boundaries, hint, same_form
from kerncheck.checks.examination import Examination
from kerncheck.checks.huge.rows import Mask, Prober, Rows, masks, row_params
from kerncheck.checks.verdict import Finding, Verdict
from kerncheck.errors import CaseError
from kerncheck.examples.budget import Huge
from kerncheck.examples.pieces import indexed, pieces
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind

_RANDOM_SLICES = 4
_LARGEST_SLICE = 64  # in pieces, with the tensors that are not cut
_TALL = 16  # in pieces
_NOT_ROWWISE = "the reference does not give it from some rows alone"


def check_slices(exam: Examination, results: Results) -> None:
    assert exam.huge is not None
    judge = exam.sliced_judge = SlicedJudge(exam, exam.huge)
    if exam.subject.reference is not None:
        judge.check(results)
    exam.notes.append(
        "Huge examples run under three poisons, but with no guard pages, delays, refill or `batch` check."
    )
    exam.notes += ["`validate` is not run on huge examples."] if exam.subject.validator else []
    exam.notes += [f"With {exam.stimulus.example.describe_params()}, {clause}." for clause in judge.account()]


class SlicedJudge:
    def __init__(self, exam: Examination, huge: Huge) -> None:
        self._exam, self._prober, self._huge = exam, Prober(exam), huge
        self._figures: dict[str, list[Verdict]] = {}  # for each result that is judged, those of each slice
        self._is_conclusive = True
        self._accounts: dict[str, str] = {}  # for each result, what was done with it

    def check(self, results: Results) -> None:
        exam, case = self._exam, self._exam.stimulus.case
        names = [name for name, each in results.items() if each is not None and name not in case.given]
        spoiled = [name for name in names if name in exam.explained or exam.has(Kind.SIGNATURE)]
        self._skip(names, _NOT_ROWWISE)
        self._skip(spoiled, "it has another finding")
        if wanted := set(names) - set(spoiled):
            for param in row_params(case, exam.stimulus.example.params):
                try:
                    rows = Rows.along(param, exam.stimulus, results)
                    if rows is not None and self._check_along(rows, wanted):
                        break
                except CaseError as error:  # such as a `let` that has no value for so few rows
                    self._prober.failure = error.cause.partition("\n")[0]
                    self._skip(list(wanted), _NOT_ROWWISE)
        if self._figures:
            exam.ran |= {Kind.ACCURACY, Kind.NONFINITE, Kind.SIGNATURE}
        elif self._prober.failure:
            self._skip(list(wanted), f"the reference cannot run on some rows alone ({self._prober.failure})")
        exam.skip((Kind.ACCURACY, Kind.NONFINITE), "no result of a huge example could be judged")

    def account(self) -> list[str]:
        """Clauses that say how far each result was judged."""
        grouped: dict[str, list[str]] = {}
        for name, text in self._accounts.items():
            grouped.setdefault(text, []).append(name)
        return [f"the accuracy of {', '.join(names)} was {text}" for text, names in grouped.items()]

    def added_to(self, verdict: Verdict) -> Verdict:
        """Errors are those of the worst slice."""
        figures = self._figures.items()
        rms = {name: [each.rms_error[name] for each in slices if name in each.rms_error] for name, slices in figures}
        ulps = {name: [each.ulps[name] for each in slices if name in each.ulps] for name, slices in figures}
        return replace(
            verdict,
            outcome="inconclusive" if verdict.outcome == "passed" and not self._is_conclusive else verdict.outcome,
            rules_out_zeros={name: any(each.rules_out_zeros[name] for each in slices) for name, slices in figures},
            error_ratio={name: max(each.error_ratio[name] for each in slices) for name, slices in figures},
            rms_error={name: max(errors) for name, errors in rms.items() if errors},
            ulps={name: reduce(add, counts) for name, counts in ulps.items() if counts},
        )

    def _check_along(self, rows: Rows, wanted: set[str]) -> bool:
        """Returns whether the reference allows any result to be judged along this param."""
        if (slices := self._slices(rows)) is None:
            return False
        sample = rows.cut(range(max(2 * rows.unit, *map(len, slices))))
        names = wanted & (self._prober.separable(sample, None) or set())
        sums: dict[Mask | None, set[str]] = {None: set()}
        if wanted - rows.result_axes.keys():
            sums |= {mask: wanted & (self._prober.separable(sample, mask) or set()) for mask in masks(rows)}
        covered = f"{sum(map(len, slices)):,} of {rows.count:,}"
        self._accounts |= dict.fromkeys(names, f"judged in {len(slices)} slices along `{rows.param}`, {covered} in all")
        pending = set(names)
        for kept in slices:
            pending = self._judge(rows, kept, pending, None)
        mask = max(sums, key=lambda each: len(sums[each]))
        if mask is not None:
            self._check_sums(rows, range(rows.count - sample.count, rows.count), sums[mask], mask)
        return bool(names) or mask is not None

    def _check_sums(self, rows: Rows, kept: range, names: set[str], mask: Mask) -> None:
        """Runs again with the other rows adding zeros, which is exact, so the sums are those of the last rows alone."""
        unbounded = [name for name in names if not self._is_finite(rows.results[name])]
        self._skip(unbounded, "it is a sum over rows, and is not finite")
        names = names - set(unbounded)
        if not names:
            return
        how = f"with {mask} zero before row {kept.start:,}"
        self._accounts |= dict.fromkeys(names, f"judged only {how}")
        rows.clear_outside(kept, mask)
        again = self._exam.run(AGAIN, context=f"This was a run {how}.")
        if all(same_form(each, again.get(name)) for name, each in rows.results.items()):
            self._judge(replace(rows, results=again), kept, names, mask)
        else:
            self._skip(list(names), f"the results have other shapes {how}")

    def _judge(self, rows: Rows, kept: range, names: set[str], mask: Mask | None) -> set[str]:
        """Returns the names that are left for later slices."""
        exam, part = self._exam, rows.cut(kept)
        near = Examination(exam.subject, exam.stimulus)
        try:
            judge = Judge(near, self._prober.reference(part)) if names else None
        except CaseError:
            judge = None
        ordered = [name for name, got in part.results.items() if name in names and got is not None]
        fitting = [name for name in ordered if judge is not None and judge.covers(name, part.results[name])]
        self._skip([name for name in ordered if name not in fitting], _NOT_ROWWISE)
        if judge is None:
            return set()
        judge.check(part.results, fitting)
        wrong = {finding.output for finding in near.findings.values() if finding.output is not None}
        doubted = wrong - self._confirmed(rows, kept, wrong, mask) if wrong else set()
        self._skip(list(doubted), _NOT_ROWWISE)
        judge.measure(part.results, fitting)
        for name in [name for name in judge.ratios if name not in doubted]:
            self._figures.setdefault(name, []).append(judge.added_to(Verdict("passed")))
        self._is_conclusive &= judge.conclusive
        exam.notes += near.notes
        for finding in near.findings.values():
            if finding.output not in doubted:
                self._report(finding, rows, kept, mask)
        return set(fitting) - wrong

    def _confirmed(self, rows: Rows, kept: range, names: set[str], mask: Mask | None) -> set[str]:
        """Before the target is blamed, the reference is tried on these very rows and on many more."""
        wider = range(max(0, kept.start - rows.unit), max(kept.stop, 2 * rows.unit))
        names = names & (self._prober.separable(rows.cut(wider), mask) or set())
        tall = self._prober.tall(rows, _TALL * self._huge.piece) if names else None
        separable = None if tall is None else self._prober.separable(tall, mask)
        return names if separable is None else names & separable

    def _report(self, finding: Finding, rows: Rows, kept: range, mask: Mask | None) -> None:
        name, drawn = finding.output or "", finding.map
        result = rows.results[name]
        assert result is not None
        if mask is None:
            part = indexed(name, rows.index(result, rows.result_axes[name], kept))
            where = f"The indices are those of {part}, the first wrong slice of those that were judged."
            drawn = drawn and replace(drawn, tensor=part)
        else:
            where = f"This was a run with {mask} zero before row {kept.start:,}."
        end = kept.start + rows.unit  # of the row in which a boundary may lie
        hints = (
            hint(each, end * (tensor.numel() // rows.count) - 1, tensor.dtype.itemsize, self._huge)
            for each, tensor, axis in rows.tensors()
            if math.prod(tensor.shape[:axis]) == 1
        )
        self._exam.report(finding.kind, f"{finding.message}\n{where}{next(filter(None, hints), '')}", name, drawn)

    def _slices(self, rows: Rows) -> list[range] | None:
        """In order: the first, the last, one on each side of each boundary, and a few others. None if too large."""
        count, unit, huge = rows.count, rows.unit, self._huge
        row = max(1, sum(tensor.numel() for _, tensor, _ in rows.tensors()) // count)
        length = min(count, max(2, huge.piece // (row * unit)) * unit)
        sample = rows.cut(range(length))
        tensors = [*sample.stimulus.inputs.values(), *sample.results.values()]
        if sum(each.numel() for each in tensors if each is not None) > _LARGEST_SLICE * huge.piece:
            return None
        marks = {
            element // math.prod(tensor.shape[axis + 1 :]) % tensor.shape[axis] * count // tensor.shape[axis]
            for _, tensor, axis in rows.tensors()
            for element in boundaries(tensor.dtype.itemsize, huge)
            if element < tensor.numel()
        }
        rng = random.Random(rows.stimulus.example.seed)
        starts = [0, count - length, *(rng.randrange(count - length + 1) for _ in range(_RANDOM_SLICES))]
        starts += [mark + side for mark in marks for side in (-length, 0)]
        spans = [range(max(0, start), min(count, start + length)) for start in (each // unit * unit for each in starts)]
        edges = sorted({edge for span in spans for edge in (span.start, span.stop)})
        return [range(*ends) for ends in pairwise(edges) if any(ends[0] in span for span in spans)]

    def _is_finite(self, tensor: torch.Tensor | None) -> bool:
        assert tensor is not None
        flags = [tensor[each.index].double().isfinite().all() for each in pieces(tensor.shape, self._huge.piece)]
        return bool(torch.stack(flags).all())

    def _skip(self, names: list[str], reason: str) -> None:
        self._accounts |= dict.fromkeys(names, f"not judged: {reason}")
        self._figures = {name: slices for name, slices in self._figures.items() if name not in names}
