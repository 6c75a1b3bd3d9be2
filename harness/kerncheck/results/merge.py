"""Merges results: the shards of one run, or runs of different cases on one back end."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import zip_longest
from typing import get_args

from kerncheck.errors import SetupError
from kerncheck.kinds import Kind
from kerncheck.results.comparability import SHARD_KEY, Shards, example_key, platform_of, shards_of
from kerncheck.results.json_file import ResultsSource
from kerncheck.results.model import CaseResult, CheckStatus, Results, Skips, StoredFinding, StoredUlps, check_fields

_MISSING = "missing shards"  # the name of the case that stands in for them, so that every report shows an error
_SHARDS_NAMED = 20
_WORST_FIRST = ("error", "failed", "passed", "skipped")  # a case that one run skipped and another checked was checked


def merge(sources: Sequence[ResultsSource], carry: Callable[[ResultsSource, CaseResult], CaseResult]) -> Results:
    """Merges the sources, or raises SetupError if they are unlike. `carry` moves a case's files to the new folder."""
    first = sources[0]
    for source in sources:
        if platform_of(source.results) != platform_of(first.results):
            raise SetupError(
                f"cannot merge {first.name}, from {platform_of(first.results)}, with {source.name}, from "
                f"{platform_of(source.results)}: results hold one back end and architecture"
            )
    held = _held_shards(sources)
    cases: dict[tuple[str, str, int], CaseResult] = {}
    for source in sources:
        seen = Counter[tuple[str, str]]()
        for case in source.results.cases:
            if (case.name, case.file) == (_MISSING, ""):
                continue
            seen[case.name, case.file] += 1
            key = (case.name, case.file, seen[case.name, case.file])
            if key in cases:
                found = {each.key for each in cases[key].findings}
                fresh = tuple(each for each in case.findings if each.key not in found)
                cases[key] = _combined(cases[key], carry(source, case.model_copy(update={"findings": fresh})), source)
            else:
                cases[key] = carry(source, case)
    environment = _environment(sources)
    if held is not None and held.missing:
        environment[SHARD_KEY] = str(held)
        cases[_MISSING, "", 0] = _stand_in(held)
    if len(seeds := dict.fromkeys(str(source.results.seed) for source in sources)) > 1:
        environment["seeds"] = ", ".join(seeds)
    return first.results.model_copy(
        update={
            "commit": first.results.commit if len({source.results.commit for source in sources}) == 1 else "",
            "draws": min(source.results.draws for source in sources),
            "skips": min((source.results.skips for source in sources), key=get_args(Skips).index),
            "required": tuple(kind for kind in Kind if any(kind in source.results.required for source in sources)),
            "environment": environment,
            "cases": tuple(cases.values()),
        }
    )


def _held_shards(sources: Sequence[ResultsSource]) -> Shards | None:
    split = [(source, each) for source in sources if (each := shards_of(source.results, source.name))]
    if not split:
        return None
    first, whole = split[0]
    for source, each in split:
        if (each.total, source.results.seed) != (whole.total, first.results.seed):
            raise SetupError(
                f"{first.name} is shard {whole} with seed {first.results.seed}, and {source.name} is shard {each} "
                f"with seed {source.results.seed}: they are not parts of one run"
            )
    return Shards(frozenset().union(*(each.held for _, each in split)), whole.total)


def _stand_in(held: Shards) -> CaseResult:
    named = ", ".join(f"{number}/{held.total}" for number in held.missing[:_SHARDS_NAMED])
    more = " and more" if held.missing[_SHARDS_NAMED:] else ""
    subject = f"Shards {named}{more} are" if held.missing[1:] else f"Shard {named} is"
    checks = check_fields(dict.fromkeys(Kind, CheckStatus(extent="none", why="the shard is missing")))
    reason = f"{subject} missing, so some cases were not checked."
    return CaseResult(name=_MISSING, file="", status="error", reason=reason, **checks)


