"""Finds each case's and each example's counterpart in the other run."""

import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import attrgetter

from kerncheck.results.comparability import example_key
from kerncheck.results.model import CaseResult, StoredExample
from kerncheck.results.summary import describe_drawn

_MOST_NAMESAKES = 300  # past this many cases of one name, they are paired in the order of their paths


@dataclass(frozen=True)
class CasePair:
    label: str  # the name, with the path if the name alone is ambiguous
    base: CaseResult | None
    head: CaseResult | None


@dataclass(frozen=True)
class ExamplePair:
    """An example that both runs drew. `number` is its place in head, from 1."""

    number: int
    base: StoredExample
    head: StoredExample

    def __str__(self) -> str:
        return f"example {self.number}: {describe_drawn(self.head)}"


def pair_cases(base: Sequence[CaseResult], head: Sequence[CaseResult]) -> Iterator[CasePair]:
    """By name, so that a case may move. Cases of one name go by how their paths end: checkouts start differently."""
    by_name: dict[str, tuple[list[CaseResult], list[CaseResult]]] = defaultdict(lambda: ([], []))
    for side, cases in ((1, head), (0, base)):
        for case in cases:
            by_name[case.name][side].append(case)
    for name, (olds, news) in by_name.items():
        for old, new in _pair_namesakes(olds, news):
            either = new or old
            assert either is not None
            yield CasePair(name if len(olds) <= 1 and len(news) <= 1 else f"{either.file}:{name}", old, new)


def _pair_namesakes(
    olds: list[CaseResult], news: list[CaseResult]
) -> list[tuple[CaseResult | None, CaseResult | None]]:
    if max(len(olds), len(news)) > _MOST_NAMESAKES:
        return list(zip_longest(sorted(olds, key=attrgetter("file")), sorted(news, key=attrgetter("file"))))
    nearest_first = sorted(
        (-len(os.path.commonprefix([old.file[::-1], new.file[::-1]])), i, j)  # noqa: RUF071
        for i, old in enumerate(olds)
        for j, new in enumerate(news)
    )
    partners: dict[int, int] = {}
    taken: set[int] = set()
    for _, i, j in nearest_first:
        if j not in partners and i not in taken:
            partners[j] = i
            taken.add(i)
    return [
        *((olds[partners[j]] if j in partners else None, new) for j, new in enumerate(news)),
        *((old, None) for i, old in enumerate(olds) if i not in taken),
    ]


def pair_examples(base: Sequence[StoredExample], head: Sequence[StoredExample]) -> list[ExamplePair]:
    """Pairs the examples that were drawn alike. A constant that only one side has does not tell them apart.

    Listed examples may differ only in their data, so those with equal inputs are paired first.
    """
    ignored = _own_constants(base, head) | _own_constants(head, base)
    exact = dict(_numbered(base, ignored, by_inputs=True))
    pairs, unpaired = [], []
    for number, (key, new) in enumerate(_numbered(head, ignored, by_inputs=True), 1):
        if key in exact:
            pairs.append(ExamplePair(number, exact.pop(key), new))
        else:
            unpaired.append((number, new))
    loose = dict(_numbered(list(exact.values()), ignored, by_inputs=False))
    keyed = _numbered([new for _, new in unpaired], ignored, by_inputs=False)
    for (number, _), (key, new) in zip(unpaired, keyed, strict=True):
        if key in loose:
            pairs.append(ExamplePair(number, loose[key], new))
    return sorted(pairs, key=lambda pair: pair.number)


def _own_constants(ours: Sequence[StoredExample], theirs: Sequence[StoredExample]) -> set[str]:
    """The params that have one value in our examples, and that theirs lack."""
    values = defaultdict(set)
    for run in ours:
        for name, value in run.params.items():
            values[name].add(repr(value))
    return {name for name in values if len(values[name]) == 1} - {name for run in theirs for name in run.params}


def _numbered(
    examples: Sequence[StoredExample], ignored: Collection[str], by_inputs: bool
) -> Iterator[tuple[tuple[str, int], StoredExample]]:
    """Each example under a key of its own, even if it ran twice."""
    seen = Counter[str]()
    for example in examples:
        key = example_key(example, ignored) + (example.inputs if by_inputs else "")
        seen[key] += 1
        yield (key, seen[key]), example
