"""The list of a case's examples, fixed before any of them runs."""

from collections import deque
from collections.abc import Sequence

from kerncheck.case.model import Case, Choices
from kerncheck.examples.budget import Budget
from kerncheck.examples.entries import given_examples
from kerncheck.examples.example import Example
from kerncheck.examples.schedule import Schedule
from kerncheck.examples.space import key_of
from kerncheck.examples.survey import survey
from kerncheck.examples.tops import Tops

__all__ = ["DEFAULT_COUNT", "left_out", "plan", "survey"]

DEFAULT_COUNT = 100
_LEAST_OTHERS = 50  # however many values must be tried, so many examples are left for edges
_BEFORE_THE_TOPS = 80  # they may be slow, and a short list is asked for to be quick
_FEW = 5  # the default where even the smallest example is over the budget


def plan(case: Case, *, seed: int, count: int | None, budget: Budget) -> list[Example]:
    """The given examples, then `count` drawn ones. A shorter list is the start of a longer one.

    With no count there are enough to try every choice, every `also` value with every combination of dtypes, and
    the top of every range.
    """
    examples = given_examples(case, seed, budget)
    if not case.draw or count == 0:
        return examples
    schedule = Schedule(case, seed, budget)
    oversize = schedule.least > budget.elements
    least, others = (_FEW, 0) if oversize else (DEFAULT_COUNT, _LEAST_OTHERS)
    drawn: dict[tuple[str, int], Example] = {}
    tops: deque[Example] | None = None

    def is_short() -> bool:
        if count is not None:
            return len(drawn) < count
        return len(drawn) < least or bool(schedule.owed or tops) or schedule.others < others

    while is_short():
        example = tops.popleft() if tops else next(schedule)
        drawn.setdefault((key_of(example.params), example.seed), example)
        if tops is None and len(drawn) == min(least, _BEFORE_THE_TOPS):
            tops = deque(Tops(case, seed, budget).missing(drawn.values()))
    return [*examples, *drawn.values()]


def left_out(case: Case, examples: Sequence[Example]) -> list[str]:
    """The choices and `also` values that no example has, as `name=value`: too large, not admitted or past the count."""
    missing = []
    for name, param in case.params.items() if case.draw else ():
        tried = {repr(example.params[name]) for example in examples}
        listed = param.values if isinstance(param, Choices) else param.also
        missing += [f"{name}={value}" for value in listed if repr(value) not in tried]
    if case.draw and case.rejects and not any(case.rejects.holds(case.scope(each.params)) for each in examples):
        missing.insert(0, "params that meet `rejects`")
    return missing
