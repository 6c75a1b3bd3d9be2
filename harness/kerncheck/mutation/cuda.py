"""The mutants of CUDA source: of its device functions, and of the macros that they use."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from kerncheck.cxx.statements import FunctionOutline, Statement, lambda_body, outline, statements_in
from kerncheck.cxx.tokens import ASSIGNMENTS, TokenList, tokenize
from kerncheck.mutation.mutant import Declaration, Line, Mutant, Operator, Replacement
from kerncheck.mutation.reach import PASTES

_BOUNDS = {"<": "<=", "<=": "<", ">": ">=", ">=": ">"}
_SWAPS = {
    **{"+": "-", "-": "+", "*": "/", "/": "*", "%": "/", "<<": ">>", ">>": "<<", "&": "|", "|": "&", "^": "|"},
    **{"+=": "-=", "-=": "+=", "*=": "/=", "/=": "*=", "<<=": ">>=", ">>=": "<<=", "&=": "|=", "|=": "&=", "^=": "|="},
    **{"==": "!=", "!=": "==", "&&": "||", "||": "&&"},
}
_EXTREME = re.compile(r"(f|u|ll|ull|__h|atomic)?(min|max|Min|Max)(f|2)?")
_OPPOSITES = {"min": "max", "max": "min", "Min": "Max", "Max": "Min"}
_INTEGER = re.compile(r"(0|[1-9]\d*)([uUlL]*)")
_REAL = re.compile(r"((?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][+-]?\d+)?)([fF]?)")

_INTEGER_TYPE = re.compile(
    r"bool|char|short|int|long|signed|unsigned|u?int\d*_t|uint|size_t|ptrdiff_t|\w*(index|idx)_t"
)
_TYPE = re.compile(rf"{_INTEGER_TYPE.pattern}|void|auto|float|double|(__)?half2?|(__)?nv_\w+|(float|u?int)[234]|\w+_t")
_QUALIFIERS = {"const", "volatile", "__restrict__", "__restrict", "typename"}
_BEFORE_A_VALUE = {"return", "else", "case", "operator", "sizeof"}
_UNEVALUATED = {"sizeof", "decltype", "alignof", "alignas", "__align__", "__attribute__", "asm", "__asm__", "volatile"}

_ASSEMBLY = {"asm", "__asm__", "__asm"}
_BARRIER = re.compile(r"__sync\w+|__threadfence\w*|__pipeline_wait_prior|sync|wait|wait_prior|\w+_wait")
_BARRIER_INSTRUCTION = re.compile(r"\b(bar|barrier|membar|fence)\.|\.wait_(group|all)\b")
_STORE = re.compile(r"atomic[A-Z]\w+|__st(wb|cg|cs|wt)")
# Overloads, because only the compiler knows the accumulator's type.
_NARROW = """\
#ifndef KERNCHECK_NARROWED
#define KERNCHECK_NARROWED
extern "C++" {
template <class T_> __host__ __device__ void kerncheck_narrow(const T_&) {}
__host__ __device__ inline void kerncheck_narrow(double& sum_) { sum_ = (float)sum_; }
__host__ __device__ inline void kerncheck_narrow(float& sum_) {
#ifdef __CUDA_ARCH__
  asm("{ .reg .b16 h; cvt.rn.f16.f32 h, %0; cvt.f32.f16 %0, h; }" : "+f"(sum_));
#endif
}
__host__ __device__ inline void kerncheck_narrow(volatile float& sum_) {
  float copy_ = sum_;
  kerncheck_narrow(copy_);
  sum_ = copy_;
}
}
#endif"""

_DEVICE = re.compile(r"__global__|__device__|([A-Z\d]*_)*DEVICE(_[A-Z]+)*")  # the last is a library's macro


@dataclass(frozen=True)
class _Part:
    """A declaration with its tokens. `macro` is its name, if it is one."""

    declaration: Declaration
    code: TokenList
    span: range
    functions: tuple[FunctionOutline, ...]
    macro: str | None = None


