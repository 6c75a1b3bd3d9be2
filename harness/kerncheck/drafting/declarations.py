"""Finds the functions of a CUDA file and its headers, with the types and constants that they may use."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from kerncheck.cxx.tokens import Macro, Token, TokenList, tokenize

_MOST_EXPANDED = 200  # tokens that one use of a macro may add
_DEEPEST = 16  # macros within macros

_ATTRIBUTES = {"__launch_bounds__", "__attribute__", "__maxnreg__", "__cluster_dims__", "__align__", "alignas"}
_ATTRIBUTES |= {"noexcept", "throw", "decltype", "requires"}


class _TooLongError(Exception):
    pass


class _Macros:
    """The macros that one file sees: `own` are its own, and `every` those of all the files."""

    def __init__(self, own: Sequence[Macro], every: Sequence[Macro]) -> None:
        self._last = {each.name: each for each in every}
        self._own: dict[str, list[Macro]] = {}
        for each in own:
            self._own.setdefault(each.name, []).append(each)

    def expanded(self, code: TokenList) -> TokenList:
        """Expands the macros. Their tokens take the line of the use."""
        return TokenList(list(self._tokens(code, ())))

    def _tokens(self, code: TokenList, within: tuple[str, ...]) -> Iterator[Token]:
        at = 0
        while at < len(code.tokens):
            token, use = code[at], None if len(within) > _DEEPEST else self._use(code, at, within)
            tokens, end = [token], at + 1
            if use is not None:
                body, after = use
                try:
                    tokens, end = self._limited(body, (*within, token.text), after - at + _MOST_EXPANDED), after
                except _TooLongError:
                    if within:
                        raise
            yield from tokens
            at = end

    def _limited(self, body: TokenList, within: tuple[str, ...], most: int) -> list[Token]:
        tokens = []
        for token in self._tokens(body, within):
            tokens.append(token)
            if len(tokens) > most:
                raise _TooLongError
        return tokens

    def _use(self, code: TokenList, at: int, within: tuple[str, ...]) -> tuple[TokenList, int] | None:
        """The body of the macro at this position with its arguments in place, and the position after them."""
        token = code[at]
        if token.text not in self._last or token.text in within or token.text.startswith("__"):
            return None
        earlier = [each for each in self._own.get(token.text, ()) if each.body[0].line <= token.line]
        macro = earlier[-1] if earlier else self._last[token.text]
        arguments = {} if macro.parameters is None else _arguments(macro, code, at + 1)
        if arguments is None:
            return None
        body = [piece for each in macro.body.tokens for piece in arguments.get(each.text, [each])]
        end = at + 1 if macro.parameters is None else code.past(at + 1)
        return TokenList([each._replace(line=token.line, section=token.section) for each in body]), end


def _arguments(macro: Macro, code: TokenList, opening: int) -> Mapping[str, list[Token]] | None:
    """The macro's arguments. None if it is variadic, or quotes or pastes them."""
    parameters = macro.parameters or ()
    if code[opening].text != "(" or opening not in code.partners or "..." in parameters:
        return None
    if any("#" in each.text for each in macro.body.tokens):
        return None
    arguments: list[list[Token]] = [[]]
    at = opening + 1
    while at < code.partners[opening]:
        end = max(at, code.partners.get(at, at)) + 1
        if code[at].text == ",":
            arguments.append([])
        else:
            arguments[-1] += code.tokens[at:end]
        at = end
    return dict(zip(parameters, arguments, strict=False)) if len(arguments) == max(len(parameters), 1) else None


@dataclass(frozen=True, eq=False)
class CudaFunction:
    name: str  # with its namespaces
    file: Path
    code: TokenList
    is_kernel: bool
    is_host: bool
    is_defined: bool  # here, with a body
    is_instance: bool  # a specialization or an explicit instantiation
    template: range  # each span is without its brackets
    parameters: range
    returns: range
    body: range

    @property
    def short_name(self) -> str:
        return self.name.rpartition("::")[2]


@dataclass(frozen=True)
class Record:
    """A struct or a class."""

    name: str  # with its namespaces
    code: TokenList
    template: range
    bases: range
    body: range


@dataclass
class Declarations:
    """What the files declare. All but functions go by their last name, whatever their namespace."""

    macros: list[Macro]
    files: list[TokenList] = field(default_factory=list)
    functions: list[CudaFunction] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)
    aliases: dict[str, tuple[TokenList, range]] = field(default_factory=dict)
    enumerators: dict[str, list[str]] = field(default_factory=dict)  # by enum, each as the global scope names it
    constants: dict[str, tuple[TokenList, range]] = field(default_factory=dict)


_tokenized = lru_cache(maxsize=256)(tokenize)


def scan(texts: Mapping[Path, str]) -> Declarations:
    read = {path: _tokenized(text) for path, text in texts.items()}
    macros = [each for _, own in read.values() for each in own]
    found = Declarations(macros)
    for path, (written, own) in read.items():
        code = _Macros(own, macros).expanded(written)
        found.files.append(code)
        _scan(found, path, code, range(len(code.tokens)), "")
    return found


def split(code: TokenList, span: range) -> list[range]:
    """The parts of `span` between commas that lie in no brackets. Empty ones are left out."""
    cuts = [span.start - 1, *(at for at in code.outermost(span) if code[at].text == ","), span.stop]
    return [part for before, after in itertools.pairwise(cuts) if (part := range(before + 1, after))]


