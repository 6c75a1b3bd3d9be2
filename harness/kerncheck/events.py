"""What the engine tells whoever shows its progress. Listeners are called from several threads."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Progress:
    """`task` tells apart jobs of one name. `done == total` does not end a task: Finished does."""

    task: int
    name: str
    activity: str
    done: int = 0
    total: int = 0
    findings: int = 0


@dataclass(frozen=True)
class Finished:
    task: int
    result: object


Listener = Callable[[Progress | Finished], None]
Notify = Callable[[str, int, int, int], None]  # activity, done, total, findings


def unheard(activity: str, done: int, total: int, findings: int) -> None:
    """The `Notify` of a job that nobody watches."""
