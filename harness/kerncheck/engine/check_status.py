"""Says for each kind of finding whether a case looked for it, and if not, why."""

from collections import Counter

from kerncheck.checks.verdict import NOTHING_TO_COMPARE, Verdict
from kerncheck.engine.search import Search
from kerncheck.kinds import Kind
from kerncheck.results.model import CheckStatus

_NO_KERNEL = "the target launches no CUDA source through kerncheck"
_OF_A_WHOLE_RESULT = (Kind.ACCURACY, Kind.SIGNATURE)
_OF_SOME_ELEMENTS = (Kind.NONFINITE, Kind.UNWRITTEN, Kind.UNINITIALIZED, Kind.BITWISE)


def checks_of(search: Search) -> dict[Kind, CheckStatus]:
    verdicts = [verdict for _, verdict in search.tally.runs]
    ran = {kind for verdict in verdicts for kind in verdict.ran}
    ran |= {kind for kind, _ in search.tally.findings}
    if any(audit.rows for audit in search.audits):
        ran.add(Kind.LAUNCH)
    excuses = {kind: why for verdict in reversed(verdicts) for kind, why in verdict.unchecked.items()}
    excuses |= _by_design(search) if verdicts else {}
    fallback = "no example got that far" if verdicts else "no example ran"
    checks = {
        kind: CheckStatus(extent="full") if kind in ran else _not_run(excuses.get(kind, fallback)) for kind in Kind
    }
    if Kind.LAUNCH in ran and (
        unplanned := next((audit.unplanned for audit in search.audits if audit.unplanned), None)
    ):
        checks[Kind.LAUNCH] = _partial(f"only executed launches were audited: on meta tensors, {unplanned}")
    sees_accesses = Kind.RACE in ran or any(verdict.launches for verdict in verdicts)
    if Kind.OUT_OF_BOUNDS in ran and search.settings.backend == "cpu" and not sees_accesses:
        checks[Kind.OUT_OF_BOUNDS] = _partial("only around inputs: on the CPU, what the target allocates has no guard")
    if Kind.NONFINITE in ran and search.case.reference is None:
        checks[Kind.NONFINITE] = _partial("only for NaN in most examples: the case has no reference")
    checks[Kind.RACE] = search.race_check or checks[Kind.RACE]
    if search.promises.compared and not any(Kind.BITWISE in verdict.ran for verdict in verdicts):
        checks[Kind.BITWISE] = CheckStatus(extent="baseline" if search.baseline else "digests")
    if is_blind(search):
        checks[Kind.ACCURACY] = _not_run(why_blind(search))
    if limits := _limits(search):
        for kind, status in checks.items():
            if status.extent in ("full", "partial") and not (kind == Kind.LAUNCH and search.audits):
                checks[kind] = _partial("; ".join(filter(None, (status.why, *limits))))
    return checks


def _not_run(why: str) -> CheckStatus:
    return CheckStatus(extent="none", why=why)


def _partial(why: str) -> CheckStatus:
    return CheckStatus(extent="partial", why=why)


def _limits(search: Search) -> list[str]:
    """What no check saw, because its examples did not run."""
    unsupported = [f"{len(search.unsupported):,} of the examples cannot run here"] if search.unsupported else []
    return [*search.unreached, *unsupported]


def unseen_known(search: Search) -> list[str]:
    """A note for each `known` entry that nothing bore out. Only one that had its chance is said to be gone."""
    checks, tally, notes = checks_of(search), search.tally, []
    occurred = {entry for entry, _ in tally.known}
    is_audited = any(audit.rows for audit in search.audits)
    for entry, known in enumerate(search.case.known):
        if entry in occurred or not known.holds_on(search.settings.backend):
            continue
        if not checks[known.kind].ran:
            fate = f"was not looked for: the {known.kind} check did not run"
        elif entry in tally.met or (known.kind == Kind.LAUNCH and is_audited):
            fate = "no longer occurs"
        else:
            fate = "was not looked for: no example that the check saw met its conditions"
        what = f"{known.kind} in {known.output}" if known.output else known.kind
        notes.append(f"The known finding ({what}: {known.reason}) {fate}.")
    return notes


def untold_outputs(search: Search) -> dict[str, bool]:
    """For each output that was judged, whether it would have passed every example by being all zeros."""
    untold: dict[str, bool] = {}
    for _, verdict in search.tally.runs:
        for name, telling in verdict.telling.items():
            untold[name] = untold.get(name, True) and not telling
    return untold


def is_blind(search: Search) -> bool:
    untold = untold_outputs(search)
    return bool(untold) and all(untold.values()) and not search.tally.findings and not search.tally.known


def is_all_excused(search: Search) -> bool:
    """Whether `known` leaves no result of any example to judge."""
    tally, has_reference = search.tally, search.case.reference is not None
    if tally.findings or not any(verdict.findings for _, verdict in tally.runs):
        return False
    return not any(_has_judged_result(verdict, has_reference) for _, verdict in tally.runs)


def _has_judged_result(verdict: Verdict, has_reference: bool) -> bool:
    """Whether some result passed its checks, in an example whose findings are all known."""
    if has_reference:
        names = [name for name, telling in verdict.telling.items() if telling]
    else:
        stopped = any(finding.kind in (Kind.CRASH, Kind.HANG) for finding in verdict.findings)
        names = [] if stopped else list(verdict.output_digests)
    for name in names:
        kinds = {finding.kind for finding in verdict.findings if finding.output in (None, name)}
        # An RMS error shows that elements were left beside those that the finding is about.
        if kinds.isdisjoint(_OF_A_WHOLE_RESULT) and (kinds.isdisjoint(_OF_SOME_ELEMENTS) or name in verdict.rms_error):
            return True
    return False


def why_blind(search: Search) -> str:
    if only_nan_counts(search):
        return "the reference gives NaN, and no example had a number to judge"
    return "no example could tell the reference from all zeros"


def only_nan_counts(search: Search) -> Counter[str]:
    """For each output, the examples in which its reference held NaN and no number to judge."""
    return Counter(name for _, verdict in search.tally.runs for name in sorted(verdict.only_nan))


def compares_nothing(search: Search) -> bool:
    """Whether no example had a result to hold against the reference. Some may lack one, as they may any output."""
    verdicts = [verdict for _, verdict in search.tally.runs]
    return not any(Kind.ACCURACY in verdict.ran or verdict.telling for verdict in verdicts) and any(
        verdict.unchecked.get(Kind.ACCURACY) == NOTHING_TO_COMPARE for verdict in verdicts
    )


def _by_design(search: Search) -> dict[Kind, str]:
    case = search.case
    excuses: dict[Kind, str] = {}
    if case.reference is None:
        excuses |= dict.fromkeys((Kind.ACCURACY, Kind.NONFINITE), "the case has no reference")
        if not case.outputs:
            excuses[Kind.SIGNATURE] = "the case has neither `outputs` nor a reference"
    if case.same_bits_as is None and case.batch is None:
        is_listed = any(entry.digests for entry in case.examples)
        excuses[Kind.BITWISE] = search.promises.obstacle or (
            "no example was held to its `digests`" if is_listed else "nothing declared"
        )
    if case.batch is not None:
        counts = (example.params[case.batch] for example, _ in search.tally.runs)
        if not any(isinstance(count, int) and count > 1 for count in counts):
            excuses[Kind.BITWISE] = f"no example had `{case.batch}` above 1"
    if not any(verdict.launches or verdict.fatal for _, verdict in search.tally.runs):
        excuses |= dict.fromkeys((Kind.RACE, Kind.LAUNCH, Kind.MISALIGNED), _NO_KERNEL)
    return excuses
