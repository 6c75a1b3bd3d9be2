"""The steps of `kerncheck mutate`: the clean pass, the choice of mutants, and their trials."""

import contextlib
import os
import tempfile
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial

from kerncheck.case.model import BadCase, Case
from kerncheck.compile import cache
from kerncheck.engine.pool import run_jobs
from kerncheck.errors import SetupError, suggestion
from kerncheck.events import Listener, Notify
from kerncheck.mutation.clean import Witness, run_clean
from kerncheck.mutation.ledger import MutantResult
from kerncheck.mutation.mutant import Operator, is_meant, sample
from kerncheck.mutation.mutation_plan import MutationPlan
from kerncheck.mutation.trial import MutantTester
from kerncheck.results.model import CaseResult
from kerncheck.workers.settings import Settings

_VARIABLE = "KERNCHECK_CACHE"
_KEPT = 600.0  # seconds


@contextlib.contextmanager
def _scratch_cache() -> Iterator[Callable[[], None]]:
    """Gives new processes a temporary compile cache, and yields a function that removes its old entries."""
    own, before = cache.folder(), os.environ.get(_VARIABLE)
    with tempfile.TemporaryDirectory(prefix="kerncheck-mutants-", ignore_cleanup_errors=True) as scratch:
        os.environ[_VARIABLE] = scratch
        try:
            folder = cache.folder()
            for entry in own.iterdir():  # the emulator's own code is there, and slow to make
                if entry.suffix in (".json", ".cubin"):
                    with contextlib.suppress(OSError):
                        (folder / entry.name).symlink_to(entry)
            yield lambda: cache.trim(0, _KEPT)
        finally:
            if before is None:
                del os.environ[_VARIABLE]
            else:
                os.environ[_VARIABLE] = before


def clean_pass(
    cases: Sequence[Case | BadCase], settings: Settings, listener: Listener
) -> tuple[list[CaseResult], list[Witness]]:
    witnesses: list[list[Witness]] = [[] for _ in cases]
    jobs = [(case.name, partial(run_clean, case, settings, own)) for case, own in zip(cases, witnesses, strict=True)]
    results = run_jobs(jobs, settings.jobs, listener)
    return results, [witness for own in witnesses for witness in own]


def choose(plan: MutationPlan, only: Collection[str], count: int | None) -> list[str]:
    """The ids of a sample of the mutants that any of `only` means, or of all."""
    mutants = plan.mutants
    for pattern in only:
        if not any(is_meant(pattern, name, mutant) for name, mutant in mutants.items()):
            hint = suggestion(pattern, [*Operator, *(file.name for file in plan.texts), *mutants])
            raise SetupError(f"--only {pattern!r} matches none of the {len(mutants):,} mutants.{hint}")
    meant = {
        name: mutant
        for name, mutant in mutants.items()
        if not only or any(is_meant(pattern, name, mutant) for pattern in only)
    }
    return list(sample(meant, count, plan.settings.seed))


def judge(
    plan: MutationPlan,
    chosen: Sequence[str],
    kept: Mapping[str, MutantResult],
    record: Callable[[Sequence[MutantResult]], None],
    listener: Listener,
) -> list[MutantResult]:
    """Tries the `chosen` mutants that are not `kept`. After each, `record` gets all so far, in the source's order."""
    judged, lock = dict(kept), threading.Lock()

    def so_far() -> list[MutantResult]:
        return [judged[name] for name in plan.mutants if name in judged]

    def attempt(name: str, notify: Notify) -> MutantResult:
        result = MutantTester(name, plan).run(notify)
        with lock:
            judged[name] = result
            record(so_far())
            prune()
        return result

    with _scratch_cache() as prune:
        jobs = [(name, partial(attempt, name)) for name in chosen if name not in kept]
        run_jobs(jobs, plan.settings.jobs, listener)
    record(so_far())
    return so_far()
