"""Which outputs changed their bits, among those whose bits mean something in both runs."""

from collections.abc import Iterator, Sequence

from kerncheck.kinds import Kind
from kerncheck.results.diff.losses import acceptance
from kerncheck.results.diff.model import Change, Entry
from kerncheck.results.diff.pairing import ExamplePair
from kerncheck.results.model import CaseResult
from kerncheck.results.summary import counted

_UNSTEADY = (Kind.RACE, Kind.NONDETERMINISTIC)
# An example that fails in one of these ways holds whatever lay in memory.
_STRAY = (Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.OUT_OF_BOUNDS)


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
) -> Iterator[Entry]:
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
            yield Entry(change, label, output, detail, tuple(map(str, changed)))
        if repaired:
            detail = f"The bits changed in {counted(len(repaired), 'example')} that base got wrong and head does not."
            yield Entry(Change.ALLOWED, label, output, detail, tuple(map(str, repaired)))


def _outputs(pairs: Sequence[ExamplePair]) -> list[str]:
    return list(dict.fromkeys(name for pair in pairs for name in pair.base.outputs))


def _kinds(case: CaseResult, output: str) -> set[Kind]:
    return {finding.kind for finding in (*case.findings, *case.known) if finding.output in (None, output)}
