"""Turns what a search found into the stored format."""

from collections.abc import Iterable
from dataclasses import asdict, replace

from kerncheck.case.model import BadCase, CudaTarget
from kerncheck.checks.verdict import NOTHING_TO_COMPARE, Verdict
from kerncheck.engine.check_status import (
    checks_of,
    compares_nothing,
    is_all_excused,
    is_blind,
    only_nan_counts,
    unseen_known,
    untold_outputs,
    why_blind,
)
from kerncheck.engine.excerpts import Sources
from kerncheck.engine.refusals import refusal_notes
from kerncheck.engine.replay import drawn_fields, rounded, scalars, stored_example
from kerncheck.engine.reproducing import reproducer_of
from kerncheck.engine.search import Search
from kerncheck.engine.tally import Sighting
from kerncheck.errors import UnmetRequirementError, UnsupportedError, display_path
from kerncheck.examples.example import Example
from kerncheck.kinds import Kind
from kerncheck.oracle.figures import Ulps
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.model import (
    CaseResult,
    CheckStatus,
    Clue,
    Status,
    StoredFinding,
    StoredKernel,
    StoredMap,
    StoredUlps,
    check_fields,
    finding_id,
)

_MOST_LEFT_OUT = 6  # examples that get a note each


def bad_case_result(bad: BadCase) -> CaseResult:
    checks = check_fields(dict.fromkeys(Kind, CheckStatus(extent="none", why="the case does not load")))
    return CaseResult(name=bad.name, file=display_path(bad.file), status="error", reason=str(bad.error), **checks)


def case_result(search: Search, identity: str, seconds: float) -> CaseResult:
    """`identity` is the case's name, with its path if another case in the run has that name too."""
    case, tally = search.case, search.tally
    status, reason = _status(search)
    kernels = {(row.name, row.arch, row.options): row for audit in search.audits for row in audit.rows}
    sources = _sources(search)
    outputs = dict.fromkeys(name for _, verdict in tally.runs for name in verdict.output_digests)
    return CaseResult(
        name=case.name,
        file=display_path(case.file),
        description=case.description,
        status=status,
        reason=reason,
        incomplete=status == "skipped" and not _asked_to_skip(search),
        examples=len(tally.runs),
        seconds=round(seconds, 2),
        **check_fields(checks_of(search)),
        findings=tuple(
            stored_finding(identity, sighting, sources).model_copy(
                update={"against_baseline": key in search.promises.moved}
            )
            for key, sighting in tally.findings.items()
        ),
        known=tuple(
            stored_finding(identity, sighting, sources).model_copy(update={"reason": case.known[entry].reason})
            for (entry, _), sighting in tally.known.items()
        ),
        notes=_notes(search),
        printed="" if status == "passed" else search.printed,
        nondeterministic=tuple(name for name in outputs if not case.is_deterministic(name)),
        kernels=tuple(StoredKernel(**asdict(row)) for row in kernels.values()),
        ulps=_stored_ulps(verdict for _, verdict in tally.runs),
        runs=tuple(stored_example(example, verdict) for example, verdict in tally.runs),
    )


def with_reproducers(result: CaseResult, search: Search, folder: ResultsFolder) -> CaseResult:
    """A finding that compares the whole case with a baseline has no example, and gets none."""
    sightings = search.tally.findings
    findings = tuple(
        finding.model_copy(update={"reproducer": _add_reproducer(search, sightings[finding.key], folder)})
        if finding.key in sightings
        else finding
        for finding in result.findings
    )
    return result.model_copy(update={"findings": findings})


def stored_finding(identity: str, sighting: Sighting, sources: Sources | None = None) -> StoredFinding:
    finding, example = sighting.finding, sighting.example
    return StoredFinding(
        id=finding_id(identity, finding.kind, finding.output),
        kind=finding.kind,
        output=finding.output,
        message=finding.message,
        params=scalars(example.params),
        values={name: str(regime) for name, regime in example.values.items() if regime != "normal"},
        layout={name: str(layout) for name, layout in example.layout.items() if layout != "contiguous"},
        first_params=scalars(sighting.first.params),
        first_example=sighting.position,
        occurrences=sighting.occurrences,
        source=sources.named_in(finding.message) if sources else (),
        map=_stored_map(sighting),
        buffer=finding.buffer,
        worst=_worst(sighting),
        largest=_clue(sighting.largest[0], elements=sighting.largest[1]) if sighting.largest else None,
    )


def _worst(sighting: Sighting) -> Clue | None:
    """Shrinking may have come upon a larger error than the search did."""
    if sighting.worst is None:
        return None
    shrunk = sighting.example, sighting.finding.excess or 0.0
    example, excess = max(sighting.worst, shrunk, key=lambda each: each[1])
    return _clue(example, excess=rounded(excess))


def _clue(example: Example, *, elements: int | None = None, excess: float | None = None) -> Clue:
    return Clue(**drawn_fields(example), elements=elements, excess=excess)


