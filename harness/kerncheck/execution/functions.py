"""Turns a case's `python:` or `expr:` into something to call, and works out which values it gets."""

import inspect
import keyword
import math
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial, reduce
from inspect import Parameter
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any

import torch

from kerncheck.backends.base import Backend
from kerncheck.backends.select import backend_for
from kerncheck.case.code import Framework
from kerncheck.case.documents import Written
from kerncheck.case.model import Case, Code, Function
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, KerncheckError, display_path, suggestion
from kerncheck.execution.needs import played_gpu, refuse_if_it_needs_a_gpu
from kerncheck.execution.sources import import_source
from kerncheck.execution.tracebacks import describe_exception
from kerncheck.frameworks.base import Adapter
from kerncheck.frameworks.bridge import Bridge

_GATHERING = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)

Call = Callable[[Mapping[str, object]], object]

__all__ = ["Call", "bind", "describe_exception", "function_of", "names_taken"]

_MODULES = {"torch": torch, "F": torch.nn.functional, "math": math}
_NO_OP = re.compile(r"'_OpNamespace' '(\w+)' object has no attribute '(\w+)'")

_NO_USE = (
    "name",
    "description",
    "grad",
    "examples",
    "known",
    "faults",
    "inplace",
    "destroys",
    "reuses",
    "layout",
    "where",
    "unordered",
)


class UnmatchedError(Exception):
    """The function needs something that the case does not have. The text follows the function's name."""


@dataclass
class Passing:
    positional: list[str | Parameter] = field(default_factory=list)  # a case's name, or a parameter for its default
    named: dict[str, str] = field(default_factory=dict)  # the case's name, by the parameter's

    def call(self, function: Callable[..., object], values: Mapping[str, object]) -> object:
        positional = (values[each] if isinstance(each, str) else each.default for each in self.positional)
        return function(*positional, **{key: values[name] for key, name in self.named.items()})


def passing_for(
    function: Callable[..., object], inputs: Sequence[str], others: Sequence[str], sizes: Collection[str] = ()
) -> Passing:
    """`sizes` are those of `others` that shape the inputs. A builtin's `dim` is something else than such a `dim`."""
    offered = [*inputs, *others]
    if (hidden := _behind_a_wrapper(function)) is not None:
        return _matched(hidden, offered, [name for name in inputs if name not in _names(hidden)])
    if (overloads := _overloads(function)) is not None:  # torch picks one
        known = {name for each in overloads for name in _names(_of_schema(each._schema))}
        return Passing([*inputs], {name: name for name in others if name in known and name not in sizes})
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # a builtin, such as one from pybind11
        return Passing([*inputs])
    if parameters and parameters[0].kind is Parameter.VAR_POSITIONAL:  # it names nothing
        return Passing([*inputs])
    lacking = [each for each in parameters if _is_required(each) and each.name not in offered]
    spare = [name for name in inputs if name not in _names(parameters)]
    if _package_of(function) in ("torch", *Framework) and lacking and len(lacking) == len(spare):
        # Its `dtype` would make it a reference in that type, and what `partial` has fixed stays so.
        withheld = {"dtype", *getattr(function, "keywords", ())}
        return _matched(parameters, [name for name in offered if name not in withheld], spare)
    return _matched(parameters, offered, [])


def _matched(parameters: Sequence[Parameter], offered: Sequence[str], spare: Sequence[str]) -> Passing:
    """`spare` are inputs that fill, in order, the parameters which name nothing that is offered."""
    passing, spare, given = Passing(), list(spare), set()
    for parameter in parameters:
        if parameter.kind is Parameter.VAR_KEYWORD:
            passing.named |= {name: name for name in offered if name not in given}
        elif parameter.kind is Parameter.VAR_POSITIONAL:
            continue
        elif name := (parameter.name if parameter.name in offered else spare.pop(0) if spare else None):
            given |= {name, parameter.name}
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                passing.positional.append(name)
            else:
                passing.named[parameter.name] = name
        elif _is_required(parameter):
            advice = suggestion(parameter.name, offered) or f" It has {', '.join(offered) or 'none'}."
            raise UnmatchedError(f"takes {parameter.name!r}, which is no input or param of this case.{advice}")
        elif parameter.kind is Parameter.POSITIONAL_ONLY:
            passing.positional.append(parameter)
    if spare:
        raise UnmatchedError(f"has no parameter left for the input {spare[0]!r}.")
    while passing.positional and isinstance(passing.positional[-1], Parameter):
        passing.positional.pop()
    return passing


