"""Checks that a case's keys agree with each other."""

from collections.abc import Collection

from kerncheck.case.model import PARAMETERS, Case, Choices, CudaTarget, Function, Range
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, Location, suggestion


def check_consistency(case: Case) -> None:
    _check_roles(case)
    _check_targets(case)
    _check_results(case)
    _check_batch(case)
    _check_examples(case)
    for module in case.requires:
        if not all(part.isidentifier() for part in module.split(".")):
            cause = f"{module!r} is not a module. Give `cuda`, or a name that `import` takes"
            raise CaseError(cause, case.locate("requires"))


def _require(name: str, known: Collection[str], what: str, where: Location) -> None:
    if name not in known:
        listed = f" There are: {', '.join(known)}." if known else ""
        raise CaseError(f"no {what} is named {name!r}.{suggestion(name, known) or listed}", where)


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
        if not dtype.names and not dtype.dtype({}).is_floating:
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


def _check_examples(case: Case) -> None:
    if not case.draw and not case.examples:
        raise CaseError("with `draw: false` and no `examples`, nothing would run", case.locate("draw"))
    upstream = [f"grad_{name}" for name in (*case.outputs, *case.inplace, "out")] if case.grad else []
    for example in case.examples:
        for name in (*example.values, *example.layout, *example.data):
            if not (case.grad and not case.outputs and name.startswith("grad_") and name[5:] not in case.inputs):
                _require(name, [*case.inputs, *upstream], "input or upstream gradient", example.where)
        for name, value in example.params.items():
            param, where = case.params[name], case.locate(f"{example.where.key}.{name}")
            if isinstance(param, Range) and not isinstance(value, int | float):
                raise CaseError(f"expected a number, found {value!r}", where)
            dtypes = isinstance(param, Choices) and all(isinstance(choice, DType) for choice in param.values)
            if dtypes and not isinstance(value, DType):
                raise CaseError(f"{value!r} is not a dtype.{suggestion(str(value), map(str, DType))}", where)
