"""Expressions for sizes and conditions, and `{name}` in kernel names and options."""

import ast
import functools
import math
import operator
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, cast

from kerncheck.dtypes import SPELLINGS, VECTOR_NAMES, DType
from kerncheck.errors import CaseError, Location, suggestion

_MAX_BITS = 1024
_MAX_LENGTH = 4000
_MAX_NESTING = 100


Value = bool | int | float | DType | str | None
Scope = Mapping[str, object]
_Evaluator = Callable[[Scope], Any]

_WORDS: dict[str, Value] = {"true": True, "false": False, "null": None, "nullptr": None}
_WORDS |= {"inf": math.inf, "nan": math.nan}
_WORDS |= {dtype.value: dtype.value for dtype in VECTOR_NAMES}  # text, until a tensor's `dtype` uses it
_TOO_LARGE = f"a number would pass the limit of 2**{_MAX_BITS}"

_filters = threading.Lock()  # two threads in `catch_warnings` could leave all warnings off

_PLACEHOLDER = re.compile(r"\{\s*([^\W\d]\w*)\s*\}")


@dataclass(frozen=True)
class Offset:
    """A pointer into a tensor: `x + 32`."""

    tensor: Any
    elements: int


def is_constant(name: str) -> bool:
    """Whether the name means something where no param shadows it."""
    return name in _WORDS or DType.parse(name) is not None


def _describe(value: object) -> str:
    if isinstance(value, Offset):
        return "a pointer"
    if hasattr(value, "stride"):
        return "a tensor"
    return str(value) if isinstance(value, DType) else repr(value)


def _truth(value: object) -> bool:
    """Python's truth, except that any tensor is true, like a pointer that is not null."""
    return hasattr(value, "stride") or bool(value)


def _number(value: Any) -> Any:
    if not isinstance(value, int | float):
        raise ValueError(f"{_describe(value)} is not a number")
    if isinstance(value, int) and value.bit_length() > _MAX_BITS:
        raise ValueError(_TOO_LARGE)
    return value


def _whole(value: Any) -> int:
    if _number(value) != int(value):
        raise ValueError(f"{value} is not a whole number")
    return int(value)


def _arithmetic(binary: Callable[[Any, Any], Any], left: Any, right: Any) -> Any:
    if not (isinstance(left, int | float) and isinstance(right, int | float)):
        if binary is operator.add and isinstance(left, int | float):
            left, right = right, left
        start = Offset(left, 0) if hasattr(left, "stride") else left
        if isinstance(start, Offset) and binary in (operator.add, operator.sub):
            return Offset(start.tensor, binary(start.elements, _whole(right)))
    return _number(binary(_number(left), _number(right)))


def _power(base: Any, exponent: Any) -> Any:
    if abs(base) > 1 and exponent * math.log2(abs(base)) > _MAX_BITS:
        raise ValueError(_TOO_LARGE)
    return base**exponent


def _sizeof(dtype: object) -> float:
    parsed = DType.parse(dtype)
    if parsed is None:
        raise ValueError(f"{_describe(dtype)} is not a dtype")
    return 0.5 if parsed.is_packed else parsed.size


