"""How a model's field declares a key of the case format: `Annotated[type, syntax, "description"]`.

The loader and the JSON Schema both follow these fields, so a new key is one new field.
"""

import functools
from collections.abc import Callable, Collection
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Self

from pydantic import BaseModel, ConfigDict

from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import Node
from kerncheck.errors import Location

Schema = Any  # JSON Schema, in which a subclass of Model stands for the mapping of its keys


@dataclass(frozen=True, eq=False)
class Syntax:
    """A kind of value: how the loader reads it, and what an editor should accept.

    An editor reads plain YAML, in which `1e-5` may be text, so `schema` is wider than `read`.
    """

    read: Callable[[Node], Any]
    schema: Schema
    default: str | None = None  # an expression that stands in where the key is left out


def any_of(*choices: Schema) -> Schema:
    return {"anyOf": list(choices)}


def one_or_list(item: Schema) -> Schema:
    return any_of(item, {"type": "array", "items": item})


def mapping_of(value: Schema) -> Schema:
    return {"type": ["object", "null"], "additionalProperties": value}


def listed(item: Syntax, *, may_be_empty: bool = True) -> Syntax:
    """A list, or one item alone."""

    def read(node: Node) -> tuple[Any, ...]:
        if not (may_be_empty or node.items()):
            raise node.error("the list is empty")
        return tuple(map(item.read, node.items()))

    return Syntax(read, one_or_list(item.schema))


def named(value: Syntax) -> Syntax:
    """A mapping whose keys are names for expressions to use."""
    return Syntax(lambda node: node.named(value.read), mapping_of(value.schema))


def word(choices: Collection[str]) -> Syntax:
    return Syntax(lambda node: node.word(choices), {"enum": list(choices)})


def members(enum: type[StrEnum]) -> Syntax:
    """One or more of the enum's members."""
    return Syntax(lambda node: node.members(enum), one_or_list({"enum": list(enum)}))


TEXT = Syntax(Node.text, {"type": ["string", "number"]})
PROSE = Syntax(Node.prose, TEXT.schema)
NAME = Syntax(Node.text, {"type": "string"})
NAMES = Syntax(lambda node: tuple(dict.fromkeys(map(Node.text, node.words()))), one_or_list(NAME.schema))
FILE = Syntax(Node.file, TEXT.schema)
FLAG = Syntax(Node.flag, {"type": "boolean"})
NUMBER = Syntax(Node.number, {"type": ["number", "string"]})
INTEGER = Syntax(Node.integer, NUMBER.schema)
EXPRESSION = Syntax(Node.expression, {"type": ["string", "number", "boolean", "null"]})
BACKEND = word(("cpu", "cuda"))


@dataclass(frozen=True)
class Key:
    field: str
    syntax: Syntax
    description: str
    required: bool


class Model(BaseModel):
    """A part of a case. Its fields that have a `Syntax` are keys of the file, under their alias if they have one."""

    model_config = ConfigDict(frozen=True, extra="forbid", arbitrary_types_allowed=True, populate_by_name=True)

    @classmethod
    @functools.cache
    def file_keys(cls) -> dict[str, Key]:
        keys = {}
        for name, field in cls.model_fields.items():
            match field.metadata:
                case [Syntax() as syntax, str(description)]:
                    required = field.is_required() and syntax.default is None
                    keys[str(field.validation_alias or name)] = Key(name, syntax, description, required)
        return keys

    @classmethod
    def read(cls, node: Node, /, **fallbacks: object) -> Self:
        """Reads a mapping. `fallbacks` fill the fields that it leaves out or empty."""
        keys, values = cls.file_keys(), dict(fallbacks)
        entries = {name: entry for name, entry in node.record(keys).items() if not entry.is_null}
        for name, key in keys.items():
            if key.required and name not in entries and key.field not in values:
                raise node.error(f"`{name}` is missing")
        for name, key in keys.items():
            if name in entries:
                values[key.field] = key.syntax.read(entries[name])
            elif key.syntax.default is not None:
                values[key.field] = Expr(key.syntax.default, node.where)
        if "where" in cls.model_fields and cls.model_fields["where"].annotation is Location:
            values["where"] = node.where
        return cls.model_validate(values)

    @classmethod
    def syntax(cls) -> Syntax:
        return Syntax(cls.read, cls)
