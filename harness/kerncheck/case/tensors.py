"""`inputs`, `outputs` and `workspace`."""

from collections.abc import Collection
from enum import StrEnum
from typing import Annotated, Literal, TypeVar

import pydantic

from kerncheck.case.code import Code, read_code
from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import Node
from kerncheck.case.schema import Condition, Expression, Model, reads

E = TypeVar("E", bound=StrEnum)

MAX_DIMENSIONS = 25  # as many as torch's own kernels take on a GPU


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


def read_members(node: Node, enum: type[E]) -> tuple[E, ...]:
    """One or more of the enum's members, each once."""
    members = tuple(dict.fromkeys(word.member(enum) for word in node.words()))
    if not members:
        raise node.error(f"the list is empty. Choose from {', '.join(enum)}")
    return members


def read_sizes(node: Node) -> tuple[Expr, ...]:
    sizes = node.expressions()
    if len(sizes) > MAX_DIMENSIONS:
        raise node.error(f"{len(sizes)} sizes are over the limit of {MAX_DIMENSIONS} dimensions")
    for size in sizes:
        if not size.names:
            size.integer({})
    return sizes


def read_bounds(node: Node) -> tuple[Expr, ...]:
    if node.is_mapping:
        ends = node.record(("min", "max"))
        bounds = tuple(ends[end].expression() for end in ("min", "max") if end in ends)
    else:
        bounds = node.expressions()
    if len(bounds) != 2:
        raise node.error("a range has two ends: [low, high]")
    fixed = [bound.number({}) for bound in bounds if not bound.names]
    if len(fixed) == 2 and fixed[0] > fixed[1]:
        raise node.error(f"the range is empty: {fixed[0]} is above {fixed[1]}")
    return bounds


class Input(Model):
    shape: Annotated[tuple[Expr, ...] | None, reads(read_sizes)] = None  # None with `from`
    dtype: Expression
    range: Annotated[tuple[Expr, Expr] | None, reads(read_bounds)] = None
    # None: the default regimes
    values: Annotated[tuple[Regime, ...] | None, reads(lambda node: read_members(node, Regime))] = None
    # None: the case names none
    layout: Annotated[tuple[Layout, ...] | None, reads(lambda node: read_members(node, Layout))] = None
    when: Condition = None
    derived: Annotated[Code | None, reads(read_code), pydantic.Field(validation_alias="from")] = None


class Buffer(Model):
    """An output or a workspace."""

    shape: Annotated[tuple[Expr, ...], reads(read_sizes)]
    dtype: Expression
    init: Annotated[Literal["zeros"] | None, reads(lambda node: node.word(["zeros"]))] = None
    when: Condition = None


def read_input(node: Node) -> Input:
    tensor = Input.read(node, dtype=Expr("float32", node.where))
    if tensor.derived is None and tensor.shape is None:
        raise node.error("`shape` is missing")
    for key in ("shape", "range", "values"):
        if tensor.derived is not None and getattr(tensor, key) is not None:
            raise node.error(f"`from` computes this input, so it takes no `{key}`")
    return tensor


def read_buffer(node: Node) -> Buffer:
    return Buffer.read(node, dtype=Expr("float32", node.where))
