"""Checks that a case's keys agree with each other, and that each expression's names exist."""

import builtins
import itertools
import math
import re
from collections.abc import Collection, Iterable, Iterator

from kerncheck.case.arguments import Argument, Cxx, MapSpec, parts
from kerncheck.case.code import MODULES, Framework, Operator
from kerncheck.case.expectations import PRECISION_WORDS
from kerncheck.case.expressions import Expr, Value, placeholders, unknown_name
from kerncheck.case.model import (
    PARAMETERS,
    Buffer,
    Case,
    Choices,
    Code,
    CudaTarget,
    Function,
    GivenExample,
    Input,
    Layout,
    RangeParam,
    Struct,
)
from kerncheck.case.requirements import possible_dtypes
from kerncheck.case.targets import STREAM
from kerncheck.dtypes import SPELLINGS, DType
from kerncheck.errors import CaseError, Location, suggestion
from kerncheck.structure import overlaps

SECTIONS = {
    "params": "a param",
    "let": "a `let` value",
    "inputs": "an input",
    "outputs": "an output",
    "workspace": "a workspace",
}

_MOST_COMBINATIONS = 256


def check_consistency(case: Case) -> None:
    """Raises CaseError for the first key that disagrees with another."""
    _check_names(case)
    _check_tensors(case)
    _check_roles(case)
    _check_targets(case)
    _check_frameworks(case)
    _check_operator(case)
    _check_results(case)
    _check_batch(case)
    _check_examples(case)
    for module in case.requires:
        if not all(part.isidentifier() for part in module.split(".")):
            cause = f"{module!r} is not a module. Give `cuda`, or a name that `import` takes"
            raise CaseError(cause, case.locate("requires"))


def _check_names(case: Case) -> None:
    _check_clashes(case)
    values = set(case.params)
    for name, expression in case.let.items():
        _require_names(case, expression.names, values, expression.where)
        values.add(name)
    for expression in _conditions_and_sizes(case):
        _require_names(case, expression.names, values, expression.where)
    for tensor in _tensors(case):
        _require_names(case, tensor.dtype.names, values, tensor.dtype.where, SPELLINGS)
        for scope in _scopes(case, tensor.dtype.names):
            tensor.dtype.dtype(scope)
    for output, precision in case.precision.items():
        if isinstance(precision, Expr):
            _require_names(case, precision.names, [*values, *PRECISION_WORDS], precision.where, SPELLINGS)
            for scope in _scopes(case, precision.names & values):
                case.precision_of(output, scope)
    visible = set(values)
    for name, drawn in case.inputs.items():
        if drawn.derived:
            _check_code(case, drawn.derived, visible)
        if drawn.unused:
            _check_code(case, drawn.unused, [*values, *case.inputs])
        visible.add(name)
    for target in (case.target, case.same_bits_as):
        if isinstance(target, Code):
            _check_code(case, target, visible)
        elif isinstance(target, CudaTarget):
            _check_launches(case, target, values)
    if isinstance(case.reference, Code):
        _check_code(case, case.reference, [*visible, *case.given])
    if isinstance(test := case.validator, Code):
        results = [*case.outputs, *(f"grad_{name}" for name in case.grad_inputs)]
        if case.outputs or isinstance(case.target, CudaTarget):  # or else only a run knows the results' names
            _check_code(case, test, [*visible, *results])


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
        yield from (*(drawn.range or ()), *drawn.index_terms)
    yield from case.grad_range or ()


def _scopes(case: Case, names: Collection[str]) -> Iterator[dict[str, Value]]:
    """Every scope that an expression with these names will see, if it depends on a few choices alone."""
    choices = {name: param.values for name in names if isinstance(param := case.params.get(name), Choices)}
    if len(choices) < len(names) or math.prod(map(len, choices.values())) > _MOST_COMBINATIONS:
        return
    for combination in itertools.product(*choices.values()):
        if None not in combination:  # it may be the dtype of a tensor whose `when` is false
            yield dict(zip(choices, combination, strict=True))


