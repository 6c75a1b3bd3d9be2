"""Runs examples on one mutant until one has a finding."""

import math
import re
import time
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import lru_cache

from kerncheck.checks.known import accepted_by
from kerncheck.errors import CaseError, CompileError, KerncheckError, UnsupportedError, display_path
from kerncheck.events import Notify
from kerncheck.mutation.clean import Instance, Witness
from kerncheck.mutation.ledger import Fate, MutantResult
from kerncheck.mutation.mutation_plan import MutantBuilder, MutationPlan
from kerncheck.results.summary import counted, describe_params
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.stopping import CancelledError
from kerncheck.workers.worker import Worker

_MOST_RANKED = 48  # After so many examples the rest follow case by case, the cheap ones first.
_MOST_TRAITS = 4  # Without a cap, a case would go first just for having many params.
_BUILD_SECONDS, _WORKER_SECONDS, _EXAMPLE_SECONDS = 0.5, 0.5, 0.1  # rough costs

# An example that took under a second unchanged gets this limit, if `--timeout` is longer.
_QUICK, _QUICK_LIMIT = 1.0, 10.0
_MOST_FAILURES = 12
_MOST_WORKERS = 4  # alive at once, for one mutant


def _most_promising_first(
    witnesses: Sequence[Witness], near: Collection[Instance], changed: Callable[[Instance], bool | None]
) -> Iterator[Witness]:
    """Orders the examples by how much new they try for their cost.

    The `near` kernels hold the mutant. `changed` says whether it changes a kernel, or None while that is not built.
    """
    waiting = list(witnesses)
    shapes = {witness: _shapes(witness, near) for witness in waiting}
    seen: set[Hashable] = set()
    started: set[int] = set()
    built: set[Instance] = set()

    def worth(witness: Witness) -> float:
        setup = _BUILD_SECONDS * len(witness.instances - built) + _WORKER_SECONDS * (id(witness.case) not in started)
        novelty = len(shapes[witness] - seen) + min(len(_traits(witness) - seen), _MOST_TRAITS) / 2
        return (0.1 + novelty) / (_EXAMPLE_SECONDS + witness.seconds + setup)

    for _ in range(_MOST_RANKED):
        waiting = [each for each in waiting if any(changed(instance) is not False for instance in each.instances)]
        if not waiting:
            return
        waiting.remove(best := max(waiting, key=worth))
        yield best
        if any(map(changed, best.instances)):
            seen |= shapes[best] | _traits(best)
            started.add(id(best.case))
            built |= best.instances
    cases: dict[int, list[Witness]] = {}
    for witness in sorted(waiting, key=lambda witness: witness.seconds):
        cases.setdefault(id(witness.case), []).append(witness)
    for cheap in (True, False):
        yield from (each for some in cases.values() for each in some if (each.seconds < _WORKER_SECONDS) == cheap)


