"""Finds the parts of a file that have no code in the builds that ran, and so count as neither reached nor missed.

An optimizer also leaves lines with no code. So only whole kernels are named, and branches that the compiler decides.
"""

import ast
import re
from collections.abc import Iterator, Sequence, Set
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from kerncheck.cxx.statements import FunctionOutline, outline, statements_in
from kerncheck.cxx.tokens import TokenList, tokenize

_DIRECTIVE = re.compile(r"\s*#\s*(if|el|endif)")


class LeftOut(NamedTuple):
    branches: tuple[range, ...] = ()  # their lines
    kernels: tuple[str, ...] = ()


def left_out_of(file: Path, text: str, compiled: Set[int]) -> LeftOut:
    """`compiled` holds the file's lines that have code."""
    if file.suffix == ".ptx":
        return LeftOut()
    branches, kernels = _in_triton(text, compiled) if file.suffix == ".py" else _in_cxx(text, compiled)
    outermost: list[range] = []
    for span in sorted(branches, key=lambda span: (span.start, -span.stop)):
        if compiled.isdisjoint(span) and not (outermost and span.stop <= outermost[-1].stop):
            outermost.append(span)
    return LeftOut(tuple(outermost), tuple(dict.fromkeys(kernels)))


def _in_cxx(text: str, compiled: Set[int]) -> tuple[list[range], list[str]]:
    code, _ = tokenize(text)
    branches, kernels, used, working = list[range](), list[str](), list[range](), set[int]()
    for declaration in outline(code, range(len(code.tokens))):
        for function in declaration.functions:
            lines = range(code[function.head.start].line, code[function.body.stop].line + 1)
            if "__device__" in code.words(function.head) or not compiled.isdisjoint(lines):
                working.update(code[each.span.start].line for each in statements_in(code, function.body))
            if not compiled.isdisjoint(lines):
                used.append(lines)
                branches += [_lines(code, span) for span in _static_branches(code, function) if span]
            elif "__global__" in code.words(function.head):
                kernels += _name(code, function)
    for sides in _conditionals(text):
        is_inside = any(sides[0].start in lines for lines in used)
        branches += sides if is_inside or not all(map(compiled.isdisjoint, sides)) else ()
    return [span for span in branches if not working.isdisjoint(span)], kernels


def _name(code: TokenList, function: FunctionOutline) -> list[str]:
    """The word before the function's parameters, if there is one."""
    called = [code[at].text for at in code.outermost(function.head) if code[at + 1].text == "("]
    return [name for name in called if name.isidentifier()][-1:]


def _lines(code: TokenList, span: range) -> range:
    return range(code[span.start].line, code[span.stop - 1].line + 1)


def _static_branches(code: TokenList, function: FunctionOutline) -> Iterator[range]:
    """The sides of each `if constexpr`, and of each `if` on template parameters and macros alone."""
    start = function.head.start
    parameters = code.words(range(start + 1, code.past(start + 1))) if code[start].text == "template" else frozenset()
    for at in (at for at in function.body if code[at].text == "if"):
        opening = at + 1 + (code[at + 1].text == "constexpr")
        words = code.words(code.inside(opening)) - parameters - {"sizeof"}
        if opening > at + 1 or all(word.isupper() and word[1:] for word in words):
            first = _side(code, code.past(opening), function.body)
            yield first
            if code[first.stop].text == "else":
                yield _side(code, first.stop + 1, function.body)


def _side(code: TokenList, start: int, body: range) -> range:
    """One statement, without the brace that opens it, which stands on the line of its condition."""
    if code[start].text == "{":
        return range(start + 1, code.past(start))
    ends = (code.past(at) for at in code.outermost(range(start, body.stop)) if code[at].text in (";", "{"))
    return range(start, next(ends, start))


def _conditionals(text: str) -> Iterator[Sequence[range]]:
    """For each `#if`, the lines of each of its sides."""
    opened: list[list[int]] = []
    for number, line in enumerate(text.split("\n"), 1):
        if directive := _DIRECTIVE.match(line):
            if directive[1] == "if":
                opened.append([])
            if opened:
                opened[-1].append(number)
            if opened and directive[1] == "endif":
                marks = opened.pop()
                yield [range(start + 1, end) for start, end in pairwise(marks)]


def _in_triton(text: str, compiled: Set[int]) -> tuple[list[range], list[str]]:
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError, RecursionError):  # the file has changed since it was imported
        return [], []
    functions = [node for node in nodes if isinstance(node, ast.FunctionDef) and _is_jitted(node)]
    called = {name for function in functions for name in _names_in(function)}
    branches, kernels = [], []
    for function in functions:
        if compiled.isdisjoint(_span(function.body)):
            kernels += [function.name] if function.name not in called else []
            continue
        constants = {each.arg for each in function.args.args if each.annotation and _is_constexpr(each.annotation)}
        for node in ast.walk(function):
            if isinstance(node, ast.If) and all(name in constants or name.isupper() for name in _names_in(node.test)):
                branches += [_span(side) for side in (node.body, node.orelse) if _computes(side)]
    return branches, kernels


def _is_jitted(function: ast.FunctionDef) -> bool:
    return any(re.match(r"(triton\.)?jit\b", ast.unparse(each)) for each in function.decorator_list)


def _is_constexpr(annotation: ast.expr) -> bool:
    return "constexpr" in ast.unparse(annotation)


def _names_in(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _span(statements: Sequence[ast.stmt]) -> range:
    return range(statements[0].lineno, (statements[-1].end_lineno or 0) + 1)


def _computes(statements: Sequence[ast.stmt]) -> bool:
    kinds = ast.Call | ast.BinOp | ast.AugAssign
    return any(isinstance(node, kinds) for statement in statements for node in ast.walk(statement))
