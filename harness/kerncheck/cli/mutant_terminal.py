"""What `kerncheck mutate` prints."""

import shlex
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from kerncheck.cli.terminal import Terminal
from kerncheck.errors import display_path
from kerncheck.mutation.judgement import Fate, Judgement, score
from kerncheck.mutation.ledger import CSV, JSON
from kerncheck.results.model import CaseResult
from kerncheck.results.summary import counted


class MutantTerminal(Terminal):
    def finished(self, result: object) -> None:
        if isinstance(result, Judgement):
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

    def judgements(self, judgements: Sequence[Judgement], out: Path | None) -> None:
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


def _summary(judgements: Sequence[Judgement]) -> str:
    killed, total = score(judgements)
    share = f" ({1000 * killed // total / 10:g}%)" if total else ""  # rounded down, so that 100% means all
    fates = Counter(each.verdict for each in judgements)
    apart = {"with the same PTX": fates[Fate.UNCHANGED], "that the compiler rejects": fates[Fate.INVALID]}
    others = " and ".join(f"{count:,} {what}" for what, count in apart.items() if count)
    return f"{killed:,} of {counted(total, 'mutant')} killed{share}." + (f" Not counted: {others}." if others else "")