def statements(code: TokenList, span: range) -> Iterator[list[int]]:
    """The outermost positions of each declaration in `span`. One that has a body ends at its opening brace."""
    head: list[int] = []
    for at in code.outermost(span):
        text = code[at].text
        if text == ";" or (text == ":" and code[at - 1].text in ("public", "private", "protected")):
            if head and text == ";":
                yield head
            head = []
            continue
        head.append(at)
        if text == "{":
            texts = _without_attributes(code, head)
            if "namespace" in texts or texts[-2:] == ['"C"', "{"] or ("(" in texts and not _is_data(texts)):
                yield head
                head = []


def _is_data(texts: list[str]) -> bool:
    return "=" in texts and "operator" not in texts


def _without_attributes(code: TokenList, head: list[int]) -> list[str]:
    return [code[at].text for at in head if not {code[at].text, code[at - 1].text} & _ATTRIBUTES]


def _scan(found: Declarations, path: Path, code: TokenList, span: range, prefix: str) -> None:
    for head in statements(code, span):
        texts = [code[at].text for at in head]
        opening = next((at + 1 for at in head if code[at].text == "template" and code[at + 1].text == "<"), None)
        template = range(0) if opening is None else code.inside(opening)
        if texts[-1] == "{" and ("namespace" in texts or texts[-2:] == ['"C"', "{"]):
            name = "".join(texts[texts.index("namespace") + 1 : -1]) if "namespace" in texts else ""
            _scan(found, path, code, code.inside(head[-1]), f"{prefix}{name}::" if name else prefix)
        elif "enum" in texts and "(" not in texts:
            _add_enumerators(found, code, head, prefix)
        elif {"struct", "class"} & set(texts) and "{" in texts and "(" not in _without_attributes(code, head):
            _add_record(found, code, head, template, prefix)
        elif "(" in texts and not {"=", "typedef", "using", "operator", "static_assert"} & set(texts):
            found.functions += _function(path, code, head, template, prefix)
        else:
            add_names(found, code, head)


def add_names(found: Declarations, code: TokenList, head: list[int]) -> None:
    """Adds the alias or the constants that a declaration gives, if it gives any."""
    texts, end = [code[at].text for at in head], code.past(head[-1])
    if texts[0] == "using" and texts[2:3] == ["="]:
        found.aliases[texts[1]] = code, range(head[2] + 1, end)
    elif texts[0] == "typedef":
        found.aliases[texts[-1]] = code, range(head[0] + 1, head[-1])
    elif {"const", "constexpr"} & set(texts):
        for part in split(code, range(head[0], end)):
            for at in (at for at in code.outermost(part) if code[at].text == "="):
                found.constants[code[at - 1].text] = code, range(at + 1, part.stop)


def _add_enumerators(found: Declarations, code: TokenList, head: list[int], prefix: str) -> None:
    texts = [code[at].text for at in head]
    if "{" not in texts:
        return
    own = texts[texts.index("enum") + 1 : texts.index(":" if ":" in texts else "{")]
    names = [*own[-1:], *(texts[-1:] if texts[0] == "typedef" else ())]
    members = [code[part.start].text for part in split(code, code.inside(head[texts.index("{")]))]
    for name in names if members else ():
        found.enumerators[name] = [f"{prefix}{name}::{member}" for member in members]


def _add_record(found: Declarations, code: TokenList, head: list[int], template: range, prefix: str) -> None:
    brace = next(at for at in head if code[at].text == "{")
    colon = next((at for at in head if code[at].text == ":" and at < brace), brace)
    name = code[colon - 1 - (code[colon - 1].text == "final")].text
    for each in (name, code[head[-1]].text) if code[head[0]].text == "typedef" else (name,):
        if each.isidentifier() and each != "struct":
            found.records[each] = Record(prefix + each, code, template, range(colon + 1, brace), code.inside(brace))
            for member in statements(code, code.inside(brace)) if not template else ():
                if any(code[at].text == "enum" for at in member):
                    _add_enumerators(found, code, member, f"{prefix}{each}::")


def _function(path: Path, code: TokenList, head: list[int], template: range, prefix: str) -> list[CudaFunction]:
    named = [at for at in head if code[at].text != "<"]  # without the arguments of `launch<float>(...)`
    pairs = [(name, at) for name, at in itertools.pairwise(named) if code[at].text == "(" and code[name].kind == "word"]
    own = [(name, at) for name, at in pairs if code[name].text not in _ATTRIBUTES]
    if not own:
        return []
    first, opening = own[-1]
    name = code[first].text
    while code[first - 1].text == "::" and code[first - 2].kind == "word":
        first -= 2
        name = f"{code[first].text}::{name}"
    words, is_defined = {code[at].text for at in head}, code[head[-1]].text == "{"
    if not is_defined and first == head[0]:  # the use of a macro
        return []
    is_kernel = "__global__" in words
    is_host = not is_kernel and ("__host__" in words or "__device__" not in words)
    returns = range(code.past(opening), head[-1]) if "->" in words else range(template.stop or head[0], first)
    kinds = is_kernel, is_host, is_defined, "template" in words and not template
    body = code.inside(head[-1]) if is_defined else range(0)
    return [CudaFunction(prefix + name, path, code, *kinds, template, code.inside(opening), returns, body)]
