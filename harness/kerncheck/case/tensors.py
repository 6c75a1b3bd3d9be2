"""`inputs`, `outputs` and `workspace`."""

from collections.abc import Collection
from dataclasses import replace
from enum import StrEnum
from typing import Annotated, Literal

import pydantic

from kerncheck.case.code import CODE, Code
from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import FLAGS, Node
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


def _read_unique(node: Node) -> bool | Literal["rows"]:
    if (text := node.text().lower()) != "rows" and text not in FLAGS:
        raise node.expected("true, false or rows")
    return "rows" if text == "rows" else FLAGS[text]


SIZES = Syntax(_read_sizes, one_or_list(EXPRESSION.schema))
BOUNDS = Syntax(_read_bounds, any_of(SIZES.schema, Bounds))
DTYPE = Syntax(Node.expression, {"type": "string", "examples": list(DType)}, default="float32")
_UNIQUE = Syntax(_read_unique, {"enum": [True, False, "rows"]})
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
    offsets: Annotated[
        Expr | None, EXPRESSION, "A number of parts: the input is one more offsets, from 0 to `total`. No `shape`."
    ] = None
    total: Annotated[Expr | None, EXPRESSION, "With `offsets`: the last offset."] = None
    least: Annotated[Expr | None, EXPRESSION, "With `offsets`: the shortest part. Default: 0."] = None
    indices: Annotated[Expr | None, EXPRESSION, "A count: the values are from 0 to one below it."] = None
    unique: Annotated[
        bool | Literal["rows"], _UNIQUE, "With `indices`: none occurs twice in the tensor, or with `rows` in a row."
    ] = False
    padding: Annotated[Expr | None, EXPRESSION, "With `indices`: a value, such as -1, that stands for none."] = None
    unused: Annotated[
        Code | None, CODE, "A mask of the elements that must not matter. The target gets poison, the reference zeros."
    ] = None

    @property
    def is_index(self) -> bool:
        return self.offsets is not None or self.indices is not None

    @property
    def index_terms(self) -> tuple[Expr, ...]:
        """The expressions that say which offsets or indices are valid."""
        return tuple(filter(None, (self.offsets, self.total, self.least, self.indices, self.padding)))

    @property
    def sources(self) -> frozenset[str]:
        """The names that `from` and `unused` read."""
        return frozenset(name for code in (self.derived, self.unused) if code for name in code.names)


# For each way to make an input: what it is called in an error, the keys that need it, and those that it rules out.
_FORMS = {
    "from": ("computes this input", (), ("shape", "range", "values", "offsets", "indices")),
    "offsets": ("gives this input its shape and values", ("total", "least"), ("shape", "range", "indices", "unused")),
    "indices": ("gives this input its values", ("unique", "padding"), ("range",)),
}


def _read_input(node: Node) -> Input:
    tensor = Input.read(node)
    written = {key for key, entry in node.entries().items() if not entry.is_null}
    for form, (effect, own, excluded) in _FORMS.items():
        for key in (key for key in (excluded if form in written else own) if key in written):
            cause = f"`{form}` {effect}, so it takes no `{key}`" if form in written else f"`{key}` needs `{form}`"
            raise node.error(cause)
    changes: dict[str, object] = {}
    if tensor.offsets is not None:
        if tensor.total is None:
            raise node.error("`total` is missing: it is the last offset")
        changes["shape"] = (replace(tensor.offsets, text=f"({tensor.offsets.text}) + 1"),)
    elif tensor.derived is None and tensor.shape is None:
        raise node.error("`shape` is missing")
    if tensor.is_index and "dtype" not in written:
        changes["dtype"] = Expr("int64" if tensor.offsets is None else "int32", node.where)
    return tensor.model_copy(update=changes)


INPUT = Syntax(_read_input, Input)
