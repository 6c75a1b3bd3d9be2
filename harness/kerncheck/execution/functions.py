"""Turns a case's `python:` or `expr:` into something to call."""

import math
import re
from collections.abc import Callable, Mapping
from functools import reduce
from pathlib import Path
from types import CodeType, FunctionType
from typing import Any

import torch

from kerncheck.case.model import Case, Code, Function
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, KerncheckError, display_path, suggestion
from kerncheck.execution.needs import refuse_if_it_needs_a_gpu
from kerncheck.execution.parameters import Passing, UnmatchedError, passing_for
from kerncheck.execution.sources import import_source
from kerncheck.execution.tracebacks import describe_exception

Call = Callable[[Mapping[str, object]], object]

__all__ = ["Call", "bind", "describe_exception", "function_of", "names_taken"]

_MODULES = {"torch": torch, "F": torch.nn.functional, "math": math}
_NO_OP = re.compile(r"'_OpNamespace' '(\w+)' object has no attribute '(\w+)'")


def bind(code: Function | Code, case: Case, extra_names: tuple[str, ...] = ()) -> Call:
    """A function of the example's inputs and params, by name."""
    call = _bind_expression(code) if isinstance(code, Code) else _bind_function(code, case, extra_names)

    def with_torch_dtypes(values: Mapping[str, object]) -> object:
        try:
            return call({key: value.as_torch if isinstance(value, DType) else value for key, value in values.items()})
        except AttributeError as error:
            if unknown := _NO_OP.match(str(error)):  # no kernel ran, so this is no crash of one
                advice = "Use a function from a module that registers the op when it is imported"
                raise CaseError(
                    f"there is no op {unknown[1]}::{unknown[2]} in the worker. {advice}", code.where
                ) from None
            raise

    return with_torch_dtypes


def function_of(code: Function | Code, case: Case) -> object:
    """The user's own object that `bind` calls. For an expression, it is a function with the same code."""
    if isinstance(code, Code):
        return FunctionType(_compile(code), dict(_MODULES))
    return _load(code, case.file.parent)


def names_taken(spec: Function, case: Case, extra_names: tuple[str, ...]) -> set[str]:
    """The inputs and params that `bind` gives the function."""
    passing = _passing(_load(spec, case.file.parent), spec, case, extra_names)
    return {*passing.named.values(), *(each for each in passing.positional if isinstance(each, str))}


def _compile(code: Code) -> CodeType:
    return compile(f"({code.text}\n)", f"<{code.where}>", "eval")


def _bind_expression(code: Code) -> Call:
    compiled = _compile(code)
    return lambda values: eval(compiled, {**_MODULES, **values})


def _bind_function(spec: Function, case: Case, extra_names: tuple[str, ...]) -> Call:
    function = _load(spec, case.file.parent)
    passing = _passing(function, spec, case, extra_names)
    return lambda values: passing.call(function, values)


def _passing(function: Callable[..., object], spec: Function, case: Case, extra_names: tuple[str, ...]) -> Passing:
    sizes = [*case.let.values(), *(size for each in case.inputs.values() for size in each.shape or ())]
    others = [*extra_names, *case.params, *case.let]
    try:
        return passing_for(function, [*case.inputs], others, {name for size in sizes for name in size.names})
    except UnmatchedError as error:
        raise CaseError(f"{spec.name} {error}", spec.where) from None


def _load(spec: Function, folder: Path) -> Callable[..., object]:
    shown = spec.module if isinstance(spec.module, str) else display_path(spec.module)
    try:
        module = import_source(spec.module, folder)
    except KerncheckError:
        raise
    except (Exception, SystemExit) as error:
        if not torch.cuda.is_available():
            refuse_if_it_needs_a_gpu(error, lambda: import_source(spec.module, folder))
        raise CaseError(f"importing {shown} raises {describe_exception(error)}", spec.where) from None
    try:
        found: Any = reduce(getattr, spec.name.split("."), module)
    except AttributeError:
        raise CaseError(f"{shown} has no {spec.name!r}.{suggestion(spec.name, dir(module))}", spec.where) from None
    if not callable(found):
        raise CaseError(f"{spec.name} in {shown} is not a function", spec.where)
    function: Callable[..., object] = found
    return function
