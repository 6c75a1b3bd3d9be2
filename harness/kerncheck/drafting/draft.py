"""A drafted case and its text."""

import json
import keyword
import re
import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from kerncheck.case.code import MODULES
from kerncheck.case.expressions import is_constant
from kerncheck.case.nodes import FLAGS

NO_SHAPE = "shape unknown"

_WIDTH = 120
_TAKEN = {*MODULES, *FLAGS, "sm_count", "min", "max", "cdiv", "gcd", "sizeof", "abs", "ceil", "floor", "sqrt", "log2"}
_HEADER = """\
# A draft by `kerncheck init`. Check each line marked GUESS against the code that calls the target.
# Until then a finding may be a wrong guess, not a bug. Until there is a `reference`, a pass says nothing of the values.
"""
_DESCRIPTION = "A draft. A finding may come from a wrong guess, and no value is checked without a reference."


def size_range(is_last: bool, sizes: int, step: int = 1, most: int | None = None) -> str:
    """A range for one of several sizes, which keeps their product small."""
    inner, outer = {1: (4096, 4096), 2: (1024, 64), 3: (128, 32)}.get(sizes, (64, 8))
    high = min(inner if is_last else outer, most or inner)
    return f"{{min: {step}, max: {max(high, step)}{f', multiple_of: {step}' if step > 1 else ''}}}"


class Line(NamedTuple):
    """A key and its value as YAML. `guess` says what the value rests on, unless the source states it."""

    key: str
    value: str
    guess: str = ""


@dataclass
class Draft:
    name: str
    sections: dict[str, list[Line]]  # the lines under "" stand at the top level
    reference: str  # how one would begin
    unknown: list[str]  # the arguments whose shape or meaning the source does not show
    lacking: Sequence[str] = ()  # the parameters for which a case has no value
    problem: str = ""  # why it cannot run
    is_compiled: bool = True  # false if that would have taken long

    @property
    def guesses(self) -> int:
        return sum(bool(line.guess) for lines in self.sections.values() for line in lines)


def render(drafts: Sequence[Draft], schema: str | None = None) -> str:
    """The text of a case file. `schema` is the path that editors find the JSON Schema at."""
    pointer = f"# yaml-language-server: $schema={schema}\n" if schema and schema.isprintable() else ""
    return pointer + _HEADER + "---\n".join("".join(f"{line}\n" for line in _lines(draft)) for draft in drafts)


def scalar(text: str) -> str:
    """`text` as any YAML reader takes it, inside brackets too."""
    plain = re.fullmatch(r"[\w(./][\w ()./*+<>=%-]*(?<! )", text) and text.lower() not in (*FLAGS, "null")
    return text if plain else json.dumps(text, ensure_ascii=not text.isprintable())


def listed(texts: Sequence[str]) -> str:
    return f"[{', '.join(map(scalar, texts))}]"


def free_name(wanted: str, taken: Collection[str] = ()) -> str:
    """A name like `wanted` that means nothing else in a case. It never holds two underscores together."""
    name = re.sub(r"[\W_]+", "_", wanted).strip("_") or "arg"
    name = f"arg{name}" if name[0].isdigit() else name
    if keyword.iskeyword(name) or name in _TAKEN or name.lower() in FLAGS or is_constant(name):
        name += "_"
    numbered = (f"{name}{number}" for number in range(2, len(taken) + 3))
    return name if name not in taken else next(each for each in numbered if each not in taken)


def _lines(draft: Draft) -> Iterator[str]:
    yield f"name: {scalar(draft.name + '-draft')}  # change this and the description once the guesses are checked"
    yield f"description: {_DESCRIPTION}"
    for section, lines in draft.sections.items():
        indent = section and "  "
        if section and lines:
            yield f"{section}:"
        for line in lines:
            text = f"{indent}{line.key}: {line.value}"
            marked = f"{text}  # GUESS: {line.guess}" if line.guess else text
            if line.guess and len(marked) > _WIDTH:
                yield from (*_comment(f"GUESS: {line.guess}", indent), text)
            else:
                yield marked
    yield "# TO DO: say in plain torch what the target computes. Floating inputs arrive as float64."
    yield "# reference:"
    yield f"#   {draft.reference}"


def _comment(text: str, indent: str) -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=f"{indent}# ", subsequent_indent=f"{indent}# ")
