"""Splits C++ into tokens, as it is written: no macro is expanded, and both sides of an `#if` are kept."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

ASSIGNMENTS = frozenset({"=", "+=", "-=", "*=", "/=", "%=", "&=", "|=", "^=", "<<=", ">>="})
UPDATES = (ASSIGNMENTS - {"="}) | {"++", "--"}  # these read what they write

_TOKEN = re.compile(
    r"""(?P<blank>[^\S\n]+|\\\n|//(?:\\\n|[^\n])*|/\*.*?(?:\*/|\Z))
    |(?P<newline>\n)
    |(?P<string>(?:u8|[uUL])?(?:R"(?P<fence>[^\s()\\]{0,16})\(.*?\)(?P=fence)"|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])+'))
    |(?P<number>\.?\d(?:[eEpP][+-]|'\w|[\w.])*)
    |(?P<word>[\w$]+)
    |(?P<mark><<<|>>>|<<=|>>=|\.\.\.|::|->|\+\+|--|<<|>>|&&|\|\||\#\#|[-+*/%&|^<>=!]=|.)""",
    re.DOTALL | re.VERBOSE,
)
_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_LONGEST_TEMPLATE_LIST = 400  # tokens


class Token(NamedTuple):
    text: str
    kind: str  # word, number, string or mark
    start: int
    end: int
    line: int
    section: int = 0  # changes at each #if, #else and #endif


_NOTHING = Token("", "mark", 0, 0, 0)


class TokenList:
    """Tokens, with their brackets paired. A position outside them gives an empty token."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self.tokens = tokens
        self.partners: dict[int, int] = {}
        opened: list[int] = []
        for at, token in enumerate(tokens):
            if token.text in _CLOSERS:
                opened.append(at)
            elif opened and token.text == _CLOSERS[tokens[opened[-1]].text]:
                self.partners[at] = opened.pop()
                self.partners[self.partners[at]] = at

    def __getitem__(self, at: int) -> Token:
        return self.tokens[at] if 0 <= at < len(self.tokens) else _NOTHING

    def past(self, at: int) -> int:
        """The position after this token, or after the brackets or template arguments that it opens."""
        return (self._template_end(at) if self[at].text == "<" else max(at, self.partners.get(at, at))) + 1

    def inside(self, opening: int) -> range:
        """The positions between this bracket and its partner."""
        return range(opening + 1, self.past(opening) - 1)

    def outermost(self, span: range) -> Iterator[int]:
        """The positions in `span` that lie in no brackets of its own. An opening bracket stands for its pair."""
        at = span.start
        while at < span.stop:
            yield at
            at = self.past(at)

    def texts(self, span: range) -> list[str]:
        return [self[at].text for at in span]

    def words(self, span: range) -> frozenset[str]:
        return frozenset(self[at].text for at in span if self[at].kind == "word")

    def _template_end(self, opening: int) -> int:
        """The position of the `>` that closes template arguments, or `opening` if it seems to be a comparison."""
        name = self[opening - 1]
        if name.kind != "word":
            return opening
        certain = name.text == "template" or name.text.endswith("_cast")
        doubtful = name.end < self[opening].start and self[opening].end < self[opening + 1].start
        at, depth = opening + 1, 1
        while at < opening + _LONGEST_TEMPLATE_LIST and (text := self[at].text) not in ("", ";", ")", "]", "}"):
            depth += text == "<" and self[at - 1].kind == "word"
            depth -= len(text) if text in (">", ">>", ">>>") else 0
            if depth <= 0:
                after = self[at + 1]
                fits = not doubtful and after.kind != "number"
                return at if certain or after.text in ("::", "{", ";") or fits else opening
            doubtful |= text in ("&&", "||", "?")
            at = max(at, self.partners.get(at, at)) + 1
        return opening


@dataclass(frozen=True)
class Macro:
    name: str
    body: TokenList
    parameters: tuple[str, ...] | None = None


@dataclass
class _Conditional:
    start: int  # of the present branch, among the tokens
    discards: bool  # the present branch
    unbalanced: bool = False  # an earlier branch opened or closed a bracket for all of them


@dataclass
class _Reader:
    tokens: list[Token] = field(default_factory=list)
    macros: list[Macro] = field(default_factory=list)
    conditionals: list[_Conditional] = field(default_factory=list)
    section: int = 0

    def read(self, line: list[Token]) -> None:
        name = line[1].text if line[0].text == "#" and line[1:] else None
        if name in ("if", "ifdef", "ifndef"):
            self.section += 1
            self.conditionals.append(_Conditional(len(self.tokens), [each.text for each in line[1:]] == ["if", "0"]))
        elif name in ("else", "elif", "elifdef", "elifndef", "endif") and self.conditionals:
            self.section += 1
            last = self.conditionals.pop()
            excess = sum(
                (each.text in _CLOSERS) - (each.text in _CLOSERS.values()) for each in self.tokens[last.start :]
            )
            unbalanced = last.unbalanced or excess != 0
            if name != "endif":
                self.conditionals.append(_Conditional(len(self.tokens), unbalanced, unbalanced))
        elif any(each.discards for each in self.conditionals):
            return
        elif name == "define" and line[2:]:
            takes_arguments = line[3:] and line[3].text == "(" and line[3].start == line[2].end
            start = TokenList(line).past(3) if takes_arguments else 3
            parameters = tuple(each.text for each in line[4 : start - 1] if each.text != ",")
            self.macros.append(Macro(line[2].text, TokenList(line[start:]), parameters if takes_arguments else None))
        elif line[0].text != "#":
            self.tokens += [token._replace(section=self.section) for token in line]


def tokenize(text: str) -> tuple[TokenList, list[Macro]]:
    """The code without its directives and `#if 0` parts, and the macros that it defines."""
    reader, number = _Reader(), 1
    line: list[Token] = []
    for match in _TOKEN.finditer(text + "\n\n"):
        kind = match.lastgroup or ""
        if kind == "newline" and line:
            reader.read(line)
            line = []
        elif kind not in ("newline", "blank"):
            line.append(Token(match[0], kind, match.start(), match.end(), number))
        number += match[0].count("\n")
    return TokenList(reader.tokens), reader.macros
