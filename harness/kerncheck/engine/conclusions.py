"""What a search's result means: the case's status, how far each check ran, and notes for the user."""

import textwrap
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict

from kerncheck.checks.coverage import coverage_of
from kerncheck.checks.verdict import NOTHING_TO_COMPARE, Refusal, Verdict
from kerncheck.compile.limits import DEFAULT_ARCH
from kerncheck.engine.configs import notes_on_configs
from kerncheck.engine.search import SearchResult
from kerncheck.errors import UnmetRequirementError, UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.results.model import CheckStatus, Status

_OF_A_WHOLE_RESULT = (Kind.ACCURACY, Kind.SIGNATURE)
_OF_SOME_ELEMENTS = (Kind.NONFINITE, Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.BITWISE)
_MOST_QUOTED = 3
_LONGEST_QUOTE = 240
_MOST_LEFT_OUT = 6  # examples that get a note each


def checks_of(search: SearchResult) -> dict[Kind, CheckStatus]:
    """The examples' coverage, with what was checked outside them: by the audit, compute-sanitizer and digests."""
    tally = search.tally
    found = {kind for kind, _ in tally.findings} | ({Kind.LAUNCH} if _is_audited(search) else set())
    coverage = coverage_of(search.case, tally.backend, tally.runs, found, search.digests.obstacle)
    checks = {kind: CheckStatus(**asdict(each)) for kind, each in coverage.items()}
    if checks[Kind.LAUNCH].ran and (unplanned := [audit.unplanned for audit in search.audits if audit.unplanned]):
        why = f"only executed launches were audited: on meta tensors, {unplanned[0]}"
        checks[Kind.LAUNCH] = CheckStatus(extent="partial", why=why)
    if why := _why_blind(search):
        checks[Kind.ACCURACY] = CheckStatus(extent="none", why=why)
    checks[Kind.RACE] = search.race_check or checks[Kind.RACE]
    if search.digests.compared and not any(Kind.BITWISE in verdict.ran for verdict in tally.verdicts):
        checks[Kind.BITWISE] = CheckStatus(extent="baseline" if search.baseline else "digests")
    # No check but the audit saw the examples that did not run.
    unseen = [*search.unreached]
    unseen += [f"{len(search.unsupported):,} of the examples cannot run here"] if search.unsupported else []
    for kind, status in checks.items():
        if unseen and status.extent in ("full", "partial") and not (kind == Kind.LAUNCH and search.audits):
            checks[kind] = CheckStatus(extent="partial", why="; ".join(filter(None, (status.why, *unseen))))
    return checks


def status_of(search: SearchResult) -> tuple[Status, str]:
    """The case's status and the reason for it. One that checked nothing does not pass."""
    error, verdicts = search.error, search.tally.verdicts
    if error is not None and not isinstance(error, UnsupportedError):
        return "error", str(error)
    if search.tally.findings:
        return "failed", ""
    if error is not None or search.unsupported:
        return "skipped", str(error or search.unsupported[0])
    if _compares_nothing(verdicts):
        advice = "Return the result from both. If it is an input that the target updates, also name it in `inplace`"
        return "error", f"{search.case.locate('reference')}: nothing was compared: {NOTHING_TO_COMPARE}. {advice}"
    if search.too_large and not search.tally.runs:
        return "skipped", f"checked nothing. {search.too_large[0]}"
    if not verdicts and not _is_audited(search):
        return "skipped", "checked nothing: no example ran, and no launch was audited"
    if search.case.draw and verdicts and all(verdict.outcome == "rejected" for verdict in verdicts):
        return "skipped", "checked nothing: `rejects` holds for every example"
    if not search.case.draw and search.digests.obstacle and not search.digests.compared:
        return "skipped", f"no bits could be compared: {search.digests.obstacle}"
    failed = next(filter(None, (verdict.failed_launch for verdict in verdicts)), None)
    if failed and not any(verdict.launches or verdict.triton_kernels for verdict in verdicts):
        return "skipped", f"checked no kernel: the launch of {failed}, and the target goes on without it"
    if _is_all_excused(search):
        return "skipped", "checked nothing: `known` covers every result of every example"
    # A listed example may be there to show that a NaN comes through, as the reproducer of a `nonfinite` finding is.
    if (why := _why_blind(search)) and (search.case.draw or not _only_nan_counts(search)):
        return "skipped", f"checked nothing: {why}"
    return "passed", ""


