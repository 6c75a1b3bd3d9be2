"""Compiles a file's instantiations together, and keeps one that does not compile from failing the others."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")
Built = TypeVar("Built")

MOST_TOGETHER = 1024
_PARTS = 4


def built_with_others(
    wanted: Item,
    items: Sequence[Item],
    attempt: Callable[[tuple[Item, ...]], Built],
    refusal: type[Exception],
    file: str,
) -> tuple[Built, int]:
    """Builds `wanted` with as many of the other `items` as compile. Gives the build and its position there.

    `attempt` builds a batch or raises `refusal`, and must remember either outcome: each item's search takes the same
    steps. The n-th item of a batch stands on line n of the generated `file`. The error that is raised is the one that
    `wanted` gets by itself, or that of the file with no item at all.
    """
    start = items.index(wanted) // MOST_TOGETHER * MOST_TOGETHER if wanted in items else len(items)
    batch = tuple(items[start : start + MOST_TOGETHER])
    for _ in range(_PARTS + len(batch) // 8):  # a compiler may name only one item at a time, and many may fail
        if len(batch) < 2:
            break
        try:
            return attempt(batch), batch.index(wanted)
        except refusal as error:
            blamed = _lines_named(str(error), file)
        is_blamed = batch.index(wanted) + 1 in blamed
        alike = tuple(item for line, item in enumerate(batch, 1) if (line in blamed) == is_blamed)
        if len(alike) < len(batch):
            batch = alike
        elif is_blamed:
            break
        else:
            attempt(())
            batch = _part_with(wanted, batch, attempt, refusal)
    return attempt((wanted,)), 0


def _lines_named(log: str, file: str) -> set[int]:
    """Only a hint: an item that is blamed wrongly is built by itself."""
    name = re.escape(file)
    return {int("".join(found)) for found in re.findall(rf"{name}[(:](\d+)|line (\d+) of {name}", log)}


def _part_with(
    wanted: Item, batch: tuple[Item, ...], attempt: Callable[[tuple[Item, ...]], object], refusal: type[Exception]
) -> tuple[Item, ...]:
    """The part of the batch that holds `wanted`, or nothing if every part fails and so splitting would not pay."""
    size = -(-len(batch) // _PARTS)
    parts = [batch[start : start + size] for start in range(0, len(batch), size)]
    for part in sorted(parts, key=lambda each: wanted not in each):
        with suppress(refusal):
            attempt(part)
            return next(each for each in parts if wanted in each)
    return ()
