"""What changed in one case: its accuracy, its bits, its kernels' resources and its findings.

Any change of rounding moves each example's error up or down, in a small tensor by a large factor. So a change counts
only if the examples agree on it: the mean of their logarithmic ratios must stand clear of its standard error.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence

from kerncheck.kinds import Kind
from kerncheck.results.diff.losses import acceptance
from kerncheck.results.diff.model import Change, DiffEntry
from kerncheck.results.diff.pairing import ExamplePair
from kerncheck.results.model import CaseResult, StoredFinding, StoredKernel
from kerncheck.results.source import ResultsSource
from kerncheck.results.summary import counted, describe_kind, finding_text, known_text

_FEWEST_EXAMPLES = 3
_LEAST_FACTOR = 1.25
_STANDARD_ERRORS = 4.0
_FEW = 5  # so few examples can agree by chance: their spread counts as at least a doubling, and that of more as less
_MOST_DOUBLINGS = 10.0  # the most that one example weighs, as when it had no error at all

_UNSTEADY = (Kind.RACE, Kind.NONDETERMINISTIC)
# An example that fails in one of these ways holds whatever lay in memory.
_STRAY = (Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.OUT_OF_BOUNDS)

KernelPair = tuple[StoredKernel, StoredKernel]


def compare_accuracy(label: str, pairs: Sequence[ExamplePair]) -> Iterator[DiffEntry]:
    """`pairs` have equal inputs. Examples with equal bits say nothing about the target, and are left out."""
    for output in dict.fromkeys(name for pair in pairs for name in pair.base.rms_error):
        moved = [
            (_doublings(old, new), pair)
            for pair in pairs
            if 0 <= (old := pair.base.rms_error.get(output, math.nan)) < math.inf
            and 0 <= (new := pair.head.rms_error.get(output, math.nan)) < math.inf
            and pair.base.outputs.get(output) != pair.head.outputs.get(output)
        ]
        if len(moved) < _FEWEST_EXAMPLES:
            continue
        steps = [step for step, _ in moved]
        mean = statistics.fmean(steps)
        least_spread = min(1.0, math.sqrt(_FEW / len(steps)))
        standard_error = max(statistics.stdev(steps), least_spread) / math.sqrt(len(steps))
        if abs(mean) < max(math.log2(_LEAST_FACTOR), _STANDARD_ERRORS * standard_error):
            continue
        detail = _in_words([(pair.base.rms_error[output], pair.head.rms_error[output]) for _, pair in moved])
        examples = tuple(
            f"{pair.base.rms_error[output]:.2g} → {pair.head.rms_error[output]:.2g} in {pair}"
            for _, pair in sorted(moved, key=lambda each: -each[0] * mean)
        )
        yield DiffEntry(Change.WORSE if mean > 0 else Change.BETTER, label, output, detail, examples)


def _in_words(errors: Sequence[tuple[float, float]]) -> str:
    sentences = []
    if ratios := [math.log2(new) - math.log2(old) for old, new in errors if old and new]:
        mean = statistics.fmean(ratios)
        factor, way = 2 ** min(abs(mean), 1000), "larger" if mean > 0 else "smaller"
        sentences.append(
            f"The RMS error is {factor:{',.1f' if factor < 1e6 else '.1e'}} times {way}, "
            f"as the geometric mean over {counted(len(ratios), 'example')} whose bits changed."
        )
    if was_exact := sum(old == 0 < new for old, new in errors):
        sentences.append(f"Only base is exact in {counted(was_exact, 'example')}.")
    if is_exact := sum(new == 0 < old for old, new in errors):
        sentences.append(f"Only head is exact in {counted(is_exact, 'example')}.")
    return " ".join(sentences)


def _doublings(old: float, new: float) -> float:
    if old == 0 or new == 0:
        return _MOST_DOUBLINGS * ((new > old) - (new < old))
    return max(-_MOST_DOUBLINGS, min(math.log2(new) - math.log2(old), _MOST_DOUBLINGS))


def unpromised_outputs(base: CaseResult, head: CaseResult, pairs: Sequence[ExamplePair]) -> dict[str, str]:
    """The outputs that may differ between two runs of the same code, each with the reason."""
    reasons = {}
    for output in _outputs(pairs):
        if output in base.nondeterministic or output in head.nondeterministic:
            reasons[output] = "it is declared `deterministic: false`"
        elif kinds := [kind for kind in _UNSTEADY if kind in _kinds(base, output) | _kinds(head, output)]:
            reasons[output] = f"it has a {kinds[0]} finding"
    return reasons


def compare_bits(
    label: str, base: CaseResult, head: CaseResult, pairs: Sequence[ExamplePair], allowed_by: str | None
) -> Iterator[DiffEntry]:
    """`pairs` have equal inputs. `allowed_by` is the pattern that accepts changed bits in this case, if one does."""
    unpromised = unpromised_outputs(base, head, pairs)
    for output in _outputs(pairs):
        both = [pair for pair in pairs if output in pair.head.outputs and output in pair.base.outputs]
        if output in unpromised:
            continue
        before, now = _kinds(base, output), _kinds(head, output)
        changed, repaired = [], []
        for pair in both:
            if pair.base.outputs[output] == pair.head.outputs[output]:
                continue
            was_wrong = bool(before) and pair.base.outcome == "failed"
            is_wrong = bool(now) and pair.head.outcome == "failed"
            if was_wrong and not is_wrong:
                repaired.append(pair)
            elif not (was_wrong and before.intersection(_STRAY) and now.intersection(_STRAY)):
                changed.append(pair)
        if changed:
            detail = f"The bits changed in {len(changed):,} of {counted(len(both), 'example')}."
            detail += f" {acceptance(head, allowed_by)}"
            change = Change.BITS if allowed_by is None else Change.ALLOWED
            yield DiffEntry(change, label, output, detail, tuple(map(str, changed)))
        if repaired:
            detail = f"The bits changed in {counted(len(repaired), 'example')} that base got wrong and head does not."
            yield DiffEntry(Change.ALLOWED, label, output, detail, tuple(map(str, repaired)))


def _outputs(pairs: Sequence[ExamplePair]) -> list[str]:
    return list(dict.fromkeys(name for pair in pairs for name in pair.base.outputs))


def _kinds(case: CaseResult, output: str) -> set[Kind]:
    return {finding.kind for finding in (*case.findings, *case.known) if finding.output in (None, output)}


def pair_kernels(base: CaseResult, head: CaseResult) -> list[KernelPair]:
    """By name, architecture and options; then without the options, where that leaves no doubt."""
    olds = {(kernel.name, kernel.arch, kernel.options): kernel for kernel in base.kernels}
    pairs = []
    left: dict[tuple[str, str], tuple[list[StoredKernel], list[StoredKernel]]] = defaultdict(lambda: ([], []))
    for new in head.kernels:
        if old := olds.pop((new.name, new.arch, new.options), None):
            pairs.append((old, new))
        else:
            left[new.name, new.arch][1].append(new)
    for old in olds.values():
        left[old.name, old.arch][0].append(old)
    return pairs + [(before[0], now[0]) for before, now in left.values() if len(before) == len(now) == 1]


def compare_kernels(label: str, pairs: Sequence[KernelPair]) -> Iterator[DiffEntry]:
    for before, now in dict.fromkeys((old.compiler, new.compiler) for old, new in pairs):
        if before != now:
            yield DiffEntry(Change.RESOURCES, label, "compiler", f"{before} → {now}")
    lines: dict[str, list[str]] = defaultdict(list)
    for old, new in pairs:
        changes = []
        if old.registers != new.registers:
            changes.append(f"registers {old.registers} → {new.registers} (limit {new.register_limit})")
        if old.spilled != new.spilled:
            changes.append(f"spilled bytes {old.spilled:,} → {new.spilled:,}")
        if old.shared != new.shared:
            changes.append(f"shared bytes {old.shared:,} → {new.shared:,}")
        if changes:
            lines[new.name].append(f"{new.arch}: {', '.join(changes)}")
    for name, changed in lines.items():
        yield DiffEntry(Change.RESOURCES, label, name, "\n".join(changed))


def compare_findings(
    label: str,
    base: CaseResult | None,
    head: CaseResult,
    pairs: Sequence[ExamplePair],
    source: ResultsSource,
    allowed_by: str | None,
) -> Iterator[DiffEntry]:
    """`source` is where head was read, for the reproducers. `allowed_by` is as for `compare_bits`."""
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
        yield DiffEntry(Change.NEW, label, kind, text)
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
    """Stray accesses go by their buffers, unless one of that kind is `unplaced`: it may be any of them."""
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
