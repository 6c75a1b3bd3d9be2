"""`target`, `same_bits_as` and `reference`."""

import re
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal, cast

from kerncheck.case.arguments import ARGUMENTS, SIZE, Argument, Cxx, Size, parts
from kerncheck.case.code import CODE, FUNCTION, OPERATOR, Code, Framework, Function
from kerncheck.case.expressions import Expr
from kerncheck.case.nodes import Node
from kerncheck.case.project import COMPILER, OPTIONS, build_options
from kerncheck.case.syntax import EXPRESSION, FILE, FLAG, NAME, Model, Syntax, listed
from kerncheck.case.tensors import SIZES
from kerncheck.compile.kernel import Compiler
from kerncheck.errors import CaseError, Location

CUDA_FORMS = ("cuda", "ptx", "cubin")
PYTHON_FORMS = ("python", "expr", "opinfo")
STREAM = "stream"
OWN_OPTIONS = "give the target `file_options: []` and the `options` that it needs"


def _read_dimensions(node: Node) -> tuple[Size, ...]:
    is_supplied = any(item.is_mapping for item in node.items())
    sizes: tuple[Size, ...] = (listed(SIZE) if is_supplied else SIZES).read(node)
    if not 1 <= len(sizes) <= 3:
        raise node.error(f"expected one to three sizes, found {len(sizes)}")
    return sizes


def _read_kernel(node: Node) -> str:
    name = node.text()
    if computed := re.search(r"\{(?!\s*[^\W\d]\w*\s*\})[^{}]*\}", name):
        raise node.error(f"{computed[0]} must be a param's name. Compute the value under `let`")
    return name


_FRAMEWORK = Syntax(lambda node: node.member(Framework), {"enum": list(Framework)})
_KERNEL = Syntax(_read_kernel, NAME.schema)
_FILE_OPTIONS = Syntax(lambda node: tuple(map(OPTIONS.read, node.items())), {"type": "array", "items": OPTIONS.schema})
_DIMENSIONS = Syntax(_read_dimensions, listed(SIZE).schema)


class LaunchSpec(Model):
    """One launch. Among its `args`, a tensor is an Expr that names it, and null is one that gives None."""

    kernel: Annotated[str, _KERNEL, "Its C++ name. `{name}` is replaced by that param, as C++ spells it."]
    grid: Annotated[tuple[Size, ...], _DIMENSIONS, "One to three sizes."]
    block: Annotated[tuple[Size, ...], _DIMENSIONS, "One to three sizes."]
    cluster: Annotated[tuple[Size, ...], _DIMENSIONS, "Blocks in a cluster. Default: the kernel's own, or none."] = ()
    shared: Annotated[Size, replace(SIZE, default="0"), "Bytes of dynamic shared memory. Default: 0."]
    cooperative: Annotated[bool, FLAG, "`true` makes a cooperative launch."] = False
    args: Annotated[tuple[Argument, ...], ARGUMENTS, "One for each of the kernel's parameters."] = ()
    when: Annotated[Expr | None, EXPRESSION, "The launch is left out where this is false."] = None
    where: Location

    @property
    def sizes(self) -> tuple[Size, ...]:
        return (*self.grid, *self.block, *self.cluster, self.shared)


class CallSpec(Model):
    """A call of a host function. Among its `args`, `stream` is the caller's stream."""

    function: str
    args: tuple[Argument, ...]
    others: tuple[Path, ...]  # the files that are linked with the target's first
    where: Location

    @property
    def texts(self) -> list[str]:
        """Its C++, with `{name}` still in it."""
        return [self.function, *(part.text for each in self.args for part in parts(each) if isinstance(part, Cxx))]

    @property
    def names(self) -> set[str]:
        """The params and tensors among its `args`, and `stream` if that is."""
        return {name for each in self.args for part in parts(each) if isinstance(part, Expr) for name in part.names}


class CudaTarget(Model):
    """It has either `launches` or a `call`."""

    path: Path
    form: Literal["cuda", "ptx", "cubin"]
    compiler: Compiler
    options: tuple[str, ...]  # with {name} still in them
    file_options: tuple[tuple[str, ...], ...] = ()  # those of each of its `files`, which come first, or none at all
    folder: Path  # where relative paths in `options` start
    launches: tuple[LaunchSpec, ...]
    call: CallSpec | None = None
    where: Location

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *(self.call.others if self.call else ()))


Target = CudaTarget | Function | Code


class PythonKeys(Model):
    """A reference, or a target in Python, as it is written."""

    python: Annotated[
        Function | None, FUNCTION, "A function: `file.py:name` or `module:name`. It gets the names that it takes."
    ] = None
    expr: Annotated[Code | None, CODE, "An expression over torch, F, math, the inputs and the params."] = None
    opinfo: Annotated[Function | None, OPERATOR, "An operator of torch's OpInfo database, on its own samples."] = None


