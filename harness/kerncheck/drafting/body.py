"""The inside of a function: what its variables stand for, and what it does with its pointers.

In an expression that it gives, a name with two underscores is the source's, and any other is the case's.
"""

import ast
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from kerncheck.case.expressions import parse
from kerncheck.drafting.declarations import CudaFunction, split
from kerncheck.drafting.formulas import as_text, names_in, substituted, translate
from kerncheck.drafting.signature import TypeReader
from kerncheck.mutation.tokens import UPDATES, Token, TokenList

AXES = "xyz"
_ENDS = {",", ";", ")", "]", "}", ""}
_DEEPEST = 12
_MOST_NODES = 300

_TESTS = {"&&", "||", "?", "!=", "=="}
_LOADS = {"__ldg", "__ldcs", "__ldcg", "__ldca", "__ldcv", "__ldlu"}
_STORES = {"__stcs", "__stcg", "__stwb", "__stwt"}
_NULLS = {"nullptr", "NULL", "0"}


class Body:
    """A function's body. `symbols` maps its names to the case's. `a.b` is spelled `a__b`."""

    def __init__(self, function: CudaFunction, reader: TypeReader, symbols: Mapping[str, str]) -> None:
        self.code = code = TokenList(_joined(function.code.tokens[function.body.start : function.body.stop]))
        self.reader, self.symbols, self._is_host = reader, dict(symbols), not function.is_kernel
        self.definitions: defaultdict[str, list[range]] = defaultdict(list)
        self._meanings: dict[tuple[str, int, frozenset[str]], ast.expr | None] = {}
        for at, token in enumerate(code.tokens):
            if token.kind == "word" and code[at + 1].text == "=":
                self.definitions[token.text].append(self.until(at + 2))
            elif token.text == "dim3":
                for part in split(code, self.until(at + 1 + (code[at + 1].text == "const"), commas=True)):
                    if code[part.start].kind == "word" and code[part.start + 1].text in ("(", "{"):
                        self.definitions[code[part.start].text].append(code.inside(part.start + 1))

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
        """The expression with its variables replaced by their definitions, except those in `keep`."""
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
        """A name that tells the variable `name` at this position from others of its name."""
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


def _is_updated(code: TokenList, at: int) -> bool:
    return code[at + 1].text in UPDATES or code[at - 1].text in ("++", "--")


def _asks_an_object(tree: ast.expr) -> bool:
    return any(isinstance(node, ast.Attribute) for node in ast.walk(tree))


def _joined(tokens: Sequence[Token]) -> list[Token]:
    """The tokens with `a.b` as one word, unless it is called."""
    joined: list[Token] = []
    for at, token in enumerate(tokens):
        is_member = token.kind == "word" and joined[1:] and joined[-1].text in (".", "->") and joined[-2].kind == "word"
        if is_member and [each.text for each in tokens[at + 1 : at + 2]] != ["("]:
            joined[-2:] = [joined[-2]._replace(text=f"{joined[-2].text}__{token.text}", end=token.end)]
        else:
            joined.append(token)
    return joined


@dataclass
class PointerUses:
    offsets: list[list[range]] = field(default_factory=list)  # the parts of each index
    reads: list[int] = field(default_factory=list)  # positions
    writes: list[int] = field(default_factory=list)
    is_atomic: bool = False
    escapes: bool = False  # into a call or a cast, where it cannot be followed
    may_be_null: bool = False


def accesses(body: Body, pointers: Collection[str]) -> dict[str, PointerUses]:
    """How each pointer is used. A local pointer that is set from one counts as that one."""
    code = body.code
    found = {name: PointerUses() for name in pointers}
    # The offset is None after a cast, which changes what an index counts.
    views: dict[str, tuple[PointerUses, list[range] | None]] = {name: (found[name], []) for name in pointers}
    for at, token in enumerate(code.tokens):
        before, after = code[at - 1].text, code[at + 1].text
        is_element = after == "[" or (before == "*" and code[at - 2].kind != "word" and code[at - 2].text != ">")
        if token.text not in views or (after == "=" and not is_element):
            continue
        own, base = views[token.text]
        if after == "+=" and not is_element:
            views[token.text] = own, None if base is None else [*base, body.until(at + 2)]
            continue
        is_tested = before == "!" or after in _TESTS or (code[at - 2].text, before, after) == ("if", "(", ")")
        if is_tested and not is_element:
            is_null_test = after not in ("==", "!=") or code[at + 2].text in _NULLS
            own.may_be_null |= is_null_test and not _is_asserted(code, at)
            continue
        offset = [code.inside(at + 1)] if after == "[" else [body.until(at + 2, (":",))] if after == "+" else []
        called = code[at - (3 if before == "&" else 2)].text if before in ("&", "(") else ""
        is_atomic = called.startswith("atomic")
        if base is not None and (base or offset or is_element or is_atomic):
            own.offsets.append([*base, *offset])
        if is_atomic:
            own.is_atomic = True
        elif called in _STORES:
            own.writes.append(body.until(at, commas=True).stop)
        elif called in _LOADS:
            own.reads.append(at)
        elif is_element and before != "&":
            _note_element(body, own, at, code.past(at + 1) if after == "[" else at + 1)
        elif alias := _assigned(body, at):
            is_plain = code[at - (2 if before == "&" else 1)].text == "="
            views[alias] = own, [*base, *offset] if is_plain and base is not None else None
        elif before == "(" and after == ")" and code[at + 2].text == "[" and code[at - 2].text == ">":
            _note_element(body, own, at, code.past(at + 2))
        else:
            own.escapes = True
    return found


def _is_asserted(code: TokenList, at: int) -> bool:
    calls = (opening for opening, closing in code.partners.items() if opening < at < closing)
    return any(code[opening].text == "(" and "assert" in code[opening - 1].text.lower() for opening in calls)


def _note_element(body: Body, own: PointerUses, at: int, end: int) -> None:
    following = body.code[end + (2 if body.code[end].text == "." else 0)].text
    if following != "=":
        own.reads.append(at)
    if following == "=" or following in UPDATES:
        own.writes.append(body.until(end).stop)  # after all that the right side reads


def _assigned(body: Body, at: int) -> str | None:
    """The local pointer in whose definition this position lies."""
    code = body.code
    for name, spans in body.definitions.items():
        for span in spans:
            declared = {code[span.start - back].text for back in (3, 4)}
            is_copy = span.start in (at, at - 1) and code[span.start].text != "*"
            if at in span and (is_copy or "*" in declared or ("auto" in declared and code[span.start].text != "*")):
                return name if is_copy or "*" in code.texts(range(span.start, at)) else None
    return None
