"""Checks one case: its examples, the launch audit, and shrinking."""

from collections.abc import Callable, Collection, Mapping, Sequence, Set
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, fields, replace
from itertools import chain
from pathlib import Path

from kerncheck.case.model import Case, CudaTarget, GivenExample, Target
from kerncheck.checks.verdict import AuditVerdict, Verdict
from kerncheck.engine.baseline import CaseBaseline
from kerncheck.engine.configs import give_turns
from kerncheck.engine.expected_digests import ExpectedDigests
from kerncheck.engine.other_archs import OtherArchs
from kerncheck.engine.pool import thread_pool
from kerncheck.engine.range_tops import RangeTops
from kerncheck.engine.sanitizing import Sanitizer
from kerncheck.engine.shrinking import self_contained, shrink_sighting
from kerncheck.engine.tally import Key, Tally
from kerncheck.errors import (
    CaseError,
    KerncheckError,
    Location,
    SetupError,
    TooLargeError,
    UnmetRequirementError,
    UnsupportedError,
    suggestion,
)
from kerncheck.events import Notify
from kerncheck.examples.example import Example
from kerncheck.examples.largest import huge_examples
from kerncheck.examples.plan import left_out, plan, survey
from kerncheck.examples.sizes import is_huge, largest_tensor
from kerncheck.git import root_of
from kerncheck.kinds import Kind
from kerncheck.results.model import CheckStatus
from kerncheck.workers.capacity import require_room
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import BackendName, Settings
from kerncheck.workers.stopping import CancelledError, raise_if_cancelled
from kerncheck.workers.worker import Worker

# A case that keeps hanging or losing its worker is cut short: each further example would cost seconds and say no more.
_MOST_HANGS = 2
_MOST_UNSUPPORTED = 12  # with no example that ran
_MOST_RESIZED = 12
_MOST_LOST_WORKERS = {"cuda": 6, "cpu": 100}


@dataclass(frozen=True)
class SearchResult:
    """What a search has learned about a case. It pickles, so that a cluster's node can send it back."""

    case: Case
    target: Target  # the one that ran, which is another revision's under `compare`
    root: Path | None  # of the working tree that holds its code
    edits: Mapping[Path, str]
    baseline: CaseBaseline | None
    tally: Tally
    digests: ExpectedDigests
    race_check: CheckStatus | None  # what came of asking compute-sanitizer
    audits: Sequence[AuditVerdict]
    other_archs: OtherArchs
    notes: Sequence[str]
    unsupported: Sequence[str]  # for each example that cannot run here, why
    too_large: Sequence[str]  # a note for each example that was left out for its size
    unreached: Sequence[str]  # for each range whose upper end no example had, how far they got and why
    error: KerncheckError | None
    files_read: Set[Path]
    printed: str  # the end of what was printed up to the last example that failed, or else up to the end


