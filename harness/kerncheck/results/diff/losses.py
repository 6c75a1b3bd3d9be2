"""Finds bits of base that cannot be compared with head, and known findings that have spread.

`diff` and `run --baseline` both go by these rules.
"""

import glob
import math
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from kerncheck.kinds import Kind
from kerncheck.results.comparability import UNSTEADY
from kerncheck.results.diff.pairing import ExamplePair
from kerncheck.results.model import CaseResult, StoredExample, StoredFinding
from kerncheck.results.summary import counted, describe_kind

_OF_VALUES = (Kind.ACCURACY, Kind.NONFINITE)
_STANDARD_DEVIATIONS = 3.0  # by which a finding that shows by chance must gain more examples than it loses
_UNPAIRED = "head did not run them"


@dataclass(frozen=True)
class Loss:
    kind: Kind
    output: str | None
    detail: str
    pairs: tuple[ExamplePair, ...] = ()  # the examples to which a finding has spread
    is_unpaired: bool = False  # the commonest cause is that head ran other examples


def acceptance(case: CaseResult, allowed_by: str | None = None) -> str:
    """How to accept a change in this case, or the pattern that did."""
    if allowed_by is not None:
        return f"--allow-bits {allowed_by} accepts that."
    return f"To accept: --allow-bits {shlex.quote(glob.escape(case.name))}, and renew any stored baseline."


def is_steady(example: StoredExample) -> bool:
    """Whether no finding leaves the example's bits to chance."""
    return not any(kind in UNSTEADY for kind, _ in example.found)


def why_unlike(pair: ExamplePair) -> str:
    """Why the example's results cannot be compared, or nothing."""
    for side, example, other in (("base", pair.base, pair.head), ("head", pair.head, pair.base)):
        if not example.outputs:
            return f"{side} gave no results"
        if example.outcome == "refused" and other.outcome not in ("refused", "failed"):
            return f"only {side} refused the layout"
    return "" if pair.base.inputs == pair.head.inputs else "the inputs differ, although they were drawn alike"


def lost_bits(base: CaseResult, head: CaseResult, pairs: Sequence[ExamplePair], *, replayed: bool) -> Iterator[Loss]:
    """The outputs whose bits base promised, and that head lets be compared in under half of those examples.

    A few examples in common prove little: they are the smallest, with which every search starts. `replayed`
    says that head tried to run all of base's.
    """
    partners = {id(pair.base): pair for pair in pairs}
    for output in dict.fromkeys(name for run in base.runs for name in run.outputs):
        had = [partners.get(id(run)) for run in base.runs if output in run.outputs and is_steady(run)]
        if not any(output in run.outputs for run in head.runs) and any(each and not why_unlike(each) for each in had):
            yield Loss(Kind.BITWISE, output, f"Base has {output}, which the target no longer gives.")
            continue
        if output in base.nondeterministic or not had:
            continue
        reasons = Counter(_obstacle(head, output, pair) for pair in had)
        compared = reasons.pop("", 0)
        if not replayed and len(pairs) == len(head.runs) > 0:  # head only had a lower `--examples`
            reasons.pop(_UNPAIRED, 0)
        if reasons.total() > compared:
            ((reason, _),) = reasons.most_common(1)
            where = f"{reasons.total():,} of base's {counted(len(had), 'example')}"
            detail = f"The bits of {output} cannot be compared in {where}: {reason}."
            yield Loss(Kind.BITWISE, output, detail, is_unpaired=reason == _UNPAIRED)


def _obstacle(head: CaseResult, output: str, pair: ExamplePair | None) -> str:
    """Why head's bits cannot be held against those of one of base's examples, or nothing."""
    if output in head.nondeterministic:
        return "head declares it `deterministic: false`"
    if pair is None:
        return _UNPAIRED
    if {finding.key for finding in head.findings}.intersection(pair.head.found):
        return ""  # that finding is reported instead
    if pair.base.outcome == "refused" and pair.base.inputs == pair.head.inputs and output in pair.head.outputs:
        return ""  # taking a layout that base refused loses nothing
    if reason := why_unlike(pair):
        return reason
    if output not in pair.head.outputs:
        return "head does not give it"
    return "" if is_steady(pair.head) else "a known finding leaves head's bits to chance"


def spread_findings(base: CaseResult, head: CaseResult, pairs: Sequence[ExamplePair], backend: str) -> Iterator[Loss]:
    """The findings that head accepts as known, in examples where base did not have them."""
    failing = {finding.key for finding in head.findings}
    pairs = [pair for pair in pairs if _base_could_show(pair)]
    for key, finding in {each.key: each for each in head.known if each.key not in failing}.items():
        if not base.ran(finding.kind):
            continue
        gained = [pair for pair in pairs if key in pair.head.found and not _had(pair.base, finding)]
        if finding.kind in _OF_VALUES:  # where the bits are the same, only the judgement of them has changed
            gained = [pair for pair in gained if _bits(pair.base, finding) != _bits(pair.head, finding)]
        lost = sum(key in pair.base.found and key not in pair.head.found for pair in pairs)
        is_clear = len(gained) - lost > _STANDARD_DEVIATIONS * math.sqrt(len(gained) + lost)
        if is_clear or (gained and not _shows_by_chance(finding, head, backend)):
            where = f"{counted(len(gained), 'example')} in which base did not have it"
            detail = f"The known finding ({describe_kind(finding)}: {finding.reason}) has spread to {where}."
            yield Loss(finding.kind, finding.output, detail, tuple(gained))


def _base_could_show(pair: ExamplePair) -> bool:
    """Whether base had the chance to show a finding on the inputs that head got. A crash leaves no digests."""
    if pair.base.outcome == "rejected" or (pair.base.found and not pair.base.outputs):
        return False
    return pair.head.inputs in ("", pair.base.inputs) or not pair.head.outputs


def _had(example: StoredExample, finding: StoredFinding) -> bool:
    """Whether the example had the finding. A stray access from an unknown buffer matches one from any buffer."""
    places = {place for kind, place in example.found if kind == finding.kind}
    if finding.kind == Kind.OUT_OF_BOUNDS and (finding.buffer is None or None in places):
        return bool(places)
    return finding.key[1] in places


def _bits(example: StoredExample, finding: StoredFinding) -> object:
    return example.outputs.get(finding.output) if finding.output else example.outputs


def _shows_by_chance(finding: StoredFinding, case: CaseResult, backend: str) -> bool:
    """Whether two runs of the same code may see the finding in different examples."""
    if finding.kind in (Kind.NONDETERMINISTIC, Kind.HANG):
        return True
    if finding.kind in UNSTEADY:
        return backend != "cpu" and finding.kind == Kind.RACE
    is_unsteady = any(each.kind in UNSTEADY for each in (*case.findings, *case.known))
    return finding.output is not None and (is_unsteady or finding.output in case.nondeterministic)