def _environment(sources: Sequence[ResultsSource]) -> dict[str, str]:
    """The sources' environments as one, which lists every value where they differ."""
    values: dict[str, dict[str, None]] = {}
    for source in sources:
        for key, value in source.results.environment.items():
            values.setdefault(key, {}).update(dict.fromkeys(value.split(", ")))
    values.pop(SHARD_KEY, None)
    return {key: ", ".join(sorted(each) if key == "compiler" else each) for key, each in values.items()}


def _combined(first: CaseResult, second: CaseResult, source: ResultsSource) -> CaseResult:
    """One case from two runs of it. Whatever either found is kept, and an example that both ran counts once."""
    runs = list(first.runs)
    places = {example_key(run) + run.inputs: place for place, run in enumerate(runs, 1)}
    moved, disagree = {}, False
    for number, run in enumerate(second.runs, 1):
        moved[number] = places.setdefault(example_key(run) + run.inputs, len(runs) + 1)
        if moved[number] > len(runs):
            runs.append(run)
        earlier = runs[moved[number] - 1].outputs
        disagree |= any(
            earlier.get(name, bits) != bits for name, bits in run.outputs.items() if name not in first.nondeterministic
        )

    def union(ours: Sequence[StoredFinding], theirs: Iterable[StoredFinding]) -> tuple[StoredFinding, ...]:
        found = {each.key for each in ours}
        places = ((each, moved.get(each.first_example or 0, each.first_example)) for each in theirs)
        return (*ours, *(each.model_copy(update={"first_example": at}) for each, at in places if each.key not in found))

    note = f"It is also in {source.name}, and the two were merged."
    if disagree:
        note += " They give different bits for the same examples, and the first one's are kept."
    ulps = first.ulps
    if len(runs) > len(first.runs):
        ulps = second.ulps if len(runs) == len(second.runs) else _added(first.ulps, second.ulps)
        if len(second.runs) < len(runs) < len(first.runs) + len(second.runs):
            note += " Examples that both ran count twice in the ulps."
    fuller = max(first, second, key=lambda case: (case.coverage is not None, case.examples))
    if fuller.coverage and len(runs) > len(fuller.runs):
        note += " The lines covered are those of the one with more examples."
    worst = min(first, second, key=lambda case: (_WORST_FIRST.index(case.status), not case.incomplete))
    ran = {kind: status for kind, status in second.statuses.items() if status.ran}
    kernels = {(each.name, each.arch, each.options): each for each in (*second.kernels, *first.kernels)}
    return worst.model_copy(
        update={
            "examples": len(runs),
            "seconds": max(first.seconds, second.seconds),
            **check_fields(first.statuses | ran),
            "seen_by": {},  # the parts' counts may overlap
            "second_calls": 0,
            "screened": 0,
            "findings": union(first.findings, second.findings),
            "known": union(first.known, second.known),
            "notes": tuple(dict.fromkeys((*first.notes, *second.notes, note))),
            "nondeterministic": tuple(dict.fromkeys((*first.nondeterministic, *second.nondeterministic))),
            "kernels": tuple(kernels.values()),
            "ulps": ulps,
            "coverage": fuller.coverage,
            "runs": tuple(runs),
        }
    )


def _added(ours: Iterable[StoredUlps], theirs: Iterable[StoredUlps]) -> tuple[StoredUlps, ...]:
    def summed(one: Iterable[int], other: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(sum, zip_longest(one, other, fillvalue=0)))

    totals = {(each.output, each.dtype): each for each in ours}
    for each in theirs:
        if (earlier := totals.setdefault((each.output, each.dtype), each)) is not each:
            totals[each.output, each.dtype] = each.model_copy(
                update={
                    "counts": summed(earlier.counts, each.counts),
                    "near_zero": summed(earlier.near_zero, each.near_zero),
                    "left_out": earlier.left_out + each.left_out,
                    "largest": max(earlier.largest, each.largest),
                }
            )
    return tuple(totals[key] for key in sorted(totals))
