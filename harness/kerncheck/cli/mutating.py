"""What `kerncheck mutate` does and prints."""

import math
import shlex
from collections import Counter
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from kerncheck.cli.preparation import Cases, Given, prepared, share_of
from kerncheck.cli.terminal import Terminal, showing_progress
from kerncheck.errors import SetupError, display_path
from kerncheck.mutation.ledger import CSV, JSON, Fate, Ledger, MutantResult, score
from kerncheck.mutation.mutation_plan import MutationPlan
from kerncheck.mutation.run import choose, clean_pass, judge
from kerncheck.results.model import CaseResult
from kerncheck.results.summary import counted
from kerncheck.workers.stopping import raise_if_cancelled


class MutantTerminal(Terminal):
    def finished(self, result: object) -> None:
        if isinstance(result, MutantResult):
            killer = f": {result.kind} in {result.case}" if result.case else ""
            cost = f"{counted(result.examples, 'example')}, {result.seconds:.1f} s"
            self._headline(result.verdict, f"{result.id}{killer} ({cost})")
        else:
            super().finished(result)

    def left_out(self, results: Sequence[CaseResult]) -> None:
        for case in results:
            if case.status != "passed":
                self._headline(case.status, f"{case.name} is left out", case.reason or "")

    def plan(self, chosen: int, found: int, kept: int) -> None:
        earlier = f" {counted(kept, 'earlier verdict')} kept." if kept else ""
        self._print(f"\n{chosen:,} of {counted(found, 'mutant')} chosen.{earlier}")

    def judgements(self, judgements: Sequence[MutantResult], out: Path | None) -> None:
        left = [each for each in judgements if each.verdict.counts and each.verdict != Fate.KILLED]
        for each in left:
            self._print("")
            change = f"- {each.before}\n+ {each.after}"
            self._headline(each.verdict, each.id, f"{each.file}:{each.line}: {each.message}\n{change}")
        fates = Counter((each.operator, each.verdict) for each in judgements)
        present = [fate for fate in Fate if any(each.verdict == fate for each in judgements)]
        operators = sorted({each.operator for each in judgements})
        rows = [(name, *(str(fates[name, fate]) for fate in present)) for name in operators]
        totals = ("all", *(str(sum(fates[name, fate] for name in operators)) for fate in present))
        self._table(("operator", *present), [*rows, totals])
        self._print(_summary(judgements), "bold red" if left else "bold green")
        if left:
            self._print(f"To try one again, add: --only {shlex.quote(left[0].id)}")
        if out is not None:
            self._print(f"Verdicts: {display_path(out / JSON)} and {CSV}")


def _summary(judgements: Sequence[MutantResult]) -> str:
    killed, total = score(judgements)
    share = f" ({1000 * killed // total / 10:g}%)" if total else ""  # rounded down, so that 100% means all
    fates = Counter(each.verdict for each in judgements)
    apart = {"with the same PTX": fates[Fate.UNCHANGED], "that the compiler rejects": fates[Fate.INVALID]}
    others = " and ".join(f"{count:,} {what}" for what, count in apart.items() if count)
    return f"{killed:,} of {counted(total, 'mutant')} killed{share}." + (f" Not counted: {others}." if others else "")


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
        ground = MutationPlan(witnesses, choice.settings, choice.environment["arch"])
        if not ground.mutants:
            raise SetupError("nothing was checked: the launched kernels have no source or PTX with anything to change")
        chosen = share_of(choose(ground, wish.only, wish.count), options)
        kept = _kept(ledger, ground, chosen, wish) if ledger else {}
        terminal.plan(len(chosen), len(ground.mutants), len(kept))

        def record(judgements: Sequence[MutantResult]) -> None:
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


def _kept(ledger: Ledger, ground: MutationPlan, chosen: Sequence[str], wish: Wish) -> dict[str, MutantResult]:
    """The earlier verdicts that stand: their file is as it was. Those on mutants outside `chosen` stand too."""

    def stands(earlier: MutantResult) -> bool:
        mutant = ground.mutants.get(earlier.id)
        again = wish.survivors and earlier.id in chosen and earlier.verdict not in (Fate.KILLED, Fate.INVALID)
        return mutant is not None and earlier.source == ground.digest(mutant.file) and not again

    return {name: each for name, each in ledger.earlier().items() if (wish.resume or wish.survivors) and stands(each)}