class TargetKeys(PythonKeys):
    """Any target as it is written, but for the keys of a single launch, which may stand beside these."""

    framework: Annotated[
        Framework | None, _FRAMEWORK, "With `python` or `expr`: whose arrays it takes and returns."
    ] = None
    cuda: Annotated[
        tuple[Path, ...],
        listed(FILE, may_be_empty=False),
        "A CUDA source file, or with `call` a list of .cu and .cpp files. Paths start at this file's folder.",
    ] = ()
    ptx: Annotated[Path | None, FILE, "A PTX file."] = None
    cubin: Annotated[Path | None, FILE, "A cubin file, which runs only on a GPU."] = None
    compiler: Annotated[Compiler | None, COMPILER, "`auto` tries NVRTC, then nvcc."] = None
    options: Annotated[tuple[str, ...], OPTIONS, "Compiler options, as for nvcc."] = ()
    file_options: Annotated[
        tuple[tuple[str, ...], ...] | None,
        _FILE_OPTIONS,
        "A list of options for each file of `cuda`, in place of those from the project's `compile_commands`.",
    ] = None
    call: Annotated[str | None, _KERNEL, "A host function that launches kernels, in place of `kernel`."] = None
    launches: Annotated[
        tuple[LaunchSpec, ...],
        listed(LaunchSpec.syntax(), may_be_empty=False),
        "Launches, in order. The keys of a single one may stand here instead.",
    ] = ()


def _form(node: Node, forms: tuple[str, ...], keys: Collection[str]) -> str:
    """The one of `forms` that the mapping has. It may have no other key than `keys`."""
    present = [key for key in node.record(keys) if key in forms] if node.is_mapping else []
    if len(present) != 1:
        raise node.error(f"give exactly one of {', '.join(f'`{form}:`' for form in forms)}")
    for item in node.entries()[present[0]].items() if present == ["cuda"] else [node.entries()[present[0]]]:
        item.text()  # refuses an empty value
    return present[0]


def _read_python(node: Node) -> Function | Code:
    if node.is_mapping and "framework" in node.entries():
        raise node.entries()["framework"].error("the reference stays in torch, so only a target has a `framework`")
    form = _form(node, PYTHON_FORMS, PYTHON_FORMS)
    return cast(Function | Code, getattr(PythonKeys.read(node), form))


def _read_call(node: Node, written: TargetKeys) -> CallSpec | None:
    entries = {key: entry for key, entry in node.entries().items() if not entry.is_null}
    if written.call is None:
        if len(written.cuda) > 1:
            raise entries["cuda"].error("several files need `call`. A `kernel` comes from one file and its headers")
        return None
    if not written.cuda:
        raise entries["call"].error("`call` needs the host code, so give its source with `cuda`")
    if len(set(written.cuda)) < len(written.cuda):
        raise entries["cuda"].error("a file is listed twice")
    if written.compiler == "nvrtc":
        raise entries["compiler"].error("NVRTC cannot compile host code, so `call` always uses nvcc")
    for key, entry in entries.items():
        if key == "launches" or (key in LaunchSpec.file_keys() and key != "args"):
            raise entry.error(f"with `call`, the host function makes the launches, so leave out `{key}`")
    args = ARGUMENTS.read(entries["args"]) if "args" in entries else ()
    return CallSpec(function=written.call, args=args, others=written.cuda[1:], where=entries["call"].where)


def _file_options(node: Node, written: TargetKeys, has_database: bool) -> tuple[tuple[str, ...], ...]:
    if written.file_options and len(written.file_options) != len(written.cuda):
        counts = f"{len(written.cuda)}, not {len(written.file_options)}"
        raise node.entries()["file_options"].error(f"give one list for each file of `cuda`: {counts}")
    if written.file_options is not None or not has_database:
        return written.file_options or ()
    try:
        return tuple(build_options(file, node.where.file.parent, OWN_OPTIONS) for file in written.cuda)
    except CaseError as error:
        raise CaseError(error.cause, error.where or node.entries()["cuda"].where) from None


def _read_target(node: Node) -> Target:
    form = _form(node, (*CUDA_FORMS, *PYTHON_FORMS), TargetKeys.file_keys() | LaunchSpec.file_keys())
    framework = TargetKeys.read(node.only(["framework"])).framework
    if framework and form not in ("python", "expr"):
        raise node.entries()["framework"].error("it goes with `python:` or `expr:`")
    if form in PYTHON_FORMS:
        return replace(_read_python(node.only(node.entries().keys() - {"framework"})), framework=framework)
    written, inline = TargetKeys.read(node.only(TargetKeys.file_keys())), node.only(LaunchSpec.file_keys())
    call = _read_call(node, written)
    for entry in inline.entries().values():
        if written.launches and not entry.is_null:
            raise entry.error("with `launches`, this key goes inside each launch")
    defaults = node.context.defaults if form == "cuda" else {}  # PTX and cubins are built already
    return CudaTarget.model_validate(
        {
            "path": written.cuda[0] if form == "cuda" else getattr(written, form),
            "form": form,
            "compiler": written.compiler or defaults.get("compiler", "auto"),
            "options": cast(tuple[str, ...], defaults.get("options", ())) + written.options,
            "file_options": _file_options(node, written, "compile_commands" in defaults),
            "folder": node.where.file.parent,
            "launches": () if call else written.launches or [LaunchSpec.read(inline)],
            "call": call,
            "where": node.where,
        }
    )


TARGET = Syntax(_read_target, TargetKeys)
REFERENCE = Syntax(_read_python, PythonKeys)
