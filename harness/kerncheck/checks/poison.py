"""Results that follow the poison: which memory do they come from?"""

from collections.abc import Collection
from dataclasses import replace

from kerncheck.backends.base import Trial
from kerncheck.backends.conditions import LARGE, NAN, STEADY, ZERO, Poison
from kerncheck.checks.bits import describe_difference, map_difference
from kerncheck.checks.examination import Examination
from kerncheck.checks.likeness import Likeness, Test
from kerncheck.execution.naming import Results
from kerncheck.kinds import Kind

_CONFIRMATIONS = 6  # a result that merely flips at random passes them all once in thousands of tries

_MEMORY = {
    "padding": (Kind.OUT_OF_BOUNDS, "memory outside its buffers, or in the gaps of a strided view"),
    "output": (
        Kind.UNINITIALIZED,
        "what its output buffers held before (if the caller clears them, say `init: zeros`)",
    ),
    "scratch": (Kind.UNINITIALIZED, "workspace or allocated memory that nothing wrote"),
    "shared": (Kind.UNINITIALIZED, "shared or local memory that nothing wrote"),
}


def blame_poison(
    exam: Examination, trial: Trial, likeness: Likeness, steady: Results, names: Collection[str], test: Test
) -> set[str]:
    """Changes one kind of memory at a time, then all together. Returns the outputs that follow it, time after time."""
    blamed: set[str] = set()
    reported: set[tuple[Kind, str]] = set()
    for region in (*_MEMORY, None):
        kind, memory = _MEMORY.get(region or "", (Kind.UNINITIALIZED, "memory that nothing wrote"))
        for other in (LARGE, ZERO):
            pending = set(names) if region else set(names) - blamed
            if not pending:
                break
            poison: Poison = replace(NAN, **{region: getattr(other, region)}) if region else other
            conditions = replace(STEADY, poison=poison)
            results = exam.run(conditions)
            changed = set(likeness.differences(steady, results, pending, test))
            confirmed = {name for name in changed if (kind, name) in reported}
            changed -= confirmed
            # Under a test that allows rounding, a scattered result may be like both sides, which confirms neither.
            for again, own, opposite in [(conditions, results, steady), (STEADY, steady, results)] * _CONFIRMATIONS:
                if changed:
                    repeated = exam.run(again)
                    changed -= set(likeness.differences(own, repeated, changed, test))
                    changed = set(likeness.differences(opposite, repeated, changed, test))
            for name in sorted(changed | confirmed):
                pair = "{}, but {} with other bytes in that memory"
                difference = describe_difference(steady.get(name), results.get(name), pair)
                lines = [f"{name} depends on {memory}: {difference}"]
                lines += list(dict.fromkeys(trial.unwritten_reads))[:3]
                where = map_difference(name, steady.get(name), results.get(name))
                if kind == Kind.UNINITIALIZED:
                    exam.report(kind, "\n".join(lines), name, where)
                elif name not in blamed:
                    for buffer in _read_around(exam, trial, likeness, steady, name, other.padding, test):
                        clue = [f"That memory lies around {buffer}."] if buffer else []
                        exam.report(kind, "\n".join([*lines, *clue]), None, where, buffer=buffer)
                reported.add((kind, name))
                exam.explain_difference(name, steady.get(name), results.get(name))
                blamed.add(name)
    return blamed


def _read_around(
    exam: Examination, trial: Trial, likeness: Likeness, steady: Results, name: str, byte: int, test: Test
) -> list[str | None]:
    """The buffers whose padding alone changes an output. If none does, None, unless a stray access is already seen."""
    buffers: list[str | None] = [
        region.name
        for region in trial.regions.values()
        if likeness.differences(steady, exam.run(replace(STEADY, repadded=(region.name, byte))), [name], test)
    ]
    return buffers or ([] if exam.has(Kind.OUT_OF_BOUNDS) else [None])
