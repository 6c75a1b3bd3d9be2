"""`target`, `same_bits_as` and `reference`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, cast

from kerncheck.case.code import Code, Function, read_code, read_function
from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import Node
from kerncheck.case.project import read_compiler, read_options
from kerncheck.case.schema import Condition, Expression, Flag, Model, reads
from kerncheck.case.tensors import read_sizes
from kerncheck.compile.kernel import Compiler
from kerncheck.dtypes import SPELLINGS, DType
from kerncheck.errors import Location, suggestion

CUDA_FORMS = ("cuda", "ptx", "cubin")
_PYTHON_FORMS = ("python", "expr")
_LONGEST_ARRAY = 32_764  # the bytes that all of a kernel's parameters may have


class Field(Model):
    """A struct's member. Without a dtype it is a pointer or a nested struct."""

    dtype: DType | None
    value: "Expr | Struct"


class Struct(Model):
    fields: tuple[Field, ...]


def _read_argument(node: Node) -> Expr | Struct:
    if not node.is_mapping:
        return node.expression()
    if any(DType.parse(key) for key in node.entries()):
        raise node.error("a scalar takes its type from the kernel's signature, so give its value alone")
    members = node.record(["struct"]).get("struct")
    if members is None or not members.is_list:
        raise node.error("a struct is a list of members: {struct: [{int32: rows}, x]}")
    return Struct(fields=tuple(map(_read_member, members.items())))


def _read_member(node: Node) -> Field:
    if not node.is_mapping or "struct" in node.entries():
        return Field(dtype=None, value=_read_argument(node))
    entries = node.entries()
    length = entries.pop("length", None)
    if len(entries) != 1:
        raise node.error("a member is one type and its value, such as {int32: rows}")
    ((spelling, value),) = entries.items()
    if (dtype := DType.parse(spelling)) is None and spelling != "pointer":
        raise node.error(f"unknown dtype {spelling!r}.{suggestion(spelling, [*SPELLINGS, 'pointer'])}")
    fields = [Field(dtype=dtype, value=item.expression()) for item in value.items()]
    count, least = len(fields) if length is None else length.integer(), max(len(fields), 1)
    if not least <= count <= _LONGEST_ARRAY:
        raise node.error(f"this array's `length` must be from {least} to {_LONGEST_ARRAY:,}, not {count}")
    fields += [Field(dtype=dtype, value=Expr("0" if dtype else "None", node.where))] * (count - len(fields))
    return fields[0] if count == 1 else Field(dtype=None, value=Struct(fields=tuple(fields)))  # laid out alike


def _read_arguments(node: Node) -> tuple[Expr | Struct, ...]:
    return tuple(map(_read_argument, node.items())) if node.is_list or node.is_mapping else node.expressions()


def _read_dimensions(node: Node) -> tuple[Expr, ...]:
    sizes = read_sizes(node)
    if not 1 <= len(sizes) <= 3:
        raise node.error(f"expected one to three sizes, found {len(sizes)}")
    return sizes


def _read_kernel(node: Node) -> str:
    name = node.text()
    if computed := re.search(r"\{(?!\s*[^\W\d]\w*\s*\})[^{}]*\}", name):
        raise node.error(f"{computed[0]} must be a param's name. Compute the value under `let`")
    return name


class LaunchSpec(Model):
    kernel: Annotated[str, reads(_read_kernel)]  # with {name} still in it
    grid: Annotated[tuple[Expr, ...], reads(_read_dimensions)]
    block: Annotated[tuple[Expr, ...], reads(_read_dimensions)]
    shared: Expression
    cooperative: Flag = False
    # A tensor is an Expr that names it; null is one that gives None.
    args: Annotated[tuple[Expr | Struct, ...], reads(_read_arguments)] = ()
    when: Condition = None
    where: Location


class CudaTarget(Model):
    path: Path
    form: Literal["cuda", "ptx", "cubin"]
    compiler: Compiler
    options: tuple[str, ...]  # with {name} still in them
    folder: Path  # where relative paths in `options` start
    launches: tuple[LaunchSpec, ...]
    where: Location


Target = CudaTarget | Function | Code

_CUDA_KEYS = ("compiler", "options", "launches", *LaunchSpec.file_keys())


def read_target(node: Node) -> Target:
    form = _form(node, (*CUDA_FORMS, *_PYTHON_FORMS), _CUDA_KEYS)
    return _read_cuda(node, form) if form in CUDA_FORMS else read_python(node)


def read_python(node: Node) -> Function | Code:
    form = _form(node, _PYTHON_FORMS, ())
    return (read_code if form == "expr" else read_function)(node.entries()[form])


def _form(node: Node, forms: tuple[str, ...], other_keys: tuple[str, ...]) -> str:
    present = [key for key in node.record((*forms, *other_keys)) if key in forms] if node.is_mapping else []
    if len(present) != 1:
        raise node.error(f"give exactly one of {', '.join(f'`{form}:`' for form in forms)}")
    return present[0]


def _read_cuda(node: Node, form: str) -> CudaTarget:
    path = node.entries()[form].file()
    entries = {key: entry for key, entry in node.entries().items() if not entry.is_null}
    inline = {key: entry.written for key, entry in entries.items() if key in LaunchSpec.file_keys()}
    if "launches" not in entries:
        launches = [replace(node, written=replace(node.written, value=inline))]
    elif inline:
        raise entries[next(iter(inline))].error("with `launches`, this key goes inside each launch")
    elif not (launches := entries["launches"].items()):
        raise entries["launches"].error("the list is empty")
    defaults = node.context.defaults if form == "cuda" else {}  # PTX and cubins are built already
    own_options = read_options(entries["options"]) if "options" in entries else ()
    return CudaTarget.model_validate(
        {
            "path": path,
            "form": form,
            "compiler": read_compiler(entries["compiler"])
            if "compiler" in entries
            else defaults.get("compiler", "auto"),
            "options": cast(tuple[str, ...], defaults.get("options", ())) + own_options,
            "folder": node.where.file.parent,
            "launches": [LaunchSpec.read(launch, shared=Expr("0", launch.where)) for launch in launches],
            "where": node.where,
        }
    )