def _shapes(witness: Witness, near: Collection[Instance]) -> set[Hashable]:
    """How the example launches the kernels that hold the mutant."""
    shapes: set[Hashable] = set()
    for source, kernel, geometry in witness.launches:
        if (source, kernel) in near:
            stem, blocks = kernel.partition("<")[0], math.prod(geometry.grid)
            shapes |= {kernel, (stem, geometry.block), (stem, blocks.bit_length() // 2)}
            shapes.add((stem, "spans", *(size > 1 for size in geometry.grid)))
    return shapes


@lru_cache(maxsize=1 << 16)
def _traits(witness: Witness) -> frozenset[Hashable]:
    """What else may send the example down a path of its own."""
    example = witness.example
    traits: set[Hashable] = {*example.values.items(), *example.layout.items()}
    for name, value in example.params.items():
        traits |= {(name, value.bit_length()), (name, "odd", value % 2)} if type(value) is int else {(name, str(value))}
    return frozenset(traits)


class MutantTester:
    def __init__(self, name: str, plan: MutationPlan) -> None:
        self._name, self._plan, self._mutant = name, plan, plan.mutants[name]
        self._exposed = plan.exposed_to(self._mutant)
        self._changed: dict[Instance, bool] = {}
        self._workers: dict[tuple[int, float], Worker] = {}
        self._examples = self._moved = 0  # examples that ran, and those in which some bit moved

    def run(self, notify: Notify) -> MutantResult:
        mutant, started = self._mutant, time.monotonic()
        self._edits = {mutant.file: mutant.mutated()}
        with ExitStack() as self._processes:
            try:
                fate, details = self._search(notify)
            except CancelledError:  # no verdict, so that --resume tries it
                raise
            except CompileError as error:
                fate, details = Fate.INVALID, {"message": _first_error(error.cause)}
            except KerncheckError as error:
                fate, details = Fate.ERROR, {"message": str(error)}
        self._edits = {}
        return MutantResult(
            id=self._name,
            verdict=fate,
            file=display_path(mutant.file),
            line=mutant.line,
            operator=mutant.change.operator,
            before=mutant.before,
            after=mutant.after,
            examples=self._examples,
            seconds=round(time.monotonic() - started, 2),
            source=self._plan.digest(mutant.file),
            **details,
        )

    def _search(self, notify: Notify) -> tuple[Fate, dict[str, str]]:
        failures: list[KerncheckError] = []
        total = sum(bool(witness.instances & self._exposed) for witness in self._plan.witnesses)
        for witness in self._witnesses():
            notify("checking", self._examples, total, 0)
            try:
                if killing := self._examine(witness):
                    return Fate.KILLED, killing
            except (CompileError, CancelledError):
                raise
            except KerncheckError as error:  # another example may yet have a finding
                failures.append(error)
                if len(failures) >= _MOST_FAILURES:
                    break
        if errors := [each for each in failures if not isinstance(each, UnsupportedError)]:
            raise errors[0]
        if failures:
            return Fate.UNSUPPORTED, {"message": str(failures[0])}
        if self._examples:
            bits = f"bits move in {self._moved:,}" if self._moved else "no deterministic output's bits move"
            return Fate.SURVIVED, {"message": f"no finding in {counted(self._examples, 'example')}; {bits}"}
        if self._mutant.block & self._plan.lines:
            return Fate.UNCHANGED, {"message": "the PTX of every launched kernel stays the same"}
        return Fate.UNREACHED, {"message": "no case launches a kernel that has code from here"}

    def _witnesses(self) -> Iterator[Witness]:
        """The examples that launch a kernel whose PTX changes. Kernels are built as they are needed."""
        plan, changed = self._plan, self._changed
        builder = self._processes.enter_context(MutantBuilder(plan.settings, plan.arch, self._edits))

        def is_changed(instance: Instance) -> bool:
            if instance not in changed:
                changed[instance] = builder.build(instance).digest != plan.built[instance].digest
            return changed[instance]

        nearest = plan.nearest_to(self._mutant)
        exposed = [witness for witness in plan.witnesses if witness.instances & self._exposed]
        for near in (True, False):
            some = [witness for witness in exposed if bool(witness.instances & nearest) == near]
            for witness in _most_promising_first(
                some, nearest or self._exposed, lambda each: changed.get(each) if each in self._exposed else False
            ):
                if any(map(is_changed, sorted(witness.instances & self._exposed, key=str))):
                    yield witness

    def _examine(self, witness: Witness) -> dict[str, str] | None:
        """The case, example and finding, if there is one that the case does not accept."""
        case, example, worker = witness.case, witness.example, self._worker(witness)
        verdict = worker.examine(example)
        self._examples += 1
        self._moved += not witness.digests.items() <= verdict.output_digests.items()
        backend = self._plan.settings.backend
        finding = next((each for each in verdict.findings if not accepted_by(case, each, example, backend)), None)
        if not verdict.fatal and verdict.launches and self._mutant.file not in worker.files_read:
            cause = f"the case no longer reads {display_path(self._mutant.file)}, so the mutant did not run"
            raise CaseError(cause, case.locate("target"))
        if finding is None:
            return None
        params = describe_params({name: str(value) for name, value in example.params.items()})
        return {"case": case.name, "kind": finding.kind, "params": params, "message": finding.message}

    def _worker(self, witness: Witness) -> Worker:
        settings = self._plan.settings
        if witness.seconds < _QUICK:
            settings = replace(settings, timeout=min(settings.timeout, _QUICK_LIMIT))
        key = (id(witness.case), settings.timeout)
        if key not in self._workers:
            if len(self._workers) >= _MOST_WORKERS:
                self._workers.pop(next(iter(self._workers))).__exit__(None, None, None)
            self._workers[key] = self._processes.enter_context(Worker(Assignment(settings, witness.case, self._edits)))
        self._workers[key] = self._workers.pop(key)  # the last used comes last
        return self._workers[key]


def _first_error(log: str) -> str:
    found = re.search(r"^.*\berror\b.*", log, re.MULTILINE)
    return found[0].strip() if found else log
