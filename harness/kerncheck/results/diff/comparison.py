"""Compares two runs, like with like, and says what it could not compare."""

import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from kerncheck.kinds import Kind
from kerncheck.results.comparability import platform_keys, platform_of, shards_of
from kerncheck.results.diff.changes import (
    Output,
    SharedCase,
    compare_accuracy,
    compare_bits,
    compare_findings,
    compare_kernels,
)
from kerncheck.results.diff.lines import causes
from kerncheck.results.diff.losses import Loss, acceptance, lost_bits, spread_findings, why_unlike
from kerncheck.results.diff.model import FAILING, Change, Compared, Diff, DiffEntry, Moved
from kerncheck.results.diff.pairing import ExamplePair, match_examples, match_kernels, match_outputs, pair_cases
from kerncheck.results.frames import example_frame, kernel_frame
from kerncheck.results.json_file import ResultsSource
from kerncheck.results.model import CaseResult
from kerncheck.results.summary import counted, describe_kind

_CHECKED = ("passed", "failed")
_ENVIRONMENT = ("arch", "device", "driver", "compiler", "torch", "cupy", "python", "kerncheck")


@dataclass(frozen=True)
class Insights:
    """What `compare` knows beyond the two results."""

    moves: Mapping[Output, Moved] = field(default_factory=dict)
    entries: Sequence[DiffEntry] = ()


def compare(
    base: ResultsSource,
    head: ResultsSource,
    allow_bits: Sequence[str] = (),
    insights: Insights | None = None,
    *,
    across_archs: bool = False,
) -> Diff:
    """The diff of two runs. `allow_bits` are patterns for the names of cases whose bits may change."""
    return _Comparison(base, head, allow_bits, insights, across_archs).diff()


def allowing(name: str, patterns: Sequence[str]) -> str | None:
    """The first pattern that matches a case's name."""
    return next((pattern for pattern in patterns if _matches(name, pattern)), None)


