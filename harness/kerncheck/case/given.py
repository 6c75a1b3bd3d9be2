"""`examples`: the examples that a case spells out, and the bits that they must give."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated, TypeVar

from kerncheck.case.expressions import Value
from kerncheck.case.nodes import Node
from kerncheck.case.params import read_value
from kerncheck.case.schema import Model, Text, reads
from kerncheck.case.tensors import Layout, Regime, read_members
from kerncheck.errors import Location, suggestion

SETTINGS = ("params", "seed", "values", "layout", "data", "requires", "digests")
DATA_SUFFIXES = (".npy", ".safetensors", ".pt")

E = TypeVar("E", bound=StrEnum)


def _read_digest(node: Node) -> str:
    if not re.fullmatch(r"[0-9a-f]{16}", digest := node.text().lower()):
        raise node.expected("16 hexadecimal digits, as in results.json")
    return digest


def _read_outputs(node: Node) -> dict[str, str]:
    if not node.entries():
        raise node.error("give the digest of at least one output")
    return {name: _read_digest(entry) for name, entry in node.entries().items()}


class Digests(Model):
    """`outputs` holds only for these `inputs`, on this back end and architecture, and on `device` if one is named."""

    backend: Annotated[str, reads(lambda node: node.word(("cpu", "cuda")))]
    arch: Text
    device: Annotated[str | None, reads(Node.text)] = None
    inputs: Annotated[str, reads(_read_digest)]
    outputs: Annotated[Mapping[str, str], reads(_read_outputs)]


class GivenExample(Model):
    """An entry of `examples`. `data` holds a nested list, a scalar or a file's path for each input that has one."""

    params: Mapping[str, Value]
    seed: int | None = None
    values: Mapping[str, Regime]
    layout: Mapping[str, Layout]
    data: Mapping[str, object]
    requires_cuda: bool = False
    digests: Digests | None = None
    where: Location


def read_example(node: Node) -> GivenExample:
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
    return GivenExample(
        params={name: read_value(entry) for name, entry in named.items() if name in params},
        seed=_read_seed(settings.get("seed")),
        values=_by_input(settings.get("values"), Regime),
        layout=_by_input(settings.get("layout"), Layout),
        data={name: _read_data(entry) for name, entry in named.items() if name not in params},
        requires_cuda=_requires_cuda(settings.get("requires")),
        digests=None if (digests := settings.get("digests")) is None or digests.is_null else Digests.read(digests),
        where=node.where,
    )


def _is_by_name(node: Node) -> bool:
    if not node.is_mapping:
        return False
    entries = node.entries()
    return list(entries) != ["file"] or not str(entries["file"].written.value).lower().endswith(DATA_SUFFIXES)


def _read_seed(node: Node | None) -> int | None:
    if node is None or node.is_null:
        return None
    if (seed := node.integer()) >= 2**64:
        raise node.error("a seed must be below 2**64")
    return seed


def _requires_cuda(node: Node | None) -> bool:
    words = [] if node is None or node.is_null else node.words()
    for word in words:
        if word.text() != "cuda":
            raise word.error(f"an example can require only `cuda`, not {word.text()!r}. Modules go in the case's list")
    return bool(words)


def _by_input(node: Node | None, enum: type[E]) -> dict[str, E]:
    if node is None or node.is_null:
        return {}
    entries = node.entries() if node.is_mapping else dict.fromkeys(node.context.sections.get("inputs", ()), node)
    chosen = {}
    for name, entry in entries.items():
        chosen[name], *others = read_members(entry, enum)
        if others:
            raise entry.error("an example has one for each input. Write an example for each")
    return chosen


def _read_data(node: Node) -> object:
    if not node.is_mapping:
        return _read_elements(node)[0]
    if "file" not in node.record(["file"]):
        raise node.expected("a nested list or {file: x.npy}")
    name = node.entries()["file"]
    if not name.text().lower().endswith(DATA_SUFFIXES):
        raise name.expected(f"a file that ends in {', '.join(DATA_SUFFIXES)}")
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
