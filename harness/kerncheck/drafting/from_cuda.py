"""Drafts a case for each kernel of a CUDA file, and checks that it compiles."""

from collections.abc import Mapping
from itertools import chain, count
from pathlib import Path
from typing import cast

from kerncheck.case.expressions import Expr, fill
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Case, Choices, CudaTarget, Struct
from kerncheck.case.project import defaults_in, relative_path
from kerncheck.compile.arguments import Argument, Pointer, StructValue, Typed, pack
from kerncheck.compile.build import build
from kerncheck.compile.includes import Unit
from kerncheck.compile.kernel import Compiler, Kernel, Source
from kerncheck.compile.options import parse_options
from kerncheck.drafting.declarations import CudaFunction, scan
from kerncheck.drafting.draft import Draft
from kerncheck.drafting.instance import Instance, instance_of, overloads
from kerncheck.drafting.kernel_case import KernelCase
from kerncheck.dtypes import DType
from kerncheck.errors import CompileError, KerncheckError, SetupError, display_path, suggestion

_ARCH = "sm_90"  # the CPU back end's, so that a first run there finds these builds in the cache
_MOST_KERNELS = 32
MOST_BYTES = 8 << 20

_HEADERS = {"cuda_fp16.h": "float16", "cuda_bf16.h": "bfloat16"}


def draft_kernels(file: Path, wanted: str | None, folder: Path) -> list[Draft]:
    """Drafts the cases of the `wanted` kernel, or of all, to be saved in `folder`."""
    source = _source(file, folder)
    unit = Unit(file, parse_options(source))
    if sum(map(len, unit.texts.values())) > MOST_BYTES:
        raise SetupError(f"{display_path(file)} and its headers are over the limit of {MOST_BYTES >> 20} MiB")
    found = scan(unit.texts)
    narrow = [dtype for header, dtype in _HEADERS.items() if header in unit.external]
    drafts: list[Draft] = []
    chosen = _chosen([each for each in found.functions if each.is_kernel], wanted, unit.main)
    for kernel in (overload for each in chosen for overload in overloads(found.functions, each.name)):
        instance = instance_of(kernel, found, narrow)
        _keep_what_compiles(instance, source)
        draft = KernelCase(instance).draft(relative_path(unit.main, folder))
        full = kernel.name.replace("::", "-")
        names = chain((draft.name, full), (f"{full}-{number}" for number in count(2)))
        draft.name = next(name for name in names if all(name != other.name for other in drafts))
        drafts.append(draft)
    return drafts


def _source(file: Path, folder: Path) -> Source:
    """The source as a case in `folder` would build it."""
    defaults = defaults_in(folder)
    options = cast(tuple[str, ...], defaults["options"])
    return Source(file.resolve(), options, cast(Compiler, defaults.get("compiler", "auto")), "cuda", folder.resolve())


def _chosen(kernels: list[CudaFunction], wanted: str | None, main: Path) -> list[CudaFunction]:
    """The kernel that is named. With no name, the file's own kernels, or else those of its headers."""
    by_name = {kernel.name: kernel for kernel in kernels}
    shown = display_path(main)
    if not kernels:
        cause = "A kernel whose name a macro pastes together, or that lies in a header not found, is not seen"
        raise SetupError(f"{shown} defines no __global__ function. {cause}")
    if wanted is None:
        own = [kernel for kernel in by_name.values() if kernel.file == main] or list(by_name.values())
        if len(own) > _MOST_KERNELS:
            raise SetupError(
                f"{shown} has {len(own)} kernels, over the limit of {_MOST_KERNELS}. Name one with --kernel"
            )
        return own
    if "<" in wanted:
        raise SetupError(
            f"--kernel takes a name alone, such as {wanted.partition('<')[0]}. Set its arguments in the draft"
        )
    name = wanted.strip().removeprefix("::")
    matches = [name] if name in by_name else [each for each in by_name if each.endswith(f"::{name}")]
    if len(matches) > 1:
        raise SetupError(f"{shown} has several kernels named {name!r}. Give one of {', '.join(matches)}")
    if not matches:
        near = suggestion(name, {*by_name, *(kernel.short_name for kernel in kernels)})
        raise SetupError(
            f"{shown} has no kernel {name!r}.{near or ' It has ' + ', '.join(list(by_name)[:_MOST_KERNELS])}"
        )
    return [by_name[matches[0]]]


def _keep_what_compiles(instance: Instance, source: Source) -> None:
    """Drops the guessed template arguments that the compiler refuses. If it refuses the first, all stay."""
    first = {choice.name: choice.values[0] for choice in instance.choices}
    try:
        _build(instance, source, first)
    except KerncheckError:
        return
    for choice in (choice for choice in instance.choices if choice.guess):
        for value in choice.values[1:]:
            try:
                _build(instance, source, first | {choice.name: value})
            except CompileError:
                choice.values.remove(value)
                choice.guess += f"; {value} does not compile"


def _build(instance: Instance, source: Source, values: Mapping[str, str]) -> Kernel:
    return build(source, fill(instance.name, {name: DType.parse(each) or each for name, each in values.items()}), _ARCH)


def problems_of(file: Path) -> list[str | None]:
    """For each case of a saved draft, why it cannot run, or None."""
    return [case.error.cause if isinstance(case, BadCase) else _misfit(case) for case in load_file(file)]


def _misfit(case: Case) -> str | None:
    if not isinstance(target := case.target, CudaTarget):
        return None
    (launch,) = target.launches
    scope = {name: param.values[0] for name, param in case.params.items() if isinstance(param, Choices)}
    source = Source(target.path, target.options, target.compiler, target.form, target.folder)
    try:
        kernel = build(source, fill(launch.kernel, scope), _ARCH)
        pack(kernel, [_stand_in(argument, case) for argument in launch.args])
    except KerncheckError as error:
        return error.cause
    return None


def _stand_in(argument: object, case: Case) -> Argument:
    if isinstance(argument, Struct):
        fields = (Typed(each.dtype, 0) if each.dtype else _stand_in(each.value, case) for each in argument.fields)
        return StructValue(tuple(field for field in fields if isinstance(field, Pointer | Typed | StructValue)))
    return 0 if isinstance(argument, Expr) and argument.text in (*case.params, *case.let) else Pointer(0)
