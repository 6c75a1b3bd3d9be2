"""Compiles a small subset of Python to LLVM, so that the runtime reads, and is type-checked, like the rest.

Every value is a 64-bit integer that wraps, or a `NativeStruct` or `Array` pointer, which is false when null.
Comparisons and division are signed, `>>` is not, and `and` and `or` give 0 or 1. A function may use assignments, `if`,
`while`, `for` over `range` or `each`, integer constants of its module, `min`, `max`, the operations of `native.memory`,
and other such functions. Anything else is a `TypeError` at translation.
"""

import ast
import inspect
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar, get_args, get_type_hints

from kerncheck.emulator.native import memory
from kerncheck.emulator.native.text import FunctionText

F = TypeVar("F", bound=Callable[..., Any])
_ARITHMETIC: dict[type, str] = {
    **{ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul", ast.FloorDiv: "sdiv", ast.Mod: "srem"},
    **{ast.BitAnd: "and", ast.BitOr: "or", ast.BitXor: "xor", ast.LShift: "shl", ast.RShift: "lshr"},
}
_COMPARISONS = {ast.Eq: "eq", ast.NotEq: "ne", ast.Lt: "slt", ast.LtE: "sle", ast.Gt: "sgt", ast.GtE: "sge"}
_ATTRIBUTES: dict[Callable[..., Any], str] = {}


def inline(function: F) -> F:
    """Marks a function that is copied into each caller, where its constant arguments fold."""
    _ATTRIBUTES[function] = "alwaysinline"
    return function


def rare(function: F) -> F:
    """Marks a function that is kept out of its callers' hot loops."""
    _ATTRIBUTES[function] = "noinline"
    return function


def symbol(function: Callable[..., Any]) -> str:
    return f"kerncheck.{function.__module__.rpartition('.')[2]}.{function.__name__}"


def translate(exported: Sequence[Callable[..., Any]]) -> str:
    """The LLVM module for these functions and all that they call."""
    declarations: set[str] = set()
    wanted, texts = list(exported), []
    for function in wanted:
        text = _Translator(function, wanted, declarations).text
        texts.append(text.render("" if function in exported else "internal", _ATTRIBUTES.get(function, "")))
    return "\n".join([*sorted(declarations), *texts])


@cache
def _definitions(module: Any) -> dict[str, ast.FunctionDef]:
    return {node.name: node for node in ast.parse(inspect.getsource(module)).body if isinstance(node, ast.FunctionDef)}


class _Value(NamedTuple):
    text: str
    type: Any = int


class _Place(NamedTuple):
    pointer: str
    type: Any = int
    bits: int = 64


class _Translator:
    def __init__(self, function: Callable[..., Any], wanted: list[Callable[..., Any]], declarations: set[str]) -> None:
        node = _definitions(inspect.getmodule(function))[function.__name__]
        self.function, self.wanted = function, wanted
        self.text = FunctionText(symbol(function), len(node.args.args), declarations)
        self.locals: dict[str, _Place] = {}
        self.loops: list[tuple[str, str]] = []
        hints = get_type_hints(function, include_extras=True)
        for index, parameter in enumerate(node.args.args):
            self.assign(ast.Name(parameter.arg), _Value(f"%a{index}", hints[parameter.arg]))
        self.statements(node.body[1:] if ast.get_docstring(node) else node.body)
        self.text.do("ret i64 0")

    def refuse(self, node: ast.AST) -> TypeError:
        return TypeError(f"{symbol(self.function)}: cannot translate {ast.unparse(node)}")

    def constant(self, node: ast.expr) -> Any:
        return eval(ast.unparse(node), self.function.__globals__)

    def statements(self, nodes: list[ast.stmt]) -> None:
        text = self.text
        for node in nodes:
            match node:
                case ast.Assign(targets, value):
                    result = self.value(value)
                    for target in targets:
                        self.assign(target, result)
                case ast.AugAssign(target, op, value):
                    self.assign(target, self.value(ast.BinOp(target, op, value)))
                case ast.Expr(value):
                    self.value(value)
                case ast.Return(value):
                    text.do(f"ret i64 {self.value(value).text if value else 0}")
                    text.start(text.fresh("b"))
                case ast.If(test, body, orelse):
                    yes, no, end = text.labels(3)
                    text.branch(self.truth(test), yes, no)
                    self.statements(body)
                    text.jump(end, no)
                    self.statements(orelse)
                    text.jump(end, end)
                case ast.While(test, body, []):
                    self.loop(test, body)
                case ast.For(ast.Name(name), ast.Call(ast.Name("range" | "each" as kind), arguments), body, []):
                    self.count(name, kind, arguments, body)
                case ast.Break() | ast.Continue():
                    text.jump(self.loops[-1][isinstance(node, ast.Break)])
                case _:
                    raise self.refuse(node)

    def loop(self, test: ast.expr, body: list[ast.stmt]) -> None:
        head, inside, end = self.text.labels(3)
        self.text.jump(head, head)
        self.text.branch(self.truth(test), inside, end)
        self.loops.append((head, end))
        self.statements(body)
        self.loops.pop()
        self.text.jump(head, end)

    def count(self, name: str, kind: str, arguments: list[ast.expr], body: list[ast.stmt]) -> None:
        """A `for` loop, as the `while` loop that it stands for."""
        at, end = self.text.fresh("_at"), self.text.fresh("_end")
        self.assign(ast.Name(end), self.value(arguments[-1]))
        if kind == "each":
            test, step = end, f"{name} = lowest({end}); {end} &= {end} - 1"
        else:
            self.assign(ast.Name(at), self.value(arguments[0]) if len(arguments) == 2 else _Value("0"))
            test, step = f"{at} < {end}", f"{name} = {at}; {at} += 1"
        self.loop(ast.parse(test, mode="eval").body, [*ast.parse(step).body, *body])

    def assign(self, target: ast.expr, value: _Value) -> None:
        if isinstance(target, ast.Name) and target.id not in self.locals:
            self.locals[target.id] = _Place(self.text.stack("i64"), value.type)
        place = self.place(target)
        if not isinstance(place, _Place):
            raise self.refuse(target)
        stored = value.text if place.bits == 64 else self.text.let(f"trunc i64 {value.text} to i{place.bits}")
        self.text.do(f"store i{place.bits} {stored}, ptr {place.pointer}, align 1")

    def place(self, node: ast.expr) -> _Place | _Value:
        """Where a name, field or element is stored, or its value if it is not stored anywhere."""
        let = self.text.let
        if isinstance(node, ast.Name):
            return self.locals.get(node.id) or _Value(str(int(self.constant(node))))
        if not isinstance(node, ast.Attribute | ast.Subscript):
            raise self.refuse(node)
        if isinstance(node.value, ast.Name) and node.value.id not in self.locals:
            return _Value(str(int(self.constant(node))))
        base = self.value(node.value)
        if isinstance(node, ast.Subscript):
            kind = get_args(base.type)[0]
            size, in_place = memory.sizeof(kind), memory.is_struct(kind)
            offset = let(f"mul i64 {self.value(node.slice).text}, {size}")
        elif node.attr == "at":
            return _Value(base.text)
        else:
            field = memory.fields(base.type)[node.attr]
            kind, size, in_place, offset = field.type, 8, field.in_place, str(field.offset)
        if in_place:
            return _Value(let(f"add i64 {base.text}, {offset}"), kind)
        return _Place(let(f"getelementptr i8, ptr {self.pointer(base.text)}, i64 {offset}"), kind, 8 * size)

    def pointer(self, value: str) -> str:
        return self.text.let(f"inttoptr i64 {value} to ptr")

    def truth(self, node: ast.expr) -> str:
        return self.text.let(f"icmp ne i64 {self.value(node).text}, 0")

    def value(self, node: ast.expr) -> _Value:
        let = self.text.let
        match node:
            case ast.Constant(int(number)):
                return _Value(str(int(number)))
            case ast.BinOp(left, op, right):
                return _Value(let(f"{_ARITHMETIC[type(op)]} i64 {self.value(left).text}, {self.value(right).text}"))
            case ast.UnaryOp(ast.Not(), operand):
                return self.value(ast.Compare(operand, [ast.Eq()], [ast.Constant(0)]))
            case ast.UnaryOp(ast.USub() | ast.Invert() as op, operand):
                return _Value(let(f"sub i64 {-isinstance(op, ast.Invert)}, {self.value(operand).text}"))
            case ast.Compare(left, [op], [right]):
                test = let(f"icmp {_COMPARISONS[type(op)]} i64 {self.value(left).text}, {self.value(right).text}")
                return _Value(let(f"zext i1 {test} to i64"))
            case ast.Compare(left, [op, second], [middle, right]):
                both: list[ast.expr] = [ast.Compare(left, [op], [middle]), ast.Compare(middle, [second], [right])]
                return self.value(ast.BoolOp(ast.And(), both))
            case ast.BoolOp(op, [first, *others]):
                rest = ast.BoolOp(op, others) if others else ast.Constant(isinstance(op, ast.And))
                arms = (rest, ast.Constant(0)) if isinstance(op, ast.And) else (ast.Constant(1), rest)
                return self.value(ast.IfExp(first, *arms))
            case ast.IfExp(test, yes, no):
                result = ast.Name(self.text.fresh("_choice"))
                self.statements([ast.If(test, [ast.Assign([result], yes)], [ast.Assign([result], no)])])
                return self.value(result)
            case ast.Call(ast.Name(name), arguments, []):
                return self.call(name, arguments)
        place = self.place(node)
        if isinstance(place, _Value):
            return place
        loaded = let(f"load i{place.bits}, ptr {place.pointer}, align 1")
        return _Value(loaded if place.bits == 64 else let(f"zext i{place.bits} {loaded} to i64"), place.type)

    def call(self, name: str, nodes: list[ast.expr]) -> _Value:
        text = self.text
        if name == "sizeof":
            return _Value(str(memory.sizeof(self.constant(nodes[0]))))
        if name == "view":
            return _Value(self.value(nodes[1]).text, self.constant(nodes[0]))
        values = [self.value(node).text for node in nodes]
        arguments, no = [("i64", value) for value in values], ("i1", "false")
        match name:
            case "min" | "max":
                return _Value(text.call("i64", f"llvm.s{name}.i64", *arguments))
            case "lowest":
                return _Value(text.call("i64", "llvm.cttz.i64", *arguments, no))
            case "highest":
                return _Value(text.let(f"sub i64 63, {text.call('i64', 'llvm.ctlz.i64', *arguments, no)}"))
            case "population":
                return _Value(text.call("i64", "llvm.ctpop.i64", *arguments))
            case "copy":
                ends = [("ptr", self.pointer(value)) for value in values[:2]]
                return _Value(text.call("void", "llvm.memcpy.p0.p0.i64", *ends, arguments[2], no))
            case "fill":
                to, byte = self.pointer(values[0]), text.let(f"trunc i64 {values[1]} to i8")
                return _Value(text.call("void", "llvm.memset.p0.i64", ("ptr", to), ("i8", byte), arguments[2], no))
            case "calloc":
                return _Value(text.let(f"ptrtoint ptr {text.call('ptr', 'calloc', *arguments)} to i64"))
            case "free":
                return _Value(text.call("void", "free", ("ptr", self.pointer(values[0]))))
            case "invoke":
                callee, result, values = self.pointer(values[0]), int, values[1:]
            case _:
                function = self.function.__globals__[name]
                if function not in self.wanted:
                    self.wanted.append(function)
                callee, result = f"@{symbol(function)}", get_type_hints(function, include_extras=True)["return"]
        return _Value(text.let(f"call i64 {callee}({', '.join(f'i64 {value}' for value in values)})"), result)