def cuda_mutants(texts: Mapping[Path, str], compiled: Collection[Line]) -> tuple[list[Mutant], list[Declaration]]:
    """The files' mutants and declarations. A function with a `compiled` line is device code, however it is declared."""
    parts = [part for file, text in texts.items() for part in _parts(file, text)]
    macros = [part for part in parts if part.macro]
    marks = _macros_for_device(macros)

    def is_device(part: _Part, function: FunctionOutline) -> bool:
        marked = any(word in marks or _DEVICE.fullmatch(word) for word in part.code.words(function.head))
        return marked or (not part.macro and any(line in compiled for line in _lines(part, function.body)))

    device = [(part, function) for part in parts for function in part.functions if is_device(part, function)]
    used = _with_macros((part.code.words(range(each.head.start, each.body.stop)) for part, each in device), macros)
    found = [(part, piece) for part, function in device for piece in _function_statements(part.code, function)]
    defining = {part.declaration for part, _ in device}
    for part in macros:
        if part.macro in used and part.macro not in marks and part.declaration not in defining:
            found += [(part, piece) for piece in statements_in(part.code, part.span)]
    uses = _uses(parts)
    mutants = [mutant for part, piece in found for mutant in _mutants(texts[part.declaration.file], part, piece, uses)]
    return mutants, [part.declaration for part in parts]


def _parts(file: Path, text: str) -> Iterator[_Part]:
    code, macros = tokenize(text)
    for entry in outline(code, range(len(code.tokens))):
        yield _Part(Declaration(file, entry.names, code.words(entry.span)), code, entry.span, entry.functions)
    for macro in macros:
        body, span = macro.body, range(len(macro.body.tokens))
        entries = [entry for entry in outline(body, span) if any(map(_DEVICE.fullmatch, body.words(entry.span)))]
        functions = tuple(function for entry in entries for function in entry.functions)
        words = body.words(span) | ({PASTES} & set(body.texts(span)))
        names = frozenset() if functions else frozenset([macro.name])  # what it defines has a name from elsewhere
        yield _Part(Declaration(file, names, words), body, span, functions, macro.name)


def _macros_for_device(macros: list[_Part]) -> set[str | None]:
    """The macros that stand for `__device__` or `__global__`."""
    marks: set[str | None] = set()
    while more := {
        part.macro
        for part in macros
        if part.macro not in marks and any(word in marks or _DEVICE.fullmatch(word) for word in part.declaration.words)
    }:
        marks |= more
    return marks


def _with_macros(groups: Iterable[frozenset[str]], macros: list[_Part]) -> set[str]:
    """The words, and those of the macros that they name."""
    words = set[str]().union(*groups)
    while more := {word for part in macros if part.macro in words for word in part.declaration.words} - words:
        words |= more
    return words


def _uses(parts: list[_Part]) -> dict[str, frozenset[Line]]:
    """For each macro, the lines outside macros on which it is expanded."""
    inner: defaultdict[str, set[str]] = defaultdict(set)
    for part in parts:
        if part.macro:
            inner[part.macro] |= part.declaration.words
    direct: defaultdict[str, set[Line]] = defaultdict(set)
    for part in parts:
        for at in () if part.macro else part.span:
            if part.code[at].text in inner:
                direct[part.code[at].text].add((part.declaration.file.name, part.code[at].line))
    uses = dict.fromkeys(inner, frozenset[Line]())
    for name, lines in direct.items():
        expanded = {name}
        while more := {word for each in expanded for word in inner[each] if word in uses} - expanded:
            expanded |= more
        uses |= {each: uses[each] | lines for each in expanded}
    return uses


def _function_statements(code: TokenList, function: FunctionOutline) -> list[Statement]:
    whole = range(function.head.start, function.body.stop)
    initializers = [Statement("value", function.initializers, whole)] if function.initializers else []
    return initializers + statements_in(code, function.body)


def _mutants(text: str, part: _Part, piece: Statement, uses: Mapping[str, frozenset[Line]]) -> Iterator[Mutant]:
    code = part.code
    if part.macro:
        statement = block = uses[part.macro]
    else:
        section = code[piece.span.start].section
        statement = _lines(part, piece.span)
        block = statement | _lines(part, [at for at in piece.block if code[at].section == section])
    may_declare = piece.role in ("action", "start") or any(
        code[at].text in ("=", ":") for at in code.outermost(piece.span)
    )
    for change in (*_statement_changes(text, code, piece, part.span), *_token_changes(code, piece.span, may_declare)):
        yield Mutant(text, change, part.declaration, statement, block)


def _lines(part: _Part, positions: Iterable[int]) -> frozenset[Line]:
    name = part.declaration.file.name
    return frozenset((name, part.code[at].line) for at in positions)


