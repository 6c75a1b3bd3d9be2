"""Writes a reproducer, which is a case file with only the failing examples, and rewrites its paths when it moves."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol

import yaml

from kerncheck.case.documents import TAG, Written, read_text
from kerncheck.case.expressions import Value
from kerncheck.case.given import SETTINGS, Digests
from kerncheck.case.model import Case, CudaTarget, Function, Layout, Regime, Target
from kerncheck.case.nodes import Context, Node
from kerncheck.case.params import read_value
from kerncheck.case.project import map_option_paths, rebase_options, relative_path
from kerncheck.case.targets import CUDA_FORMS
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, Location

_UNTAGGED = "untagged"
_LEFT_OUT = ("name", "faults", "known", "examples", "draw", "archs", "project_defaults")

_TARGETS = ("target", "same_bits_as", "reference", "validate")
_LONGEST_PATH = 4096
_ROOT = "/_" * (_LONGEST_PATH // 3)  # so deep that no run of `..` leaves it


class ListedExample(Protocol):
    """What an entry of `examples` fixes."""

    @property
    def params(self) -> Mapping[str, Value]: ...
    @property
    def seed(self) -> int: ...
    @property
    def values(self) -> Mapping[str, Regime]: ...
    @property
    def layout(self) -> Mapping[str, Layout]: ...
    @property
    def data(self) -> Mapping[str, object]: ...
    @property
    def arch(self) -> str | None: ...


def reproducer_text(
    case: Case, examples: Sequence[ListedExample], *, folder: Path, comment: str, digests: Digests | None = None
) -> str:
    """The case's own document, for a file in `folder`, with these examples alone. `digests` are the last one's.

    It spells out what the project's defaults gave the case and then opts out of them, so it means the same anywhere.
    """
    assert isinstance(case.document.value, dict)
    entries = {"name": _written(case.name)}
    entries |= {key: entry for key, entry in case.document.value.items() if key not in _LEFT_OUT}
    for key, target in zip(_TARGETS, (case.target, case.same_bits_as, case.reference, case.validator), strict=True):
        if target is not None:
            entries[key] = _relocated(entries[key], target, folder)
    listed = [_entry(case, example, folder) for example in examples]
    if digests is not None:
        listed[-1]["digests"] = digests.model_dump(exclude_none=True)
    entries |= {
        **({"archs": _written(case.archs)} if case.names_archs else {}),
        "project_defaults": _written(False),
        "draw": _written(False),
        "examples": Written(tuple(replace(_written(each), style="block") for each in listed), style="block"),
    }
    header = "".join(f"# {''.join(filter(str.isprintable, line))}".rstrip() + "\n" for line in comment.splitlines())
    # Values are escaped to ASCII, so they read back the same whichever encoding the file is taken to have.
    text = yaml.serialize(_node(Written(entries, style="block")), Dumper=_Dumper, width=2**20)
    return header + str(text)


def _entry(case: Case, example: ListedExample, folder: Path) -> dict[str, object]:
    params = {name: example.params[name] for name in case.params if name in example.params}
    data = {
        name: {"file": relative_path(item, folder)} if isinstance(item, Path) else item
        for name, item in {**case.kept_data, **example.data}.items()
    }
    strides = case.strides_in(example.params, example.layout)
    by_input = (("values", example.values), ("layout", example.layout), ("strides", strides))
    settings = {"seed": example.seed, **{key: dict(names) for key, names in by_input if names}}
    settings |= {"arch": example.arch} if example.arch else {}
    if any(name in SETTINGS for name in (*case.params, *case.inputs)):
        return {"params": params, **settings, "data": data}
    return {**params, **settings, **data}


def _relocated(written: Written, target: Target, folder: Path) -> Written:
    assert isinstance(written.value, dict)
    changes: dict[str, object] = {}
    if isinstance(target, CudaTarget):
        files = [relative_path(file, folder) for file in target.files]
        changes[target.form] = files if files[1:] else files[0]
        changes["compiler"] = "nvcc" if target.call else target.compiler
        changes["options"] = rebase_options(target.options, target.folder, folder)
        if target.file_options:
            changes["file_options"] = [rebase_options(own, target.folder, folder) for own in target.file_options]
    elif isinstance(target, Function) and isinstance(target.module, Path):
        changes["python"] = f"{relative_path(target.module, folder)}:{target.name}"
    return replace(written, value=written.value | {key: _written(value) for key, value in changes.items()})


def _written(value: object) -> Written:
    """How to write a value so that it reads back as itself."""
    match value:
        case Mapping():
            return Written({key: _written(entry) for key, entry in value.items()}, style="flow")
        case list() | tuple():
            return Written(tuple(map(_written, value)), style="flow")
        case None:
            return Written("null")
        case bool():
            return Written("true" if value else "false")
        case float() if not math.isfinite(value):
            return Written(repr(float(value)).replace("inf", ".inf").replace("nan", ".nan"))
        case float():
            return Written(repr(float(value)))
        case int() | DType() | Regime() | Layout():
            return Written(str(value))
    return _text(str(value))


def _text(text: str) -> Written:
    quoted = Written(text, style="quoted")
    try:
        reading = read_value(Node(quoted, Location(Path(), 1), Context()))
    except CaseError:
        reading = None
    return quoted if type(reading) is str else Written(text, style="text")


class _Dumper(yaml.SafeDumper):
    def resolve(self, kind: object, value: object, implicit: object) -> str:
        return _UNTAGGED  # so that only a node with a tag of its own is written with one


def _node(written: Written) -> yaml.Node:
    value, flow = written.value, written.style == "flow"
    if isinstance(value, dict):
        pairs = [(yaml.ScalarNode(_UNTAGGED, key), _node(entry)) for key, entry in value.items()]
        return yaml.MappingNode(_UNTAGGED, pairs, flow_style=flow)
    if isinstance(value, tuple):
        return yaml.SequenceNode(_UNTAGGED, list(map(_node, value)), flow_style=flow)
    if written.style == "plain":
        return yaml.ScalarNode(_UNTAGGED, value or "null")
    return yaml.ScalarNode(TAG + "str" if written.style == "text" else _UNTAGGED, value, style='"')


def relocated_text(reproducer: Path, folder: Path, case_file: str) -> str:
    """The reproducer's text for a file in `folder`. `case_file` is the case that it came from, as its run named it."""
    text = read_text(reproducer)
    try:
        document = yaml.compose(text, Loader=yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise CaseError("it is cut short or is not YAML", Location(reproducer, mark.line + 1 if mark else 1)) from None
    targets = [target for key in _TARGETS for target in _under(document, key)]
    if not targets:
        raise CaseError("it has no target", Location(reproducer, 1))
    files = [(node, node.value, "") for target in targets for key in CUDA_FORMS for node in _scalars(target, key)]
    for node in (node for target in targets for node in _scalars(target, "python")):
        module, _, function = node.value.rpartition(":")
        if module.endswith(".py") or "/" in module:
            files.append((node, module, f":{function}"))
    for example in (each for examples in _under(document, "examples") for each in _children(examples)[:1]):
        for group in (example, *_under(example, "data")):
            files += [(node, node.value, "") for data in _children(group) for node in _scalars(data, "file")]
    try:
        find = _path_resolver(files[0][1] if files else "", reproducer.parent.resolve(), case_file)

        def move(path: str) -> str:
            return path if Path(path).is_absolute() else relative_path(find(path), folder)

        changes = {node: move(path) + rest for node, path, rest in files}
        lists = [each for target in targets for own in _under(target, "file_options") for each in _children(own)]
        for options in (*lists, *(options for target in targets for options in _under(target, "options"))):
            nodes = [node for node in _children(options) if isinstance(node, yaml.ScalarNode)]
            changes |= zip(nodes, map_option_paths((node.value for node in nodes), move), strict=True)
    except (ValueError, OSError) as error:
        raise CaseError(f"a path in it is not valid: {error}", Location(reproducer, 1)) from None
    pieces, done = [], 0
    for node in sorted(changes, key=lambda node: node.start_mark.index):
        if changes[node] != node.value:
            pieces += [text[done : node.start_mark.index], json.dumps(changes[node], ensure_ascii=False)]
            done = node.end_mark.index
    return "".join([*pieces, text[done:]])


def _path_resolver(anchor: str, folder: Path, case_file: str) -> Callable[[str], Path]:
    """Where the paths of a reproducer in `folder` lead, going by `anchor`, which is one of them.

    The folder may have moved since it was written, as a CI artifact does. Then the anchor leads nowhere, and its end is
    looked for in the checkout: from the working directory, and from the case's own folder.
    """
    if len(anchor) > _LONGEST_PATH:
        raise ValueError("it is too long")
    start, way = folder, "."
    if anchor and not (folder / anchor).is_file():
        parts, here = Path(anchor).parts, Path.cwd()
        beside_case = Path(os.path.normpath(here / case_file)).parent
        roots = [here, *(root for root in (beside_case, *beside_case.parents) if here in root.parents)]
        ends = [cut for cut in range(1, len(parts)) if ".." not in parts[cut:]]
        found = ((root, cut) for cut in ends for root in roots if root.joinpath(*parts[cut:]).is_file())
        start, cut = next(found, (folder, 0))
        way = "/".join(parts[:cut])
    return lambda path: Path(os.path.normpath(start / os.path.relpath(f"{_ROOT}/{path}", f"{_ROOT}/{way}")))


def _under(node: yaml.Node | None, key: str) -> list[yaml.Node]:
    """The value of a mapping's key, as a list of one or none."""
    pairs = node.value if isinstance(node, yaml.MappingNode) else ()
    return [value for name, value in pairs if name.value == key][:1]


def _scalars(node: yaml.Node, key: str) -> Iterator[yaml.ScalarNode]:
    """The key's value, or those in its list."""
    values = (each for value in _under(node, key) for each in (value, *_children(value)))
    return (value for value in values if isinstance(value, yaml.ScalarNode))


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return list(dict.fromkeys(value for _, value in node.value))
    return list(node.value) if isinstance(node, yaml.SequenceNode) else []
