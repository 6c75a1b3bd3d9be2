"""`inputs`, `outputs` and `workspace`."""

from collections.abc import Collection
from enum import StrEnum
from typing import Annotated, Literal

import pydantic

from kerncheck.case.code import CODE, Code
from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import Node
from kerncheck.case.syntax import EXPRESSION, NUMBER, Model, Syntax, any_of, members, one_or_list, word
from kerncheck.dtypes import DType

_MAX_DIMENSIONS = 25  # as many as torch's own kernels take on a GPU


class Regime(StrEnum):
    NORMAL = "normal"
    UNIFORM = "uniform"
    TINY = "tiny"
    LARGE = "large"
    OFFSET = "offset"
    CONSTANT = "constant"
    SPARSE = "sparse"
    OUTLIERS = "outliers"
    EXTREME = "extreme"
    SPECIAL = "special"
    TINY_ROWS = "tiny_rows"
    SPARSE_ROWS = "sparse_rows"
    EXTREME_ROWS = "extreme_rows"

    @property
    def family(self) -> "Regime":
        """The regime of which this one is the form that varies by row, or else itself."""
        return Regime(self.removesuffix("_rows"))

    def is_among(self, named: Collection["Regime"]) -> bool:
        """Whether a case that names these regimes means this one too."""
        return self in named or self.family in named


class Layout(StrEnum):
    CONTIGUOUS = "contiguous"
    STRIDED = "strided"
    TRANSPOSED = "transposed"
    CHANNELS_LAST = "channels_last"
    MISALIGNED = "misaligned"
    PERMUTED = "permuted"


def _read_sizes(node: Node) -> tuple[Expr, ...]:
    sizes = node.expressions()
    if len(sizes) > _MAX_DIMENSIONS:
        raise node.error(f"{len(sizes)} sizes are over the limit of {_MAX_DIMENSIONS} dimensions")
    for size in sizes:
        if not size.names:
            size.integer({})
    return sizes


class Bounds(Model):
    """`[low, high]`, written as a mapping."""

    min: Annotated[Expr, Syntax(Node.expression, NUMBER.schema), "The least value."]
    max: Annotated[Expr, Syntax(Node.expression, NUMBER.schema), "The greatest value."]


def _read_bounds(node: Node) -> tuple[Expr, ...]:
    ends = Bounds.read(node) if node.is_mapping else None
    bounds = (ends.min, ends.max) if ends else node.expressions()
    if len(bounds) != 2:
        raise node.error("a range has two ends: [low, high]")
    fixed = [bound.number({}) for bound in bounds if not bound.names]
    if len(fixed) == 2 and fixed[0] > fixed[1]:
        raise node.error(f"the range is empty: {fixed[0]} is above {fixed[1]}")
    return bounds


SIZES = Syntax(_read_sizes, one_or_list(EXPRESSION.schema))
BOUNDS = Syntax(_read_bounds, any_of(SIZES.schema, Bounds))
DTYPE = Syntax(Node.expression, {"type": "string", "examples": list(DType)}, default="float32")
REGIMES, LAYOUTS = members(Regime), members(Layout)

_SHAPE = "A list of sizes, as expressions. [] has no dimensions."
_DType = Annotated[Expr, DTYPE, "A dtype, or a param that holds one. Default: float32."]
_When = Annotated[Expr | None, EXPRESSION, "Where this is false, the target gets a null pointer or None."]


class Buffer(Model):
    """An output or a workspace."""

    shape: Annotated[tuple[Expr, ...], SIZES, _SHAPE]
    dtype: _DType
    init: Annotated[Literal["zeros"] | None, word(["zeros"]), "Clears the buffer. It is otherwise poisoned."] = None
    when: _When = None


class Input(Model):
    shape: Annotated[tuple[Expr, ...] | None, SIZES, _SHAPE] = None  # None with `from`
    dtype: _DType
    range: Annotated[
        tuple[Expr, Expr] | None, BOUNDS, "[low, high]: no value lies outside. Integers otherwise span their type."
    ] = None
    values: Annotated[
        tuple[Regime, ...] | None, REGIMES, "The regimes to draw from. Default: all but `extreme` and `special`."
    ] = None
    layout: Annotated[
        tuple[Layout, ...] | None, LAYOUTS, "Default: contiguous for a CUDA target, and all that apply for others."
    ] = None
    when: _When = None
    derived: Annotated[Code | None, CODE, "A torch expression over earlier inputs and params, in place of `shape`."] = (
        pydantic.Field(default=None, validation_alias="from")
    )


def _read_input(node: Node) -> Input:
    tensor = Input.read(node)
    if tensor.derived is None and tensor.shape is None:
        raise node.error("`shape` is missing")
    for key in ("shape", "range", "values"):
        if tensor.derived is not None and getattr(tensor, key) is not None:
            raise node.error(f"`from` computes this input, so it takes no `{key}`")
    return tensor


INPUT = Syntax(_read_input, Input)
