"""The `args` of a kernel or a host function, as they are written."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Annotated, Literal, TypeAlias

import pydantic

from kerncheck.case.expressions import Expr, placeholders
from kerncheck.case.nodes import Node
from kerncheck.case.syntax import EXPRESSION, FLAG, TEXT, Model, Syntax, any_of, listed, word
from kerncheck.dtypes import SPELLINGS, DType
from kerncheck.errors import Location, suggestion
from kerncheck.launch import ELEMENT_SIZES

_LONGEST_ARRAY = 32_764  # the bytes that all of a kernel's parameters may have
_EXPRESSIONS = listed(EXPRESSION, may_be_empty=False)


class Cxx(Model):
    text: Annotated[str, Syntax(Node.text, TEXT.schema), "A C++ expression. `{name}` is replaced by that param."] = (
        pydantic.Field(validation_alias="cxx")
    )
    where: Location

    @property
    def names(self) -> frozenset[str]:
        return placeholders(self.text)


class Pointers(Model):
    items: Annotated[tuple[Expr, ...], _EXPRESSIONS, "An array of pointers in device memory."] = pydantic.Field(
        validation_alias="pointer"
    )
    where: Location


class MapSpec(Model):
    """A tensor map. Dimensions are in torch's order, and strides count elements."""

    tensor: Annotated[Expr, EXPRESSION, "The tensor that a `CUtensorMap` describes."] = pydantic.Field(
        validation_alias="tensor_map"
    )
    box: Annotated[tuple[Expr, ...], _EXPRESSIONS, "The sizes of one copy, outermost first."]
    swizzle: Annotated[Expr, replace(EXPRESSION, default="0"), "0, 32, 64 or 128 bytes. Default: 0."]
    fill: Annotated[Literal["zero", "nan"], word(("zero", "nan")), "What a load gives outside the tensor."] = "zero"
    steps: Annotated[tuple[Expr, ...], _EXPRESSIONS, "Between the elements that a copy takes. Default: 1."] = ()
    shape: Annotated[tuple[Expr, ...], _EXPRESSIONS, "Default: the tensor's."] = ()
    strides: Annotated[tuple[Expr, ...], _EXPRESSIONS, "Default: the tensor's, or contiguous with `shape`."] = ()
    element: Annotated[str | None, word(tuple(ELEMENT_SIZES)), "The map's type, if not the tensor's."] = None
    in_memory: Annotated[bool, FLAG, "`true` passes a pointer to a copy of the map in device memory."] = False
    where: Location


class Field(Model):
    """A member of a struct that is written as a list. Without a dtype it is a pointer, a tensor map or a struct."""

    dtype: DType | None
    value: "Expr | Struct | MapSpec"


class Struct(Model):
    """Members in order, in C layout."""

    fields: tuple[Field, ...]


class NamedStruct(Model):
    """Members by name, in the compiler's layout."""

    members: "dict[str, Argument | Array]"
    where: Location


class Array(Model):
    """The first elements of an array that is a member of a NamedStruct."""

    items: "tuple[Argument | Array, ...]"


Argument: TypeAlias = Expr | Cxx | Pointers | MapSpec | Struct | NamedStruct
Size: TypeAlias = Expr | Cxx


def _read_struct(node: Node) -> Struct | NamedStruct:
    if node.is_list:
        return Struct(fields=tuple(map(_read_field, node.items())))
    if not node.is_mapping:
        raise node.error("a struct is its members by name, {struct: {rows: rows, data: x}}, or a list of them in order")
    for name, entry in node.entries().items():
        if not re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII):
            raise entry.error(f"{name!r} is not a member's name")
    return NamedStruct(members={name: _read_member(entry) for name, entry in node.entries().items()}, where=node.where)


class StructKeys(Model):
    struct: Annotated[
        Struct | NamedStruct,
        Syntax(_read_struct, any_of({"type": "object"}, {"type": "array"})),
        "Members by name, {rows: rows, data: x}, or in C layout: [x, {int32: rows}, {pointer: [y], length: 4}].",
    ]


_FORMS: dict[str, type[Cxx | Pointers | MapSpec | StructKeys]] = {
    "struct": StructKeys,
    "pointer": Pointers,
    "cxx": Cxx,
    "tensor_map": MapSpec,
}


def _read_argument(node: Node) -> Argument:
    if not node.is_mapping:
        return node.expression()
    keys = node.entries()
    if any(DType.parse(key) for key in keys):
        raise node.error("a scalar takes its type from the kernel's signature, so give its value alone")
    form = next((model for key, model in _FORMS.items() if key in keys), None)
    if form is None:
        hint = next(filter(None, (suggestion(key, _FORMS) for key in keys)), "")
        raise node.error(f"expected one of {', '.join(f'`{key}:`' for key in _FORMS)}.{hint}")
    read = form.read(node)
    return read.struct if isinstance(read, StructKeys) else read


def _read_member(node: Node) -> Argument | Array:
    if node.is_list:
        return Array(items=tuple(map(_read_member, node.items())))
    if node.is_mapping and any(DType.parse(key) for key in node.entries()):
        raise node.error("a named member has the type that the struct gives it, so give its value alone")
    member = _read_argument(node)
    return Array(items=member.items) if isinstance(member, Pointers) else member


def _read_field(node: Node) -> Field:
    if not node.is_mapping or {"struct", "tensor_map", "cxx"} & node.entries().keys():
        value = _read_argument(node)
        if not isinstance(value, Expr | Struct | MapSpec):
            raise node.error("this needs its member's type, so give the enclosing struct's members by name")
        return Field(dtype=None, value=value)
    entries = node.entries()
    length = entries.pop("length", None)
    if len(entries) != 1:
        raise node.error("a member is one type and its value, such as {int32: rows}")
    ((spelling, values),) = entries.items()
    if (dtype := DType.parse(spelling)) is None and spelling != "pointer":
        raise node.error(f"unknown dtype {spelling!r}.{suggestion(spelling, [*SPELLINGS, 'pointer'])}")
    if dtype is not None and not dtype.is_scalar:
        raise node.error(f"{dtype} is a type for tensors. Give this member's bits or parts in another type")
    fields = [Field(dtype=dtype, value=item.expression()) for item in values.items()]
    count, least = len(fields) if length is None else length.integer(), max(len(fields), 1)
    if not least <= count <= _LONGEST_ARRAY:
        raise node.error(f"this array's `length` must be from {least} to {_LONGEST_ARRAY:,}, not {count}")
    fields += [Field(dtype=dtype, value=Expr("0" if dtype else "None", node.where))] * (count - len(fields))
    return fields[0] if count == 1 else Field(dtype=None, value=Struct(fields=tuple(fields)))  # laid out alike


SIZE = Syntax(lambda node: Cxx.read(node) if node.is_mapping else node.expression(), any_of(EXPRESSION.schema, Cxx))
ARGUMENTS = listed(Syntax(_read_argument, any_of(EXPRESSION.schema, *_FORMS.values())))


def parts(argument: Argument | Array) -> Iterator[Argument | Array]:
    """The argument and everything inside it."""
    yield argument
    inside: tuple[Argument | Array, ...] = ()
    match argument:
        case Struct():
            inside = tuple(field.value for field in argument.fields)
        case NamedStruct():
            inside = tuple(argument.members.values())
        case Array() | Pointers():
            inside = argument.items
        case MapSpec():
            inside = (argument.tensor, *argument.box, argument.swizzle)
            inside += (*argument.steps, *argument.shape, *argument.strides)
    for each in inside:
        yield from parts(each)
