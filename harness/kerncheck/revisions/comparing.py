"""Runs two sides on the same examples, and makes their diff with what only their values and case files can tell."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kerncheck.case.model import BadCase, Case
from kerncheck.checks.verdict import Movement
from kerncheck.config import Cases, RunConfig
from kerncheck.engine.replay import scalars
from kerncheck.engine.run import SelectedCase, identified
from kerncheck.errors import CheckoutError, TooLargeError
from kerncheck.events import Listener
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.comparability import example_key
from kerncheck.results.corpus import Corpus
from kerncheck.results.diff.comparison import Insights, allowing, compare
from kerncheck.results.diff.losses import acceptance
from kerncheck.results.diff.model import Change, Diff, DiffEntry, Moved
from kerncheck.results.json_file import ResultsSource
from kerncheck.results.model import CaseResult, StoredMap
from kerncheck.results.summary import all_shortfalls
from kerncheck.revisions.sides import Side
from kerncheck.revisions.weakening import weakenings
from kerncheck.workers.stopping import raise_if_cancelled

_MOST_MEASURED = 32  # examples of a case
_LARGEST_MEASURED = 1 << 22  # elements of an example


@dataclass
class Comparison:
    cases: Cases
    config: RunConfig
    folder: Path  # it gets each side's results, as `base` and `head`

    def __post_init__(self) -> None:
        self.entries = self.config.share_of(identified(self.cases))
        self._allowed = self.config.allow_bits or ()
        self._identities: dict[int, str] = {}  # of head's results

    def run(self, base: Side, head: Side, listener: Listener) -> None:
        demands, corpus = self.config.demands(), Corpus(self.config.corpus) if self.config.corpus else None
        with ResultsFolder(self.folder / "head") as new, ResultsFolder(self.folder / "base") as old:
            now = head.run(self.entries, new, listener, demands, corpus)
            raise_if_cancelled()
            before = base.run(self.entries, old, listener, demands, corpus, like=now)
            raise_if_cancelled()
        self._base, self._head = base, head
        pairs = list(zip(self.entries, before.cases, now.cases, strict=True))
        self._new = {entry.identity: old for entry, old, _ in pairs if self._is_new(entry, old)}
        self._results = (
            before.model_copy(
                update={"cases": tuple(self._of_base(*each) for each in pairs if each[0].identity not in self._new)}
            ),
            now.model_copy(update={"cases": tuple(self._promising(entry, new) for entry, _, new in pairs)}),
        )
        self._identities = {
            id(case): entry.identity for entry, case in zip(self.entries, self._results[1].cases, strict=True)
        }

    def diff(self, names: tuple[str, str], *, is_whole: bool = True) -> Diff:
        """Without `is_whole`, it has neither the distances nor the edits of the cases."""
        sides = zip(names, ("base", "head"), self._results, strict=True)
        base, head = (ResultsSource(name, self.folder / side, results) for name, side, results in sides)
        changes = compare(base, head, self._allowed, Insights())
        if is_whole:
            changes = compare(base, head, self._allowed, Insights(dict(self._moves(changes)), list(self._edits())))
        is_all_new = len(self._new) == len(self.entries)
        return replace(changes, obstacle=self._trouble(changes) or ("" if is_all_new else changes.obstacle))

    def identity(self, entry: DiffEntry) -> str:
        return self._identities[id(entry.head)]

    def changed_examples(self, entry: DiffEntry) -> list[Example]:
        """Those in which an entry's bits changed, from the smallest."""
        search = self._head.searches[self.identity(entry)]
        examples = (search.tally.runs[number - 1][0] for number in (entry.bits.numbers if entry.bits else ()))
        return sorted(examples, key=lambda each: elements(search.case, each.params))

    def _is_new(self, entry: SelectedCase, result: CaseResult) -> bool:
        """Whether base has no such case, and lacks something that it names."""
        search = self._base.searches.get(entry.identity)
        is_lacking = result.status == "error" and not (search and isinstance(search.error, CheckoutError))
        return is_lacking and self._base.own_version(entry.case) is None

    def _of_base(self, entry: SelectedCase, old: CaseResult, new: CaseResult) -> CaseResult:
        """Without the examples that only another target's text made it draw."""
        if (search := self._base.searches.get(entry.identity)) and search.baseline:
            wanted = set(map(example_key, new.runs))
            if (shared := tuple(run for run in old.runs if example_key(run) in wanted)) and not old.findings:
                old = old.model_copy(update={"runs": shared})
        return self._promising(entry, old)

    def _promising(self, entry: SelectedCase, result: CaseResult) -> CaseResult:
        """Bits that base's own case promised are compared, whatever the working tree's says."""
        if not isinstance(own := self._base.own_version(entry.case), Case):
            return result
        free = tuple(name for name in result.nondeterministic if not own.is_deterministic(name))
        return result.model_copy(update={"nondeterministic": free})

    def _trouble(self, changes: Diff) -> str:
        """What was not checked must not pass, unless something else fails."""
        for side in (self._base, self._head):
            for identity, search in side.searches.items():
                if isinstance(search.error, CheckoutError):
                    return f"{identity}: {search.error}"
        if changes.exit_status == 1:
            return ""
        before, now = self._results
        causes = [
            f"In head, {case.name} ends in an error: {case.reason}" for case in now.cases if case.status == "error"
        ]
        causes += [
            f"In base, {case.name} ends in an error: {case.reason}\n{acceptance(case)}"
            for case in before.cases
            if case.status == "error" and allowing(case.name, self._allowed) is None
        ]
        return next(iter([*causes, *all_shortfalls(now)]), "")

    def _edits(self) -> Iterator[DiffEntry]:
        for entry, result in zip(self.entries, self._results[1].cases, strict=True):
            own, pattern = self._base.own_version(entry.case), allowing(entry.case.name, self._allowed)
            if isinstance(own, Case) and isinstance(entry.case, Case):
                for key, what in sorted(weakenings(own, entry.case)):
                    detail = f"{entry.case.locate(key)} {what}. {acceptance(result, pattern)}"
                    yield DiffEntry(Change.WEAKENED if pattern is None else Change.ALLOWED, entry.identity, key, detail)
        if any(isinstance(case, BadCase) for case in self.cases) or self.config.shard_numbers[0] > 1:
            return  # a file that does not load may still hold them, and the first shard speaks for all
        kept = {id(self._base.own_version(case)) for case in self.cases}
        for own in self._base.own_cases:
            if id(own) not in kept:
                gone = CaseResult(name=own.name, file="", status="passed")
                pattern, file = allowing(own.name, self._allowed), own.file.relative_to(self._base.trees.own)
                detail = f"Base has this case in {file}, and head has no such case. {acceptance(gone, pattern)}"
                yield DiffEntry(Change.WEAKENED if pattern is None else Change.ALLOWED, own.name, "", detail)

    def _moves(self, changes: Diff) -> Iterator[tuple[tuple[str, str], Moved]]:
        by_case: dict[str, list[DiffEntry]] = {}
        for entry in (entry for entry in changes.entries if entry.bits):
            by_case.setdefault(self.identity(entry), []).append(entry)
        for identity, entries in by_case.items():
            case, share = self._head.searches[identity].case, max(_MOST_MEASURED // len(entries), 4)
            chosen: dict[int, Example] = {}
            for entry in entries:
                fitting = [
                    each for each in self.changed_examples(entry) if elements(case, each.params) <= _LARGEST_MEASURED
                ]
                chosen |= {id(each): each for each in fitting[:: -max(1, -(-len(fitting) // share))]}
            measured = list(self._measure(identity, list(chosen.values())))
            for entry in entries:
                moved = [(example, each[entry.subject]) for example, each in measured if entry.subject in each]
                if moved := [(example, movement) for example, movement in moved if movement.moved]:
                    yield (entry.case, entry.subject), _summed(moved)

    def _measure(self, identity: str, examples: Sequence[Example]) -> Iterator[tuple[Example, dict[str, Movement]]]:
        old, new = (side.worker(side.searches[identity].case, only_values=True) for side in (self._base, self._head))
        with old, new:
            for example in examples:
                with suppress(TooLargeError):
                    before, now = old.examine(example), new.examine(example)
                    if before.values and now.values and before.input_digest == now.input_digest:
                        yield example, new.measure(before.values, now.values)


def _summed(moves: Sequence[tuple[Example, Movement]]) -> Moved:
    example, drawn = max(((example, each.map) for example, each in moves if each.map), key=lambda each: each[1].detail)
    return Moved(
        examples=len(moves),
        share=sum(each.moved for _, each in moves) / sum(each.elements for _, each in moves),
        farthest=max(each.farthest for _, each in moves),
        unit="ulp" if all(each.is_float for _, each in moves) else "",
        map=StoredMap(**asdict(drawn), params=scalars(example.params)),
    )
