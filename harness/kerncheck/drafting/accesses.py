"""What a kernel does with each of its pointers."""

from collections.abc import Collection
from dataclasses import dataclass, field

from kerncheck.drafting.body import Body
from kerncheck.drafting.declarations import inside
from kerncheck.mutation.tokens import UPDATES, Code

_TESTS = {"&&", "||", "?", "!=", "=="}
_LOADS = {"__ldg", "__ldcs", "__ldcg", "__ldca", "__ldcv", "__ldlu"}
_STORES = {"__stcs", "__stcg", "__stwb", "__stwt"}
_NULLS = {"nullptr", "NULL", "0"}


@dataclass
class Accesses:
    offsets: list[list[range]] = field(default_factory=list)  # the parts of each index
    reads: list[int] = field(default_factory=list)  # positions
    writes: list[int] = field(default_factory=list)
    is_atomic: bool = False
    escapes: bool = False  # into a call or a cast, where it cannot be followed
    may_be_null: bool = False


def accesses(body: Body, pointers: Collection[str]) -> dict[str, Accesses]:
    """By each pointer's name in the source. A local pointer that is set from one counts as that one."""
    code = body.code
    found = {name: Accesses() for name in pointers}
    # The offset is None after a cast, which changes what an index counts.
    views: dict[str, tuple[Accesses, list[range] | None]] = {name: (found[name], []) for name in pointers}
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
        offset = [inside(code, at + 1)] if after == "[" else [body.until(at + 2, (":",))] if after == "+" else []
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


def _is_asserted(code: Code, at: int) -> bool:
    calls = (opening for opening, closing in code.partners.items() if opening < at < closing)
    return any(code[opening].text == "(" and "assert" in code[opening - 1].text.lower() for opening in calls)


def _note_element(body: Body, own: Accesses, at: int, end: int) -> None:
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
