"""Checks that each expression uses only names that exist where it is evaluated."""

import builtins
import itertools
import math
import re
from collections.abc import Collection, Iterator

from kerncheck.case.code import MODULES
from kerncheck.case.expectations import PRECISION_WORDS
from kerncheck.case.expressions import Expr, Value, unknown_name
from kerncheck.case.model import Buffer, Case, Choices, Code, CudaTarget, Input, Struct
from kerncheck.case.templates import placeholders
from kerncheck.dtypes import SPELLINGS, DType
from kerncheck.errors import CaseError, Location

SECTIONS = {
    "params": "a param",
    "let": "a `let` value",
    "inputs": "an input",
    "outputs": "an output",
    "workspace": "a workspace",
}

_MOST_COMBINATIONS = 256


def check_names(case: Case) -> None:
    _check_clashes(case)
    values = set(case.params)
    for name, expression in case.let.items():
        _require(case, expression.names, values, expression.where)
        values.add(name)
    for expression in _conditions_and_sizes(case):
        _require(case, expression.names, values, expression.where)
    for tensor in _tensors(case):
        _require(case, tensor.dtype.names, values, tensor.dtype.where, SPELLINGS)
        for scope in _scopes(case, tensor.dtype.names):
            tensor.dtype.dtype(scope)
    for output, precision in case.precision.items():
        if isinstance(precision, Expr):
            _require(case, precision.names, [*values, *PRECISION_WORDS], precision.where, SPELLINGS)
            for scope in _scopes(case, precision.names & values):
                case.precision_of(output, scope)
    visible = set(values)
    for name, drawn in case.inputs.items():
        if drawn.derived:
            _check_code(case, drawn.derived, visible)
        visible.add(name)
    for target in (case.target, case.same_bits_as):
        if isinstance(target, Code):
            _check_code(case, target, visible)
        elif isinstance(target, CudaTarget):
            _check_launches(case, target, values)
    if isinstance(case.reference, Code):
        _check_code(case, case.reference, [*visible, *case.given])


def _check_clashes(case: Case) -> None:
    taken = {"sm_count": "the GPU's number of multiprocessors"}
    if case.grad:
        taken |= {f"grad_{name}": f"the upstream gradient of {name!r}" for name in case.outputs or ["out"]}
        taken |= {f"grad_{name}": f"the gradient of {name!r}" for name in case.grad_inputs}
    for section, meaning in SECTIONS.items():
        for name in getattr(case, section):
            if name in taken:
                updated = section == "outputs" and name in case.inputs
                hint = ". List an input that the target updates under `inplace`" if updated else ""
                raise CaseError(
                    f"{name!r} is already the name of {taken[name]}{hint}", case.locate(f"{section}.{name}")
                )
            taken[name] = meaning


def _tensors(case: Case) -> list[Input | Buffer]:
    return [*case.inputs.values(), *case.outputs.values(), *case.workspace.values()]


def _conditions_and_sizes(case: Case) -> Iterator[Expr]:
    yield from filter(None, (*case.where, case.rejects, *case.absent.values(), *(known.when for known in case.known)))
    for tensor in _tensors(case):
        yield from filter(None, (*(tensor.shape or ()), tensor.when))
    for drawn in case.inputs.values():
        yield from drawn.range or ()
    yield from case.grad_range or ()


def _scopes(case: Case, names: Collection[str]) -> Iterator[dict[str, Value]]:
    """Every scope that an expression with these names will see, if it depends on a few choices alone."""
    choices = {name: param.values for name in names if isinstance(param := case.params.get(name), Choices)}
    if len(choices) < len(names) or math.prod(map(len, choices.values())) > _MOST_COMBINATIONS:
        return
    for combination in itertools.product(*choices.values()):
        if None not in combination:  # it may be the dtype of a tensor whose `when` is false
            yield dict(zip(choices, combination, strict=True))


def _require(
    case: Case, names: Collection[str], known: Collection[str], where: Location, near: Collection[str] = ()
) -> None:
    for name in sorted(name for name in names if name not in known):
        for section, meaning in SECTIONS.items():
            if name in getattr(case, section):
                later = where.key.startswith(section) and (section == "let" or where.key.endswith(".from"))
                reason = "is not defined before this line" if later else "cannot be used here"
                hint = ". The reference may read it if `given` lists it" if where.key == "reference.expr" else ""
                raise CaseError(f"{name!r} is {meaning} that {reason}{hint}", where)
        if name == "sm_count":
            raise CaseError("`sm_count` can be used only in a launch's sizes and arguments", where)
        raise unknown_name(name, [*known, *near], where)


def _check_code(case: Case, code: Code, visible: Collection[str]) -> None:
    # A case's own name hides a builtin: `input` before it is defined is a mistake, not Python's function.
    foreign = {name for name in code.free_names() if name in code.names or not hasattr(builtins, name)}
    for name in sorted(foreign.difference(visible, code.names)):
        if dtype := DType.parse(name):
            raise CaseError(f"unknown name {name!r}. Did you mean 'torch.{dtype}'?", code.where)
    _require(case, foreign, [*visible, *MODULES], code.where)
    for module in MODULES:
        if (module in case.params or module in case.let) and re.search(rf"(?<![\w.]){module}\.\w", code.text):
            raise CaseError(f"the param {module!r} hides the module of that name. Rename the param", code.where)


def _check_launches(case: Case, target: CudaTarget, values: Collection[str]) -> None:
    tensors = {*case.inputs, *case.outputs, *case.workspace}
    for option in target.options:
        _require(case, placeholders(option), values, case.locate(f"{target.where.key}.options"))
    for launch in target.launches:
        _require(case, placeholders(launch.kernel), values, case.locate(f"{launch.where.key}.kernel"))
        members = [member for argument in launch.args for member in _members(argument, is_pointer=False)]
        sizes = filter(None, (*launch.grid, *launch.block, launch.shared, launch.when))
        for expression in (*sizes, *(member for member, _ in members)):
            _require(case, expression.names, [*values, *tensors, "sm_count"], expression.where)
        for member, is_pointer in members:
            if is_pointer and not member.names & tensors and member.text not in ("None", "nullptr"):
                raise CaseError(f"a scalar in a struct needs its type, such as {{int32: {member.text}}}", member.where)


def _members(argument: Expr | Struct, *, is_pointer: bool) -> Iterator[tuple[Expr, bool]]:
    if isinstance(argument, Expr):
        yield argument, is_pointer
    else:
        for field in argument.fields:
            yield from _members(field.value, is_pointer=field.dtype is None)
