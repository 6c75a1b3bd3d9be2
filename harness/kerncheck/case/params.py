"""`params`: constants, choices and ranges."""

import math
import re
from typing import Annotated

from kerncheck.case.expressions import Expr, Value
from kerncheck.case.nodes import FLAGS, Node, parse_number
from kerncheck.case.syntax import EXPRESSION, INTEGER, NUMBER, Model, Syntax, any_of, listed, one_or_list
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError

_ARITHMETIC = re.compile(r"[-+(\s]*\.?[0-9][-+*/%^<>()\s0-9._,'eE]*")


class Choices(Model):
    """A list of choices. A constant is a list of one."""

    values: tuple[Value, ...]


class RangeParam(Model):
    """Inclusive. Its numbers are all ints or all floats."""

    min: Annotated[int | float, NUMBER, "The least value."]
    max: Annotated[int | float, NUMBER, "The greatest value."]
    multiple_of: Annotated[int | None, INTEGER, "Only multiples of this."] = None
    also: Annotated[tuple[int | float, ...], listed(NUMBER), "Values that are always tried."] = ()


def _read_param(node: Node) -> Choices | RangeParam:
    if node.is_mapping:
        return _read_range(node)
    if node.written.value == () or (node.is_null and not node.written.value):
        raise node.error("there is nothing to draw. Give a constant, a list of choices or a range {min, max}")
    distinct = {repr(value): value for value in map(read_value, node.items())}
    return Choices(values=tuple(distinct.values()))


PARAM = Syntax(_read_param, any_of(one_or_list(EXPRESSION.schema), RangeParam))


def read_value(node: Node) -> Value:
    """A param's value: a number, a boolean, null, a dtype, or else text."""
    if node.is_list or node.is_mapping:
        raise node.expected("a number, a boolean, a dtype or a word")
    node.refuse_curly_quotes()
    text, style = node.verbatim(), node.written.style
    if style == "text":
        return text
    if node.is_null or (style == "plain" and text == "None"):
        return None
    if text.lower() in (FLAGS if style == "plain" else ("true", "false")):
        return FLAGS[text.lower()]
    if (number := parse_number(text)) is not None:
        return number
    if span := re.fullmatch(r"([0-9]+)(?:-|\s*(?:–|\.\.+|to)\s*)([0-9]+)", text):
        raise node.error(f"write a range as {{min: {span[1]}, max: {span[2]}}}")
    if _ARITHMETIC.fullmatch(text):
        return node.number()
    return DType.parse(text) or _computed(node, text)


def _computed(node: Node, text: str) -> Value:
    """The value of `1 / sqrt(64)`. What is no expression stays text."""
    try:
        names = Expr(text, node.where).names
    except CaseError:
        return text
    if not names and "(" in text:
        return node.number()
    related = names and all(name in node.context.sections.get("params", ()) for name in names)
    if related and node.written.style == "plain" and (not text.isidentifier() or "[" not in node.where.key):
        raise node.error(f"a param cannot depend on another. Move it under `let`, or quote {text!r} if it is text")
    return text


def _read_range(node: Node) -> RangeParam:
    span, entries = RangeParam.read(node), node.entries()
    numbers = (span.min, span.max, *span.also)
    if not all(abs(number) < 2**1023 for number in (span.min, span.max)):
        raise node.error("a range's ends must be finite")
    if span.min > span.max:
        raise node.error(f"the range is empty: min {span.min} is above max {span.max}")
    # 1e6 counts things as well as 1000000 does; a decimal point asks for real numbers.
    pointed = any(isinstance(getattr(span, end), float) and "." in entries[end].text() for end in ("min", "max"))
    whole = not pointed and all(math.isfinite(number) and number == int(number) for number in numbers)
    low, high, *also = map(int if whole else float, numbers)
    if (step := span.multiple_of) is not None:
        if not whole or step == 0:
            raise entries["multiple_of"].error("needs a range of whole numbers, and must be 1 or more")
        if high // step * step < low:
            raise node.error(f"the range is empty: no multiple of {step} lies from {low} to {high}")
    return RangeParam(min=low, max=high, multiple_of=step, also=tuple(also))
