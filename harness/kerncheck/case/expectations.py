"""What a case expects of the checks: `precision`, `tolerance`, `deterministic`, `absent`, `known` and `faults`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from kerncheck.case import syntax
from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import Node
from kerncheck.case.syntax import EXPRESSION, PROSE, TEXT, Model, Syntax, any_of, mapping_of
from kerncheck.case.tensors import DTYPE, LAYOUTS, REGIMES, Layout, Regime
from kerncheck.compile.overlay import plain_source
from kerncheck.dtypes import DType
from kerncheck.errors import Location
from kerncheck.kinds import Kind

EVERY_OUTPUT = "*"
PRECISION_WORDS = ("tf32", "exact")

Precision = Expr | Literal["tf32", "exact"]


def _read_allowance(node: Node) -> float:
    if not 0 <= (number := node.number()) < 1e308:
        raise node.expected("a finite number that is not negative")
    return float(number)


_ALLOWANCE = Syntax(_read_allowance, syntax.NUMBER.schema)


class Tolerance(Model):
    atol: Annotated[float, _ALLOWANCE, "The absolute error allowed."] = 0.0
    rtol: Annotated[float, _ALLOWANCE, "The relative error allowed."] = 0.0
    ulps: Annotated[float | None, _ALLOWANCE, "In units in the last place. It excludes the other two."] = None


_REASON = Syntax(lambda node: node.prose() or node.text(), TEXT.schema)  # `text` refuses an empty one


class Known(Model):
    kind: Annotated[Kind, syntax.word(list(map(str, Kind))), "The kind of finding."]
    output: Annotated[str | None, TEXT, "Only findings in this output."] = None
    when: Annotated[Expr | None, EXPRESSION, "Only where this condition holds."] = None
    backend: Annotated[str | None, syntax.BACKEND, "Only on this back end."] = None
    layout: Annotated[tuple[Layout, ...], LAYOUTS, "Only where an input or upstream gradient has one of these."] = ()
    values: Annotated[tuple[Regime, ...], REGIMES, "Only where an input or upstream gradient has one of these."] = ()
    reason: Annotated[str, _REASON, "Why it is accepted."]

    def holds_on(self, backend: str) -> bool:
        return self.backend in (None, backend)


_OLD_TEXT = Syntax(lambda node: plain_source(node.verbatim()), EXPRESSION.schema)
_NEW_TEXT = Syntax(lambda node: node.verbatim().replace("\r\n", "\n"), EXPRESSION.schema)


class Edit(Model):
    """Both texts have plain line ends, whatever the case file had. `replace` is read as the source is."""

    file: Annotated[Path, syntax.FILE, "A source file that the case loads."]
    replace: Annotated[str, _OLD_TEXT, "Text that occurs there exactly once."]
    replacement: Annotated[str, _NEW_TEXT, "What takes its place."] = pydantic.Field(validation_alias="with")
    where: Location


def _read_edit(node: Node) -> Edit:
    edit = Edit.read(node, replacement="")
    if "with" not in node.entries():
        raise node.error('`with` is missing. To delete the text, write with: ""')
    if not edit.replace or edit.replace == edit.replacement:
        raise node.error("this edit changes nothing")
    return edit


_EDITS = syntax.listed(Syntax(_read_edit, Edit), may_be_empty=False)


class Fault(Model):
    description: Annotated[str, PROSE, "What goes wrong."] = ""
    expect: Annotated[tuple[Kind, ...], syntax.members(Kind), "The finding that it must cause, or any one of a list."]
    edits: Annotated[tuple[Edit, ...], _EDITS, "The changes that put the bug back, in a copy."]


def _read_absent(node: Node) -> dict[str, Expr]:
    """A condition for each gradient, or a list of those that are always absent."""
    if node.is_mapping:
        return node.named(Node.expression)
    return {word.text(): word.holding("true").expression() for word in node.words()}


def _read_precision(node: Node) -> Precision:
    word = node.text().lower()
    if node.context.declares(node.text()) or word not in PRECISION_WORDS:
        return node.expression()
    return "tf32" if word == "tf32" else "exact"


def _read_tolerance(node: Node) -> Tolerance:
    if node.is_mapping:
        tolerance = Tolerance.read(node)
        if tolerance.model_fields_set == {"ulps"} or (tolerance.model_fields_set and tolerance.ulps is None):
            return tolerance
    raise node.error("give either {atol, rtol} or {ulps}")


def _by_output(setting: Syntax, is_by_name: Callable[[Node], bool] = lambda node: node.is_mapping) -> Syntax:
    """One setting for every output, or a mapping by output."""

    def read(node: Node) -> dict[str, object]:
        entries = node.entries() if is_by_name(node) else {EVERY_OUTPUT: node}
        return {name: setting.read(entry) for name, entry in entries.items()}

    return Syntax(read, any_of(setting.schema, mapping_of(setting.schema)))


ABSENT = Syntax(_read_absent, any_of(syntax.NAMES.schema, mapping_of(EXPRESSION.schema)))
DETERMINISTIC = _by_output(syntax.FLAG)
PRECISIONS = _by_output(Syntax(_read_precision, DTYPE.schema | {"examples": [*DType, *PRECISION_WORDS]}))
TOLERANCES = _by_output(
    Syntax(_read_tolerance, Tolerance),
    lambda node: node.is_mapping and any(entry.is_mapping for entry in node.entries().values()),
)
FAULTS = Syntax(lambda node: {name: Fault.read(entry) for name, entry in node.entries().items()}, mapping_of(Fault))
