"""Gives a turn to each config of an autotuned Triton kernel that no example has had."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from kerncheck.checks.verdict import Verdict
from kerncheck.engine.other_archs import most_telling
from kerncheck.engine.tally import Tally
from kerncheck.examples.example import Example
from kerncheck.workers.settings import Settings

Config = tuple[str, str]  # a kernel's name, and one of its configs


def give_turns(tally: Tally, settings: Settings, examine: Callable[[Example], object]) -> None:
    """Runs examples again with the seeds that choose those configs, until there is a finding."""
    asked: set[Config] = set()
    while not tally.findings and (left := untried(tally.verdicts) - asked):
        chances = (
            (replace(example, seed=example.seed + steps), (turn.kernel, config))
            for _, example, verdict in most_telling(tally, settings)
            for turn in verdict.turns
            for steps, config in enumerate(turn.configs)
            if (turn.kernel, config) in left
        )
        if (chance := next(chances, None)) is None:
            return
        asked.add(chance[1])
        examine(chance[0])


def untried(verdicts: Sequence[Verdict]) -> set[Config]:
    turns = {turn for verdict in verdicts for turn in verdict.turns}
    offered = {(turn.kernel, config) for turn in turns for config in turn.configs}
    return offered - {(turn.kernel, config) for turn in turns for config in turn.configs[: turn.taken + 1]}


def notes_on_configs(verdicts: Sequence[Verdict]) -> list[str]:
    """For each kernel with configs that never ran, how many and why."""
    turns = {turn for verdict in verdicts for turn in verdict.turns}
    left, notes = untried(verdicts), []
    for kernel in sorted({turn.kernel for turn in turns}):
        configs = {config for turn in turns if turn.kernel == kernel for config in turn.configs}
        unrun = configs - {turn.configs[turn.taken] for turn in turns if turn.kernel == kernel}
        waiting = {config for config in unrun if (kernel, config) in left}
        for some, fate in ((waiting, "had no turn"), (unrun - waiting, "could not run, so tuning passes over them")):
            if some:
                notes.append(f"Of the {len(configs)} configs of {kernel}, {len(some)} {fate}, such as {min(some)}.")
    return notes
