"""Finds the counterpart in the other run of each case, example, output and kernel.

Frames are paired within each `case_index`, and the columns of paired rows end in `_base` and `_head`.
`run` imports this module as it starts, so pandas is imported late.
"""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple

from kerncheck.results.comparability import example_key
from kerncheck.results.model import CaseResult, StoredExample
from kerncheck.results.summary import describe_drawn

if TYPE_CHECKING:
    from pandas import DataFrame

_MOST_NAMESAKES = 300  # past this many cases of one name, they are paired in the order of their paths


class CasePair(NamedTuple):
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
    """`match_examples` for one case."""
    from kerncheck.results.frames import example_frame

    cases = (CaseResult(name="", file="", status="passed", runs=tuple(runs)) for runs in (base, head))
    return list(match_examples(*(example_frame([case]) for case in cases)).pair)


def match_examples(base: "DataFrame", head: "DataFrame") -> "DataFrame":
    """A row with a `pair` for each example that two example frames drew alike, in head's order.

    Listed examples may differ only in their data, so those with equal inputs are paired first.
    """
    from kerncheck.results.frames import table

    sides = [side.drop_duplicates(["case_index", "example"]) for side in (base, head)]
    rows = (
        {"case_index": index, "name": name, "side": side, "value": repr(value)}
        for side, runs in zip(("base", "head"), sides, strict=True)
        for index, run in zip(runs.case_index, runs.record, strict=True)
        for name, value in run.params.items()
    )
    # A param that has one value, and that only one side has, does not tell examples apart.
    variety = table(rows, "case_index name side value").groupby(["case_index", "name"]).nunique()
    ignored = set(variety.index[variety.max(axis="columns") == 1])

    def drawn(index: int, run: StoredExample) -> str:
        return example_key(run, [name for name in run.params if (index, name) in ignored])

    base, head = (side.assign(drawn=list(map(drawn, side.case_index, side.record))) for side in sides)
    pairs = _match(base, head, ["case_index", "drawn"], "inputs", guess=True).sort_values("index_head")
    made: list[Any] = list(map(ExamplePair, pairs.example_head, pairs.record_base, pairs.record_head))
    return pairs.assign(pair=made)


def match_outputs(pairs: "DataFrame", base: "DataFrame", head: "DataFrame") -> "DataFrame":
    """A row for each output that base gave in `pairs`, which are rows of `match_examples(base, head)`."""
    rows = pairs[["case_index", "example_base", "example_head", "pair"]]
    for side, ending, keys in ((base, "_base", ["case_index"]), (head, "_head", ["case_index", "output"])):
        names = {name: name + ending for name in ("example", "outcome", "digest", "rms_error")}
        results = side[["case_index", "output", *names]].rename(columns=names)
        rows = rows.merge(results, how="left", on=[*keys, names["example"]])
    return rows


def match_kernels(base: "DataFrame", head: "DataFrame") -> "DataFrame":
    """Pairs two kernel frames by name, architecture and options; then without options, where that leaves no doubt."""
    return _match(base, head, ["case_index", "name", "arch"], "options", guess=False)


def _match(base: "DataFrame", head: "DataFrame", keys: list[str], preferred: str, *, guess: bool) -> "DataFrame":
    """Pairs rows with equal `keys`: first those that are equal in `preferred` too, and then those that are left.

    Where several are left with the same keys, `guess` pairs them in order. Otherwise they stay unpaired.
    """
    import pandas as pd

    def joined(sides: Sequence["DataFrame"], on: list[str]) -> "DataFrame":
        olds, news = (side.assign(repeat=side.groupby(on).cumcount()).reset_index() for side in sides)
        return news.merge(olds, on=[*on, "repeat"], suffixes=("_head", "_base")).sort_values("index_head")

    exact = joined((base, head), [*keys, preferred])
    left = [base.drop(exact.index_base), head.drop(exact.index_head)]
    loose = joined(left if guess else [side.drop_duplicates(keys, keep=False) for side in left], keys)
    return pd.concat([exact, loose], join="inner", ignore_index=True)
