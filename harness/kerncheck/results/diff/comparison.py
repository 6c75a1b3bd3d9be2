"""Compares two runs, like with like, and says what it could not compare."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase

from kerncheck.kinds import Kind
from kerncheck.results import comparability
from kerncheck.results.comparability import platform_of
from kerncheck.results.diff.changes import (
    compare_accuracy,
    compare_bits,
    compare_findings,
    compare_kernels,
    pair_kernels,
    unpromised_outputs,
)
from kerncheck.results.diff.losses import Loss, acceptance, lost_bits, spread_findings, why_unlike
from kerncheck.results.diff.model import FAILING, Change, Compared, Diff, DiffEntry
from kerncheck.results.diff.pairing import CasePair, ExamplePair, pair_cases, pair_examples
from kerncheck.results.model import CaseResult
from kerncheck.results.source import ResultsSource
from kerncheck.results.summary import counted, describe_kind

_CHECKED = ("passed", "failed")
_ENVIRONMENT = ("device", "driver", "compiler", "torch", "cupy", "python", "kerncheck")


def compare(base: ResultsSource, head: ResultsSource, allow_bits: Sequence[str] = ()) -> Diff:
    """`allow_bits` are patterns for the names of cases whose bits may change."""
    comparison = _Comparison(base, head, allow_bits)
    for pair in pair_cases(base.results.cases, head.results.cases):
        comparison.add(pair)
    return comparison.finish()


class _Comparison:
    def __init__(self, base: ResultsSource, head: ResultsSource, allow_bits: Sequence[str]) -> None:
        self._base, self._head, self._allow_bits = base, head, allow_bits
        self._alike = platform_of(base.results) == platform_of(head.results)
        self._head_shards = comparability.shards_of(head.results, head.name)
        self._entries: list[DiffEntry] = []
        self._notes: list[DiffEntry] = []
        self._counts = Counter[str]()
        self._other_draws = _other_draws(base, head)
        self._undrawn: list[str] = []  # the cases that cannot be compared for that reason
        self._unpaired = 0  # failing entries that say only that head ran other examples
        self._ran_examples = any(case.runs for source in (base, head) for case in source.results.cases)

    def add(self, pair: CasePair) -> None:
        label, base, head = pair.label, pair.base, pair.head
        if head is None:
            assert base is not None
            self._gone(label, base)
        elif not self._alike:
            for finding in head.findings:
                detail = f"Head has this finding. Only a base like it can tell whether it is new.\n{finding.message}"
                self._say(Change.UNCOMPARED, label, detail, describe_kind(finding))
            if base is not None:
                self._kernels(label, base, head)
        elif base is None:
            self._entries += compare_findings(label, None, head, (), self._head, self._allowed_by(head))
            change = Change.ADDED if head.status in _CHECKED else Change.UNCOMPARED
            self._say(change, label, f"Base has no such case. In head it {_state(head)}")
        else:
            self._both(label, base, head)

    def finish(self) -> Diff:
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
        names = [f"{source.name}, on {platform_of(source.results)}" for source in (self._base, self._head)]
        compared = Compared(**self._counts)
        return Diff(names[0], names[1], compared, tuple(self._entries), tuple(self._notes), self._obstacle(compared))

    def _obstacle(self, compared: Compared) -> str:
        if not self._alike:
            return (
                f"Base ran on {platform_of(self._base.results)} and head on {platform_of(self._head.results)}. "
                "Findings, bits and accuracy can be compared only on one back end and architecture."
            )
        failing = sum(entry.change in FAILING for entry in self._entries)
        if failing > (0 if compared.examples else self._unpaired):  # with no example in common, that is all to say
            return ""
        if self._undrawn:
            cases = self._undrawn[0] if len(self._undrawn) == 1 else counted(len(self._undrawn), "case")
            return f"Too few examples of {cases} are in both runs, because {self._other_draws}. {self._replay_advice}"
        # A fix may leave no example to compare: those of base crashed.
        if compared.examples or (
            not failing and any(each.change in (Change.FIXED, Change.ALLOWED) for each in self._entries)
        ):
            return ""
        if compared.cases and not self._ran_examples:  # two audits
            return ""
        return f"No example gave results in both runs. {self._replay_advice}"

    @property
    def _replay_advice(self) -> str:
        return (
            f"Make head with `kerncheck run --baseline {shlex.quote(self._base.name)}`, which replays base's examples."
        )

    def _gone(self, label: str, base: CaseResult) -> None:
        if self._head_shards is not None and self._head_shards.missing:
            detail = f"It is not in head, which is only shard {self._head_shards}. Merge them with `kerncheck report`."
            self._say(Change.UNCOMPARED, label, detail)
        elif base.status in _CHECKED:
            self._say(Change.LOST, label, f"It {base.status} in base, and head has no such case.")
        else:
            self._notes.append(DiffEntry(Change.UNCOMPARED, label, "", f"It is not in head. In base it {_state(base)}"))

    def _both(self, label: str, base: CaseResult, head: CaseResult) -> None:
        pairs = pair_examples(base.runs, head.runs)
        self._entries += compare_findings(label, base, head, pairs, self._head, self._allowed_by(head))
        if base.status not in _CHECKED:
            entry = DiffEntry(Change.UNCOMPARED, label, "", f"In base it {_state(base)}\nIn head it {_state(head)}")
            (self._notes if base.status == head.status == "skipped" else self._entries).append(entry)
            return
        if head.status not in _CHECKED:
            self._say(Change.LOST, label, f"It {base.status} in base. In head it {_state(head)}")
            return
        self._counts["cases"] += 1
        self._checks(label, base, head)
        self._kernels(label, base, head)
        self._losses(label, base, head, pairs)
        pairs = self._comparable(label, base, head, pairs)
        self._counts["examples"] += len(pairs)
        for output, reason in unpromised_outputs(base, head, pairs).items():
            self._notes.append(DiffEntry(Change.UNCOMPARED, label, output, f"Its bits were not compared: {reason}."))
        self._entries += compare_bits(label, base, head, pairs, self._allowed_by(head))
        self._entries += compare_accuracy(label, pairs)

    def _losses(self, label: str, base: CaseResult, head: CaseResult, pairs: list[ExamplePair]) -> None:
        allowed_by = self._allowed_by(head)

        def say(change: Change, loss: Loss, subject: str, advice: str = "") -> None:
            detail = " ".join(filter(None, (loss.detail, advice, acceptance(head, allowed_by))))
            change = change if allowed_by is None else Change.ALLOWED
            self._entries.append(DiffEntry(change, label, subject, detail, tuple(map(str, loss.pairs))))

        for loss in spread_findings(base, head, pairs, self._head.results.backend):
            say(Change.SPREAD, loss, f"{loss.kind} in {loss.output}" if loss.output else loss.kind)
        for loss in lost_bits(base, head, pairs, replayed=False):
            if loss.is_unpaired and self._other_draws and allowed_by is None:  # which is no fault of head's
                self._undrawn += [label] if label not in self._undrawn else []
            else:
                self._unpaired += loss.is_unpaired and allowed_by is None
                say(Change.LOST, loss, loss.output or "", self._replay_advice if loss.is_unpaired else "")

    def _allowed_by(self, case: CaseResult) -> str | None:
        return next((pattern for pattern in self._allow_bits if _matches(case.name, pattern)), None)

    def _checks(self, label: str, base: CaseResult, head: CaseResult) -> None:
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

    def _kernels(self, label: str, base: CaseResult, head: CaseResult) -> None:
        pairs = pair_kernels(base, head)
        self._counts["kernels"] += len(pairs)
        self._entries += compare_kernels(label, pairs)
        for side, case, other in (("base", base, head), ("head", head, base)):
            shared = {kernel.name for kernel in other.kernels}
            if names := dict.fromkeys(kernel.name for kernel in case.kernels if kernel.name not in shared):
                self._say(Change.RESOURCES, label, "\n".join(names), f"kernels that only {side} launches")

    def _comparable(
        self, label: str, base: CaseResult, head: CaseResult, pairs: list[ExamplePair]
    ) -> list[ExamplePair]:
        """The examples that gave results from equal inputs in both runs. The others get an entry."""
        if unpaired := len(base.runs) - len(pairs):
            detail = f"Head did not run {unpaired:,} of base's {counted(len(base.runs), 'example')}."
            self._say(Change.UNCOMPARED, label, f"{detail} {self._replay_advice}")
        elif unpaired := len(head.runs) - len(pairs):
            detail = f"Base did not run {unpaired:,} of head's {counted(len(head.runs), 'example')}."
            self._say(Change.UNCOMPARED, label, detail)
        by_reason = defaultdict(list)
        for pair in pairs:
            if pair.base.outputs or pair.head.outputs:
                by_reason[why_unlike(pair)].append(pair)
        for reason, unlike in by_reason.items():
            if reason:
                detail = f"In {counted(len(unlike), 'example')}, {reason}."
                self._entries.append(DiffEntry(Change.UNCOMPARED, label, "", detail, tuple(map(str, unlike))))
        return by_reason[""]

    def _say(self, change: Change, label: str, detail: str, subject: str = "") -> None:
        self._entries.append(DiffEntry(change, label, subject, detail))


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
