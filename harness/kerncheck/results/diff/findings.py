"""Which findings are new, fixed or remaining. One that is gone counts as fixed only if head looked for it."""

from collections.abc import Collection, Iterator, Sequence

from kerncheck.kinds import Kind
from kerncheck.results.diff.model import Change, Entry
from kerncheck.results.diff.pairing import ExamplePair
from kerncheck.results.model import CaseResult, StoredFinding
from kerncheck.results.source import Source
from kerncheck.results.summary import describe_kind, finding_text, known_text


def compare_findings(
    label: str,
    base: CaseResult | None,
    head: CaseResult,
    pairs: Sequence[ExamplePair],
    source: Source,
    allowed_by: str | None,
) -> Iterator[Entry]:
    """`source` is where head was read, for the reproducers. `allowed_by` is as for `compare_bits`."""
    groups = (base.findings if base else (), base.known if base else (), head.findings, head.known)
    unplaced = {finding.kind for group in groups for finding in group if finding.buffer is None}
    before, accepted_before, now, accepted = (_by_kind(group, unplaced) for group in groups)
    for kind, finding in now.items():
        text = finding_text(
            source.folder, finding if source.reproducer(finding) else finding.model_copy(update={"reproducer": None})
        )
        if finding.against_baseline and allowed_by is not None:
            yield Entry(Change.ALLOWED, label, kind, f"{finding.message}\n--allow-bits {allowed_by} accepts that.")
            continue
        if kind in before:
            yield Entry(Change.REMAINING, label, kind, text)
            continue
        if kind in accepted_before and kind not in accepted:
            text += "\nBase accepted it as known."
        elif base and not (finding.against_baseline or _looked_for(finding, head, base, [pair.head for pair in pairs])):
            text += "\nIt may be older than this change: base did not run this check on this example."
        yield Entry(Change.NEW, label, kind, text)
    if base is None:
        return
    for kind, finding in (accepted_before | before).items():
        if kind in now or (kind in accepted and kind not in before):
            continue
        if kind in accepted:
            yield Entry(Change.REMAINING, label, kind, f"Head accepts it as known: {known_text(head, accepted[kind])}")
        elif _looked_for(finding, base, head, [pair.base for pair in pairs]):
            yield Entry(Change.FIXED, label, kind, finding.message)
        else:
            detail = "Base has this finding. Head did not run this check on its example, so it may not be fixed."
            yield Entry(Change.UNCOMPARED, label, kind, detail)
    for kind, finding in accepted.items():
        if kind not in accepted_before and kind not in before:
            yield Entry(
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
