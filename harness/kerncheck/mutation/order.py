"""The order in which examples are tried on a mutant: much that is new, for little time."""

import math
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from functools import lru_cache

from kerncheck.mutation.clean import Instance, Witness

_CHOSEN = 48  # so many are chosen one by one; the rest follow case by case, the cheap ones first
_MOST_TRAITS = 4  # or a case would go first for having many params
# Seconds, roughly.
_A_BUILD, _A_WORKER, _AN_EXAMPLE = 0.5, 0.5, 0.1


def in_order(
    witnesses: Sequence[Witness], near: Collection[Instance], changed: Callable[[Instance], bool | None]
) -> Iterator[Witness]:
    """`near` kernels hold the mutant. `changed` says whether it changes a kernel, or None while that is not built."""
    waiting = list(witnesses)
    shapes = {witness: _shapes(witness, near) for witness in waiting}
    seen: set[Hashable] = set()
    started: set[int] = set()
    built: set[Instance] = set()

    def worth(witness: Witness) -> float:
        setup = _A_BUILD * len(witness.instances - built) + _A_WORKER * (id(witness.case) not in started)
        news = len(shapes[witness] - seen) + min(len(_traits(witness) - seen), _MOST_TRAITS) / 2
        return (0.1 + news) / (_AN_EXAMPLE + witness.seconds + setup)

    for _ in range(_CHOSEN):
        waiting = [each for each in waiting if any(changed(instance) is not False for instance in each.instances)]
        if not waiting:
            return
        waiting.remove(best := max(waiting, key=worth))
        yield best
        if any(map(changed, best.instances)):
            seen |= shapes[best] | _traits(best)
            started.add(id(best.case))
            built |= best.instances
    cases: dict[int, list[Witness]] = {}
    for witness in sorted(waiting, key=lambda witness: witness.seconds):
        cases.setdefault(id(witness.case), []).append(witness)
    for cheap in (True, False):
        yield from (each for some in cases.values() for each in some if (each.seconds < _A_WORKER) == cheap)


def _shapes(witness: Witness, near: Collection[Instance]) -> set[Hashable]:
    """How the example launches the kernels that hold the mutant."""
    shapes: set[Hashable] = set()
    for source, kernel, geometry in witness.launches:
        if (source, kernel) in near:
            stem, blocks = kernel.partition("<")[0], math.prod(geometry.grid)
            shapes |= {kernel, (stem, geometry.block), (stem, blocks.bit_length() // 2)}
            shapes.add((stem, "spans", *(size > 1 for size in geometry.grid)))
    return shapes


@lru_cache(maxsize=1 << 16)
def _traits(witness: Witness) -> frozenset[Hashable]:
    """What else may send the example down a path of its own."""
    example = witness.example
    traits: set[Hashable] = {*example.values.items(), *example.layout.items()}
    for name, value in example.params.items():
        traits |= {(name, value.bit_length()), (name, "odd", value % 2)} if type(value) is int else {(name, str(value))}
    return frozenset(traits)
