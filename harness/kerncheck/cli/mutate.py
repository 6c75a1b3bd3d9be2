"""The `mutate` command."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from kerncheck.cli.options import NO_GPU, option, takes_cases
from kerncheck.errors import SetupError

if TYPE_CHECKING:
    from kerncheck.config import Cases, RunConfig

app = Typer()


@app.command()
@takes_cases(
    "examples",
    "seed",
    backend=NO_GPU,
    out=option(Path, "DIR", "Keep mutants.json and mutants.csv here."),
    jobs=option(int, "N", "Mutants to try at once.", "cores, up to 8", min=1),
    shard=option(str, "I/N", "Only every Nth mutant, starting at the Ith."),
)
def mutate(
    cases: "Cases",
    given: "RunConfig",
    mutants: Annotated[
        int | None, Option(min=1, metavar="N", help="Try a sample of so many, chosen by the seed.", show_default="all")
    ] = None,
    only: Annotated[
        list[str] | None,
        Option(metavar="WHICH", help="Only these mutants: an id, FILE, FILE:LINE or an operator. May be repeated."),
    ] = None,
    min_score: Annotated[
        float, Option(min=0, max=100, metavar="PERCENT", help="Exit 1 if a smaller share of the mutants is killed.")
    ] = 100,
    resume: Annotated[bool, Option("--resume", help="Keep the verdicts in --out, and try the other mutants.")] = False,
    survivors: Annotated[
        bool, Option("--survivors", help="Like --resume, but try again those that were not killed.")
    ] = False,
) -> int:
    """Make small changes to the kernels, and list those that no case notices. Runs on the CPU."""
    from kerncheck.cli.preparation import prepared
    from kerncheck.cli.progress import showing_progress
    from kerncheck.cli.terminal import Terminal
    from kerncheck.mutation.ledger import Fate, Ledger, MutantResult, score
    from kerncheck.mutation.mutation_plan import MutationPlan
    from kerncheck.mutation.run import choose, clean_pass, judge
    from kerncheck.workers.stopping import raise_if_cancelled

    config = given.on_the_cpu("mutants run on the CPU back end, where they can harm nothing").over_project(cases)
    config, terminal = replace(config, ray=None), Terminal()  # the project's cluster is for its other runs
    if math.isnan(min_score):
        raise SetupError("--min-score must be a number from 0 to 100")
    if (resume or survivors) and given.out is None:
        raise SetupError("--resume and --survivors need --out, the folder of the earlier run")
    with Ledger(given.out) if given.out else nullcontext() as ledger, prepared(config, terminal) as choice:
        with showing_progress(terminal) as listener:
            results, witnesses = clean_pass(cases, choice.settings, listener)
        raise_if_cancelled()
        terminal.left_out(results)
        if not witnesses:
            raise SetupError("nothing was checked: no case both passes and launches CUDA source")
        plan = MutationPlan(witnesses, choice.settings, choice.environment["arch"])
        if not plan.mutants:
            raise SetupError("nothing was checked: the launched kernels have no source or PTX with anything to change")
        chosen = config.share_of(choose(plan, only or [], mutants))

        def stands(earlier: MutantResult) -> bool:
            """An earlier verdict stands if its file is as it was, even for a mutant that is not chosen this time."""
            mutant = plan.mutants.get(earlier.id)
            again = survivors and earlier.id in chosen and earlier.verdict not in (Fate.KILLED, Fate.INVALID)
            return mutant is not None and earlier.source == plan.digest(mutant.file) and not again

        earlier = ledger.earlier() if ledger else {}
        kept = {name: each for name, each in earlier.items() if (resume or survivors) and stands(each)}
        terminal.mutants_chosen(len(chosen), len(plan.mutants), len(kept))

        def record(judgements: Sequence[MutantResult]) -> None:
            if ledger is not None:
                ledger.write(judgements, choice.settings.seed, len({*chosen, *kept}))

        with showing_progress(terminal) as listener:
            judgements = judge(plan, chosen, kept, record, listener)
    terminal.mutants(judgements, given.out)
    killed, counted = score(judgements)
    if any(each.status == "error" for each in results) or any(each.verdict == Fate.ERROR for each in judgements):
        return 2
    if all(each.verdict in (Fate.INVALID, Fate.UNCHANGED, Fate.UNSUPPORTED) for each in judgements):
        raise SetupError("nothing was checked: none of these mutants both changes a kernel and can run")
    return 0 if 100 * killed >= min_score * counted else 1
