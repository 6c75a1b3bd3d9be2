"""What `kerncheck mutate` does."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from kerncheck.cli.mutant_terminal import MutantTerminal
from kerncheck.cli.preparation import Cases, Given, prepared, share_of
from kerncheck.cli.progress import showing_progress
from kerncheck.errors import SetupError
from kerncheck.mutation.judgement import Fate, Judgement, score
from kerncheck.mutation.ledger import Ledger
from kerncheck.mutation.mutation_plan import Ground
from kerncheck.mutation.run import choose, clean_pass, judge
from kerncheck.workers.stopping import raise_if_cancelled


@dataclass(frozen=True)
class Wish:
    """The options that only `mutate` has."""

    count: int | None
    only: Sequence[str]
    min_score: float
    resume: bool
    survivors: bool


def mutate(cases: Cases, given: Given, wish: Wish) -> int:
    """Returns the exit status."""
    terminal = MutantTerminal()
    options = given.on_the_cpu("mutants run on the CPU back end, where they can harm nothing").over_defaults(cases)
    options.pop("ray", None)  # the project's cluster is for its other runs
    if math.isnan(wish.min_score):
        raise SetupError("--min-score must be a number from 0 to 100")
    if (wish.resume or wish.survivors) and given.out is None:
        raise SetupError("--resume and --survivors need --out, the folder of the earlier run")
    with Ledger(given.out) if given.out else nullcontext() as ledger, prepared(options, terminal) as choice:
        with showing_progress(terminal) as listener:
            results, witnesses = clean_pass(cases, choice.settings, listener)
        raise_if_cancelled()
        terminal.left_out(results)
        if not witnesses:
            raise SetupError("nothing was checked: no case both passes and launches CUDA source")
        ground = Ground(witnesses, choice.settings, choice.environment["arch"])
        if not ground.mutants:
            raise SetupError("nothing was checked: the launched kernels have no source or PTX with anything to change")
        chosen = share_of(choose(ground, wish.only, wish.count), options)
        kept = _kept(ledger, ground, chosen, wish) if ledger else {}
        terminal.plan(len(chosen), len(ground.mutants), len(kept))

        def record(judgements: Sequence[Judgement]) -> None:
            if ledger is not None:
                ledger.write(judgements, choice.settings.seed, len({*chosen, *kept}))

        with showing_progress(terminal) as listener:
            judgements = judge(ground, chosen, kept, record, listener)
    terminal.judgements(judgements, given.out)
    killed, counted = score(judgements)
    if any(each.status == "error" for each in results) or any(each.verdict == Fate.ERROR for each in judgements):
        return 2
    if all(each.verdict in (Fate.INVALID, Fate.UNCHANGED, Fate.UNSUPPORTED) for each in judgements):
        raise SetupError("nothing was checked: none of these mutants both changes a kernel and can run")
    return 0 if 100 * killed >= wish.min_score * counted else 1


def _kept(ledger: Ledger, ground: Ground, chosen: Sequence[str], wish: Wish) -> dict[str, Judgement]:
    """The earlier verdicts that stand: their file is as it was. Those on mutants outside `chosen` stand too."""

    def stands(earlier: Judgement) -> bool:
        mutant = ground.mutants.get(earlier.id)
        again = wish.survivors and earlier.id in chosen and earlier.verdict not in (Fate.KILLED, Fate.INVALID)
        return mutant is not None and earlier.source == ground.digest(mutant.file) and not again

    return {name: each for name, each in ledger.earlier().items() if (wish.resume or wish.survivors) and stands(each)}