def asked_to_skip(search: SearchResult) -> bool:
    """Whether a skipped case lacks only what it `requires`, or was audited and has nothing that the audit is for."""
    if search.error is not None or search.unsupported or search.too_large or search.tally.runs:
        return isinstance(search.error, UnmetRequirementError)
    return bool(search.audits) and not any(audit.unplanned or audit.notes for audit in search.audits)


def notes_of(search: SearchResult) -> tuple[str, ...]:
    tally, total = search.tally, len(search.tally.runs)
    notes = [
        *search.too_large[:_MOST_LEFT_OUT],
        *search.notes,
        *(note for each in tally.verdicts for note in each.notes),
    ]
    notes += [f"Not audited: {note}" for audit in search.audits for note in audit.notes]
    notes += [
        f"It does not build for {DEFAULT_ARCH}, so it ran as {verdict.arch}."
        for verdict in tally.verdicts
        if verdict.is_fallback
    ]
    notes += [f"Not checked as {arch}: {why}" for arch, why in search.other_archs.unchecked.items()]
    ran = [verdict for verdict in tally.verdicts if verdict.defines_kernels and verdict.output_digests]
    if idle := sum(not (verdict.triton_kernels or verdict.launches) for verdict in ran):
        notes.append(f"In {idle} of {total} examples the target launched none of the kernels that its code defines.")
    notes += notes_on_configs(tally.verdicts)
    notes += _refusal_notes(tally.verdicts)
    if left_out := [each.refusal for each in tally.verdicts if each.outcome == "rejected" and each.refusal]:
        why = textwrap.shorten(left_out[0].summary, _LONGEST_QUOTE, placeholder=" ...").rstrip(".")
        notes.append(f"{len(left_out)} of {total} examples were left out, the first because {why}.")
    only_nan = _only_nan_counts(search)
    notes += [
        f"In {count} of {total} examples the reference's {name} held NaN and no number to judge."
        for name, count in only_nan.items()
    ]
    if digitless := sum(verdict.outcome == "inconclusive" and not verdict.only_nan for verdict in tally.verdicts):
        notes.append(f"In {digitless} of {total} examples a result had no significant digits to judge.")
    if search.unsupported:
        notes.append(f"{len(search.unsupported)} of the examples cannot run here: {search.unsupported[0]}")
    if (others := len(search.too_large) - _MOST_LEFT_OUT) > 0:
        notes.append(f"{others} more of the examples were left out for their size.")
    if not _why_blind(search) and not tally.findings:
        notes += [
            f"No example could tell {name} from all zeros."
            for name, passes in _passes_as_zeros(search).items()
            if passes and name not in only_nan
        ]
    if search.error is None and tally.runs:
        notes += _unseen_known(search)
    return tuple(dict.fromkeys(notes))


def _refusal_notes(verdicts: Sequence[Verdict]) -> list[str]:
    """The count, and for each place that raised, the example with the fewest tensors to suspect."""
    refused = [verdict for verdict in verdicts if verdict.outcome == "refused"]
    if not refused:
        return []
    by_place: dict[tuple[str, ...], Refusal] = {}
    for refusal in sorted(filter(None, (each.refusal for each in refused)), key=lambda each: len(each.layouts)):
        by_place.setdefault(refusal.places, refusal)
    count = f"The target refused the layout of {len(refused)} of {len(verdicts)} examples; they ran contiguous."
    return [" ".join([count, *map(_quote, list(by_place.values())[:_MOST_QUOTED])])]


