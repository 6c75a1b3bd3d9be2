"""A validated case, whose fields define the file format. Shorthands are spelled out, and every path is absolute."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

import pydantic

from kerncheck.case import expectations
from kerncheck.case.arguments import Field, Struct
from kerncheck.case.code import Code, Framework, Function
from kerncheck.case.documents import Written
from kerncheck.case.expectations import EVERY_OUTPUT, PRECISION_WORDS, Edit, Fault, Known, Precision, Tolerance
from kerncheck.case.expressions import Expr, Value
from kerncheck.case.given import EXAMPLE, GivenExample
from kerncheck.case.nodes import Node
from kerncheck.case.params import PARAM, Choices, RangeParam
from kerncheck.case.project import ARCHS, DEFAULT_ARCHS
from kerncheck.case.syntax import EXPRESSION, FLAG, NAME, NAMES, PROSE, TEXT, Model, Syntax, listed, named
from kerncheck.case.targets import REFERENCE, TARGET, CallSpec, CudaTarget, LaunchSpec, Target
from kerncheck.case.tensors import BOUNDS, INPUT, LAYOUTS, Buffer, Input, Layout, Regime
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, KerncheckError, Location

__all__ = [
    "BadCase",
    "Buffer",
    "CallSpec",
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

Names = Annotated[tuple[str, ...], NAMES]
_BUFFERS = named(Buffer.syntax())


@dataclass(frozen=True)
class BadCase:
    """A document that could not be loaded. It is reported as an error and stops no other case."""

    name: str
    file: Path
    error: KerncheckError


class Case(Model):
    format: Annotated[int, Syntax(Node.integer, {"enum": [FORMAT]}), "The version of the case format."] = FORMAT
    name: Annotated[str, TEXT, "Identifies the case in results. Default: the file's stem."] = ""
    description: Annotated[str, PROSE, "Free text, shown in the report."] = ""
    params: Annotated[Mapping[str, Choices | RangeParam], named(PARAM), "Constants, choices and ranges to draw."] = {}
    let: Annotated[Mapping[str, Expr], named(EXPRESSION), "Values that follow from the params, in order."] = {}
    where: Annotated[tuple[Expr, ...], listed(EXPRESSION), "Conditions that the params must meet."] = ()
    inputs: Annotated[Mapping[str, Input], named(INPUT), "The tensors that the target reads."] = {}
    layout: Annotated[tuple[Layout, ...] | None, LAYOUTS, "The layouts of every input that names none."] = None
    outputs: Annotated[Mapping[str, Buffer], _BUFFERS, "The results. A CUDA target needs these, or `inplace`."] = {}
    workspace: Annotated[Mapping[str, Buffer], _BUFFERS, "A CUDA target's scratch buffers: guarded, not compared."] = {}
    inplace: Annotated[Names, "Inputs whose new values are results. The reference returns them after the outputs."] = ()
    destroys: Annotated[Names, "Inputs, outputs and upstream gradients that the target may overwrite."] = ()
    reuses: Annotated[Names, "Results that are valid only until the next call."] = ()
    target: Annotated[Target, TARGET, "The code under test."]
    reference: Annotated[Function | Code | None, REFERENCE, "The right result. Without it, no value is checked."] = None
    validator: Annotated[
        Function | Code | None, REFERENCE, "A test of the params, inputs and results, where several answers are right."
    ] = pydantic.Field(default=None, validation_alias="validate")
    unordered: Annotated[Names, "Results that are compared after sorting their last dimension."] = ()
    given: Annotated[Names, "Outputs that the target chooses, such as a dropout mask. The reference gets them."] = ()
    grad: Annotated[Names, 'Inputs whose gradients are checked, as `grad_x`. "*" is a module\'s parameters alone.'] = ()
    grad_range: Annotated[tuple[Expr, Expr] | None, BOUNDS, "[low, high] for the upstream gradients."] = None
    absent: Annotated[
        Mapping[str, Expr], expectations.ABSENT, "Gradients that must be None: a list, or a condition for each."
    ] = {}
    same_bits_as: Annotated[Target | None, TARGET, "Another target, which must give identical bits."] = None
    batch: Annotated[str | None, NAME, "The param that counts rows whose bits must be the same in any batch."] = None
    precision: Annotated[
        Mapping[str, Precision],
        expectations.PRECISIONS,
        "The narrowest type for intermediate values: a dtype, `tf32` or `exact`. For all outputs, or by name.",
    ] = {}
    tolerance: Annotated[
        Mapping[str, Tolerance], expectations.TOLERANCES, "Replaces the derived bound. For all outputs, or by name."
    ] = {}
    deterministic: Annotated[
        Mapping[str, bool], expectations.DETERMINISTIC, "`false` if bits may vary. For all outputs, or by name."
    ] = {}
    graph: Annotated[bool, FLAG, "`true` also captures the target in a CUDA graph, and replays it on new values."] = (
        False
    )
    rejects: Annotated[Expr | None, EXPRESSION, "A condition under which the target must raise."] = None
    examples: Annotated[tuple[GivenExample, ...], listed(EXAMPLE), "These run before any that are drawn."] = ()
    draw: Annotated[bool, FLAG, "`false` runs the listed examples alone."] = True
    keep: Annotated[Names, "Inputs that have the first example's data wherever an example gives them none."] = ()
    guessed: Annotated[bool, FLAG, "`true` leaves out a drawn example that the reference or the target refuses."] = (
        False
    )
    archs: Annotated[tuple[str, ...], ARCHS, "Architectures to audit, and to play on the CPU."] = DEFAULT_ARCHS
    requires: Annotated[Names, "Module names, or `cuda` for a GPU. The case is skipped where one is absent."] = ()
    known: Annotated[tuple[Known, ...], listed(Known.syntax()), "Findings that are listed, and fail no run."] = ()
    faults: Annotated[Mapping[str, Fault], expectations.FAULTS, "Bugs to put back, which this case must catch."] = {}
    project_defaults: Annotated[bool, FLAG, "`false` ignores pyproject.toml's archs and compile settings."] = True
    file: Path
    document: pydantic.InstanceOf[Written] = pydantic.Field(default=Written({}), repr=False)

    @property
    def grad_inputs(self) -> tuple[str, ...]:
        """The inputs under `grad`."""
        return tuple(name for name in self.grad if name != PARAMETERS)

    @property
    def call(self) -> CallSpec | None:
        """The target's, if that is a host function."""
        return self.target.call if isinstance(self.target, CudaTarget) else None

    @property
    def kept_data(self) -> dict[str, object]:
        """That of the inputs under `keep`."""
        return {name: self.examples[0].data[name] for name in self.keep}

    def strides_in(self, params: Mapping[str, Value], layout: Mapping[str, Layout]) -> Mapping[str, tuple[int, ...]]:
        """An entry's `strides` hold for any example with its params and those layouts: not once it shrinks."""
        for entry in self.examples:
            is_alike = all(layout.get(name) == entry.layout[name] for name in entry.strides)
            if entry.strides and is_alike and entry.params.items() <= params.items():
                return entry.strides
        return {}

    @property
    def framework(self) -> Framework | None:
        """The target's, if that is not torch."""
        return None if isinstance(self.target, CudaTarget) else self.target.framework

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
        if not (dtype := precision.dtype(scope)).is_scalar:
            raise CaseError(f"nothing computes in {dtype}. Give the type of the intermediate values", precision.where)
        return dtype

    def tolerance_of(self, output: str) -> Tolerance | None:
        return self.tolerance.get(output, self.tolerance.get(EVERY_OUTPUT))

    def says_deterministic(self, output: str) -> bool:
        """Whether the case asks for that in so many words."""
        return self.deterministic.get(output, self.deterministic.get(EVERY_OUTPUT, False))

    def is_deterministic(self, output: str) -> bool:
        return self.deterministic.get(output, self.deterministic.get(EVERY_OUTPUT, True))

    def names_by_output(self) -> dict[str, Location]:
        """Every output that a key such as `tolerance`, `given` or `known` names, with the place that does."""
        names = {name: self.locate(key) for key in ("given", "reuses", "unordered") for name in getattr(self, key)}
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
