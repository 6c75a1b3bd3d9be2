"""Reads a draft as `run` will, to say at once why it would not start."""

from pathlib import Path

from kerncheck.case.expressions import Expr
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Case, Choices, CudaTarget, Struct
from kerncheck.case.templates import fill
from kerncheck.compile.arguments import Argument, Pointer, StructValue, Typed, pack
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Source
from kerncheck.drafting.from_cuda import ARCH
from kerncheck.errors import KerncheckError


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
        kernel = build(source, fill(launch.kernel, scope), ARCH)
        pack(kernel, [_stand_in(argument, case) for argument in launch.args])
    except KerncheckError as error:
        return error.cause
    return None


def _stand_in(argument: Expr | Struct, case: Case) -> Argument:
    if isinstance(argument, Struct):
        fields = (Typed(each.dtype, 0) if each.dtype else _stand_in(each.value, case) for each in argument.fields)
        return StructValue(tuple(field for field in fields if not isinstance(field, int | float | bytes)))
    return 0 if argument.text in case.params or argument.text in case.let else Pointer(0)