def _declared_name(code: TokenList, span: range) -> int | None:
    """If `span` is a declaration, the position of the last word of its type and first name."""
    words, last, joined = 0, None, False
    for at in code.outermost(span):
        token = code[at]
        if token.kind == "word":
            words, last, joined = words + (not joined), at, False
        elif token.text == "::":
            joined = True
        elif token.text == "(" and code[at - 1].text in _UNEVALUATED:
            continue
        elif token.text not in ("*", "&", "&&") and not (token.text == "<" and code.past(at) > at + 1):
            is_binding = token.text == "[" and "auto" in code.texts(range(span.start, at))
            return last if is_binding or (words > 1 and token.text in ("=", ",", "[", "(", "{", ":")) else None
    return last if words > 1 else None


def _token_changes(code: TokenList, span: range, may_declare: bool) -> Iterator[Replacement]:
    """Changes to single operators and numbers, outside types, array sizes and lambdas."""
    name = _declared_name(code, span) if may_declare else None
    at = span.start if name is None else name
    in_declarator, depth = name is not None, 0
    while at < span.stop:
        text = code[at].text
        if (body := lambda_body(code, at)) is not None:
            at = body.stop + 1
        elif (
            (text == "<" and code.past(at) > at + 1)
            or (text == "(" and code[at - 1].text in _UNEVALUATED)
            or (text == "[" and in_declarator)
        ):
            at = code.past(at)
        else:
            depth += (text in ("(", "[", "{")) - (text in (")", "]", "}"))
            if name is not None and text in ("=", "(", "{", ":", ","):
                in_declarator = text == "," and depth == 0
            if not in_declarator and (change := _change(code, at, span)):
                yield change
            at += 1


def _change(code: TokenList, at: int, span: range) -> Replacement | None:
    token = code[at]
    if token.kind == "number":
        other = None if "##" in (code[at - 1].text, code[at + 1].text) else _other_number(token.text)
        return Replacement(Operator.CHANGE_CONSTANT, token.start, token.end, other) if other else None
    if (match := _EXTREME.fullmatch(token.text)) and code[at + 1].text in ("(", "<") and code.past(at + 1) > at + 2:
        opposite = token.text.replace(match[2], _OPPOSITES[match[2]])
        return Replacement(Operator.SWAP_OPERATOR, token.start, token.end, opposite)
    if (token.text in _BOUNDS or token.text in _SWAPS) and at > span.start and _is_binary(code, at):
        operator = Operator.MOVE_BOUND if token.text in _BOUNDS else Operator.SWAP_OPERATOR
        other = (_BOUNDS | _SWAPS)[token.text]
        glued = code[at + 1].start == token.end and code[at + 1].text[:1] in tuple("+-*/&")
        left = " " if code[at - 1].end == token.start and code[at - 1].text in ("++", "--") else ""
        return Replacement(operator, token.start, token.end, left + other + " " * glued)
    return None


def _other_number(text: str) -> str | None:
    """An integer grows by one, and a real number doubles. Masks and other hexadecimal numbers stay."""
    if match := _INTEGER.fullmatch(text):
        return f"{int(match[1]) + 1}{match[2]}" if len(text) < 20 else None
    if match := _REAL.fullmatch(text):
        value = float(match[1])
        return f"{(value / 2 if value > 1e30 else 2 * value) or 1.0!r}{match[2]}"
    return None


def _is_binary(code: TokenList, at: int) -> bool:
    text, before, after = code[at].text, code[at - 1], code[at + 1]
    if before.text == "operator" or after.text in (")", ",", "...", ""):
        return False
    if text not in ("+", "-", "*", "&", "&&"):
        return True
    if after.text in _QUALIFIERS or (after.text == "*" and code[at + 2].text == ")"):
        return False
    if before.text == ")":
        return not _is_cast(code, code.partners.get(at - 1, at), at - 1)
    if before.kind == "word":
        return before.text not in _BEFORE_A_VALUE | _QUALIFIERS
    if before.text in ("++", "--"):  # in `++*p` nothing has come yet
        return code[at - 2].text == "]" or (code[at - 2].kind == "word" and code[at - 2].text not in _BEFORE_A_VALUE)
    return before.kind != "mark" or before.text == "]"


