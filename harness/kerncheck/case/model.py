"""A validated case. Every shorthand of the file format is already spelled out, and every path is absolute."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from kerncheck.case.code import Code, Function
from kerncheck.case.documents import Written
from kerncheck.case.expectations import (
    EVERY_OUTPUT,
    PRECISION_WORDS,
    Edit,
    Fault,
    Known,
    Precision,
    Tolerance,
    read_absent,
    read_deterministic,
    read_faults,
    read_precisions,
    read_tolerances,
)
from kerncheck.case.expressions import Expr, Value
from kerncheck.case.given import GivenExample, read_example
from kerncheck.case.nodes import Node
from kerncheck.case.params import Choices, RangeParam, read_param
from kerncheck.case.project import DEFAULT_ARCHS, read_archs
from kerncheck.case.schema import Condition, Flag, Model, Prose, Text, reads
from kerncheck.case.targets import CudaTarget, Field, LaunchSpec, Struct, Target, read_python, read_target
from kerncheck.case.tensors import Buffer, Input, Layout, Regime, read_bounds, read_buffer, read_input, read_members
from kerncheck.dtypes import DType
from kerncheck.errors import KerncheckError, Location

__all__ = [
    "BadCase",
    "Buffer",
    "Case",
    "Choices",
    "Code",
    "CudaTarget",
    "Edit",
    "Fault",
    "Field",
    "Function",
    "GivenExample",
    "Input",
    "Known",
    "LaunchSpec",
    "Layout",
    "Model",
    "RangeParam",
    "Regime",
    "Struct",
    "Target",
    "Tolerance",
]

FORMAT = 1
PARAMETERS = "*"  # under `grad`: those of a module

Names = Annotated[tuple[str, ...], reads(lambda node: list(dict.fromkeys(word.text() for word in node.words())))]


@dataclass(frozen=True)
class BadCase:
    """A document that could not be loaded. It is reported as an error and stops no other case."""

    name: str
    file: Path
    error: KerncheckError


class Case(Model):
    format: Annotated[int, reads(Node.integer)] = FORMAT
    name: Text
    description: Prose = ""
    file: Path
    params: Annotated[Mapping[str, Choices | RangeParam], reads(lambda node: node.named(read_param))] = {}
    let: Annotated[Mapping[str, Expr], reads(lambda node: node.named(Node.expression))] = {}
    where: Annotated[tuple[Expr, ...], reads(Node.expressions)] = ()
    inputs: Annotated[Mapping[str, Input], reads(lambda node: node.named(read_input))] = {}
    layout: Annotated[tuple[Layout, ...] | None, reads(lambda node: read_members(node, Layout))] = None  # in `inputs`
    outputs: Annotated[Mapping[str, Buffer], reads(lambda node: node.named(read_buffer))] = {}
    workspace: Annotated[Mapping[str, Buffer], reads(lambda node: node.named(read_buffer))] = {}
    inplace: Names = ()
    destroys: Names = ()
    reuses: Names = ()
    target: Annotated[Target, reads(read_target)]
    reference: Annotated[Function | Code | None, reads(read_python)] = None
    given: Names = ()
    grad: Names = ()
    grad_range: Annotated[tuple[Expr, Expr] | None, reads(read_bounds)] = None
    absent: Annotated[Mapping[str, Expr], reads(read_absent)] = {}
    same_bits_as: Annotated[Target | None, reads(read_target)] = None
    batch: Annotated[str | None, reads(Node.text)] = None
    precision: Annotated[Mapping[str, Precision], reads(read_precisions)] = {}
    tolerance: Annotated[Mapping[str, Tolerance], reads(read_tolerances)] = {}
    deterministic: Annotated[Mapping[str, bool], reads(read_deterministic)] = {}
    rejects: Condition = None
    examples: Annotated[tuple[GivenExample, ...], reads(lambda node: list(map(read_example, node.items())))] = ()
    draw: Flag = True
    archs: Annotated[tuple[str, ...], reads(read_archs)] = DEFAULT_ARCHS
    requires: Names = ()
    known: Annotated[tuple[Known, ...], reads(lambda node: list(map(Known.read, node.items())))] = ()
    faults: Annotated[Mapping[str, Fault], reads(read_faults)] = {}
    project_defaults: Flag = True
    document: pydantic.InstanceOf[Written] = pydantic.Field(default=Written({}), repr=False)

    @property
    def grad_inputs(self) -> tuple[str, ...]:
        """The inputs under `grad`."""
        return tuple(name for name in self.grad if name != PARAMETERS)

    def may_destroy_upstream(self, output: str) -> bool:
        """Where no outputs are declared, `grad_out` stands for every upstream gradient."""
        return f"grad_{output}" in self.destroys or (not self.outputs and "grad_out" in self.destroys)

    @property
    def names_archs(self) -> bool:
        """Whether the case, its project or the command line chose `archs`."""
        return "archs" in self.model_fields_set

    def locate(self, key: str) -> Location:
        """Where a dotted key such as `outputs.y` stands in the file, or else its nearest parent."""
        found = self.document
        for step in re.findall(r"[^.\[\]]+", key):
            if isinstance(found.value, dict) and step in found.value:
                found = found.value[step]
            elif isinstance(found.value, tuple) and step.isdecimal() and int(step) < len(found.value):
                found = found.value[int(step)]
            else:
                break
        return Location(self.file, found.line, key)

    def scope(self, params: Mapping[str, Value]) -> dict[str, Value]:
        """The params together with the `let` values that follow from them."""
        scope = dict(params)
        for name, expression in self.let.items():
            scope[name] = expression.value(scope)
        return scope

    def admits(self, params: Mapping[str, Value]) -> bool:
        """Whether the params meet `where`."""
        # `let` values are worked out only as conditions need them, so that `where: d > 0` can guard `n // d`.
        scope = dict(params)
        return all(condition.holds(self._extend(scope, condition)) for condition in self.where)

    def _extend(self, scope: dict[str, Value], expression: Expr) -> dict[str, Value]:
        needed = set(expression.names)
        for name in reversed(list(self.let)):
            if name in needed:
                needed |= self.let[name].names
        for name, definition in self.let.items():
            if name in needed and name not in scope:
                scope[name] = definition.value(scope)
        return scope

    def precision_of(self, output: str, scope: Mapping[str, Value]) -> DType | Literal["tf32", "exact"] | None:
        """The declared precision, if there is one."""
        precision = self.precision.get(output, self.precision.get(EVERY_OUTPUT))
        if not isinstance(precision, Expr):
            return precision
        scope = {**{word: word for word in PRECISION_WORDS}, **scope}
        match precision.evaluate(scope):
            case "tf32":
                return "tf32"
            case "exact":
                return "exact"
        return precision.dtype(scope)

    def tolerance_of(self, output: str) -> Tolerance | None:
        return self.tolerance.get(output, self.tolerance.get(EVERY_OUTPUT))

    def is_deterministic(self, output: str) -> bool:
        return self.deterministic.get(output, self.deterministic.get(EVERY_OUTPUT, True))

    def names_by_output(self) -> dict[str, Location]:
        """Every output that a key such as `tolerance`, `given` or `known` names, with the place that does."""
        names = {name: self.locate(key) for key in ("given", "reuses") for name in getattr(self, key)}
        for name in self.destroys:
            if name not in self.inputs and (self.outputs or name != "grad_out"):
                names[name if name in self.outputs else name.removeprefix("grad_")] = self.locate("destroys")
        for key in ("precision", "tolerance", "deterministic"):
            names |= {name: self.locate(f"{key}.{name}") for name in getattr(self, key) if name != EVERY_OUTPUT}
        for index, known in enumerate(self.known):
            # A finding such as `clobbered` is about a tensor that is no output.
            upstream = [f"grad_{name}" for name in (*self.outputs, *self.inplace)] if self.grad else []
            if known.output and known.output not in (*self.inputs, *self.workspace, *upstream):
                names[known.output] = self.locate(f"known[{index}].output")
        for example in self.examples:
            for name in example.digests.outputs if example.digests else ():
                names[name] = self.locate(f"{example.where.key}.digests.outputs.{name}")
        return names
