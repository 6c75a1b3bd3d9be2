"""`examples`: the examples that a case spells out, and the bits that they must give."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

import pydantic

from kerncheck.case.expressions import Value
from kerncheck.case.nodes import Node
from kerncheck.case.params import read_value
from kerncheck.case.project import read_arch
from kerncheck.case.syntax import BACKEND, EXPRESSION, TEXT, Model, Syntax, any_of, mapping_of, one_or_list
from kerncheck.case.tensors import Layout, Regime
from kerncheck.errors import Location, suggestion

_DATA_SUFFIXES = (".npy", ".safetensors", ".pt")


def _read_digest(node: Node) -> str:
    if not re.fullmatch(r"[0-9a-f]{16}", digest := node.text().lower()):
        raise node.expected("16 hexadecimal digits, as in results.json")
    return digest


def _read_outputs(node: Node) -> dict[str, str]:
    if not node.entries():
        raise node.error("give the digest of at least one output")
    return {name: _read_digest(entry) for name, entry in node.entries().items()}


_DIGEST = Syntax(_read_digest, TEXT.schema)
_DIGESTS = Syntax(_read_outputs, mapping_of(TEXT.schema))


class Digests(Model):
    """`outputs` holds only for these `inputs`, on this back end and architecture, and on `device` if one is named."""

    backend: Annotated[str, BACKEND, "The back end on which they hold."]
    arch: Annotated[str, TEXT, "The architecture on which they hold."]
    device: Annotated[str | None, TEXT, "The device on which they hold, if that matters."] = None
    inputs: Annotated[str, _DIGEST, "The digest of the inputs, as in results.json."]
    outputs: Annotated[Mapping[str, str], _DIGESTS, "The digest of each output."]


def _read_seed(node: Node) -> int:
    if (seed := node.integer()) >= 2**64:
        raise node.error("a seed must be below 2**64")
    return seed


def _requires_cuda(node: Node) -> bool:
    for word in node.words():
        if word.text() != "cuda":
            raise word.error(f"an example can require only `cuda`, not {word.text()!r}. Modules go in the case's list")
    return bool(node.words())


def _by_input(enum: type[StrEnum]) -> Syntax:
    """One member for every input, or a mapping by input."""

    def read(node: Node) -> dict[str, StrEnum]:
        entries = node.entries() if node.is_mapping else dict.fromkeys(node.context.sections.get("inputs", ()), node)
        chosen = {}
        for name, entry in entries.items():
            chosen[name], *others = entry.members(enum)
            if others:
                raise entry.error("an example has one for each input. Write an example for each")
        return chosen

    return Syntax(read, {})


def _read_strides(node: Node) -> dict[str, tuple[int, ...]]:
    return {name: tuple(each.integer() for each in entry.items()) for name, entry in node.entries().items()}


# A param or an input may have the name of any key of an example, so their schemas must allow other values too.
_GROUP = Syntax(Node.entries, {})
_EXPECTED = Syntax(Digests.read, any_of(Digests, one_or_list(EXPRESSION.schema)))


class GivenExample(Model):
    """An entry of `examples`. `data` holds a nested list, a scalar or a file's path for each input that has one."""

    params: Annotated[Mapping[str, Value], _GROUP, "The params, where one of their names is also a key here."] = {}
    seed: Annotated[int | None, Syntax(_read_seed, {}), "Fixes the values that are drawn."] = None
    values: Annotated[Mapping[str, Regime], _by_input(Regime), "A regime for all inputs, or by name."] = {}
    layout: Annotated[Mapping[str, Layout], _by_input(Layout), "A layout for all inputs, or by name."] = {}
    strides: Annotated[
        Mapping[str, tuple[int, ...]], Syntax(_read_strides, {}), "The exact strides of an input's `layout`, by name."
    ] = {}
    data: Annotated[Mapping[str, object], _GROUP, "The inputs' data, where one of their names is also a key here."] = {}
    requires_cuda: Annotated[bool, Syntax(_requires_cuda, {}), "`cuda` leaves it out where there is no GPU."] = (
        pydantic.Field(default=False, validation_alias="requires")
    )
    arch: Annotated[str | None, Syntax(read_arch, {}), "The GPU that the CPU back end plays for it."] = None
    digests: Annotated[Digests | None, _EXPECTED, "The bits that this example must give."] = None
    where: Location


SETTINGS = tuple(GivenExample.file_keys())


def _read_example(node: Node) -> GivenExample:
    """Params and data stand beside the settings, or under `params:` and `data:` where names would clash."""
    params, inputs = (node.context.sections.get(section, ()) for section in ("params", "inputs"))
    entries = node.entries()
    grouped = "params" in entries and _is_by_name(entries["params"])
    settings = {
        key: entry
        for key, entry in entries.items()
        if key in SETTINGS and (grouped or _is_by_name(entry) or (key not in params and key not in inputs))
    }
    named = {key: entry for key, entry in entries.items() if key not in settings}
    for group in (settings[key] for key in ("params", "data") if key in settings):
        for name, entry in group.entries().items():
            if named.setdefault(name, entry) is not entry:
                raise entry.error(f"{name!r} is given twice")
    for name, entry in named.items():
        if name in node.context.sections.get("let", ()):
            raise entry.error(f"{name!r} follows from the params. Give those instead")
        if name not in params and name not in inputs and not name.startswith("grad_"):
            raise entry.error(f"no param or input is named {name!r}.{suggestion(name, [*params, *inputs, *SETTINGS])}")
    example = GivenExample.read(
        node.only(settings.keys() - {"params", "data"}),
        params={name: read_value(entry) for name, entry in named.items() if name in params},
        data={name: _read_data(entry) for name, entry in named.items() if name not in params},
    )
    return example.model_copy(update={"layout": dict.fromkeys(example.strides, Layout.STRIDED) | dict(example.layout)})


EXAMPLE = Syntax(_read_example, GivenExample)


def _is_by_name(node: Node) -> bool:
    if not node.is_mapping:
        return False
    entries = node.entries()
    return list(entries) != ["file"] or not str(entries["file"].written.value).lower().endswith(_DATA_SUFFIXES)


def _read_data(node: Node) -> object:
    if not node.is_mapping:
        return _read_elements(node)[0]
    if "file" not in node.record(["file"]):
        raise node.expected("a nested list or {file: x.npy}")
    name = node.entries()["file"]
    if not name.text().lower().endswith(_DATA_SUFFIXES):
        raise name.expected(f"a file that ends in {', '.join(_DATA_SUFFIXES)}")
    return name.file()


def _read_elements(node: Node) -> tuple[object, tuple[int, ...]]:
    """A nested list of numbers, and its shape."""
    if not node.is_list:
        value = read_value(node)
        if not isinstance(value, int | float):
            raise node.expected("a number, a nested list or {file: x.npy}")
        return value, ()
    rows = [_read_elements(item) for item in node.items()]
    shapes = {shape for _, shape in rows}
    if len(shapes) > 1:
        raise node.error("the rows of this list differ in length")
    return [row for row, _ in rows], (len(rows), *next(iter(shapes), ()))