def _overloads(function: Any) -> list[torch._ops.OpOverload] | None:
    """Those of an op, or of the op behind one of torch's builtins."""
    if isinstance(function, BuiltinFunctionType) and _package_of(function) == "torch":
        function = getattr(torch.ops.aten, function.__name__, None)
    if not isinstance(function, torch._ops.OpOverloadPacket):
        return None
    return [getattr(function, each) for each in function.overloads()]


def _behind_a_wrapper(function: Any) -> list[Parameter] | None:
    """The real parameters of an op, a module or a Function's `apply`, whose own are only `*args`."""
    function = getattr(function, "_opoverload", function)  # of a `custom_op`
    if isinstance(function, torch._ops.OpOverloadPacket) and len(function.overloads()) == 1:
        function = getattr(function, function.overloads()[0])
    if isinstance(function, torch._ops.OpOverload):
        return _of_schema(function._schema)
    owner = getattr(function, "__self__", None)
    is_apply = isinstance(owner, type) and issubclass(owner, torch.autograd.Function) and function.__name__ == "apply"
    holder: Any = owner if is_apply else function
    if not (is_apply or isinstance(function, torch.nn.Module)):
        return None
    try:
        parameters = list(inspect.signature(holder.forward).parameters.values())
    except (ValueError, AttributeError):  # as of a scripted module
        return None
    if any(each.kind is Parameter.VAR_POSITIONAL for each in parameters):
        return None
    parameters = [each for each in parameters if each.kind is not Parameter.VAR_KEYWORD]
    if not is_apply:
        return parameters
    takes_context = holder.setup_context is torch.autograd.Function.setup_context
    return [each.replace(kind=Parameter.POSITIONAL_ONLY) for each in parameters[takes_context:]]


def _of_schema(schema: torch.FunctionSchema) -> list[Parameter]:
    """An op supplies its own defaults. A name that Python reserves, such as `from`, is left to its default."""
    return [
        Parameter(each.name, Parameter.KEYWORD_ONLY, default=None if each.has_default_value() else Parameter.empty)
        for each in schema.arguments
        if not keyword.iskeyword(each.name) and not (each.name == "dtype" and each.has_default_value())
    ]


def _package_of(function: object) -> str:
    function = function.func if isinstance(function, partial) else function
    return str(getattr(function, "__module__", "")).partition(".")[0]


def _is_required(parameter: Parameter) -> bool:
    return parameter.default is Parameter.empty and parameter.kind not in _GATHERING


def _names(parameters: Sequence[Parameter]) -> set[str]:
    return {each.name for each in parameters if each.kind not in _GATHERING}


def bind(code: Function | Code, case: Case, extra_names: tuple[str, ...] = (), adapter: Adapter | None = None) -> Call:
    """A function of the example's inputs and params, by name. `adapter` is that of the code's `framework`."""
    modules = _MODULES if adapter is None else {**adapter.names, "math": math}
    call = _bind_expression(code, modules) if isinstance(code, Code) else _bind_function(code, case, extra_names)
    if adapter is not None:
        call = Bridge(call, adapter, case, code.where)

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


def _bind_expression(code: Code, modules: Mapping[str, object]) -> Call:
    compiled = _compile(code)
    return lambda values: eval(compiled, {**modules, **values})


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
        if Backend.played or not torch.cuda.is_available():
            refuse_if_it_needs_a_gpu(error, partial(_import_again, spec, folder), is_played=bool(Backend.played))
        raise CaseError(f"importing {shown} raises {describe_exception(error)}", spec.where) from None
    try:
        found: Any = reduce(getattr, spec.name.split("."), module)
    except AttributeError:
        raise CaseError(f"{shown} has no {spec.name!r}.{suggestion(spec.name, dir(module))}", spec.where) from None
    if not callable(found):
        raise CaseError(f"{spec.name} in {shown} is not a function", spec.where)
    function: Callable[..., object] = found
    return function


def _import_again(spec: Function, folder: Path, as_on_a_gpu: bool) -> None:
    with played_gpu(backend_for(torch.device("cpu"))) if as_on_a_gpu else nullcontext():
        import_source(spec.module, folder)


def idle_names(case: Case, validated: Collection[str] = ()) -> list[str]:
    """Those that no function takes and that no expression of the case mentions."""
    used: set[str] = set()
    for function, extra in ((case.target, ()), (case.same_bits_as, ()), (case.reference, case.given)):
        if isinstance(function, Function):
            used |= names_taken(function, case, extra)
    used |= set(validated)
    sections = case.document.value
    assert isinstance(sections, dict)
    for key, section in sections.items():
        if key not in _NO_USE:
            used.update(word for text in _texts(section) for word in re.findall(r"\w+", text))
    return [name for name in (*case.inputs, *case.params) if name not in used]


def _texts(written: Written) -> Iterator[str]:
    value = written.value
    if isinstance(value, dict | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    else:
        yield str(value)
