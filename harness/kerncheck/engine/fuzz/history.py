"""What a campaign knows about one case: this run's turns, on top of the corpus."""

import random
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from kerncheck.case.model import Case
from kerncheck.checks.known import accepted_by
from kerncheck.checks.verdict import Finding
from kerncheck.compile.limits import DEFAULT_ARCH
from kerncheck.engine.fuzz.turn import Turn, TurnReport, rescored
from kerncheck.engine.replay import all_restored, kept, kept_for, reproducer_of, restored, unreplayable
from kerncheck.engine.search import Search
from kerncheck.engine.storing import case_result
from kerncheck.engine.tally import Key, Sighting
from kerncheck.errors import KerncheckError
from kerncheck.events import unheard
from kerncheck.examples.example import Example
from kerncheck.examples.plan import DEFAULT_COUNT, given_examples
from kerncheck.kinds import Kind
from kerncheck.results.corpus import CaseCorpus, Corpus, Failure, NearMiss
from kerncheck.results.model import CaseResult, CheckStatus, check_fields, finding_id
from kerncheck.results.summary import counted, examples_seen
from kerncheck.workers.settings import Settings
from kerncheck.workers.stopping import CancelledError

K = TypeVar("K")

_MOST_RUNS = 1000  # examples that the results list
_MOST_REACHED = 50_000
_MOST_PATHFINDERS = 256


