"""C++ arithmetic as the expressions of a case."""

import ast
import re
from collections.abc import Callable
from pathlib import Path

from kerncheck.case.expressions import Expr, parse
from kerncheck.drafting.declarations import ROUNDS_UP, split
from kerncheck.errors import CaseError, Location
from kerncheck.mutation.tokens import TokenList

_INTEGER = re.compile(r"(?:unsigned|signed|int|long|short|const|std|::|size_t|uint|u?int\d+_t|index_t)+")
_REAL = {"float", "double"}
_WORDS = {"&&": "and", "||": "or", "!": "not", "true": "True", "false": "False", "warpSize": "32", "ceilf": "ceil"}


def translate(code: TokenList, span: range, size_of: Callable[[TokenList, range], str | None]) -> ast.expr | None:
    """The expression without its casts and namespaces. None if Python has no way to write it."""
    try:
        return parse(_text(code, span, size_of))
    except (ValueError, RecursionError):
        return None


def names_in(tree: ast.expr) -> set[str]:
    called = {id(node.func) for node in ast.walk(tree) if isinstance(node, ast.Call)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and id(node) not in called}


def as_text(tree: ast.expr) -> str | None:
    """The expression as a case takes it, worked out if it is a constant. None if a case would refuse it."""
    expression = Expr(ast.unparse(tree), Location(Path(), 0))
    try:
        return expression.text if expression.names else str(expression.evaluate({}))
    except CaseError:
        return None


def substituted(tree: ast.expr, meaning: Callable[[str], ast.expr | None]) -> ast.expr:
    """A copy in which each name that has a meaning gives way to it. The names of functions stay."""

    class Substitution(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            return meaning(node.id) or node

        def visit_Call(self, node: ast.Call) -> ast.expr:
            return ast.Call(node.func, [self.visit(argument) for argument in node.args], [])

    copy: ast.expr = Substitution().visit(ast.parse(ast.unparse(tree), mode="eval").body)
    return copy


def _text(code: TokenList, span: range, size_of: Callable[[TokenList, range], str | None]) -> str:
    if len(parts := split(code, span)) > 1:
        return ", ".join(_text(code, part, size_of) for part in parts)
    marks = {code[at].text: at for at in reversed(list(code.outermost(span)))}
    if "?" in marks and ":" in marks:
        spans = range(marks["?"] + 1, marks[":"]), range(span.start, marks["?"]), range(marks[":"] + 1, span.stop)
        return "({}) if ({}) else ({})".format(*(_text(code, each, size_of) for each in spans))
    is_real = any(code[at].text in _REAL or re.match(r"\d*\.", code[at].text) for at in _outside_sizeof(code, span))
    pieces: list[str] = []
    at = span.start
    while at < span.stop:
        text, after = code[at].text, code.past(at)
        if text == "sizeof":
            pieces.append(size_of(code, code.inside(after)) or "?")
            after = code.past(after)
        elif text in ("(", "{", "["):
            content = "".join(code.texts(code.inside(at)))
            if text != "(" or not (_INTEGER.fullmatch(content) or content in _REAL):
                pieces.append(("[{}]" if text == "[" else "({})").format(_text(code, code.inside(at), size_of)))
        elif text == "<" and after > at + 1:  # template arguments
            pass
        elif code[at].kind == "number":
            pieces.append(re.sub("[uUlL]+$" if "x" in text.lower() else "[uUlLfF]+$", "", text.replace("'", "")))
        elif "::" not in (text, code[after].text) and not _is_cast(text, code[after].text):
            text = "cdiv" if ROUNDS_UP.fullmatch(text) else "//" if text == "/" and not is_real else text
            pieces.append(_WORDS.get(text, text))
        at = after
    return " ".join(pieces)


def _outside_sizeof(code: TokenList, span: range) -> list[int]:
    return [at for at in span if code[at - 2].text != "sizeof"]


def _is_cast(text: str, following: str) -> bool:
    is_type = bool(_INTEGER.fullmatch(text)) or text in _REAL or text == "dim3"
    return text == "static_cast" or (is_type and following in ("(", "{"))