def _numeric(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: function(*map(_number, values))


# For each function: itself, and its fewest and most arguments.
FUNCTIONS: dict[str, tuple[Callable[..., Any], int, float]] = {
    "min": (_numeric(min), 2, math.inf),
    "max": (_numeric(max), 2, math.inf),
    "cdiv": (lambda a, b: -(-_whole(a) // _whole(b)), 2, 2),
    "gcd": (lambda *values: math.gcd(*map(_whole, values)), 2, math.inf),
    "next_pow2": (lambda n: 1 << max(_whole(n) - 1, 0).bit_length(), 1, 1),
    "sizeof": (_sizeof, 1, 1),
    **{f.__name__: (_numeric(f), 1, 1) for f in (abs, int, float, math.ceil, math.floor, math.sqrt, math.log2)},
}
_METHODS = {"stride": 1, "size": 1, "numel": 0}
_BINARY: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: _power,
    ast.LShift: lambda a, b: _whole(a) << min(_whole(b), _MAX_BITS + 1),
    ast.RShift: lambda a, b: _whole(a) >> _whole(b),
    ast.BitAnd: operator.and_,
    ast.BitOr: operator.or_,
}
_UNARY: dict[type[ast.AST], Callable[[Any], Any]] = {
    ast.USub: _numeric(operator.neg),
    ast.UAdd: _numeric(operator.pos),
    ast.Invert: lambda a: not a if isinstance(a, bool) else ~_whole(a),
    ast.Not: lambda a: not _truth(a),
}
_COMPARISONS: dict[type[ast.AST], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Is: operator.eq,
    ast.IsNot: operator.ne,
    ast.Lt: _numeric(operator.lt),
    ast.LtE: _numeric(operator.le),
    ast.Gt: _numeric(operator.gt),
    ast.GtE: _numeric(operator.ge),
    ast.In: lambda a, b: a in b,
    ast.NotIn: lambda a, b: a not in b,
}


class _EvaluatorBuilder:
    """Builds an evaluator and notes the names that it reads. Raises ValueError for what the language lacks."""

    def __init__(self) -> None:
        self.names: set[str] = set()

    def build(self, node: ast.expr) -> _Evaluator:
        match node:
            case ast.Constant(value=str(text)):
                return _constant(DType.parse(text) or text)
            case ast.Constant(value=int() | float() | None):
                return _constant(node.value if node.value is None else _number(node.value))
            case ast.Attribute(value=ast.Name(id="torch"), attr=name) if DType.parse(name):
                return _constant(DType.parse(name))
            case ast.Name(id=name):
                return self._name(name)
            case ast.Tuple() | ast.List():
                raise ValueError(f"`{ast.unparse(node)}` is not one value. Write a list in square brackets, unquoted")
            case ast.BinOp(op=ast.BitXor()):
                raise ValueError("write a power as 2**20, not with ^")
            case ast.BinOp() if type(node.op) in _BINARY:
                binary, left, right = _BINARY[type(node.op)], self.build(node.left), self.build(node.right)
                return lambda scope: _arithmetic(binary, left(scope), right(scope))
            case ast.UnaryOp():
                unary, operand = _UNARY[type(node.op)], self.build(node.operand)
                return lambda scope: unary(operand(scope))
            case ast.IfExp():
                test, body, otherwise = self.build(node.test), self.build(node.body), self.build(node.orelse)
                return lambda scope: body(scope) if _truth(test(scope)) else otherwise(scope)
            case ast.BoolOp():
                return self._logic(node)
            case ast.Compare():
                return self._comparison(node)
            case ast.Call(func=ast.Name(id=name), keywords=[]):
                return self._call(name, node.args)
            case ast.Call(func=ast.Attribute(value=ast.Name(id=name), attr=method), keywords=[]) if _METHODS.get(
                method
            ) == len(node.args):
                return self._measure(name, method, node.args)
            case ast.Subscript(value=ast.Attribute(value=ast.Name(id=name), attr="shape")):
                return self._measure(name, "size", [node.slice])
        raise ValueError(
            f"`{ast.unparse(node)}` is not allowed here. Use arithmetic, comparisons, conditionals, "
            f"{', '.join(FUNCTIONS)}, and in a launch x.stride(i), x.size(i) and x.numel()"
        )

    def _name(self, name: str) -> _Evaluator:
        self.names.add(name)
        if is_constant(name):
            meaning = _WORDS.get(name, DType.parse(name))
            return lambda scope: scope.get(name, meaning)
        return operator.itemgetter(name)

    def _logic(self, node: ast.BoolOp) -> _Evaluator:
        operands, decisive = [self.build(value) for value in node.values], isinstance(node.op, ast.Or)

        def evaluate(scope: Scope) -> object:
            for operand in operands:
                if _truth(value := operand(scope)) == decisive:
                    break
            return value

        return evaluate

    def _comparison(self, node: ast.Compare) -> _Evaluator:
        first = self.build(node.left)
        steps = [
            (_COMPARISONS[type(op)], self._list(right) if isinstance(op, ast.In | ast.NotIn) else self.build(right))
            for op, right in zip(node.ops, node.comparators, strict=True)
        ]

        def evaluate(scope: Scope) -> bool:
            left = first(scope)
            for compare, operand in steps:
                if not compare(left, right := operand(scope)):
                    return False
                left = right
            return True

        return evaluate

    def _list(self, node: ast.expr) -> _Evaluator:
        if not isinstance(node, ast.List | ast.Tuple | ast.Set):
            raise ValueError("`in` needs a list, such as [float16, bfloat16]")
        members = [self.build(member) for member in node.elts]
        return lambda scope: [member(scope) for member in members]

    def _call(self, name: str, arguments: list[ast.expr]) -> _Evaluator:
        if name not in FUNCTIONS:
            raise ValueError(f"unknown function {name!r}.{suggestion(name, FUNCTIONS)}")
        function, fewest, most = FUNCTIONS[name]
        if not fewest <= len(arguments) <= most:
            wanted = f"{fewest}{' or more' if most > fewest else ''} argument{'s' if fewest > 1 else ''}"
            raise ValueError(f"{name} takes {wanted}, not {len(arguments)}")
        operands = [self.build(argument) for argument in arguments]
        return lambda scope: function(*[operand(scope) for operand in operands])

    def _measure(self, name: str, method: str, arguments: list[ast.expr]) -> _Evaluator:
        find, operands = self._name(name), [self.build(argument) for argument in arguments]

        def evaluate(scope: Scope) -> int:
            tensor = find(scope)
            if tensor is None:  # its `when` is false: a null pointer goes with zero sizes and strides
                return 0
            if not hasattr(tensor, "stride"):
                raise ValueError(f"{name} is not a tensor")
            return int(getattr(tensor, method)(*[_whole(operand(scope)) for operand in operands]))

        return evaluate


def _constant(value: object) -> _Evaluator:
    return lambda scope: value


@dataclass(frozen=True)
class Expr:
    """Arithmetic over params. Every method raises CaseError, with this expression's place, if it cannot be done."""

    text: str
    where: Location
    shadowed: frozenset[str] = frozenset()  # names such as `half` that the case has taken for its own

    @property
    def names(self) -> frozenset[str]:
        """The params, `let` values and tensors that it uses."""
        _, names, constants = self._compiled()
        return names | (constants & self.shadowed)

    def evaluate(self, scope: Scope) -> object:
        evaluator, _, _ = self._compiled()
        try:
            return evaluator(scope)
        except KeyError as error:
            raise unknown_name(error.args[0], scope, self.where) from None
        except (ArithmeticError, ValueError, TypeError, IndexError, RuntimeError) as error:
            cause = "division by zero" if isinstance(error, ZeroDivisionError) else error.args[-1]
            raise self._error(f"fails: {cause}", scope) from None

    def value(self, scope: Mapping[str, Value]) -> Value:
        """The value, over a scope that holds no tensors."""
        return cast(Value, self.evaluate(scope))

    def integer(self, scope: Scope) -> int:
        """The value, which must be a whole number that is not negative."""
        value = self.evaluate(scope)
        if isinstance(value, float) and value.is_integer():
            value = int(value)
        if not isinstance(value, int) or value < 0:
            raise self._error(f"is {_describe(value)}, but must be a whole number that is not negative", scope)
        return int(value)

    def number(self, scope: Scope) -> int | float:
        value = self.evaluate(scope)
        if not isinstance(value, int | float) or value != value:
            raise self._error(f"is {_describe(value)}, but must be a number", scope)
        return value

    def dtype(self, scope: Scope) -> DType:
        value = self.evaluate(scope)
        if isinstance(value, DType) or value in VECTOR_NAMES:
            return DType(str(value))
        raise self._error(f"is {_describe(value)}, which is not a dtype", scope, suggestion(str(value), SPELLINGS))

    def holds(self, scope: Scope) -> bool:
        return _truth(self.evaluate(scope))

    def _compiled(self) -> tuple[_Evaluator, frozenset[str], frozenset[str]]:
        try:
            return _compile(self.text)
        except ValueError as error:
            raise CaseError(str(error), self.where) from None

    def _error(self, cause: str, scope: Scope, hint: str = "") -> CaseError:
        used = ", ".join(
            f"{name}={_describe(scope[name])}"
            for name in sorted(self.names - {self.text})
            if name in scope and isinstance(scope[name], Value)
        )
        return CaseError(f"`{self.text}` {cause}{f' ({used})' if used else ''}{hint and '.' + hint}", self.where)


def unknown_name(name: str, known: Iterable[str], where: Location) -> CaseError:
    known = list(known)
    return CaseError(f"unknown name {name!r}.{suggestion(name, known) or suggestion(name.swapcase(), known)}", where)


def parse(text: str) -> ast.expr:
    """A Python expression's tree. Raises ValueError if it is none, or is past the limits."""
    if len(text) > _MAX_LENGTH:
        raise ValueError(f"the expression is over the limit of {_MAX_LENGTH:,} characters")
    too_deep = ValueError(f"the expression is nested more than {_MAX_NESTING} levels deep")
    try:
        with _filters, warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text, mode="eval").body
    except SyntaxError as error:
        hint = ". Write `and`, `or`, `not` and `a if c else b`" if any(c in text for c in ("&&", "||", "?")) else ""
        raise ValueError(f"cannot read `{text[:200]}`: {error.msg}{hint}") from None
    except (RecursionError, MemoryError):
        raise too_deep from None
    level: list[ast.AST] = [tree]
    for _ in range(_MAX_NESTING):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise too_deep


@functools.lru_cache(maxsize=8192)
def _compile(text: str) -> tuple[_Evaluator, frozenset[str], frozenset[str]]:
    """The evaluator, its names and its named constants. They are kept here so that an Expr pickles as its text."""
    builder = _EvaluatorBuilder()
    evaluator = builder.build(parse(text))
    constants = frozenset(filter(is_constant, builder.names))
    return evaluator, frozenset(builder.names - constants), constants


def placeholders(template: str) -> frozenset[str]:
    """The names that the template uses."""
    return frozenset(_PLACEHOLDER.findall(template))


def fill(template: str, scope: Scope) -> str:
    """The template with each `{name}` as C++ spells its value. Other braces stay."""

    def spell(placeholder: re.Match[str]) -> str:
        name = placeholder[1]
        if name not in scope:
            raise CaseError(f"unknown name {name!r} in `{template}`.{suggestion(name, scope)}")
        value = scope[name]
        if isinstance(value, DType):
            return value.cuda
        if isinstance(value, bool):
            return "true" if value else "false"
        return "nullptr" if value is None else str(value)

    return _PLACEHOLDER.sub(spell, template)