class History:
    """One case's turns and findings, used under the campaign's lock. `sources` is a digest of the code under test."""

    def __init__(self, case: Case, identity: str, settings: Settings, corpus: Corpus, sources: str) -> None:
        self.case, self.identity = case, identity
        self.search = Search(case, settings, unheard)
        self.examples = 0
        self.reached: set[str] = set()  # in this run
        self._settings, self._corpus, self._sources = settings, corpus, sources
        self._stored = CaseCorpus(case=identity)
        self._failures: dict[Key, Failure] = {}
        self._merged: set[Key] = set()  # other symptoms of a layout that has its finding
        self._near_misses: list[tuple[float, Example]] = []
        self._pathfinders: list[Example] = []  # of this run
        self._unrestored: list[Example] = []  # the corpus's pathfinders that have not run
        self._waiting: deque[Example] = deque()
        self._listed: list[Example] = []
        self._replayed: list[Example] = []  # the stored and listed examples that have run
        self.owed = 0  # stored failures that no turn has been given
        try:
            self._resume()
        except KerncheckError as error:
            self.search.error = error
        self._ever_reached = set(self._stored.reached)
        self.turns = self._stored.turns  # over all runs

    @property
    def is_open(self) -> bool:
        """Whether another turn could find anything."""
        search = self.search
        return search.error is None and not search.is_hopeless() and (self.case.draw or bool(self._waiting))

    def next_turn(self, seconds: float) -> Turn:
        self.turns += 1
        seed = random.Random(f"{self._settings.seed}/{self.turns}").getrandbits(48)
        first, owed = list(self._waiting), self.owed
        self._waiting.clear()
        self.owed = 0
        return Turn(
            self.case,
            seed,
            seconds,
            first,
            owed,
            self._near_misses,
            reached=frozenset(self.reached),
            reported=frozenset({*self.search.tally.findings, *self._merged}),
            is_opening=self.turns == self._stored.turns + 1,
            examples=self._stored.examples + self.examples,
            coverage=self.search.tally.coverage.copy(),
            pathfinders=self._pathfinders,
            stored=self._unrestored,
            other_archs=len(self.search.other_archs.examples),
        )

    def add(self, turn: Turn, report: TurnReport) -> tuple[list[Key], bool]:
        """Returns the findings that are new in this run, and whether the turn reached anything that none has before."""
        search, theirs = self.search, report.search
        self._waiting.extend(turn.first[report.replayed :])
        self.owed += max(0, turn.owed - report.replayed)
        self._replayed += [turn.first[place] for place in range(report.replayed) if place not in report.unrunnable]
        blamed = [name for each in search.tally.findings.values() if (name := each.finding.assumes)]
        self._merged |= theirs.tally.merge_assumptions(blamed)
        new = [key for key in theirs.tally.findings if key not in search.tally.findings]
        _merge(search.tally.findings, theirs.tally.findings, self.examples)
        search.preceding |= {key: theirs.preceding[key] for key in new}
        _merge(search.tally.known, theirs.tally.known, self.examples)
        search.tally.met |= theirs.tally.met
        search.tally.coverage.add(theirs.tally.coverage.builds.values())
        search.tally.seen_by += theirs.tally.seen_by
        search.tally.second_calls += theirs.tally.second_calls
        search.tally.screened += theirs.tally.screened
        if report.reached - self.reached or report.pathfinders:
            search.tally.runs += theirs.tally.runs[: max(0, _MOST_RUNS - len(search.tally.runs))]
        search.unsupported = [*search.unsupported, *theirs.unsupported][:_MOST_RUNS]
        search.too_large = list(dict.fromkeys([*search.too_large, *theirs.too_large]))[:_MOST_RUNS]
        search.other_archs.examples += theirs.other_archs.examples
        search.other_archs.unchecked |= theirs.other_archs.unchecked
        search.files_read |= theirs.files_read
        search.printed = theirs.printed or search.printed
        if not isinstance(theirs.error, CancelledError):
            search.error = search.error or theirs.error
        self.examples += report.examples
        self._near_misses = rescored(self._near_misses, turn, report)
        tried = turn.stored[: report.restored]
        self._unrestored = [each for each in self._unrestored if each not in tried]
        found = [each for each in report.pathfinders if each not in self._pathfinders]
        self._pathfinders = [*self._pathfinders, *found][-_MOST_PATHFINDERS:]
        is_fresh = bool(report.reached - self._ever_reached) and len(self.reached) < _MOST_REACHED
        is_fresh |= not self._unrestored and any(each not in tried for each in found)
        if len(self.reached) < _MOST_REACHED:
            self.reached |= report.reached
            self._ever_reached |= report.reached
        return new, is_fresh

    def is_shrunk(self, key: Key) -> bool:
        """Whether the finding came back on the example to which an earlier run shrank it."""
        failure = self._failures.get(key)
        example = kept(self.search.tally.findings[key].example, self._settings.backend)
        return failure is not None and failure.shrunk and failure.example == example

    def keep(self, key: Key, smallest: Sighting | None = None, steady: bool = False) -> Path:
        """Puts a finding in the corpus, as it was found or as it was shrunk. Returns its reproducer."""
        findings, backend = self.search.tally.findings, self._settings.backend
        if smallest is not None:
            findings[key] = replace(
                findings[key], example=smallest.example, finding=smallest.finding, earlier=smallest.earlier
            )
        sighting = findings[key]
        if smallest is None and self.is_shrunk(key):
            failure = self._failures[key].model_copy(update={"sources": self._circumstances(key[0])})
        else:
            failure = Failure(
                id=finding_id(self.identity, *key),
                kind=key[0],
                output=key[1],
                message=sighting.finding.message,
                example=kept(sighting.example, backend),
                first=kept(sighting.first, backend),
                earlier=tuple(kept(each, backend) for each in sighting.earlier),
                shrunk=smallest is not None and not sighting.earlier,  # the next run works out anew what it needs
                steady=steady,
                sources=self._circumstances(key[0]),
            )
        self._failures[key] = failure
        self.save()
        return self._corpus.write_reproducer(
            self._stored.case, failure, reproducer_of(self.case, sighting, self._corpus.repro_folder)
        )

    def save(self) -> None:
        stored, backend = self._stored, self._settings.backend
        near_misses = [NearMiss(ratio=ratio, example=kept(example, backend)) for ratio, example in self._near_misses]
        # Only the CPU back end, as the case's own GPU, can tell that one is no longer needed.
        pathfinders = stored.pathfinders
        if backend == "cpu" and (self._settings.arch is None or not pathfinders) and self.examples:
            examples = [*self._unrestored, *self._pathfinders][-_MOST_PATHFINDERS:]
            pathfinders = tuple(kept(example, backend) for example in examples)
        self._corpus.write(
            CaseCorpus(
                case=stored.case,
                turns=self.turns,
                examples=stored.examples + self.examples,
                failures=tuple(self._failures.values()),
                near_misses=(*near_misses, *(near for near in stored.near_misses if near.example.backend != backend)),
                pathfinders=pathfinders,
                reached=tuple(sorted(self._ever_reached)),
            )
        )

    def result(self, seconds: float) -> CaseResult:
        """The case's result. Call it once, at the end: it adds notes."""
        search = self.search
        for key, failure in self._failures.items():
            if key not in search.tally.findings:
                self._account_for(failure)
        if self.examples > len(search.tally.runs):
            search.notes.append(
                f"The results list the {len(search.tally.runs):,} of {counted(self.examples, 'example')} that reached "
                "something new. Counts and pictures are of those."
            )
        if self.examples >= DEFAULT_COUNT and search.error is None:  # fewer may all lack an optional output
            try:
                search.require_named_outputs()
            except KerncheckError as error:
                search.error = error
        if any(entry.digests for entry in self.case.examples):
            search.digests.obstacle = "`fuzz` does not compare `digests`"
        missed = len(set(map(id, self._listed)) - set(map(id, self._replayed)))
        gap = f"{missed:,} of the {counted(len(self._listed), 'listed example')} did not run"
        if missed and self.examples:
            search.notes.append(f"{gap}.")
        result = case_result(search.result(), self.identity, seconds)
        update: dict[str, object] = {"examples": self.examples}
        if result.screened:
            note = f"{result.screened:,} of {counted(self.examples, 'example')} were only screened."
            update["notes"] = (*result.notes, f"{note} Examples seen: {examples_seen(result)}.")
        if result.statuses[Kind.LAUNCH].extent == "full":
            unaudited = CheckStatus(extent="partial", why="`fuzz` leaves out the launch audit")
            update |= check_fields(result.statuses | {Kind.LAUNCH: unaudited})
        if result.status == "passed" and missed and not self.case.draw:
            update |= {"status": "skipped", "incomplete": True, "reason": f"the run ended early: {gap}"}
        if result.status == "skipped" and not (search.error or search.unsupported or self.examples):
            update["reason"] = "checked nothing: the run ended before this case had a turn"
        return result.model_copy(update=update)

    def _resume(self) -> None:
        case, settings = self.case, self._settings
        self._stored = stored = kept_for(case, self.identity, self._corpus)
        self._failures = {(failure.kind, failure.output): failure for failure in stored.failures}
        failing, notes = all_restored(case, stored.failing, settings, "the corpus")
        notes += unreplayable(case, stored, self._corpus, settings)
        near, _ = all_restored(case, (each.example for each in stored.near_misses), settings, "the corpus")
        self._unrestored, _ = all_restored(case, stored.pathfinders, settings, "the corpus")
        self._listed = self.search.runnable(given_examples(case, settings.seed, settings.budget))
        self.search.notes += notes
        self._waiting.extend([*failing, *self._listed, *(near if case.draw else ())])
        self.owed = len(failing)
        self._near_misses = [
            (each.ratio, example)
            for each in stored.near_misses
            if each.example.backend == settings.backend and (example := restored(case, each.example, settings))
        ]

    def _account_for(self, failure: Failure) -> None:
        """A stored failure that did not recur still counts, unless the code has changed or its absence is proof."""
        example = restored(self.case, failure.example, self._settings)
        finding = Finding(failure.kind, failure.message, failure.output)
        if example is None or accepted_by(self.case, finding, example, self._settings.backend):
            return
        earlier, _ = all_restored(self.case, failure.earlier, self._settings, "the corpus")
        was_replayed = example in self._replayed and self._settings.arch in (None, example.arch or DEFAULT_ARCH)
        is_disproved = failure.steady and was_replayed and not earlier  # other replays may have changed the state
        if failure.sources == self._circumstances(failure.kind) and not is_disproved:
            message = f"{failure.message}\nAn earlier run saw this, and the code has not changed since."
            first = restored(self.case, failure.first, self._settings) or example
            sighting = Sighting(replace(finding, message=message), example, first, 1, earlier=tuple(earlier))
            self.search.tally.findings[finding.key] = sighting
        else:
            fate = "no longer occurs" if was_replayed else "was not replayed"
            if was_replayed and (backend := failure.example.backend) != self._settings.backend:
                fate = f"is from the {backend} back end, and does not occur on this one"
            elif was_replayed and (gained := sorted(example.params.keys() - failure.example.params.keys())):
                fate = f"does not occur with the first value of {', '.join(gained)}, which the case has gained"
            self.search.notes.append(f"The corpus's finding ({failure.title}) {fate}.")

    def _circumstances(self, kind: Kind) -> str:
        """What must change before a finding that shows only by chance may be called gone."""
        return f"{self._sources}/{self._settings.timeout:g}" if kind == Kind.HANG else self._sources


def _merge(ours: dict[K, Sighting], theirs: dict[K, Sighting], earlier: int) -> None:
    for key, sighting in theirs.items():
        if key in ours:
            ours[key].absorb(sighting)
        else:
            ours[key] = replace(sighting, position=earlier + (sighting.position or 0))