def _quote(refusal: Refusal) -> str:
    layouts = " and ".join(f"{name} {layout}" for name, layout in refusal.layouts.items())
    exception = textwrap.shorten(refusal.summary, _LONGEST_QUOTE, placeholder=" ...")
    place = "".join(f" at {each}" for each in refusal.places[-1:])
    return f'With {layouts}, it raises "{exception}"{place}.'


def _unseen_known(search: SearchResult) -> list[str]:
    """A note for each `known` entry that nothing bore out. Only one that had its chance is said to be gone."""
    checks, tally, notes = checks_of(search), search.tally, []
    occurred = {entry for entry, _ in tally.known}
    for entry, known in enumerate(search.case.known):
        if entry in occurred or not known.holds_on(tally.backend):
            continue
        if not checks[known.kind].ran:
            fate = f"was not looked for: the {known.kind} check did not run"
        elif entry in tally.met or (known.kind == Kind.LAUNCH and _is_audited(search)):
            fate = "no longer occurs"
        else:
            fate = "was not looked for: no example that the check saw met its conditions"
        what = f"{known.kind} in {known.output}" if known.output else known.kind
        notes.append(f"The known finding ({what}: {known.reason}) {fate}.")
    return notes


def _passes_as_zeros(search: SearchResult) -> dict[str, bool]:
    """For each output that was judged, whether it would have passed every example by being all zeros."""
    judged = [each for verdict in search.tally.verdicts for each in verdict.rules_out_zeros.items()]
    return {name: (name, True) not in judged for name in dict(judged)}


def _why_blind(search: SearchResult) -> str:
    """Why a target that gives only zeros would have passed too, or nothing if it would not have."""
    zeros_pass = _passes_as_zeros(search)
    if not zeros_pass or not all(zeros_pass.values()) or search.tally.findings or search.tally.known:
        return ""
    if _only_nan_counts(search):
        return "the reference gives NaN, and no example had a number to judge"
    return "no example could tell the reference from all zeros"


def _is_all_excused(search: SearchResult) -> bool:
    """Whether `known` leaves no result of any example to judge."""
    tally, has_reference = search.tally, search.case.reference is not None
    if tally.findings or not any(verdict.findings for verdict in tally.verdicts):
        return False
    return not any(_has_judged_result(verdict, has_reference) for verdict in tally.verdicts)


def _has_judged_result(verdict: Verdict, has_reference: bool) -> bool:
    """Whether some result passed its checks, in an example whose findings are all known."""
    if has_reference:
        names = [name for name, rules_out_zeros in verdict.rules_out_zeros.items() if rules_out_zeros]
    else:
        stopped = any(finding.kind in (Kind.CRASH, Kind.HANG) for finding in verdict.findings)
        names = [] if stopped else list(verdict.output_digests)
    for name in names:
        kinds = {finding.kind for finding in verdict.findings if finding.output in (None, name)}
        # An RMS error shows that elements were left beside those that the finding is about.
        if kinds.isdisjoint(_OF_A_WHOLE_RESULT) and (kinds.isdisjoint(_OF_SOME_ELEMENTS) or name in verdict.rms_error):
            return True
    return False


def _only_nan_counts(search: SearchResult) -> Counter[str]:
    """For each output, the examples in which its reference held NaN and no number to judge."""
    return Counter(name for verdict in search.tally.verdicts for name in sorted(verdict.only_nan))


def _compares_nothing(verdicts: Sequence[Verdict]) -> bool:
    """Whether no example had a result to hold against the reference. Some may lack one, as they may any output."""
    has_judged = any(Kind.ACCURACY in verdict.ran or verdict.rules_out_zeros for verdict in verdicts)
    return not has_judged and any(verdict.nothing_in_common for verdict in verdicts)


def _is_audited(search: SearchResult) -> bool:
    return any(audit.rows for audit in search.audits)