def _is_cast(code: TokenList, opening: int, closing: int) -> bool:
    inside = code.texts(range(opening + 1, closing))
    if not inside or (code[opening - 1].kind == "word" and code[opening - 1].text != "return"):
        return False
    return inside[-1] in ("*", "&") or all(_TYPE.fullmatch(each) or each in _QUALIFIERS | {"T"} for each in inside)


def _statement_changes(text: str, code: TokenList, piece: Statement, scope: range) -> Iterator[Replacement]:
    """Changes to a whole statement. The types of its variables are looked for in `scope`."""
    span = piece.span
    start, end = code[span.start].start, code[span.stop - 1].end
    if re.search(r"\n\s*#", text[start:end]):  # a directive in the middle must stay
        return
    if piece.role in ("guard", "exit") and not any(code[at].text == "=" for at in code.outermost(span)):
        yield Replacement(Operator.DROP_GUARD, start, end, "true" if piece.role == "guard" else "false")
    elif piece.role == "start" and code[span.start].text != "const":
        equals = [at for at in code.outermost(span) if code[at].text == "="]
        value = range(equals[-1] + 1, span.stop) if equals else range(0)
        if value and not (len(value) == 1 and code[value.start].kind == "number"):  # that is a constant to change
            first = code[value.start].start
            yield Replacement(Operator.MOVE_BOUND, first, end, f"({text[first:end]}) + 1")
    elif piece.role == "action" and (code[span.start].text in _ASSEMBLY or _declared_name(code, span) is None):
        assignment = next((at for at in code.outermost(span) if code[at].text in ASSIGNMENTS), None)
        if operator := _dropping(code, span, assignment):
            yield Replacement(operator, start, end, "(void)0")
        if assignment is not None and _accumulates(code, span, assignment, scope):
            yield Replacement(Operator.NARROW_ACCUMULATOR, start, end, f"kerncheck_narrow({text[start:end]})", _NARROW)


def _dropping(code: TokenList, span: range, assignment: int | None) -> Operator | None:
    """The operator that drops this statement. None for one that does nothing, or holds statements of its own."""
    texts = code.texts(span)
    if texts[:3] == ["(", "void", ")"] or any(lambda_body(code, at) is not None for at in span):
        return None
    if texts[0] in _ASSEMBLY:
        return Operator.DROP_BARRIER if _BARRIER_INSTRUCTION.search("".join(texts)) else Operator.DROP_STATEMENT
    if assignment is not None:
        stores = {"[", "*", "->"} & set(code.texts(range(span.start, assignment)))
        return Operator.DROP_STORE if stores else Operator.DROP_STATEMENT
    called = [code[at].text for at in code.outermost(span) if code[at + 1].text in ("(", "<")]
    if any(map(_BARRIER.fullmatch, called)):
        return Operator.DROP_BARRIER
    return Operator.DROP_STORE if any(map(_STORE.fullmatch, called)) else Operator.DROP_STATEMENT


def _accumulates(code: TokenList, span: range, assignment: int, scope: range) -> bool:
    """Whether this is `a += b`, `a = a + b` or `a = fma(b, c, a)`, and `a` is not known to be an integer or pointer."""
    target, value = code.texts(range(span.start, assignment)), code.texts(range(assignment + 1, span.stop))
    size = len(target)
    sums = value[: size + 1] == [*target, "+"] or value[-size - 1 :] == ["+", *target]
    fuses = bool(value) and "fma" in value[0] and value[-size - 2 :] == [",", *target, ")"]
    if not target or not (code[assignment].text in ("+=", "-=") or (code[assignment].text == "=" and (sums or fuses))):
        return False
    for at in reversed(range(scope.start, span.start)):
        if code[at].text == target[0] and (words := _type_before(code, at)):
            return not any(map(_INTEGER_TYPE.fullmatch, words)) and not ("*" in words and size == 1)
    return True


def _type_before(code: TokenList, name: int) -> list[str]:
    """The end of the type, if this is where the name is declared."""
    at = name - 1
    while code[at].text in ("*", "&", "const", "__restrict__", "__restrict"):
        at -= 1
    starts = code[at - 1].kind == "word" or code[at - 1].text in ("(", ",", ";", "{", "}", "::")
    is_type = code[at].kind == "word" and code[at].text not in ("return", "else", "do") and starts
    return code.texts(range(at, name)) if is_type else []
