"""What a screen does: a quick look at an example, with the checks that one execution answers and a share of the others.

Screens alternate. One executes the target under other conditions than an examination's first, and leaves it to the
reference to show what they change. The next makes a further check, whose turn it is.
"""

from collections.abc import Collection, Sequence

from kerncheck.backends.conditions import FIRST, LARGE, NAN, ZERO, Conditions, Placement
from kerncheck.checks.examination import Examination

REPEATS = "repeats"  # the turn of the checks that compare executions under other conditions

# Their numbers have no common factor, so in time each poison meets each placement and both kinds of schedule.
_POISONS = (LARGE, NAN, ZERO, NAN, LARGE)
_PLACES = (Placement.END, Placement.START, Placement.PADDED)


def plan(exam: Examination, count: int, turns: Sequence[str]) -> tuple[Collection[str], Conditions]:
    """The turns that a screen takes after `count` others, and the conditions of its first execution."""
    rounds, is_odd = divmod(count, 2)
    turn = turns[rounds % len(turns)]
    if exam.subject.reference is None:  # only another execution can show what the conditions change
        return (REPEATS, turn) if is_odd else (REPEATS,), FIRST
    if is_odd:
        return (turn,), FIRST
    poison, placement = _POISONS[rounds % len(_POISONS)], _PLACES[rounds % len(_PLACES)]
    return (), Conditions(poison, placement, exam.first_schedule + rounds % 2, thorough=True)
