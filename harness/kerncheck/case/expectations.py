"""What a case expects of the checks: `precision`, `tolerance`, `deterministic`, `absent`, `known` and `faults`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Literal, TypeVar

import pydantic

from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import Node
from kerncheck.case.schema import Condition, Model, Prose, Text, reads
from kerncheck.case.tensors import Layout, Regime, read_members
from kerncheck.compile.overlay import plain_source
from kerncheck.errors import Location
from kerncheck.kinds import Kind

EVERY_OUTPUT = "*"
PRECISION_WORDS = ("tf32", "exact")

Precision = Expr | Literal["tf32", "exact"]
T = TypeVar("T")


def _read_allowance(node: Node) -> float:
    if not 0 <= (number := node.number()) < 1e308:
        raise node.expected("a finite number that is not negative")
    return float(number)


class Tolerance(Model):
    atol: Annotated[float, reads(_read_allowance)] = 0.0
    rtol: Annotated[float, reads(_read_allowance)] = 0.0
    ulps: Annotated[float | None, reads(_read_allowance)] = None


class Known(Model):
    kind: Annotated[Kind, reads(lambda node: node.member(Kind))]
    output: Annotated[str | None, reads(Node.text)] = None
    when: Condition = None
    backend: Annotated[str | None, reads(lambda node: node.word(("cpu", "cuda")))] = None
    layout: Annotated[tuple[Layout, ...], reads(lambda node: read_members(node, Layout))] = ()
    values: Annotated[tuple[Regime, ...], reads(lambda node: read_members(node, Regime))] = ()
    reason: Text

    def holds_on(self, backend: str) -> bool:
        return self.backend in (None, backend)


def _read_source(node: Node) -> str:
    return node.verbatim().replace("\r\n", "\n")


class Edit(Model):
    """Both texts have plain line ends, whatever the case file had. `replace` is read as the source is."""

    file: Annotated[Path, reads(Node.file)]
    replace: Annotated[str, reads(lambda node: plain_source(node.verbatim()))]
    replacement: Annotated[str, reads(_read_source), pydantic.Field(validation_alias="with")]
    where: Location


def _read_edits(node: Node) -> list[Edit]:
    edits = []
    for item in node.items():
        edit = Edit.read(item, replacement="")
        if "with" not in item.entries():
            raise item.error('`with` is missing. To delete the text, write with: ""')
        if not edit.replace or edit.replace == edit.replacement:
            raise item.error("this edit changes nothing")
        edits.append(edit)
    if not edits:
        raise node.error("the list is empty")
    return edits


class Fault(Model):
    description: Prose = ""
    expect: Annotated[tuple[Kind, ...], reads(lambda node: read_members(node, Kind))]
    edits: Annotated[tuple[Edit, ...], reads(_read_edits)]


def read_faults(node: Node) -> dict[str, Fault]:
    return {name: Fault.read(entry) for name, entry in node.entries().items()}


def read_absent(node: Node) -> dict[str, Expr]:
    """A condition for each gradient, or a list of those that are always absent."""
    if node.is_mapping:
        return node.named(Node.expression)
    return {word.text(): word.holding("true").expression() for word in node.words()}


def read_deterministic(node: Node) -> dict[str, bool]:
    return _by_output(node, Node.flag, by_name=node.is_mapping)


def read_precisions(node: Node) -> dict[str, Precision]:
    return _by_output(node, _read_precision, by_name=node.is_mapping)


def read_tolerances(node: Node) -> dict[str, Tolerance]:
    by_name = node.is_mapping and any(entry.is_mapping for entry in node.entries().values())
    return _by_output(node, _read_tolerance, by_name=by_name)


def _by_output(node: Node, read: Callable[[Node], T], *, by_name: bool) -> dict[str, T]:
    return {name: read(entry) for name, entry in (node.entries() if by_name else {EVERY_OUTPUT: node}).items()}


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
