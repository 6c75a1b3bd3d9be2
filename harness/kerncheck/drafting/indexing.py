"""Reads shapes and a launch's sizes from the way that a kernel indexes."""

import ast
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from kerncheck.case.expressions import parse
from kerncheck.drafting import naming
from kerncheck.drafting.body import Body, stated
from kerncheck.drafting.formulas import names_in
from kerncheck.drafting.signature import CppType

ENTRIES = "entries__"  # the length of a table that is indexed by loaded values

_MOST_TERMS = 64
_AFTER_A_BOUND = ("&&", "||", "?", ":")
_EXTENTS = {"blockIdx": "gridDim", "threadIdx": "blockDim"}

_VECTORS = {"float2", "float4", "int4", "uint4", "half2", "__half2", "__nv_bfloat162"}


class _Term(NamedTuple):
    """A number times factors. Each factor is a name, or an expression that is not a sum or a product."""

    number: int
    factors: tuple[str, ...] = ()

    def over(self, other: "_Term") -> "_Term | None":
        """The quotient, if it is whole."""
        if not other.number or self.number % other.number or Counter(other.factors) - Counter(self.factors):
            return None
        return _Term(self.number // other.number, tuple((Counter(self.factors) - Counter(other.factors)).elements()))

    def __str__(self) -> str:
        return product([str(self.number), *self.factors])


def _terms_of(tree: ast.expr) -> list[_Term]:
    match tree:
        case ast.Constant(value=int(number)):
            return [_Term(number)] if number else []
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _terms_of(left) + _terms_of(right)
        case ast.BinOp(left=left, op=ast.Sub(), right=right):
            return _terms_of(left) + [_Term(-term.number, term.factors) for term in _terms_of(right)]
        case ast.BinOp(left=left, op=ast.LShift(), right=ast.Constant(value=int(bits))) if 0 <= bits < 64:
            return [_Term(term.number << bits, term.factors) for term in _terms_of(left)]
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            sides = _terms_of(left), _terms_of(right)
            if math.prod(map(len, sides)) <= _MOST_TERMS:
                return [_Term(a.number * b.number, a.factors + b.factors) for a in sides[0] for b in sides[1]]
    return [_Term(1, (ast.unparse(tree),))]


def product(factors: list[str]) -> str:
    factors = [factor for factor in factors if factor != "1"] or ["1"]
    return " * ".join(f"({factor})" if " " in factor and factors[1:] else factor for factor in factors)


@dataclass
class Shape:
    """A tensor's shape. Its sizes may use `ENTRIES`, `gridDim__x`, `blockDim__x` and their kin."""

    sizes: list[str]
    strides: dict[str, str] = field(default_factory=dict)  # the value of each stride argument, if it is contiguous


class Indexing:
    def __init__(self, body: Body) -> None:
        self.body, code = body, body.code
        self.bounds: dict[str, str] = {}  # by each variable's local name
        self._starts: dict[str, list[_Term]] = {}
        self._steps: dict[str, list[_Term]] = {}
        for at, token in enumerate(code.tokens):
            if token.kind != "word" or token.text in body.symbols:
                continue
            local, span = body.local(token.text, at), body.definition(token.text, at)
            start = body.expression(span or range(at, at + 1))
            after = at + 3 if code[at + 1].text == "+" and code[at + 2].kind == "number" else at + 1
            if start is None or code[at - 1].text in ("+", "-", "*", "/", "%"):
                continue
            if code[after].text in ("<", ">=") and (bound := stated(self._from(after + 1))):
                if stated(start) in (None, "0") and not re.search(r"\[|\.\d", ast.unparse(start) + bound):
                    self.bounds.setdefault(local, bound)
                    self._starts.setdefault(local, _terms_of(start))
            elif code[at + 1].text == "+=" and (step := self._from(at + 2)):
                self._steps.setdefault(local, _terms_of(step))

    def shape(self, offsets: Sequence[range]) -> Shape | None:
        """The shape of a tensor which is indexed by the sum of `offsets`."""
        trees = [self.body.expression(span, frozenset(self.bounds)) for span in offsets]
        if None in trees:
            return None
        strides: dict[str, list[_Term]] = {}
        terms = [term for tree in trees if tree for term in _terms_of(tree)]
        for term in terms:
            moving = [factor for factor in term.factors if _moves(factor)]
            if len(moving) > 1:
                return None
            if moving:
                strides.setdefault(moving[0], []).append(term.over(_Term(1, (moving[0],))) or _Term(1))
        if not strides:
            is_literal = all(self.body.code[at].kind == "number" for span in offsets for at in span)
            return Shape([str(sum(term.number for term in terms) + 1)]) if is_literal else None
        steps = {
            name: own[0] if len(own) == 1 else _Term(1, (" + ".join(map(str, own)),)) for name, own in strides.items()
        }
        return self._strided(steps) if any(map(_stride_argument, steps.values())) else self._dense(steps)

    def blocks(self, axis: str) -> str | None:
        """How many blocks along `axis` cover the bound of a variable that starts from the block's index."""
        for local, start in self._starts.items():
            if (each := _coefficient(start, f"blockIdx__{axis}")) and not any(map(_moves, each.factors)):
                return self.bounds[local] if str(each) == "1" else f"cdiv({self.bounds[local]}, {each})"
        return None

    def threads(self, axis: str) -> str | None:
        """The block's size along `axis`, if the kernel steps by a fixed one."""
        for local, start in self._starts.items():
            if (own := _coefficient(start, f"threadIdx__{axis}")) is None:
                continue
            others = [_coefficient(start, f"blockIdx__{each}") for each in "xyz"]
            for step in filter(None, others) if any(others) else self._steps.get(local, ())[:1]:
                size = step.over(own)
                if size and stated(parse(str(size))) and (size.factors or 1 < size.number <= 1024):
                    return str(size)
        return None

    def is_bounded(self, index: str) -> bool:
        """Whether the kernel tests a variable that starts from `index`."""
        return any(index in term.factors for start in self._starts.values() for term in start)

    def _from(self, start: int) -> ast.expr | None:
        return self.body.expression(self.body.until(start, _AFTER_A_BOUND))

    def _dense(self, steps: dict[str, _Term]) -> Shape | None:
        ordered = sorted(steps, key=lambda name: (_weight(steps[name]), self._extent(name) is not None), reverse=True)
        if (outer := self._extent(ordered[0])) is None or steps[ordered[0]].number < 0:
            return None
        sizes, rest = [outer], steps[ordered[0]]
        for name in ordered[1:]:
            if steps[name].factors and (size := rest.over(steps[name])) and size.number > 0:
                sizes.append(str(size))
                rest = steps[name]
        return Shape([size for size in (*sizes, str(rest)) if size != "1"] or ["1"])

    def _strided(self, steps: dict[str, _Term]) -> Shape | None:
        ordered = sorted(steps, key=lambda name: (not _stride_argument(steps[name]), -len(steps[name].factors)))
        sizes = list(itertools.takewhile(bool, (self._extent(name) or "" for name in ordered)))
        if len(sizes) < len(ordered) or (len(sizes) == 1 and sizes[0].startswith("gridDim")):
            return self._dense(steps)
        named = ((_stride_argument(steps[name]), product(sizes[at + 1 :])) for at, name in enumerate(ordered))
        return Shape(sizes, {name: value for name, value in named if name and "__" not in value})

    def _extent(self, factor: str) -> str | None:
        """One more than the factor's greatest value."""
        if factor in self.bounds:
            return self.bounds[factor]
        match parse(factor):
            case ast.Name(id=name) if name.partition("__")[0] in _EXTENTS:
                return f"{_EXTENTS[name.partition('__')[0]]}__{name[-1]}"
            case ast.Subscript():
                return ENTRIES
            case ast.BinOp(op=ast.Mod(), right=right):
                return stated(right)
            case ast.BinOp(left=left, op=ast.FloorDiv(), right=right):
                whole, divisor = self._extent(ast.unparse(left)), stated(right)
                if whole and divisor:
                    exact = _only(_terms_of(parse(whole))).over(_only(_terms_of(right)))
                    return str(exact) if exact and exact.number else f"cdiv({whole}, {divisor})"
        return None


def _only(terms: list[_Term]) -> _Term:
    return terms[0] if len(terms) == 1 else _Term(0)


def _moves(factor: str) -> bool:
    """Whether it may differ from thread to thread."""
    names: Iterator[str] = (name for name in names_in(parse(factor)) if not name.startswith(("blockDim", "gridDim")))
    return "[" in factor or any("__" in name for name in names)


def _weight(step: _Term) -> tuple[int, int, int]:
    return sum("__" not in factor for factor in step.factors), len(step.factors), step.number


def _stride_argument(step: _Term) -> str | None:
    return next((name for name in step.factors if name.isidentifier() and naming.is_stride(name)), None)


def _coefficient(terms: list[_Term], factor: str) -> _Term | None:
    return next((term.over(_Term(1, (factor,))) for term in terms if factor in term.factors), None)


def needs_whole_vectors(body: Body, size: str, takes_vectors: bool) -> bool:
    """Whether `size` must be a multiple of a vector's width, since the kernel casts its pointers to vectors."""
    code = body.code
    if any(token.text == size and code[at + 1].text == "%" for at, token in enumerate(code.tokens)):
        return False  # it looks after the remainder
    is_cast = any(each.dtype is None or each.lanes > 1 for each in _casts(body))
    return is_cast or (bool(body.reached & _VECTORS) and not takes_vectors)


def _casts(body: Body) -> Iterator[CppType]:
    helpers = (each for each in body.reader.found.functions if not each.is_kernel and each.short_name in body.reached)
    records = (each for name, each in body.reader.found.records.items() if name in body.reached)
    spans = [(each.code, each.body) for group in (helpers, records) for each in group]
    for code, span in [(body.code, range(len(body.code.tokens))), *spans]:
        for at in span:
            if code[at].text == "reinterpret_cast":
                yield body.reader.type(code, code.inside(at + 1))