@dataclass
class Search:
    """Gathers a `SearchResult` by `run` or `audit`. Neither raises: a problem ends up in the result's `error`."""

    case: Case
    settings: Settings
    notify: Notify
    edits: Mapping[Path, str] = field(default_factory=dict)
    wanted: Collection[Kind] | None = None  # stop at the first finding of one of these kinds, and shrink only that
    replayed: Sequence[Example] = ()  # these run first
    baseline: CaseBaseline | None = None

    def __post_init__(self) -> None:
        self.tally = Tally(self.case, self.settings.backend)
        self.race_check: CheckStatus | None = None
        self.audits: list[AuditVerdict] = []
        self.other_archs = OtherArchs()
        self.notes: list[str] = []
        self.unsupported: list[str] = []
        self.too_large: list[str] = []
        self.unreached: list[str] = []
        self.error: KerncheckError | None = None
        self.files_read: set[Path] = set()
        self.printed = ""
        self.digests = ExpectedDigests()
        self.preceding: dict[Key, tuple[Example, ...]] = {}  # what the process had run when each finding first showed
        self._listed: list[tuple[GivenExample, Example]] = []
        self._here: dict[str, str] = {}  # the back end, if there are bits from elsewhere to compare

    @property
    def target(self) -> Target:
        return self.case.target

    @property
    def root(self) -> Path | None:
        return self.settings.trees.own if self.settings.trees else root_of(self.case.file.parent)

    def result(self) -> SearchResult:
        return SearchResult(**{each.name: getattr(self, each.name) for each in fields(SearchResult)})

    def run(self) -> None:
        # The audit has a worker of its own: it needs no GPU, and it compiles while the examples run.
        with (
            self._worker(self.settings.backend) as worker,
            self._worker("cpu") as auditor,
            thread_pool(1) as background,
        ):
            try:
                self.require_backend()
                self._run(worker, auditor, background)
            except KerncheckError as error:
                self.error = error
            if self.wanted is None:
                self.tally.merge_assumptions()
            self._shrink(worker, auditor)
            self.files_read = worker.files_read | auditor.files_read
            self.printed = worker.printed_at_finding if self.tally.findings else worker.printed
        self._sanitize()
        allowed = self.baseline is not None and self.baseline.allows_change
        self.notes += self.digests.hold(self.tally, self._listed, self._here, allowed)
        if self.baseline is not None and self.tally.runs:
            self.notes += self.baseline.compare(self.tally, self.digests, self._here)

    def audit(self) -> None:
        with self._worker("cpu") as auditor:
            self.notify("auditing", 0, 0, 0)
            try:
                self._add_audit(*self._survey(auditor))
            except KerncheckError as error:
                self.error = error
            self._shrink(auditor, auditor)

    def require_backend(self) -> None:
        if "cuda" in self.case.requires and self.settings.backend != "cuda":
            raise UnmetRequirementError("it requires cuda, and this run has no GPU")

    def is_hopeless(self) -> bool:
        """Whether this back end seems unable to run any example."""
        return not self.tally.runs and len(self.unsupported) >= _MOST_UNSUPPORTED

    def should_stop(self) -> bool:
        return self.is_hopeless() or self._has_lost_too_much()

    def _run(self, worker: Worker, auditor: Worker, background: ThreadPoolExecutor) -> None:
        case, settings, tally = self.case, self.settings, self.tally
        raise_if_cancelled()  # drawing takes a while, and many cases may be waiting
        self.notify("drawing", 0, 0, 0)
        planned = plan(case, seed=settings.seed, count=settings.examples, budget=settings.budget)
        listed = self.runnable(planned[: len(case.examples)])
        examples = [*listed, *planned[len(case.examples) :]]
        huge = self._huge_examples(listed)
        if self.baseline is not None:
            examples, notes = self.baseline.examples(case, examples, huge, settings)
            self.notes += notes
        examples = [*self.replayed, *examples, *huge]
        if not examples and case.examples:
            raise UnmetRequirementError("each of its examples requires cuda, and this run has no GPU")
        if self.baseline is not None or any(entry.digests for entry in case.examples):
            self._here = worker.describe() | {"backend": settings.backend}
        if case.draw and (missed := left_out(case, examples)):
            self.notes.append(f"No example has {', '.join(missed[:12])}{', and more' if missed[12:] else ''}.")
        audits = bool(case.archs) and (self.wanted is None or Kind.LAUNCH in self.wanted)
        tops = RangeTops(case, settings, tally) if case.draw and settings.examples != 0 else None
        surveying: Future[tuple[list[Example], AuditVerdict]] | None = None
        for position, example in enumerate(examples):
            self.notify("checking", position, len(examples), len(tally.findings))
            given = position < len(self.replayed) + len(listed)
            if not given and self._has_lost_too_much():
                self.notes.append(
                    f"Stopped after {position} of {len(examples)} examples: the target keeps failing fatally."
                )
                break
            if self.is_hopeless():
                break
            launched = self.examine(worker, example, given, None if given else tops)
            if self._has_what_is_wanted():
                return
            if audits and surveying is None and (launched or isinstance(case.target, CudaTarget)):
                surveying = background.submit(self._survey, auditor)
        self._try_seen_sizes(worker, listed)
        if tops is not None:
            if not self.should_stop():
                tops.step_back(worker, lambda example: self.examine(worker, example, False, tops))
            self.unreached, unasked = tops.shortfalls()
            self.notes += unasked
        give_turns(tally, settings, lambda example: self.examine(worker, example, not case.draw))
        self.require_named_outputs()
        if surveying is not None:
            self.notify("auditing", len(examples), len(examples), len(tally.findings))
            surveyed = surveying.result()
            executed = [(example, verdict.launches) for example, verdict in tally.runs if verdict.outcome != "rejected"]
            ran = [example for example, _ in executed]
            self._add_audit(ran, auditor.audit(ran, dict(enumerate(launches for _, launches in executed))))
            self._add_audit(*surveyed)
        self.play_other_archs(worker)

    def _try_seen_sizes(self, worker: Worker, listed: Sequence[Example]) -> None:
        """If most guessed sizes were refused, some of those examples run with the sizes of the first real call."""
        refused = [example for example, verdict in self.tally.runs if verdict.outcome == "rejected" and verdict.refusal]
        if listed and 2 * len(refused) > len(self.tally.runs) - len(listed):
            for example in refused[:_MOST_RESIZED]:
                if not self.should_stop():
                    self.examine(worker, replace(example, params=listed[0].params), False)

    def play_other_archs(self, worker: Worker, seconds: float = 0.0) -> None:
        if not (self.should_stop() or self._has_what_is_wanted()):
            self.preceding |= self.other_archs.play(self.tally, self.settings, worker, seconds)

    def _huge_examples(self, listed: list[Example]) -> list[Example]:
        """Those that this back end draws. If it draws none, a note says that the ranges reach further."""
        case, settings, huge = self.case, self.settings, self.settings.budget.huge
        found = [] if settings.examples == 0 else huge_examples(case, settings.seed, settings.budget)
        if huge.drawn:
            return found
        possible, tried = ([largest_tensor(case, each.params) for each in some] for some in (found, listed))
        if (past := [name for name, count in possible if count > huge.offset]) and all(
            count <= huge.offset for _, count in tried
        ):
            self.notes.append(
                f"The ranges let {past[0]} pass 2**{huge.offset.bit_length() - 1} elements. Such sizes were not tried: "
                "this back end runs them only as entries of `examples`."
            )
        return []

    def runnable(self, listed: list[Example]) -> list[Example]:
        """The entries of `examples` that this back end runs. A note names the others."""
        kept, lines = [], []
        for entry, example in zip(self.case.examples, listed, strict=True):
            if entry.requires_cuda and self.settings.backend != "cuda":
                lines.append(str(entry.where.line))
            else:
                kept.append(example)
                self._listed.append((entry, example))
        if lines:
            what = (
                "examples on lines {} were left out: they require"
                if lines[1:]
                else "example on line {} was left out: it requires"
            )
            self.notes.append(f"The {what.format(', '.join(lines))} cuda, and this run has no GPU.")
        return kept

    def examine(
        self,
        worker: Worker,
        example: Example,
        is_listed: bool,
        tops: RangeTops | None = None,
        is_novel: Callable[[Verdict], bool] | None = None,
    ) -> bool:
        """Returns whether the target launched a kernel of its own.

        With `is_novel` the example is screened, and examined in full only if it is suspect or that says so.
        """
        oversize = tops is not None and tops.is_oversize(example)
        try:
            if is_listed or not (oversize or is_huge(self.case, example.params, self.settings.budget)):
                require_room(self.case, example, self.settings)
            verdict = worker.screen(example, is_novel) if is_novel else worker.examine(example, is_listed, oversize)
        except TooLargeError as error:
            if tops is None or not tops.note(example, error):
                name, count = largest_tensor(self.case, example.params)
                what = f"The example with {example.describe_params()} was left out"
                self.too_large.append(f"{what}, so nothing was checked with {name} at {count:,} elements: {error}.")
            return False
        except UnmetRequirementError:  # no other example will run either
            raise
        except UnsupportedError as error:  # another instantiation may well run
            if tops is not None:
                tops.note(example, error)
            if not oversize:
                self.unsupported.append(str(error))
            return True
        except CancelledError:
            raise
        except KerncheckError as error:
            params = example.describe_params()
            where = error.where or (self._origin(example) if isinstance(error, SetupError) else None)
            raise type(error)(f"{error.cause}\nExample: {params}" if params else error.cause, where) from None
        self.tally.add(example, verdict)
        for finding in verdict.findings:
            if finding.key in self.tally.findings:
                self.preceding.setdefault(finding.key, worker.preceding)
        return bool(verdict.launches)

    def _origin(self, example: Example) -> Location:
        """The entry of `examples` that asks for this one, or else the place that sizes the drawn ones."""
        listed = (entry for entry, each in self._listed if each is example)
        alike = (
            entry for entry in self.case.examples if entry.params and entry.params.items() <= example.params.items()
        )
        entry = next(chain(listed, alike), None)
        return entry.where if entry else self.case.locate("inputs" if self.case.inputs else "target")

    def require_named_outputs(self) -> None:
        """A Python target's undeclared outputs are known only now, and some example may have lacked an optional one."""
        seen = {name for verdict in self.tally.verdicts for name in verdict.output_digests}
        if seen and self.case.draw and not self.case.outputs:
            for name, where in self.case.names_by_output().items():
                if name not in seen and name not in self.case.inputs:
                    raise CaseError(f"the target has no output {name!r}.{suggestion(name, seen)}", where)

    def _survey(self, auditor: Worker) -> tuple[list[Example], AuditVerdict]:
        examples = survey(self.case)
        return examples, auditor.audit(examples, {})

    def _add_audit(self, examples: list[Example], audit: AuditVerdict) -> None:
        self.audits.append(audit)
        if (Kind.LAUNCH, None) not in self.tally.findings:
            for position, finding in audit.findings.items():
                self.tally.note(finding, examples[position], None)

    def _shrink(self, worker: Worker, auditor: Worker) -> None:
        def audit_one(example: Example, *, oversize: bool = False) -> Verdict:
            return Verdict("failed", tuple(auditor.audit([example], {}).findings.values()))

        findings = self.tally.findings
        chosen = [key for key in findings if self.wanted is None or key[0] in self.wanted]
        for done, key in enumerate(chosen if self.wanted is None else chosen[:1]):
            self.notify(f"shrinking {key[0]}", done, len(chosen), len(findings))
            sighting, preceding = findings[key], self.preceding.get(key, ())
            try:
                if sighting.position is None:
                    findings[key] = shrink_sighting(self.case, sighting, audit_one, self.settings)
                else:
                    findings[key] = self_contained(self.case, sighting, preceding, worker, self.settings)
            except CancelledError:
                return

    def _sanitize(self) -> None:
        if self.error is not None or self._has_what_is_wanted():
            return
        sanitizer = Sanitizer(Assignment(self.settings, self.case, self.edits), self.tally, self.notes)
        try:
            if self.wanted is None:
                sanitizer.locate_strays()
            if self.wanted is None or Kind.RACE in self.wanted:
                self.race_check = sanitizer.look_for_races()
        except KerncheckError as error:
            self.error = error

    def _has_lost_too_much(self) -> bool:
        losses = self.tally.losses
        return losses["hang"] >= _MOST_HANGS or losses["worker"] >= _MOST_LOST_WORKERS[self.settings.backend]

    def _has_what_is_wanted(self) -> bool:
        return self.wanted is not None and any(kind in self.wanted for kind, _ in self.tally.findings)

    def _worker(self, backend: BackendName) -> Worker:
        return Worker(Assignment(replace(self.settings, backend=backend), self.case, self.edits))
