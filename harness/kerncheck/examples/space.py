"""The param sets that a case admits: moving a set into it, and under a size."""

import ast
import copy
import itertools
import math
import random
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from kerncheck.case.expressions import Expr, Value, parse
from kerncheck.case.model import Case
from kerncheck.case.requirements import Requirement
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError
from kerncheck.examples.domains import Domain, Listed, Real, Whole, distinct, domain_of, number_of
from kerncheck.examples.sizes import Params, behind, contraction, declared, elements, shaping

_MAX_HINTS = 8
_MAX_DIVISOR = 512  # trial division stops here; the cofactors come with it

_RESTARTS = 150  # random starting points in the search for any admitted set
_EXHAUSTIVE = 150_000  # then this many sets are tried in order
_MAX_COMBINATIONS = 4096

Move = tuple[str, Value] | None


class Condition:
    """One condition on params, and the values that may meet it."""

    def __init__(self, case: Case, expression: Expr) -> None:
        self.expression = expression
        self.error: CaseError | None = None  # the last time that it could not be evaluated
        self.was_evaluated = False
        self._case = case
        used = behind(case, expression.names)
        self.params = [name for name in case.params if name in used]
        self._lets = {name: definition for name, definition in case.let.items() if name in used}
        self._parts: dict[str, list[Expr]] = {}

    def holds(self, params: Params) -> bool:
        """False also where it cannot be evaluated, as `n % d == 0` at d = 0."""
        scope = dict(params)
        try:
            for name, definition in self._lets.items():
                scope[name] = definition.value(scope)
            verdict = self.expression.holds(scope)
        except CaseError as error:
            self.error = error
            return False
        self.was_evaluated = True
        return verdict

    def candidates(self, name: str, domain: Domain, params: Params) -> list[Value]:
        """Values of one param that may meet the condition while the others stay, nearest to its present value first.

        They come from the parts that do not depend on it: in `cols % (heads * 8) == 4`, from `heads * 8` and 4.
        """
        present = number_of(params[name])
        hints = self._hints(name, params)
        numbers = [present + step for step in range(-8, 9)]
        for hint in hints:
            numbers += [hint, hint - 1, hint + 1]
            if isinstance(domain, Real):
                numbers += [(hint + domain.low) / 2, (hint + domain.high) / 2]
            elif isinstance(hint, int) and hint > 1:
                multiples = [(present // hint + step) * hint for step in (-1, 0, 1, 2)]
                rests = [0, *(other for other in hints if 0 < other < hint)]
                numbers += [multiple + rest for multiple in multiples for rest in rests]
                numbers += divisors(hint)
        for a, b in itertools.permutations(hints, 2):
            numbers += [a + b, a - b, a * b, a / b if b else 0]
        values = distinct([*domain.around(numbers), *domain.edges, *domain.also])
        return sorted(values, key=lambda value: abs(number_of(value) - present))

    def _hints(self, name: str, params: Params) -> list[float]:
        if name not in self._parts:
            sources = [self.expression, *self._lets.values()]
            self._parts[name] = [part for source in sources for part in self._without(name, source, parse(source.text))]
        scope = dict(params)
        for let, definition in self._lets.items():
            scope[let] = _attempt(definition, scope)
        values = [_attempt(part, scope) for part in self._parts[name]]
        numbers = [value for value in values if isinstance(value, int | float) and abs(value) < 2**64]
        return distinct(numbers)[:_MAX_HINTS]

    def _without(self, name: str, source: Expr, node: ast.AST) -> Iterator[Expr]:
        """The largest parts of `node` that do not depend on the param."""
        mentioned = (inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name))
        if isinstance(node, ast.expr) and name not in behind(self._case, mentioned):
            yield replace(source, text=ast.unparse(node))
            return
        for child in node.args if isinstance(node, ast.Call) else ast.iter_child_nodes(node):
            yield from self._without(name, source, child)


def _conditions_of(case: Case, expression: Expr) -> list[Condition]:
    """The expression, cut at each outermost `and` so that the pieces can be met one at a time."""
    tree = parse(expression.text)
    if not (isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And)):
        return [Condition(case, expression)]
    pieces = [replace(expression, text=ast.unparse(piece)) for piece in tree.values]
    return [condition for piece in pieces for condition in _conditions_of(case, piece)]


