"""Splits a C++ file into declarations and functions, and a body into the statements that a mutation works on."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Literal

from kerncheck.cxx.tokens import TokenList

# `action` is a whole statement, `start` the first part of a `for`, `guard` the condition of an `if` with no `else`,
# `exit` such a condition before a jump, and `value` any other expression.
Role = Literal["action", "start", "guard", "exit", "value"]

_JUMPS = {"return", "break", "continue", "goto"}
_CONTROL = {"if", "else", "for", "while", "do", "switch", "case", "default"} | _JUMPS
# These compute nothing that a result depends on.
_INERT = {"using", "typedef", "struct", "class", "union", "enum", "static_assert", "assert", "printf"}

_CLASSES = {"struct", "class", "union"}
_AFTER_PARAMETERS = {")", "const", "noexcept", "override", "&", "&&"}


@dataclass(frozen=True)
class Statement:
    role: Role
    span: range
    block: range  # the statements that are compiled whenever this one is


def statements_in(code: TokenList, block: range) -> list[Statement]:
    """The statements and conditions in `block`, with those of its inner blocks and lambdas."""
    parser = _Parser(code)
    parser.block(block)
    return parser.found


def lambda_body(code: TokenList, at: int) -> range | None:
    """If a lambda starts at `at`, its body without the braces."""
    before = code[at - 1]
    if code[at].text != "[" or before.text in (")", "]") or (before.kind != "mark" and before.text != "return"):
        return None
    for each in code.outermost(range(at, len(code.tokens))):
        if code[each].text == "{":
            return code.inside(each)
        if code[each].text in (";", ",", ")", "=", "}"):
            break
    return None


@dataclass
class _Parser:
    """A method that takes a statement's position returns where it ends. A loop's header counts as a statement."""

    code: TokenList
    found: list[Statement] = field(default_factory=list)

    def block(self, block: range) -> None:
        at = block.start
        while at < block.stop:
            at = self._statement(at, block)

    def _statement(self, at: int, block: range) -> int:
        code, text = self.code, self.code[at].text
        if text == "{":
            self.block(code.inside(at))
            return code.past(at)
        if text == "if":
            return self._conditional(at, block)
        if text in ("for", "while", "switch") and code[at + 1].text == "(":
            parts = self._parts(at + 1)
            for part in parts:
                self._add("start" if len(parts) == 3 and part is parts[0] else "value", part, block)
            return code.past(at + 1)
        if text in ("do", "else", ";"):
            return at + 1
        if text == "case" or (code[at].kind == "word" and code[at + 1].text == ":"):
            return next((each for each in range(at, block.stop) if code[each].text == ":"), at) + 1
        return self._simple(at, block)

    def _conditional(self, at: int, block: range) -> int:
        """Takes a whole chain of `else if`, which may be longer than Python's stack is deep."""
        code = self.code
        while True:
            opening = at + 1 + (code[at + 1].text == "constexpr")
            body = code.past(opening)
            end = self._branch(body, block)
            *setup, condition = self._parts(opening)
            role: Role = "exit" if code[body + (code[body].text == "{")].text in _JUMPS else "guard"
            for part in setup:
                self._add("value", part, block)
            self._add(role if opening == at + 1 and code[end].text != "else" else "value", condition, block)
            if code[end].text != "else":
                return end
            if code[end + 1].text != "if":
                return self._branch(end + 1, block)
            at = end + 1

    def _branch(self, at: int, block: range) -> int:
        """One statement, as a block of its own."""
        first, end = len(self.found), at
        while end < block.stop and (end == at or self.code[end - 1].text not in (";", "}")):
            end = self._statement(end, block)
        own = range(at, end)
        self.found[first:] = [replace(each, block=own) if each.block == block else each for each in self.found[first:]]
        return end

    def _simple(self, start: int, block: range) -> int:
        code, first = self.code, self.code[start].text
        # A macro may stand for a pragma or for a loop's header, and then no semicolon follows it.
        called = code.past(start + 1) if code[start + 1].text == "(" and first not in _JUMPS else None

        def ends(at: int) -> bool:
            follows = code[at].text == "{" or (code[at].kind == "word" and first.isupper())
            return code[at].text == ";" or (at > start and code[at].text in _CONTROL) or (at == called and follows)

        end = next(filter(ends, code.outermost(range(start, block.stop))), block.stop)
        ended = code[end].text == ";"
        if first == "return":
            self._add("value", range(start + 1, end), block)
        elif first not in _INERT | _JUMPS and not first.endswith("ASSERT"):
            self._add("action" if ended else "value", range(start, end), block)
        return end + ended

    def _parts(self, opening: int) -> list[range]:
        """What lies between these brackets and the semicolons in them."""
        code, closing = self.code, self.code.past(opening) - 1
        semicolons = [at for at in code.outermost(range(opening + 1, closing)) if code[at].text == ";"]
        return [range(left + 1, right) for left, right in pairwise([opening, *semicolons, closing])]

    def _add(self, role: Role, span: range, block: range) -> None:
        if span:
            self.found.append(Statement(role, span, block))
        at = span.start
        while at < span.stop:
            if (body := lambda_body(self.code, at)) is not None:
                self.block(body)
            at = at + 1 if body is None else body.stop + 1


