"""Reads how a file's host code launches a kernel."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from kerncheck.case.expressions import parse
from kerncheck.drafting.body import Body, stated
from kerncheck.drafting.declarations import ASSERTIONS, CudaFunction, Declarations, split
from kerncheck.drafting.draft import free_name
from kerncheck.drafting.formulas import names_in, substituted
from kerncheck.drafting.signature import CppType, TypeReader, template_parameters
from kerncheck.mutation.tokens import TokenList

_METHOD_CALL = re.compile(r"(?<![\w.])[^\W\d]\w*\.\w+\([-\d]*\)")  # as `x.size(0)`, which becomes a param


@dataclass(frozen=True)
class Launcher:
    """A launch in host code. Its expressions may use names that the kernel does not take."""

    place: str
    grid: list[str] | None
    block: list[str] | None
    shared: str | None
    derived: dict[str, str]  # arguments that it works out from others
    conditions: list[str]


def instantiations(found: Declarations, name: str) -> Iterator[tuple[TokenList, list[range]]]:
    """The template arguments, wherever `name` is written with some."""
    for code in found.files:
        for at, token in enumerate(code.tokens):
            if token.text == name and code[at + 1].text == "<":
                yield code, split(code, code.inside(at + 1))


def launched_values(kernel: CudaFunction, reader: TypeReader, position: int) -> Iterator[str]:
    """The constants that host functions give as the template argument at `position`."""
    for host in _hosts(reader.found, kernel):
        body = Body(host, reader, {})
        for at, token in enumerate(body.code.tokens):
            if token.text == kernel.short_name and body.code[at + 1].text == "<":
                spans = split(body.code, body.code.inside(at + 1))[position : position + 1]
                yield from filter(None, (stated(body.expression(span)) for span in spans))


def launched_types(kernel: CudaFunction, reader: TypeReader, position: int) -> Iterator[CppType]:
    """Where a host template passes on a type of its own at `position`, the types that it is instantiated with."""
    for host in _hosts(reader.found, kernel):
        own = [each.name for each in template_parameters(host.code, host.template)]
        for at in host.body:
            if host.code[at].text == kernel.short_name and host.code[at + 1].text == "<":
                for span in split(host.code, host.code.inside(at + 1))[position : position + 1]:
                    if len(span) == 1 and (name := host.code[span.start].text) in own:
                        uses = instantiations(reader.found, host.short_name)
                        place = own.index(name)
                        yield from (reader.type(code, spans[place]) for code, spans in uses if place < len(spans))


def _hosts(found: Declarations, kernel: CudaFunction) -> Iterator[CudaFunction]:
    """The functions that name the kernel."""
    others = (function for function in found.functions if not function.is_kernel)
    return (function for function in others if kernel.short_name in function.code.words(function.body))


def launcher_of(
    kernel: CudaFunction, reader: TypeReader, template: Sequence[str | None], arguments: Sequence[Mapping[str, str]]
) -> Launcher | None:
    """The first launch in the source.

    `template` has the case's name for each value among the template's parameters. `arguments` has it for the scalars
    of each of the kernel's parameters, by what follows the parameter's name: nothing, or `__rows` in a struct.
    """
    for host in _hosts(reader.found, kernel):
        body = Body(host, reader, {})
        code = body.code
        for at in (at for at, token in enumerate(code.tokens) if token.text == kernel.short_name):
            end = code.past(at + 1) if code[at + 1].text == "<" else at + 1
            opening = _through_a_pointer(code, at, end) or end
            closing = next((each for each in range(opening, len(code.tokens)) if code[each].text == ">>>"), None)
            if code[opening].text != "<<<" or closing is None:
                continue
            passed = split(code, code.inside(closing + 1))
            given = _scalars(body, passed, arguments, opening)
            written = split(code, code.inside(at + 1)) if end > at + 1 else []
            given += [(name, span, None) for name, span in zip(template, written, strict=False) if name]
            place = f"{host.file.name}:{code[opening - 1 if opening > end else at].line}"
            return _read(body, place, split(code, range(opening + 1, closing)), given)
    return None


def _through_a_pointer(code: TokenList, at: int, end: int) -> int | None:
    """The `<<<` of `auto kernel = &name<T>; kernel<<<`, where the name runs from `at` to `end`."""
    while code[at - 1].text == "::":
        at -= 2
    at -= code[at - 1].text == "&"
    if code[at - 1].text != "=" or code[end].text != ";":
        return None
    launches = (each for each in range(end, len(code.tokens)) if code[each].text == "<<<")
    return next((each for each in launches if code[each - 1].text == code[at - 2].text), None)


def _scalars(
    body: Body, passed: list[range], arguments: Sequence[Mapping[str, str]], at: int
) -> list[tuple[str, range | None, str | None]]:
    """Each scalar's name in the case, the expression that the host gives it, and its name in the host's struct."""
    given: list[tuple[str, range | None, str | None]] = []
    for span, scalars in zip(passed, arguments, strict=False):
        for suffix, name in scalars.items():
            member = body.code[span.start].text + suffix
            given.append((name, body.definition(member, at), member) if suffix else (name, span, None))
    return given


def _read(body: Body, place: str, sizes: list[range], given: list[tuple[str, range | None, str | None]]) -> Launcher:
    code = body.code
    for name, span, member in given:
        words = [code[at].text for at in span or ()]
        words = words[words.index("(") + 1 : -1] if words[:1] == ["static_cast"] and "(" in words else words
        for spelled in filter(None, (member, words[0] if len(words) == 1 and words[0].isidentifier() else None)):
            body.symbols.setdefault(spelled, name)
    derived = {}
    for name, span, _ in given:
        alone = span and len(span) == 1 and body.symbols.get(code[span.start].text) == name
        source = body.definition(code[span.start].text, span.start) if span and alone else span
        text = stated(body.expression(source)) if source else None
        if text and name not in names_in(ast.parse(text, mode="eval").body):
            derived[name] = text
    grid, block, shared = [*(_sizes(body.expression(span)) for span in sizes), None, None, ["0"]][:3]
    shared = ["0"] if len(sizes) == 2 else shared
    asserted = (body.until(at + 2) for at, token in enumerate(code.tokens) if token.text in ASSERTIONS)
    conditions = [text for span in asserted if (text := stated(body.expression(span))) not in (None, "True", "False")]
    return Launcher(place, grid, block, shared[0] if shared else None, derived, [text for text in conditions if text])


def _sizes(tree: ast.expr | None) -> list[str] | None:
    if tree is None:
        return None
    tree = parse(_METHOD_CALL.sub(lambda call: free_name(call[0]), ast.unparse(tree)))
    tree = substituted(tree, lambda name: ast.Name(_own_name(name)) if "__" in name else None)
    texts = [stated(each) for each in (tree.elts if isinstance(tree, ast.Tuple) else [tree])]
    return None if None in texts or len(texts) > 3 else [text for text in texts if text]


def _own_name(local: str) -> str:
    """The param that stands for a host variable which the case cannot work out."""
    parts = [part for part in local.split("__") if part and not part.isdecimal()]
    name = parts[-1] if parts else "size"
    return "sm_count" if re.search(r"multiProcessorCount|(?i:\b(num_?sms?|sms|sm_?count)\b)", name) else free_name(name)
