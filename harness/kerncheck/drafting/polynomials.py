"""Index arithmetic, multiplied out."""

import ast
import math
from collections import Counter
from typing import NamedTuple


class Term(NamedTuple):
    """A number times factors. Each factor is a name, or an expression that is not a sum or a product."""

    number: int
    factors: tuple[str, ...] = ()

    def over(self, other: "Term") -> "Term | None":
        """The quotient, if it is whole."""
        if not other.number or self.number % other.number or Counter(other.factors) - Counter(self.factors):
            return None
        return Term(self.number // other.number, tuple((Counter(self.factors) - Counter(other.factors)).elements()))

    def __str__(self) -> str:
        return product([str(self.number), *self.factors])


_MOST_TERMS = 64


def terms_of(tree: ast.expr) -> list[Term]:
    match tree:
        case ast.Constant(value=int(number)):
            return [Term(number)] if number else []
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return terms_of(left) + terms_of(right)
        case ast.BinOp(left=left, op=ast.Sub(), right=right):
            return terms_of(left) + [Term(-term.number, term.factors) for term in terms_of(right)]
        case ast.BinOp(left=left, op=ast.LShift(), right=ast.Constant(value=int(bits))) if 0 <= bits < 64:
            return [Term(term.number << bits, term.factors) for term in terms_of(left)]
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            sides = terms_of(left), terms_of(right)
            if math.prod(map(len, sides)) <= _MOST_TERMS:
                return [Term(a.number * b.number, a.factors + b.factors) for a in sides[0] for b in sides[1]]
    return [Term(1, (ast.unparse(tree),))]


def product(factors: list[str]) -> str:
    factors = [factor for factor in factors if factor != "1"] or ["1"]
    return " * ".join(f"({factor})" if " " in factor and factors[1:] else factor for factor in factors)