@dataclass(frozen=True)
class FunctionOutline:
    head: range
    initializers: range  # of a constructor
    body: range  # without its braces


@dataclass(frozen=True)
class DeclarationOutline:
    """A declaration. A class's `functions` are its members'. `names` errs towards too many, or is empty if in doubt."""

    span: range
    names: frozenset[str]
    functions: tuple[FunctionOutline, ...] = ()


def outline(code: TokenList, span: range) -> Iterator[DeclarationOutline]:
    """The declarations in `span`, and in its namespaces."""
    head: list[int] = []
    members: tuple[FunctionOutline, ...] = ()
    for at in code.outermost(span):
        text = code[at].text
        texts = [code[each].text for each in head] if text in ("{", ";", ":") else []
        inside = code.inside(at)
        if text == ";" or (text == ":" and texts[-1:] in (["public"], ["private"], ["protected"])):
            if head:
                yield DeclarationOutline(range(head[0], at), _declared(code, [*head, at]), members)
            head, members = [], ()
        elif text != "{":
            head.append(at)
        elif "namespace" in texts or texts[-2:] == ["extern", '"C"']:
            yield from outline(code, inside)
            head = []
        elif _opens_a_function(code, texts, at):
            colon = next((each for each in head if code[each].text == ":"), at)
            function = FunctionOutline(range(head[0], colon), range(colon + 1, at), inside)
            names = _function_names(code, [each for each in head if each < colon])
            yield DeclarationOutline(range(head[0], code.past(at)), names, (function,))
            head, members = [], ()
        else:
            if _CLASSES & set(texts):
                members += tuple(function for entry in outline(code, inside) for function in entry.functions)
            head.append(at)


def _opens_a_function(code: TokenList, head: list[str], brace: int) -> bool:
    if "(" not in head or ("=" in head and "operator" not in head):
        return False
    if ":" in head and not _CLASSES & set(head):  # the braces may be those of `: member{0}`
        return code[brace - 1].text in (")", "}", "...")
    return code[brace - 1].text in _AFTER_PARAMETERS or "->" in head or not _CLASSES & set(head)


def _function_names(code: TokenList, head: list[int]) -> frozenset[str]:
    if any(code[at].text == "operator" for at in head):
        return frozenset()
    return _named(code, [at for at in head if code[at + 1].text in ("(", "<", "::")])


def _declared(code: TokenList, head: list[int]) -> frozenset[str]:
    if any(code[at].text == "enum" for at in head):
        return code.words(range(head[0], head[-1])) - {"enum", "class", "int", "unsigned"}
    return _named(code, [at for at in head if code[at + 1].text in (*"=;,:[({<", "final")])


def _named(code: TokenList, positions: list[int]) -> frozenset[str]:
    words = {code[at].text for at in positions if code[at].kind == "word"}
    return frozenset(word for word in words - {"template", "alignas"} if not word.startswith("__") or word[-2:] != "__")
