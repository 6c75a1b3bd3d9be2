"""Runs two sides on the same examples, and makes their diff with what only their values and case files can tell."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from kerncheck.case.model import BadCase, Case
from kerncheck.case.project import find_project, project_defaults
from kerncheck.checks.verdict import Movement, Verdict
from kerncheck.config import Cases, RunConfig
from kerncheck.engine.replay import scalars
from kerncheck.engine.run import SelectedCase, identified
from kerncheck.engine.search import Search
from kerncheck.errors import CaseError, CheckoutError, TooLargeError, display_path
from kerncheck.events import Listener, unheard
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements
from kerncheck.kinds import Kind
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
from kerncheck.revisions.weakening import weakened_defaults, weakenings
from kerncheck.workers.stopping import raise_if_cancelled

_IF_GENERATED = "If it lacks a file that git ignores, give a --build command that makes it."
_MOST_MEASURED = 32  # examples of a case
_LARGEST_MEASURED = 1 << 22  # elements of an example


@dataclass
class Comparison:
    cases: Cases
    config: RunConfig
    folder: Path  # it gets each side's results, as `base` and `head`
    accepted: Sequence[str] = ()  # the patterns of `--allow-bits` that the command line itself gave

    def __post_init__(self) -> None:
        self.entries = self.config.share_of(identified(self.cases))
        self._allowed = self.config.allow_bits or ()
        self._identities: dict[int, str] = {}  # of head's results

    def run(self, base: Side, head: Side, listener: Listener, announce: Callable[[str], None]) -> None:
        demands, corpus = self.config.demands(), Corpus(self.config.corpus) if self.config.corpus else None
        with ResultsFolder(self.folder / "head") as new, ResultsFolder(self.folder / "base") as old:
            announce("In head:")
            now = head.run(self.entries, new, listener, demands, corpus)
            raise_if_cancelled()
            announce("In base:")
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
            edits = [*self._edits(), *self._edited_defaults()]
            changes = compare(base, head, self._allowed, Insights(dict(self._moves(changes)), edits))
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
        for entry in self.entries:
            if entry.identity not in self._new and (database := self._base.missing_database(entry.case)):
                cure = "Give a --build command that makes it inside the checkout"
                return f"{entry.identity}: base has no {database}, so it would get head's compiler options. {cure}"
        if changes.exit_status == 1:
            return ""
        before, now = self._results
        causes = [
            f"In head, {case.name} ends in an error: {case.reason}" for case in now.cases if case.status == "error"
        ]
        causes += [
            f"In base, {case.name} ends in an error: {case.reason}\n{_IF_GENERATED} {acceptance(case)}"
            for case in before.cases
            if case.status == "error" and allowing(case.name, self._allowed) is None
        ]
        return next(iter([*causes, *all_shortfalls(now)]), "")

    def _edits(self) -> Iterator[DiffEntry]:
        for entry, result in zip(self.entries, self._results[1].cases, strict=True):
            own, pattern = self._base.own_version(entry.case), allowing(entry.case.name, self._allowed)
            if isinstance(own, BadCase):
                detail = f"Base's own case does not load, so edits to it and to its target do not show: {own.error}"
                yield DiffEntry(Change.UNCOMPARED, entry.identity, "", detail)
            if isinstance(entry.case, Case):
                edits = list(weakenings(own, entry.case)) if isinstance(own, Case) else []
                try:
                    edits += [] if result.status != "passed" else self._hidden_fault(entry.case)
                    edits += self._looser_judges(entry.identity).items()
                except CaseError as error:  # base's may not take what is new in head's case
                    detail = f"Base's `reference` and `validate` cannot judge head's results: {error.cause}"
                    yield DiffEntry(Change.UNCOMPARED, entry.identity, "", detail)
                for key, what in sorted(edits):
                    detail = f"{entry.case.locate(key)} {what}. {acceptance(result, pattern)}"
                    yield DiffEntry(Change.WEAKENED if pattern is None else Change.ALLOWED, entry.identity, key, detail)
        if any(isinstance(case, BadCase) for case in self.cases) or self.config.shard_numbers[0] > 1:
            return  # a file that does not load may still hold them, and the first shard speaks for all
        for own in self._base.gone(self.cases):
            gone = CaseResult(name=own.name, file="", status="passed")
            pattern, file = allowing(own.name, self._allowed), own.file.relative_to(self._base.trees.own)
            detail = f"Base has this case in {file}, and head has no such case. {acceptance(gone, pattern)}"
            yield DiffEntry(Change.WEAKENED if pattern is None else Change.ALLOWED, own.name, "", detail)

    def _hidden_fault(self, case: Case) -> list[tuple[str, str]]:
        """Head's code must pass base's version of the case too, wherever base's code does."""
        own = self._base.own_version(case)
        if not isinstance(own, Case) or (earlier := self._base.as_it_was(case)) is None:
            return []
        search = Search(earlier, self._head.choice.settings, unheard, wanted=set(Kind) - {Kind.BITWISE})
        search.run()
        seen = next((each for key, each in search.tally.findings.items() if key[0] != Kind.BITWISE), None)
        if seen is None:
            return []
        with self._base.worker(own) as worker, suppress(TooLargeError):
            if any(each.kind == seen.finding.kind for each in worker.examine(seen.example).findings):
                return []
        params, headline = seen.example.describe_params() or "its example", seen.finding.message.splitlines()[0]
        return [("target", f"fails base's version of this case, with {params}: {headline}")]

    def _edited_defaults(self) -> Iterator[DiffEntry]:
        """Only the command line accepts these, or else a new `allow-bits` would accept itself."""
        if self.config.shard_numbers[0] > 1:
            return  # the first shard speaks for all
        trees = self._base.trees
        projects = {find_project(folder) for folder in (Path.cwd(), *(case.file.parent for case in self.cases))}
        is_accepted = all(allowing(entry.case.name, self.accepted) is not None for entry in self.entries)
        change = Change.ALLOWED if is_accepted else Change.WEAKENED
        cure = "--allow-bits accepts that." if is_accepted else "To accept: --allow-bits '*'."
        for file in sorted(each for each in projects if each and trees.is_code(each)):
            with suppress(CaseError):
                old, new = (project_defaults(each.parent) for each in (trees.in_own(file), file))
                for key, what in weakened_defaults(old, new):
                    yield DiffEntry(
                        change, "", f"tool.kerncheck.{key}", f"{display_path(file)}: `{key}` {what}. {cure}"
                    )

    def other_answers(self, identity: str) -> list[tuple[Example, Verdict, Verdict]]:
        """The examples that head passes and in which it may differ from base, with both verdicts, from the smallest."""
        base, head = (side.searches.get(identity) for side in (self._base, self._head))
        if base is None or head is None:
            return []
        before = {(example.seed, verdict.input_digest): verdict for example, verdict in base.tally.runs}
        found = [
            (example, old, now)
            for example, now in head.tally.runs
            if now.input_digest and not now.findings and (old := before.get((example.seed, now.input_digest)))
            # All answers that pass `validate` have one digest.
            if old.findings or old.output_digests != now.output_digests or base.case.validator
        ]
        return sorted(found, key=lambda each: elements(head.case, each[0].params))

    def _looser_judges(self, identity: str) -> dict[str, str]:
        """A `reference` or `validate` that was edited along with its target would approve of any change.

        Their text cannot show that, as the edit may lie in any module. So base's own judge head's results.
        """
        if not (answers := self.other_answers(identity)):
            return {}
        case = self._head.searches[identity].case
        strict = self._base.with_own_judges(self._base.searches[identity].case)
        if not (strict.reference or strict.validator):
            return {}
        fitting = [each for each in answers if elements(case, each[0].params) <= _LARGEST_MEASURED]
        groups = ([example for example, old, _ in fitting if bool(old.findings) == failed] for failed in (True, False))
        examples = [example for group in groups for example in _spread(group, _MOST_MEASURED // 2)]
        with self._base.worker(strict) as old, self._head.worker(case, only_values=True) as new:
            for example in examples:
                with suppress(TooLargeError):
                    values = new.examine(example).values
                    if values and (found := old.objections(example, values)) and not new.objections(example, values):
                        doubt = "Whatever else is called correct or fixed in this case rests on that edit"
                        what = f"accepts results that base's rejects, with {example.describe_params() or 'its example'}"
                        return {key: f"{what}: {why.splitlines()[0]}. {doubt}" for key, why in found.items()}
        return {}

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
                chosen |= {id(each): each for each in _spread(fitting, share)}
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


def _spread(examples: list[Example], most: int) -> list[Example]:
    """Evenly, from the last."""
    return examples[:: -max(1, -(-len(examples) // most))]


def _summed(moves: Sequence[tuple[Example, Movement]]) -> Moved:
    example, drawn = max(((example, each.map) for example, each in moves if each.map), key=lambda each: each[1].detail)
    return Moved(
        examples=len(moves),
        share=sum(each.moved for _, each in moves) / sum(each.elements for _, each in moves),
        usual=max(each.usual for _, each in moves),
        farthest=max(each.farthest for _, each in moves),
        unit="ulp" if all(each.is_float for _, each in moves) else "",
        map=StoredMap(**asdict(drawn), params=scalars(example.params)),
    )