def divisors(number: int) -> list[int]:
    small = [factor for factor in range(1, min(math.isqrt(number), _MAX_DIVISOR) + 1) if number % factor == 0]
    return sorted({*small, *(number // factor for factor in small)})


def _attempt(expression: Expr, scope: Params) -> Value:
    try:
        return expression.value(scope)
    except CaseError:
        return None


class Space:
    """The sets that meet `where` and the `extra` conditions."""

    def __init__(self, case: Case, extra: Iterable[Expr] = ()) -> None:
        self.case = case
        self.domains = {name: domain_of(param) for name, param in case.params.items()}
        self.conditions = [piece for whole in (*case.where, *extra) for piece in _conditions_of(case, whole)]
        self.choices = {name: dom for name, dom in self.domains.items() if isinstance(dom, Listed) and dom.count > 1}
        self.dtypes = [name for name, dom in self.choices.items() if any(isinstance(v, DType) for v in dom.edges)]
        self.sizing = shaping(case, declared(case).values())
        self._sizes: dict[tuple[Value, ...], int] = {}

    def admits(self, params: Params) -> bool:
        return all(condition.holds(params) for condition in self.conditions)

    def size(self, params: Params) -> int:
        key = tuple(params[name] for name in self.domains)
        if key not in self._sizes:
            self._sizes[key] = elements(self.case, params)
        return self._sizes[key]

    def simplest(self) -> dict[str, Value]:
        """Each param's simplest value, whether or not they are admitted together."""
        return {name: domain.simplest for name, domain in self.domains.items()}

    def repair(self, params: Params, pinned: Collection[str], rng: random.Random) -> dict[str, Value] | None:
        """An admitted set near `params` that has the pinned values, if a few moves of one param reach one."""
        params = dict(params)
        moves: list[tuple[str, Value]] = []
        for _ in range(2 * len(self.conditions) + 1):
            broken = [condition for condition in self.conditions if not condition.holds(params)]
            if not broken:
                return params
            if any(all(name in pinned for name in condition.params) for condition in broken):
                return None
            free = [name for name in broken[0].params if name not in pinned]
            free.sort(key=lambda name: (name in dict(moves), rng.random()))
            move = self._move(params, broken, free, pinned)
            if move is None or move in moves:
                return None
            params[move[0]] = move[1]
            moves.append(move)
        return None

    def _move(self, params: Params, broken: Sequence[Condition], free: Sequence[str], pinned: Collection[str]) -> Move:
        """A change that meets the first broken condition, and harms the others on the same param least."""
        best: Move = None
        least = math.inf
        for name in free:
            others = [other for other in self.conditions if other is not broken[0] and name in other.params]
            # A condition that no other param could repair must hold after this move.
            firm = [other for other in others if all(used == name or used in pinned for used in other.params)]
            costs = {other: 1 if other in broken else 2 for other in others if other not in firm}
            trial = dict(params)
            offers = (source.candidates(name, self.domains[name], params) for source in (broken[0], *others))
            seen = set()
            for value in itertools.chain.from_iterable(offers):
                trial[name] = value
                if value not in seen and broken[0].holds(trial) and all(other.holds(trial) for other in firm):
                    harm = sum(cost for other, cost in costs.items() if not other.holds(trial))
                    if not harm:
                        return name, value
                    if harm < least:
                        best, least = (name, value), harm
                seen.add(value)
        return best

    def cut(self, params: Params, pinned: Collection[str], cap: int, rng: random.Random) -> dict[str, Value]:
        """Lowers params that are not pinned, the larger ones first and onto edges, until the size is within `cap`."""
        params = dict(params)
        free = [name for name in self.sizing if name not in pinned]
        while free and (size := self._load(params)) > cap:
            name = max(free, key=lambda name: int(abs(number_of(params[name]))).bit_length() + 3 * rng.random())
            present = number_of(params[name])
            lower = [value for value in self.domains[name].below(present) if 0 < number_of(value) < present]
            target = present * max(cap / size, 1 / 8)
            near = [value for value in lower if number_of(value) <= target][-3:] or lower[:1]
            trial = {**params, name: near[rng.randrange(len(near))]} if near else params
            if trial is not params and self._load(trial) <= size:
                params = trial
            else:
                free.remove(name)
        return params

    def _load(self, params: Params) -> int:
        """The size, or a guess at more. A guess may steer a cut, but must not rule an example out."""
        return max(self.size(params), contraction(self.case, params))

    def snapped(self, edge: Params, rng: random.Random) -> Params:
        """The nearest values that meet the conditions which concern them alone, such as `n % 64 == 0`."""
        own = [condition for condition in self.conditions if set(condition.params) <= set(edge)]
        return (self.under(own).repair(edge, (), rng) if own else None) or edge

    def under(self, conditions: Iterable[Condition]) -> "Space":
        """The same params under other conditions."""
        space = copy.copy(self)
        space.conditions = list(conditions)
        return space

    def find(self, pinned: Params, restarts: int = _RESTARTS, *, lower: bool = True) -> dict[str, Value] | None:
        """An admitted set that has the pinned values, if one can be found. With `lower` it is made small."""
        rng = random.Random(0)
        start = {**self.simplest(), **pinned}
        if any(set(each.params) <= set(pinned) and not each.holds(start) for each in self.conditions):
            return None
        for attempt in range(restarts):
            if (found := self.repair(start, pinned, rng)) is not None:
                return self._lowered(found, pinned, rng) if lower else found
            drawn = {name: domain.draw(rng.randrange) for name, domain in self.domains.items()}
            start = {**self.cut(drawn, (), 16 << attempt, rng), **pinned}
        return None

    def _lowered(self, params: dict[str, Value], pinned: Collection[str], rng: random.Random) -> dict[str, Value]:
        for name in self.sizing * 2:
            if name in pinned or not self.size(params):
                continue
            domain, present = self.domains[name], number_of(params[name])
            for value in distinct([*domain.below(present)[:24], *domain.ends]):
                trial = None if value == present else self.repair({**params, name: value}, {*pinned, name}, rng)
                if trial is not None and self.size(trial) < self.size(params):
                    params = trial
                    break
        return params

    def search(self, pinned: Params) -> dict[str, Value] | None:
        """As `find`, and then set by set."""
        if (found := self.find(pinned)) is not None:
            return found
        used = [name for name in self.domains if any(name in each.params for each in self.conditions)]
        free = [name for name in used if name not in pinned and len(self._every(name, 2)) > 1]
        values = [self._every(name, round(_EXHAUSTIVE ** (1 / len(free)))) for name in free]
        trial = {**self.simplest(), **pinned}
        for combination in itertools.islice(itertools.product(*values), _EXHAUSTIVE):
            trial.update(zip(free, combination, strict=True))
            if self.admits(trial):
                return trial
        return None

    def _every(self, name: str, limit: int) -> list[Value]:
        domain = self.domains[name]
        run = range(domain.low, domain.high + 1, domain.step)[:limit] if isinstance(domain, Whole) else ()
        return list(dict.fromkeys([*run, *domain.edges, *domain.also]))

    def smallest(self) -> dict[str, Value]:
        """The smallest admitted set that can be found. Raises CaseError if none can."""
        found = self.search({})
        if found is None:
            raise self._unmet()
        return found

    def refilled(self, params: dict[str, Value]) -> dict[str, Value]:
        """A small set like `params` with no size at zero, as far as the case allows."""
        raised: dict[str, Value] = {}
        for name in self.sizing:
            if (value := self.filled(name, params[name])) != params[name]:
                found = self.find({**raised, name: value}, restarts=6)
                params, raised = (params, raised) if found is None else (found, {**raised, name: value})
        return params

    def filled(self, name: str, value: Value) -> Value:
        """The value, unless it is a size of zero: then the param's lowest above that."""
        if name not in self.sizing or value != 0 or isinstance(value, bool):
            return value
        return next((edge for edge in self.domains[name].below(math.inf) if number_of(edge) > 0), value)

    def _unmet(self) -> CaseError:
        """Blames the first condition that leaves nothing."""
        for count, condition in enumerate(self.conditions, 1):
            part = self.under(self.conditions[:count])
            if count == len(self.conditions) or part.find({}, restarts=30, lower=False) is None:
                if condition.error is not None and not condition.was_evaluated:
                    return condition.error
                if isinstance(need := condition.expression, Requirement):
                    return CaseError(f"{need.problem}, for all params that the case allows", need.where)
                company = " together with the conditions before it" if count > 1 else ""
                cause = f"found no params in their ranges that meet `{condition.expression.text}`{company}"
                return CaseError(cause, condition.expression.where)
        raise AssertionError("a space with no conditions admits everything")

    def combinations(self, names: Sequence[str]) -> Iterator[dict[str, Value]]:
        """The admitted combinations of these params' choices; a sample, where there are thousands."""
        lists = [self.domains[name].edges for name in names]
        every: Iterable[Sequence[Value]] = itertools.product(*lists)
        if math.prod(map(len, lists)) > _MAX_COMBINATIONS:
            rng = random.Random(0)
            every = distinct(tuple(rng.choice(values) for values in lists) for _ in range(_MAX_COMBINATIONS))
        involved = any(name in condition.params for condition in self.conditions for name in names)
        for values in every:
            pinned = dict(zip(names, values, strict=True))
            if not involved or self.find(pinned, restarts=6, lower=False) is not None:
                yield pinned


def accepted(case: Case) -> list[Expr]:
    """The condition that params do not meet `rejects`, if the case has that."""
    return [] if case.rejects is None else [replace(case.rejects, text=f"not ({case.rejects.text})")]


def sides(case: Case) -> tuple[Space, Space | None]:
    """The sets that the target must compute, and those that it must reject if there are both."""
    if case.rejects is not None:
        both = Space(case, accepted(case)), Space(case, [case.rejects])
        if all(space.find({}, restarts=40, lower=False) is not None for space in both):
            return both
    return Space(case), None


def key_of(params: Mapping[str, object]) -> str:
    """Equal for equal mappings, whatever their order. Unlike `==` it tells 1 from True and matches NaN."""
    return repr(sorted(params.items()))