class _Comparison:
    def __init__(
        self,
        base: ResultsSource,
        head: ResultsSource,
        allow_bits: Sequence[str],
        insights: Insights | None,
        across_archs: bool,
    ) -> None:
        self._base, self._head, self._allow_bits, self._insights = base, head, allow_bits, insights
        old, new = (platform_keys(source.results) for source in (base, head))
        self._differ_in_arch = old | {"arch": ""} == new | {"arch": ""}
        self._alike = old == new or (across_archs and self._differ_in_arch)
        self._head_shards = shards_of(head.results, head.name)
        self._entries = list(insights.entries if insights else ())
        self._notes: list[DiffEntry] = []
        replay = f"kerncheck run --baseline {shlex.quote(base.name)}"
        self._replay_advice = f"Make head with `{replay}`, which replays base's examples."
        if insights is not None:  # `compare` has given both sides the same examples
            self._replay_advice = "Each side's own report is in `base/` and `head/`."
        self._other_draws = _other_draws(base, head)
        self._undrawn: list[str] = []  # the cases that cannot be compared for that reason
        self._unpaired = 0  # failing entries that say only that head ran other examples

    def diff(self) -> Diff:
        pairs = list(pair_cases(self._base.results.cases, self._head.results.cases))
        shared = []
        for label, base, head in pairs:
            if base and head:
                shared.append(SharedCase(label, base, head, self._allowed_by(head)))
            if base and not head:
                self._gone(label, base)
            elif head and not self._alike:
                for each in head.findings:
                    detail = f"Head has this finding. Only a base like it can tell whether it is new.\n{each.message}"
                    self._say(Change.UNCOMPARED, label, detail, describe_kind(each))
            elif head and not base:
                self._entries += compare_findings(label, None, head, (), self._head, self._allowed_by(head))
                change = Change.ADDED if head.status in _CHECKED else Change.UNCOMPARED
                self._say(change, label, f"Base has no such case. In head it {_state(head)}")
        if self._alike:
            examples = self._compare_examples(shared)
            checked = [case for case in shared if _was_checked(case)]
            compared = Compared(len(checked), examples, self._compare_kernels(checked))
        else:
            compared = Compared(kernels=self._compare_kernels(shared))
        self._compare_settings()
        order = {pair.label: place for place, pair in enumerate(pairs)}
        entries, notes = (
            tuple(sorted(each, key=lambda entry: order.get(entry.case, len(pairs))))
            for each in (self._entries, self._notes)
        )
        return Diff(_title(self._base), _title(self._head), compared, entries, notes, self._obstacle(compared))

    def _compare_examples(self, cases: Sequence[SharedCase]) -> int:
        """Compares all but the kernels. Returns how many examples gave results from equal inputs in both runs."""
        base, head = example_frame([case.base for case in cases]), example_frame([case.head for case in cases])
        pairs = match_examples(base, head)
        by_case = pairs.groupby("case_index").pair.agg(list)
        for index, case in enumerate(cases):
            self._compare_case(case, by_case.get(index, []))
        pairs = pairs[pairs.case_index.isin([index for index, case in enumerate(cases) if _was_checked(case)])]
        pairs = pairs[pairs.pair.map(why_unlike) == ""]
        outputs = match_outputs(pairs, base, head)
        accuracy = list(compare_accuracy(cases, outputs))
        worse = {(entry.case, entry.subject) for entry in accuracy if entry.change is Change.WORSE}
        bits = list(compare_bits(cases, outputs, worse, self._insights.moves if self._insights else None))
        for entry in (*bits, *accuracy):
            (self._notes if entry.change == Change.UNCOMPARED else self._entries).append(entry)
        moved = {entry.case for entry in bits if entry.bits}
        for case in (case for case in cases if case.label in moved):
            lines, rest = causes(case.base, case.head, self._head.results.backend)
            if detail := "\n".join(filter(None, (*map(str, lines), rest))):
                self._entries.append(DiffEntry(Change.LINES, case.label, "", detail, lines=tuple(lines)))
        return len(pairs)

    def _compare_kernels(self, cases: Sequence[SharedCase]) -> int:
        """Returns how many builds were compared."""
        pairs = match_kernels(kernel_frame([case.base for case in cases]), kernel_frame([case.head for case in cases]))
        self._entries += compare_kernels(cases, pairs)
        return len(pairs)

    def _compare_settings(self) -> None:
        base, head = self._base.results, self._head.results
        for key in _ENVIRONMENT:
            before, now = base.environment.get(key), head.environment.get(key)
            if before and now and before != now:
                self._say(Change.ENVIRONMENT, "", f"{before} → {now}", key)
        if base.seed != head.seed:
            self._say(Change.ENVIRONMENT, "", f"{base.seed} → {head.seed}, so the drawn examples differ", "seed")
        for pattern in self._allow_bits:
            if not any(_matches(case.name, pattern) for case in head.cases):
                self._notes.append(DiffEntry(Change.UNCOMPARED, "", f"--allow-bits {pattern}", "It matches no case."))

    def _obstacle(self, compared: Compared) -> str:
        """Why the runs cannot be compared, or nothing."""
        if not self._alike:
            return (
                f"Base ran on {platform_of(self._base.results)} and head on {platform_of(self._head.results)}. "
                "Findings, bits and accuracy can be compared only on one back end and architecture"
                f"{', unless you give --across-archs' if self._differ_in_arch else ''}."
            )
        failing = sum(entry.change in FAILING for entry in self._entries)
        if failing > (0 if compared.examples else self._unpaired):  # with no example in common, that is all to say
            return ""
        if self._undrawn:
            cases = self._undrawn[0] if len(self._undrawn) == 1 else counted(len(self._undrawn), "case")
            return f"Too few examples of {cases} are in both runs, because {self._other_draws}. {self._replay_advice}"
        is_fix = not failing and any(each.change in (Change.FIXED, Change.ALLOWED) for each in self._entries)
        if compared.examples or is_fix:  # a fix may leave no example to compare, since those of base crashed
            return ""
        if compared.cases and not any(case.runs for case in (*self._base.results.cases, *self._head.results.cases)):
            return ""  # two audits
        return f"No example gave results in both runs. {self._replay_advice}"

    def _gone(self, label: str, base: CaseResult) -> None:
        if self._head_shards is not None and self._head_shards.missing:
            detail = f"It is not in head, which is only shard {self._head_shards}. Merge them with `kerncheck report`."
            self._say(Change.UNCOMPARED, label, detail)
        elif base.status in _CHECKED:
            self._say(Change.LOST, label, f"It {base.status} in base, and head has no such case.")
        else:
            self._notes.append(DiffEntry(Change.UNCOMPARED, label, "", f"It is not in head. In base it {_state(base)}"))

    def _compare_case(self, case: SharedCase, pairs: list[ExamplePair]) -> None:
        label, base, head = case.label, case.base, case.head
        self._entries += compare_findings(label, base, head, pairs, self._head, case.allowed_by)
        if base.status not in _CHECKED:
            entry = DiffEntry(Change.UNCOMPARED, label, "", f"In base it {_state(base)}\nIn head it {_state(head)}")
            (self._notes if base.status == head.status == "skipped" else self._entries).append(entry)
        elif head.status not in _CHECKED:
            self._say(Change.LOST, label, f"It {base.status} in base. In head it {_state(head)}")
        else:
            self._lost_checks(label, base, head)
            self._losses(label, base, head, pairs)
            self._uncompared_examples(label, base, head, pairs)

    def _losses(self, label: str, base: CaseResult, head: CaseResult, pairs: list[ExamplePair]) -> None:
        allowed_by = self._allowed_by(head)

        def say(change: Change, loss: Loss, subject: str, advice: str = "") -> None:
            detail = " ".join(filter(None, (loss.detail, advice, acceptance(head, allowed_by))))
            change = change if allowed_by is None else Change.ALLOWED
            self._entries.append(DiffEntry(change, label, subject, detail, tuple(map(str, loss.pairs))))

        for loss in spread_findings(base, head, pairs, self._head.results.backend):
            say(Change.SPREAD, loss, f"{loss.kind} in {loss.output}" if loss.output else loss.kind)
        for loss in lost_bits(base, head, pairs, replayed=False):
            if loss.is_unpaired and self._other_draws and allowed_by is None:  # head is not to blame
                self._undrawn += [label] if label not in self._undrawn else []
            else:
                self._unpaired += loss.is_unpaired and allowed_by is None
                say(Change.LOST, loss, loss.output or "", self._replay_advice if loss.is_unpaired else "")

    def _allowed_by(self, case: CaseResult) -> str | None:
        return allowing(case.name, self._allow_bits)

    def _lost_checks(self, label: str, base: CaseResult, head: CaseResult) -> None:
        by_reason = defaultdict(list)
        for kind, status in base.statuses.items():
            if status.extent == "baseline":  # a matter of the command line, and done here anyway
                continue
            if kind == Kind.NONDETERMINISTIC and set(head.nondeterministic) - set(base.nondeterministic):
                continue  # reported with the bits that this loses
            if status.ran and not head.ran(kind):
                by_reason[head.checks.get(kind, "not run")].append(kind)
        for reason, kinds in by_reason.items():
            self._say(Change.LOST, label, f"Checked in base. In head, {reason}.", ", ".join(kinds))
        audited = {kernel.arch for kernel in head.kernels}
        if audited and (dropped := dict.fromkeys(each.arch for each in base.kernels if each.arch not in audited)):
            self._say(Change.LOST, label, f"Head is not audited for {', '.join(dropped)}, as base was.", "launch")

    def _uncompared_examples(self, label: str, base: CaseResult, head: CaseResult, pairs: list[ExamplePair]) -> None:
        if unpaired := len(base.runs) - len(pairs):
            detail = f"Head did not run {unpaired:,} of base's {counted(len(base.runs), 'example')}."
            self._say(Change.UNCOMPARED, label, f"{detail} {self._replay_advice}")
        elif unpaired := len(head.runs) - len(pairs):
            detail = f"Base did not run {unpaired:,} of head's {counted(len(head.runs), 'example')}."
            self._say(Change.UNCOMPARED, label, detail)
        by_reason = defaultdict(list)
        for pair in pairs:
            if (pair.base.outputs or pair.head.outputs) and (reason := why_unlike(pair)):
                by_reason[reason].append(str(pair))
        for reason, unlike in by_reason.items():
            detail = f"In {counted(len(unlike), 'example')}, {reason}."
            self._entries.append(DiffEntry(Change.UNCOMPARED, label, "", detail, tuple(unlike)))

    def _say(self, change: Change, label: str, detail: str, subject: str = "") -> None:
        self._entries.append(DiffEntry(change, label, subject, detail))


def _title(source: ResultsSource) -> str:
    commit = source.results.commit
    at = f" at {commit[:10]}{' with changes' if commit.endswith('+') else ''}" if commit else ""
    return f"{source.name}{at}, on {platform_of(source.results)}"


def _was_checked(case: SharedCase) -> bool:
    return case.base.status in _CHECKED and case.head.status in _CHECKED


def _other_draws(base: ResultsSource, head: ResultsSource) -> str:
    """Why an unchanged case gets other examples in the two runs, or nothing."""
    if base.results.draws != head.results.draws:
        return "the two versions of kerncheck draw differently"
    return "" if base.results.seed == head.results.seed else "the seeds differ"


def _matches(name: str, pattern: str) -> bool:
    return name == pattern or fnmatchcase(name, pattern)  # a name may hold brackets


def _state(case: CaseResult) -> str:
    verb = {"error": "ended in an error", "skipped": "was skipped"}.get(case.status, case.status)
    return f"{verb}: {case.reason}" if case.reason else f"{verb}."
