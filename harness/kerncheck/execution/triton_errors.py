"""Reads an exception for a Triton kernel that did not compile, or that is out of resources.

A launcher may catch either and try something else, so only one that leaves the target counts.
"""

import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from kerncheck.errors import CompileError, display_path
from kerncheck.execution.tracebacks import Raised
from kerncheck.kinds import Kind
from kerncheck.launch import Observation

_COMPILER = "triton.compiler.compiler"


def out_of_resources(error: BaseException, arch: str) -> Observation | None:
    errors = sys.modules.get("triton.runtime.errors")
    for cause in _causes(error):
        if errors is not None and isinstance(cause, errors.OutOfResources):
            need = f"{cause.name}: {cause.required:,} > {cause.limit:,} on {arch}"
            cure = "use a smaller block, or fewer stages or warps"
            places = Raised.of(cause).text.splitlines()[1:-1]  # the last is Triton's own `raise`
            return Observation(Kind.LAUNCH, "\n".join([f"a Triton kernel is out of {need}; {cure}", *places]))
    return None


def compile_error(error: BaseException, arch: str) -> CompileError | None:
    for cause in _causes(error):
        for frame, _ in traceback.walk_tb(cause.__traceback__):
            if (frame.f_globals.get("__name__"), frame.f_code.co_name) == (_COMPILER, "compile"):
                kernel = getattr(frame.f_locals["src"], "fn", None)
                subject = "a Triton kernel" if kernel is None else f"{_place(kernel, cause)}: {kernel.__name__}"
                return CompileError(f"{subject} does not compile for {arch}.\n{_reason(cause)}")
    return None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _place(kernel: Any, error: BaseException) -> str:
    """Triton counts lines from the `def`."""
    decorators = len(kernel.raw_src) - len(kernel.src.splitlines())
    line = kernel.starting_line_number + decorators + getattr(getattr(error, "node", None), "lineno", 1) - 1
    return f"{display_path(Path(kernel.fn.__code__.co_filename))}:{line}"


def _reason(error: BaseException) -> str:
    """The innermost excerpt of source, and what was wrong there."""
    causes = list(_causes(error))
    excerpt = next((str(each) for each in reversed(causes) if hasattr(each, "node")), "")
    root = "" if hasattr(causes[-1], "node") else f"{type(causes[-1]).__name__}: {causes[-1]}"
    return "\n".join(part for part in (excerpt, root if str(causes[-1]) not in excerpt else "") if part)