def _require_names(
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
    modules = code.framework.modules if code.framework else MODULES
    # A case's own name hides a builtin: `input` before it is defined is a mistake, not Python's function.
    foreign = {name for name in code.free_names() if name in code.names or not hasattr(builtins, name)}
    for name in sorted(foreign.difference(visible, code.names)):
        if dtype := DType.parse(name):
            raise CaseError(f"unknown name {name!r}. Did you mean '{modules[0]}.{dtype}'?", code.where)
    _require_names(case, foreign, [*visible, *modules], code.where)
    for module in modules:
        if (module in case.params or module in case.let) and re.search(rf"(?<![\w.]){module}\.\w", code.text):
            raise CaseError(f"the param {module!r} hides the module of that name. Rename the param", code.where)


def _check_launches(case: Case, target: CudaTarget, values: Collection[str]) -> None:
    for option in target.options:
        _require_names(case, placeholders(option), values, case.locate(f"{target.where.key}.options"))
    for launch in target.launches:
        _require_names(case, placeholders(launch.kernel), values, case.locate(f"{launch.where.key}.kernel"))
        _check_arguments(case, filter(None, (*launch.sizes, launch.when, *launch.args)), values)
    if call := target.call:
        if STREAM in (*values, *case.inputs, *case.outputs, *case.workspace):
            raise CaseError("in a call, `stream` is the caller's stream, so rename the case's own", call.where)
        _require_names(case, placeholders(call.function), values, call.where)
        if any(isinstance(part, Struct) for each in call.args for part in parts(each)):
            cause = "give a host function's struct its members by name: {struct: {rows: rows, data: x}}"
            raise CaseError(cause, case.locate(f"{target.where.key}.args"))
        _check_arguments(case, call.args, values, STREAM)


def _check_arguments(case: Case, arguments: Iterable[Argument], values: Collection[str], *also: str) -> None:
    tensors = {*case.inputs, *case.outputs, *case.workspace}
    everything = [part for argument in arguments for part in parts(argument)]
    for part in everything:
        if isinstance(part, Expr):
            _require_names(case, part.names, [*values, *tensors, "sm_count", *also], part.where)
        elif isinstance(part, Cxx):
            _require_names(case, part.names, values, part.where)
    for part in everything:
        if isinstance(part, MapSpec) and not part.tensor.names & tensors:
            raise CaseError(f"`{part.tensor.text}` is not a tensor", part.tensor.where)
        for member in (field.value for field in part.fields if field.dtype is None) if isinstance(part, Struct) else ():
            if isinstance(member, Expr) and not member.names & tensors and member.text not in ("None", "nullptr"):
                raise CaseError(f"a scalar in a struct needs its type, such as {{int32: {member.text}}}", member.where)


def _require(name: str, known: Collection[str], what: str, where: Location) -> None:
    if name not in known:
        listed = f" There are: {', '.join(known)}." if known else ""
        raise CaseError(f"no {what} is named {name!r}.{suggestion(name, known) or listed}", where)


def _check_tensors(case: Case) -> None:
    for name, spec in case.inputs.items():
        dtypes, where = possible_dtypes(case, spec), case.locate(f"inputs.{name}")
        certain = dtypes if not spec.dtype.names or spec.dtype.text in case.params else set()
        for dtype in sorted(certain):
            if spec.is_index and not (dtype.is_scalar and "int" in dtype):
                raise CaseError(f"offsets and indices need an integer type of 8 bits or more, not {dtype}", where)
            if dtype.is_packed and spec.layout and not set(spec.layout) - {Layout.TRANSPOSED, Layout.CHANNELS_LAST}:
                raise CaseError(
                    f"{dtype} is packed along the last dimension, so it cannot be {spec.layout[0]}",
                    where,
                )
    for name in case.unordered:
        tensor = case.outputs.get(name) or case.inputs.get(name)
        if tensor is not None and any(dtype.is_complex for dtype in possible_dtypes(case, tensor)):
            raise CaseError(f"{name} is complex, so it cannot be sorted. Use `validate`", case.locate("unordered"))


def _check_roles(case: Case) -> None:
    # With a backward pass, `destroys` may also name outputs and their upstream gradients.
    roles = {"inplace": case.inplace, "destroys": () if case.grad else case.destroys, "grad": case.grad_inputs}
    for key, names in roles.items():
        for name in names:
            _require(name, case.inputs, "input", case.locate(key))
    for name in case.destroys:
        if name in case.inplace and not case.grad:
            raise CaseError(f"{name!r} is `inplace` too: it is either a result or scratch", case.locate("destroys"))
    if case.grad_range and not case.grad:
        raise CaseError("it bounds upstream gradients, and without `grad` there are none", case.locate("grad_range"))
    for name in case.grad_inputs:
        dtype = case.inputs[name].dtype
        if not dtype.names and not (
            dtype.dtype({}).is_complex or (dtype.dtype({}).is_floating and dtype.dtype({}).is_scalar)
        ):
            raise CaseError(f"{name!r} is {dtype.dtype({})}, which has no gradient", case.locate("grad"))


def _check_targets(case: Case) -> None:
    launched = [target for target in (case.target, case.same_bits_as) if isinstance(target, CudaTarget)]
    if launched and case.grad:
        cause = "a CUDA target has no autograd. Write a case for its backward kernel, or launch both from Python"
        raise CaseError(cause, case.locate("grad"))
    if PARAMETERS in case.grad and not _may_be_modules(case):
        cause = '"*" means the parameters of modules, so the target and the reference must be given with `python:`'
        raise CaseError(cause, case.locate("grad"))
    if launched and not case.outputs and not case.inplace:
        raise CaseError("a CUDA target needs `outputs` or `inplace`: there is nothing to check", launched[0].where)
    if case.workspace and not launched:
        raise CaseError("only a CUDA target takes a workspace. Python allocates its own", case.locate("workspace"))
    if case.given and case.reference is None:
        raise CaseError("`given` passes outputs to the reference, and there is none", case.locate("given"))


def _check_frameworks(case: Case) -> None:
    for target in (case.target, case.same_bits_as):
        if isinstance(target, Code | Function) and target.framework is Framework.NUMPY and case.grad:
            raise CaseError("NumPy has no autodiff. Write a case for the backward function", case.locate("grad"))
    if case.framework and case.graph:
        raise CaseError(f"torch's CUDA graphs cannot capture what {case.framework} launches", case.locate("graph"))
    if case.framework and PARAMETERS in case.grad:
        raise CaseError('"*" means the parameters of torch\'s modules. Pass weights as inputs', case.locate("grad"))
    if case.framework is Framework.JAX:
        named = [(spec.layout or (), case.locate(f"inputs.{name}.layout")) for name, spec in case.inputs.items()]
        for layouts, where in (*named, *((tuple(each.layout.values()), each.where) for each in case.examples)):
            if set(layouts) - {Layout.CONTIGUOUS}:
                raise CaseError("JAX's arrays have no strides, so their only layout is contiguous", where)


def _check_operator(case: Case) -> None:
    target, reference = case.target, case.reference
    if not any(isinstance(each, Operator) for each in (target, reference, case.same_bits_as)):
        return
    if not (isinstance(target, Operator) and isinstance(reference, Operator) and reference.name == target.name):
        raise CaseError("with `opinfo`, the target and the reference name the same operator", case.locate("target"))
    if not {"dtype", "sample"} <= case.params.keys():
        raise CaseError("with `opinfo`, the params `dtype` and `sample` choose the inputs", case.locate("params"))
    for key in ("inputs", "outputs", "given", "same_bits_as", "batch"):
        if getattr(case, key):
            raise CaseError("with `opinfo`, the operator's samples are all that it is called with", case.locate(key))


def _may_be_modules(case: Case) -> bool:
    return isinstance(case.target, Function) and isinstance(case.reference, Function | None)


def _check_results(case: Case) -> None:
    """Undeclared outputs take their names from what the target returns, so only a run can check those."""
    gradients = [f"grad_{name}" for name in case.grad_inputs]
    declared = bool(case.outputs) or isinstance(case.target, CudaTarget)
    for name, where in case.names_by_output().items():
        is_about_input = name in case.inputs or name.removeprefix("grad_") in case.inputs
        may_be_parameter = bool(case.grad) and _may_be_modules(case) and name.startswith("grad_")
        if is_about_input or (declared and not may_be_parameter):
            _require(name, [*case.outputs, *case.inplace, *gradients], "output", where)
    for name in case.absent:
        if name in case.outputs:
            raise CaseError(f"{name!r} is an output: give it a `when` instead", case.locate(f"absent.{name}"))
        _require(name, gradients, "gradient of an input under `grad`", case.locate(f"absent.{name}"))


def _check_batch(case: Case) -> None:
    if case.batch is None:
        return
    _require(case.batch, case.params, "param", case.locate("batch"))
    param = case.params[case.batch]
    if any(type(value) is not int for value in (param.values if isinstance(param, Choices) else (param.min,))):
        raise CaseError(f"{case.batch!r} must count rows, so its values must be whole numbers", case.locate("batch"))


def _check_strides(case: Case, example: GivenExample) -> None:
    for name, strides in example.strides.items():
        where = case.locate(f"{example.where.key}.strides.{name}")
        _require(name, case.inputs, "input", where)
        sizes = case.inputs[name].shape
        if sizes is None or len(sizes) != len(strides):
            raise CaseError(f"give one stride for each size in the `shape` of {name!r}", where)
        if example.layout[name] is Layout.CONTIGUOUS:
            raise CaseError(f"{name!r} is `contiguous` here, which leaves no choice of strides", where)
        scope = dict(example.params)
        for key, expression in case.let.items():
            scope |= {key: expression.value(scope)} if expression.names <= scope.keys() else {}
        if missing := sorted({each for size in sizes for each in size.names} - scope.keys()):
            raise CaseError(f"strides fit one shape, so this example must also give {missing[0]}", where)
        if overlaps([size.integer(scope) for size in sizes], strides):
            raise CaseError("with these strides, elements overlap. Only a stride of 0 may repeat them", where)


def _check_examples(case: Case) -> None:
    if not case.draw and not case.examples:
        raise CaseError("with `draw: false` and no `examples`, nothing would run", case.locate("draw"))
    for name in case.keep:
        _require(name, case.inputs, "input", case.locate("keep"))
        if not case.examples or name not in case.examples[0].data:
            raise CaseError(f"the first entry of `examples` must give the data for {name!r}", case.locate("keep"))
    upstream = [f"grad_{name}" for name in (*case.outputs, *case.inplace, "out")] if case.grad else []
    for example in case.examples:
        _check_strides(case, example)
        for name in (*example.values, *example.layout, *example.data):
            if not (case.grad and not case.outputs and name.startswith("grad_") and name[5:] not in case.inputs):
                _require(name, [*case.inputs, *upstream], "input or upstream gradient", example.where)
        for name, value in example.params.items():
            param, where = case.params[name], case.locate(f"{example.where.key}.{name}")
            if isinstance(param, RangeParam) and not isinstance(value, int | float):
                raise CaseError(f"expected a number, found {value!r}", where)
            dtypes = isinstance(param, Choices) and all(isinstance(choice, DType) for choice in param.values)
            if dtypes and not isinstance(value, DType):
                raise CaseError(f"{value!r} is not a dtype.{suggestion(str(value), map(str, DType))}", where)
