"""What a search on a GPU asks of compute-sanitizer. Each process under it takes seconds, so it gets few examples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from kerncheck.checks.known import applying
from kerncheck.checks.verdict import Finding
from kerncheck.engine.tally import Tally
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import elements, is_huge
from kerncheck.kinds import Kind
from kerncheck.results.model import CheckStatus
from kerncheck.workers.protocol import Assignment, Sanitize, SanitizerTool
from kerncheck.workers.sanitizer import Log, SanitizerReport, chosen
from kerncheck.workers.worker import Worker

BACKEND = "cuda"  # the other one sees every access itself
_MOST_EXAMPLES = 6
_LARGEST = 1 << 18  # elements of a drawn example: racecheck is slow
_MEMORY = (Kind.OUT_OF_BOUNDS, Kind.MISALIGNED)
_MOST_LOCATED = 2


@dataclass
class Sanitizer:
    assignment: Assignment
    tally: Tally
    notes: list[str]  # which it adds to

    def look_for_races(self) -> CheckStatus | None:
        """Gives the state of the race check, or None if some example's threads were delayed, or none finished.

        A race goes into the tally, at the smallest example that has one.
        """
        runs = self.tally.runs
        if self.assignment.settings.backend != BACKEND or any(Kind.RACE in verdict.ran for _, verdict in runs):
            return None
        positions = self._positions()
        if not positions:
            return None
        if not self.assignment.settings.racecheck:
            return CheckStatus(
                extent="none", why="compute-sanitizer takes seconds for each case: give `--require race`"
            )
        case = self.tally.case
        groups: dict[tuple[int, ...], list[int]] = {}
        for position in positions:  # apart, or a race that `known` accepts would hide one in another example
            entries = applying(case, Kind.RACE, runs[position][0], BACKEND)
            groups.setdefault(tuple(map(case.known.index, entries)), []).append(position)
        logs = {entries: self._search(group) for entries, group in groups.items()}
        checked = [entries for entries, log in logs.items() if _is_conclusive(log)]
        races = {entry for entry, known in enumerate(case.known) if known.kind == Kind.RACE}
        self.tally.met -= races.difference(*checked)
        self.notes += [
            f"compute-sanitizer reports this {report.excuse}, where it is not counted:\n{report.text}"
            for log in logs.values()
            for report in log.reports
            if report.excuse
        ][:1]
        troubles = [log.trouble for log in logs.values() if not _is_conclusive(log)]
        if not checked:
            why = f"without the target's PTX it needs compute-sanitizer, and {troubles[0]}"
            return CheckStatus(extent="none", why=why)
        count = sum(len(groups[entries]) for entries in checked)
        why = f"only on shared memory, under compute-sanitizer, for {count} of the examples"
        return CheckStatus(extent="partial", why=f"{why}; for others {troubles[0]}" if troubles else why)

    def locate_strays(self) -> None:
        """Adds the kernel, the source line and the thread to findings about memory."""
        if self.assignment.settings.backend != BACKEND:
            return
        strays = [key for key, each in self.tally.findings.items() if key[0] in _MEMORY and self._fits(each.example)]
        for key in strays[:_MOST_LOCATED]:
            sighting = self.tally.findings[key]
            reports = self._run("memcheck", [*sighting.earlier, sighting.example]).reports
            if report := next((each for each in reports if each.kind in _MEMORY), None):
                message = f"{sighting.finding.message}\ncompute-sanitizer: {report.text}"
                sighting.finding = replace(sighting.finding, message=message)

    def _search(self, positions: list[int]) -> Log:
        """Runs these examples together, and one by one only to learn which is the first with a race."""
        runs = self.tally.runs
        log = self._run("racecheck", [runs[position][0] for position in positions])
        if race := _race_in(log):
            for position in positions[:-1]:
                if alone := _race_in(self._run("racecheck", [runs[position][0]])):
                    race = alone
                    break
            else:
                position = positions[-1]
            finding = Finding(Kind.RACE, f"compute-sanitizer finds a race in shared memory.\n{race.text}")
            self.tally.note(finding, runs[position][0], position + 1)
        return log

    def _positions(self) -> list[int]:
        """Of finished examples: the largest with each dtype or other choice, then a spread. Small ones first."""
        case, runs = self.tally.case, self.tally.runs
        sizes = {
            position: elements(case, example.params)
            for position, (example, verdict) in enumerate(runs)
            if verdict.output_digests and self._fits(example)
        }
        rising = sorted(sizes, key=sizes.__getitem__)
        fitting = [position for position in rising if sizes[position] <= _LARGEST or not case.draw] or rising[:1]
        largest = {_choices(runs[position][0]): position for position in fitting}
        spread = fitting[:: -max(1, len(fitting) // _MOST_EXAMPLES)]
        picked = list(dict.fromkeys([*list(largest.values())[: _MOST_EXAMPLES - 2], *spread]))[:_MOST_EXAMPLES]
        return sorted(picked, key=sizes.__getitem__)

    def _fits(self, example: Example) -> bool:
        return not is_huge(self.tally.case, example.params, self.assignment.settings.budget)

    def _run(self, tool: SanitizerTool, examples: Sequence[Example]) -> Log:
        program = chosen(self.assignment.settings.cuda_home)
        if not isinstance(program, Path):
            return Log(trouble=program)
        with Worker(self.assignment) as worker:
            log = worker.sanitize(Sanitize(program, tool, examples))
        return log if log.trouble is None else replace(log, trouble=f"that failed: {log.trouble}")


def _race_in(log: Log) -> SanitizerReport | None:
    return next((each for each in log.reports if each.kind == Kind.RACE and not each.excuse), None)


def _is_conclusive(log: Log) -> bool:
    return log.trouble is None or _race_in(log) is not None


def _choices(example: Example) -> tuple[str, ...]:
    return tuple(str(value) for value in example.params.values() if type(value) not in (int, float))
