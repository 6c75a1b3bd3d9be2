"""What changed in the cases that both runs have: their accuracy, their bits, their kernels and their findings."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from kerncheck.kinds import Kind
from kerncheck.results.diff.bits import changed_bits, describe_bits
from kerncheck.results.diff.losses import acceptance
from kerncheck.results.diff.model import Change, DiffEntry, Moved
from kerncheck.results.diff.pairing import ExamplePair
from kerncheck.results.json_file import ResultsSource
from kerncheck.results.model import CaseResult, StoredFinding, StoredKernel
from kerncheck.results.summary import counted, describe_kind, finding_text, known_text

_FEWEST_EXAMPLES = 3
_LEAST_FACTOR = 1.25
_STANDARD_ERRORS = 4.0
_FEW = 5  # a few examples can agree by chance, so the spread of n counts as at least min(1, √(5/n)) doublings
_MOST_DOUBLINGS = 10.0  # the most that one example weighs, as when it had no error at all

_UNSTEADY = (Kind.RACE, Kind.NONDETERMINISTIC)
# An example that fails in one of these ways holds whatever lay in memory.
_STRAY = (Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.OUT_OF_BOUNDS)

Output = tuple[str, str]  # a case's label, and the output's name

_RESOURCES = {
    "registers": "registers {0.registers} → {1.registers} (limit {1.register_limit})",
    "spilled": "spilled bytes {0.spilled:,} → {1.spilled:,}",
    "shared": "shared bytes {0.shared:,} → {1.shared:,}",
}


@dataclass(frozen=True)
class SharedCase:
    """A case that both runs have. In the frames below, `case_index` is its place in a list of these."""

    label: str
    base: CaseResult
    head: CaseResult
    allowed_by: str | None  # the pattern of `--allow-bits` that matches it


def compare_accuracy(cases: Sequence[SharedCase], outputs: pd.DataFrame) -> Iterator[DiffEntry]:
    """The outputs whose RMS error clearly changed. `outputs` is from `match_outputs`, for examples with equal inputs.

    Any change of rounding moves each example's error up or down, in a small tensor by a large factor. So a change
    counts only if the examples agree on it: the mean of their logarithmic ratios must stand clear of its standard
    error. Examples with equal bits say nothing about the target, and are left out.
    """
    rows = outputs.dropna(subset="rms_error_base")
    old, new = rows.rms_error_base, rows.rms_error_head
    is_moved = rows.digest_base.fillna("") != rows.digest_head.fillna("")
    is_moved &= old.between(0, math.inf, inclusive="left") & new.between(0, math.inf, inclusive="left")
    with np.errstate(all="ignore"):  # the doublings are infinite where only one side is exact
        rows = rows.assign(doublings=(new.map(np.log2) - old.map(np.log2)).mask(old == new, 0).where(is_moved))
    rows["step"] = rows.doublings.clip(-_MOST_DOUBLINGS, _MOST_DOUBLINGS)
    groups = rows.groupby(["case_index", "output"], sort=False)
    steps = groups.step.agg(n="count", drift="mean", spread="std").query(f"n >= {_FEWEST_EXAMPLES}")
    standard_error = steps.spread.clip(lower=(_FEW / steps.n).clip(upper=1) ** 0.5) / steps.n**0.5
    is_clear = steps.drift.abs() >= (_STANDARD_ERRORS * standard_error).clip(lower=math.log2(_LEAST_FACTOR))
    key: Any
    for key, drift in steps.drift[is_clear].items():
        moved = groups.get_group(key).dropna(subset="step").sort_values("step", ascending=drift < 0, kind="stable")
        examples = tuple(map("{:.2g} → {:.2g} in {}".format, moved.rms_error_base, moved.rms_error_head, moved.pair))
        change = Change.WORSE if drift > 0 else Change.BETTER
        yield DiffEntry(change, cases[key[0]].label, key[1], _describe_accuracy(moved), examples)


def _describe_accuracy(moved: pd.DataFrame) -> str:
    sentences = []
    if len(finite := moved.doublings[(moved.rms_error_base > 0) & (moved.rms_error_head > 0)]):
        factor, way = 2 ** min(abs(finite.mean()), 1000), "larger" if finite.mean() > 0 else "smaller"
        sentences.append(
            f"The RMS error is {factor:{',.1f' if factor < 1e6 else '.1e'}} times {way}, "
            f"as the geometric mean over {counted(len(finite), 'example')} whose bits changed."
        )
    for side, doublings in (("base", math.inf), ("head", -math.inf)):
        if exact := (moved.doublings == doublings).sum():
            sentences.append(f"Only {side} is exact in {counted(exact, 'example')}.")
    return " ".join(sentences)


def compare_bits(
    cases: Sequence[SharedCase], outputs: pd.DataFrame, worse: Collection[Output], moves: Mapping[Output, Moved] | None
) -> Iterator[DiffEntry]:
    """The outputs whose bits changed, and as UNCOMPARED those that may differ between two runs of the same code.

    `worse` are those whose accuracy clearly fell. `moves` is None where the values are out of reach.
    """
    rows = outputs.dropna(subset="digest_base")
    rows = rows.assign(differs=rows.digest_head.notna() & (rows.digest_base != rows.digest_head))
    groups = rows.groupby(["case_index", "output"], sort=False)
    for (index, output), compared, differing in groups.agg({"digest_head": "count", "differs": "sum"}).itertuples():
        case = cases[index]
        before, now = _kinds(case.base, output), _kinds(case.head, output)
        reasons = [f"it has a {kind} finding" for kind in _UNSTEADY if kind in before | now]
        if output in (*case.base.nondeterministic, *case.head.nondeterministic):
            reasons = ["it is declared `deterministic: false`"]
        if reasons:
            yield DiffEntry(Change.UNCOMPARED, case.label, output, f"Its bits were not compared: {reasons[0]}.")
        if reasons or not differing:
            continue
        group = groups.get_group((index, output))
        was_wrong = (group.outcome_base == "failed") & bool(before)
        is_repaired = was_wrong & ~((group.outcome_head == "failed") & bool(now))
        is_stray = was_wrong & bool(before.intersection(_STRAY) and now.intersection(_STRAY))
        if changed := list(group.pair[group.differs & ~is_repaired & ~is_stray]):
            key = case.label, output
            bits = changed_bits(changed, output, key in worse, (moves or {}).get(key))
            accepting = acceptance(case.head, case.allowed_by)
            detail = describe_bits(bits, output, compared, accepting, has_values=moves is not None)
            change = Change.BITS if case.allowed_by is None else Change.ALLOWED
            yield DiffEntry(change, case.label, output, detail, tuple(map(str, changed)), bits, head=case.head)
        if repaired := tuple(map(str, group.pair[group.differs & is_repaired])):
            detail = f"The bits changed in {counted(len(repaired), 'example')} that base got wrong and head does not."
            yield DiffEntry(Change.ALLOWED, case.label, output, detail, repaired)


def _kinds(case: CaseResult, output: str) -> set[Kind]:
    return {finding.kind for finding in (*case.findings, *case.known) if finding.output in (None, output)}


def compare_kernels(cases: Sequence[SharedCase], pairs: pd.DataFrame) -> Iterator[DiffEntry]:
    """Changed compilers and resources, and kernels that only one side has. `pairs` is from `match_kernels`."""
    compilers = pairs[["case_index", "compiler_base", "compiler_head"]].drop_duplicates()
    for _, index, before, now in compilers[compilers.compiler_base != compilers.compiler_head].itertuples():
        yield DiffEntry(Change.RESOURCES, cases[index].label, "compiler", f"{before} → {now}")
    differs = pd.DataFrame({name: pairs[f"{name}_base"] != pairs[f"{name}_head"] for name in _RESOURCES})
    key: Any
    for key, rows in pairs[differs.any(axis="columns")].groupby(["case_index", "name"], sort=False):
        lines = "\n".join(map(_describe_resources, rows.record_base, rows.record_head))
        yield DiffEntry(Change.RESOURCES, cases[key[0]].label, key[1], lines)
    for case in cases:
        for side, own, other in (("base", case.base, case.head), ("head", case.head, case.base)):
            shared = {kernel.name for kernel in other.kernels}
            if names := dict.fromkeys(kernel.name for kernel in own.kernels if kernel.name not in shared):
                yield DiffEntry(Change.RESOURCES, case.label, f"kernels that only {side} launches", "\n".join(names))


def _describe_resources(old: StoredKernel, new: StoredKernel) -> str:
    changes = (text.format(old, new) for name, text in _RESOURCES.items() if getattr(old, name) != getattr(new, name))
    return f"{new.arch}: {', '.join(changes)}"


def compare_findings(
    label: str,
    base: CaseResult | None,
    head: CaseResult,
    pairs: Sequence[ExamplePair],
    source: ResultsSource,
    allowed_by: str | None,
) -> Iterator[DiffEntry]:
    """The findings that are new, fixed or remaining. `source` is where head was read, for the reproducers."""
    groups = (base.findings if base else (), base.known if base else (), head.findings, head.known)
    unplaced = {finding.kind for group in groups for finding in group if finding.buffer is None}
    before, accepted_before, now, accepted = (_by_kind(group, unplaced) for group in groups)
    for kind, finding in now.items():
        text = finding_text(
            source.folder, finding if source.reproducer(finding) else finding.model_copy(update={"reproducer": None})
        )
        if finding.against_baseline and allowed_by is not None:
            yield DiffEntry(Change.ALLOWED, label, kind, f"{finding.message}\n--allow-bits {allowed_by} accepts that.")
            continue
        if kind in before:
            yield DiffEntry(Change.REMAINING, label, kind, text)
            continue
        if kind in accepted_before and kind not in accepted:
            text += "\nBase accepted it as known."
        elif base and not (finding.against_baseline or _looked_for(finding, head, base, [pair.head for pair in pairs])):
            text += "\nIt may be older than this change: base did not run this check on this example."
        yield DiffEntry(Change.NEW, label, kind, text, head=head, finding=finding)
    if base is None:
        return
    for kind, finding in (accepted_before | before).items():
        if kind in now or (kind in accepted and kind not in before):
            continue
        if kind in accepted:
            yield DiffEntry(
                Change.REMAINING, label, kind, f"Head accepts it as known: {known_text(head, accepted[kind])}"
            )
        elif _looked_for(finding, base, head, [pair.base for pair in pairs]):
            yield DiffEntry(Change.FIXED, label, kind, finding.message)
        else:
            detail = "Base has this finding. Head did not run this check on its example, so it may not be fixed."
            yield DiffEntry(Change.UNCOMPARED, label, kind, detail)
    for kind, finding in accepted.items():
        if kind not in accepted_before and kind not in before:
            yield DiffEntry(
                Change.REMAINING, label, kind, f"New in head, which accepts it as known: {known_text(head, finding)}"
            )


def _by_kind(findings: Sequence[StoredFinding], unplaced: Collection[Kind]) -> dict[str, StoredFinding]:
    """The findings by their titles. A title names the buffer, unless some finding of that kind has none."""
    return {
        describe_kind(finding) + ("" if finding.kind in unplaced else f" from {finding.buffer}"): finding
        for finding in findings
    }


def _looked_for(finding: StoredFinding, own: CaseResult, other: CaseResult, shared: Sequence[object]) -> bool:
    """Whether `other` ran the finding's check on the example that showed it. `shared`: those of `own` that it ran."""
    status = other.statuses.get(finding.kind)
    if other.status not in ("passed", "failed") or (status is not None and not status.ran):
        return False
    if finding.first_example is None:  # the launch audit
        return {kernel.arch for kernel in own.kernels} <= {kernel.arch for kernel in other.kernels}
    return not 1 <= finding.first_example <= len(own.runs) or own.runs[finding.first_example - 1] in shared
