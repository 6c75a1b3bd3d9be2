"""The inside of a function: what its variables stand for, and what bounds them.

In an expression that it gives, a name with two underscores is the source's, and any other is the case's.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from kerncheck.case.expressions import parse
from kerncheck.drafting.declarations import Function, inside, split
from kerncheck.drafting.formulas import as_text, names_in, substituted, translate
from kerncheck.drafting.signature import Reader
from kerncheck.mutation.tokens import UPDATES, Code, Token

AXES = "xyz"
_ENDS = {",", ";", ")", "]", "}", ""}
_DEEPEST = 12
_MOST_NODES = 300


class Body:
    """`symbols` gives the case's name for each of the function's names that has one. `a.b` is spelled `a__b`."""

    def __init__(self, function: Function, reader: Reader, symbols: Mapping[str, str]) -> None:
        self.code = code = Code(_joined(function.code.tokens[function.body.start : function.body.stop]))
        self.reader, self.symbols, self._is_host = reader, dict(symbols), not function.is_kernel
        self.definitions: defaultdict[str, list[range]] = defaultdict(list)
        self._meanings: dict[tuple[str, int, frozenset[str]], ast.expr | None] = {}
        for at, token in enumerate(code.tokens):
            if token.kind == "word" and code[at + 1].text == "=":
                self.definitions[token.text].append(self.until(at + 2))
            elif token.text == "dim3":
                for part in split(code, self.until(at + 1 + (code[at + 1].text == "const"), commas=True)):
                    if code[part.start].kind == "word" and code[part.start + 1].text in ("(", "{"):
                        self.definitions[code[part.start].text].append(inside(code, part.start + 1))

    @cached_property
    def words(self) -> frozenset[str]:
        return self.code.words(range(len(self.code.tokens)))

    @cached_property
    def reached(self) -> frozenset[str]:
        """Its words, with those of every function and struct that it may lead to."""
        found = self.reader.found
        bodies = [(each.short_name, each.code, each.body) for each in found.functions if not each.is_kernel]
        bodies += [(name, each.code, each.body) for name, each in found.records.items()]
        words = set(self.words)
        while called := [each for each in bodies if each[0] in words]:
            bodies = [each for each in bodies if each[0] not in words]
            for _, code, span in called:
                words |= {token.text for token in _joined(code.tokens[span.start : span.stop])}
        return frozenset(words)

    def until(self, start: int, ends: Collection[str] = (), commas: bool = False) -> range:
        """The expression that begins at `start`, or with `commas` the list of them."""
        at, ends = start, {*_ENDS, *ends} - ({","} if commas else set())
        while self.code[at].text not in ends:
            at = self.code.past(at)
        return range(start, at)

    def definition(self, name: str, before: int) -> range | None:
        return next((span for span in reversed(self.definitions.get(name, ())) if span.stop <= before), None)

    def expression(self, span: range, keep: frozenset[str] = frozenset(), depth: int = 0) -> ast.expr | None:
        """With variables replaced by their definitions, but for those in `keep`, which `local` names."""
        tree = translate(self.code, span, self.reader.size_of) if span and depth < _DEEPEST else None
        if tree is None:
            return None

        def meaning(name: str) -> ast.expr | None:
            if (key := (name, span.start, keep)) not in self._meanings:
                self._meanings[key] = self._meaning(name, span.start, keep, depth)
            return self._meanings[key]

        tree = substituted(tree, meaning)
        return tree if sum(1 for _ in ast.walk(tree)) <= _MOST_NODES else None

    def local(self, name: str, at: int) -> str:
        """Tells the variable `name` at this position from others of its name."""
        span = self.definition(name, at)
        return name if "__" in name else f"{name}__{span.start if span else ''}"

    def _meaning(self, name: str, at: int, keep: frozenset[str], depth: int) -> ast.expr | None:
        if name in self.symbols:
            return parse(self.symbols[name])
        local, span = self.local(name, at), self.definition(name, at)
        whole, _, axis = name.rpartition("__")
        if span is None and axis in tuple(AXES) and (sizes := self.definition(whole, at)):
            tree = self.expression(sizes, keep, depth + 1)
            members = tree.elts if isinstance(tree, ast.Tuple) else [tree]
            return [*members, ast.Constant(1), ast.Constant(1)][AXES.index(axis)]
        if span is None and (constant := self.reader.constant(name)):
            return parse(constant)
        is_known = local not in keep and not (span and self._is_host and self._may_differ(name, span, at))
        tree = self.expression(span, keep, depth + 1) if span and is_known else None
        is_dim3 = span is not None and self.code[span.start - 1].text != "="
        return ast.Name(local) if tree is None or (_asks_an_object(tree) and not is_dim3) else tree

    def _may_differ(self, name: str, span: range, at: int) -> bool:
        """Whether the variable is updated between its definition and `at`, or that definition may be passed over."""
        code, between = self.code, range(span.stop, at)
        if any(code[each].text == name and _is_updated(code, each) for each in between):
            return True
        is_closed = any(code[each].text == "}" and code.partners.get(each, at) < span.start for each in between)
        return is_closed or (code[span.start - 1].text == "=" and code[span.start - 3].text in (")", "else"))


def stated(tree: ast.expr | None) -> str | None:
    """The expression's text, if a case can work it out from its own names."""
    if tree is None or _asks_an_object(tree) or any("__" in name for name in names_in(tree)):
        return None
    return as_text(tree)


def _is_updated(code: Code, at: int) -> bool:
    return code[at + 1].text in UPDATES or code[at - 1].text in ("++", "--")


def _asks_an_object(tree: ast.expr) -> bool:
    return any(isinstance(node, ast.Attribute) for node in ast.walk(tree))


def _joined(tokens: Sequence[Token]) -> list[Token]:
    """With `a.b` as one word, unless it is called."""
    joined: list[Token] = []
    for at, token in enumerate(tokens):
        is_member = token.kind == "word" and joined[1:] and joined[-1].text in (".", "->") and joined[-2].kind == "word"
        if is_member and [each.text for each in tokens[at + 1 : at + 2]] != ["("]:
            joined[-2:] = [joined[-2]._replace(text=f"{joined[-2].text}__{token.text}", end=token.end)]
        else:
            joined.append(token)
    return joined