def _sources(search: Search) -> Sources:
    """A worker that died has not said what it read, but the case names its main file."""
    target = search.case.target
    named = {target.path.resolve()} if isinstance(target, CudaTarget) else set()
    return Sources(search.files_read | named, search.edits)


def _stored_map(sighting: Sighting) -> StoredMap | None:
    best = replace(sighting)
    best.offer_map(sighting.example, sighting.finding.map)
    if best.mapped is None:
        return None
    example, drawn = best.mapped
    return StoredMap(**asdict(drawn), params=scalars(example.params))


def _stored_ulps(verdicts: Iterable[Verdict]) -> tuple[StoredUlps, ...]:
    totals: dict[tuple[str, str], Ulps] = {}
    for verdict in verdicts:
        for name, ulps in verdict.ulps.items():
            key = name, ulps.dtype
            totals[key] = totals[key] + ulps if key in totals else ulps
    return tuple(
        StoredUlps(
            output=name,
            dtype=dtype,
            counts=_trimmed(ulps.counts),
            near_zero=_trimmed(ulps.near_zero),
            left_out=ulps.left_out,
            largest=rounded(ulps.largest),
        )
        for (name, dtype), ulps in sorted(totals.items())
    )


def _trimmed(counts: tuple[int, ...]) -> tuple[int, ...]:
    return counts[: max((end for end, count in enumerate(counts, 1) if count), default=0)]


def _add_reproducer(search: Search, sighting: Sighting, folder: ResultsFolder) -> str:
    case, finding = search.case, sighting.finding
    text = reproducer_of(case, sighting, folder.repro_folder, search.promises.broken.get(finding.key))
    return folder.add_reproducer(case.name, finding.kind, finding.output, text)


def _status(search: Search) -> tuple[Status, str]:
    error = search.error
    if error is not None and not isinstance(error, UnsupportedError):
        return "error", str(error)
    if search.tally.findings:
        return "failed", ""
    if error is not None or search.unsupported:
        return "skipped", str(error or search.unsupported[0])
    if compares_nothing(search):
        advice = "Return the result from both. If it is an input that the target updates, also name it in `inplace`"
        return "error", f"{search.case.locate('reference')}: nothing was compared: {NOTHING_TO_COMPARE}. {advice}"
    if search.too_large and not search.tally.runs:
        return "skipped", f"checked nothing. {search.too_large[0]}"
    if not search.tally.runs and not any(audit.rows for audit in search.audits):
        return "skipped", "checked nothing: no example ran, and no launch was audited"
    if (
        search.case.draw
        and search.tally.runs
        and all(verdict.outcome == "rejected" for _, verdict in search.tally.runs)
    ):
        return "skipped", "checked nothing: `rejects` holds for every example"
    if not search.case.draw and search.promises.obstacle and not search.promises.compared:
        return "skipped", f"no bits could be compared: {search.promises.obstacle}"
    if is_all_excused(search):
        return "skipped", "checked nothing: `known` covers every result of every example"
    # A listed example may be there to show that a NaN comes through, as the reproducer of a `nonfinite` finding is.
    if is_blind(search) and (search.case.draw or not only_nan_counts(search)):
        return "skipped", f"checked nothing: {why_blind(search)}"
    return "passed", ""


def _asked_to_skip(search: Search) -> bool:
    """Whether a skipped case lacks only what it `requires`, or was audited and has nothing that the audit is for."""
    if search.error is not None or search.unsupported or search.too_large or search.tally.runs:
        return isinstance(search.error, UnmetRequirementError)
    return bool(search.audits) and not any(audit.unplanned or audit.notes for audit in search.audits)


def _notes(search: Search) -> tuple[str, ...]:
    tally, total = search.tally, len(search.tally.runs)
    notes = [
        *search.too_large[:_MOST_LEFT_OUT],
        *search.notes,
        *(note for _, verdict in tally.runs for note in verdict.notes),
    ]
    notes += [f"Not audited: {note}" for audit in search.audits for note in audit.notes]
    notes += refusal_notes([verdict for _, verdict in tally.runs])
    only_nan = only_nan_counts(search)
    notes += [
        f"In {count} of {total} examples the reference's {name} held NaN and no number to judge."
        for name, count in only_nan.items()
    ]
    if digitless := sum(verdict.outcome == "inconclusive" and not verdict.only_nan for _, verdict in tally.runs):
        notes.append(f"In {digitless} of {total} examples a result had no significant digits to judge.")
    if search.unsupported:
        notes.append(f"{len(search.unsupported)} of the examples cannot run here: {search.unsupported[0]}")
    if (others := len(search.too_large) - _MOST_LEFT_OUT) > 0:
        notes.append(f"{others} more of the examples were left out for their size.")
    if not is_blind(search) and not tally.findings:
        notes += [
            f"No example could tell {name} from all zeros."
            for name, untold in untold_outputs(search).items()
            if untold and name not in only_nan
        ]
    if search.error is None and tally.runs:
        notes += unseen_known(search)
    return tuple(dict.fromkeys(notes))
