"""Drafts the case of one Python function, from its annotations, its defaults and what it does with its arguments."""

import ast
import re
from dataclasses import dataclass

from kerncheck.drafting import conventions
from kerncheck.drafting.draft import NO_SHAPE, Draft, Line, free_name, listed, scalar
from kerncheck.dtypes import DType

_FLOATS = "[float32, float16, bfloat16]"


@dataclass(frozen=True)
class _Argument:
    name: str
    annotation: str
    default: ast.expr | None

    @property
    def kinds(self) -> set[str]:
        return set(re.findall(r"\w+", self.annotation))

    @property
    def is_optional(self) -> bool:
        return isinstance(self.default, ast.Constant) and self.default.value is None


def function_case(function: ast.FunctionDef, target: str) -> Draft:
    arguments = _arguments(function)
    taken = {argument.name for argument in arguments}
    tensors = [argument for argument in arguments if _is_tensor(argument, function)]
    known = {each.name: shape for each in tensors if (shape := _stated_shape(each, function, taken))}
    full = max(known.values(), key=len, default=[free_name(name, taken) for name in ("rows", "cols")])
    shapes = {each.name: known.get(each.name) or conventions.usual_shape(each.name, full) for each in tensors}
    sizes = [size for size in dict.fromkeys(size for own in (full, *shapes.values()) for size in own) if size[0] > "9"]
    guess = "use the sizes that you ship"
    params = [Line(size, conventions.size_range(size == full[-1], len(sizes)), guess) for size in sizes if tensors]
    dtype = free_name("dtype", taken)
    params += [Line(dtype, _FLOATS, "the types that it supports")] if tensors else []
    params += [line for each in arguments if each not in tensors and (line := _param(each))]
    inputs = []
    for tensor in tensors:
        text = f"shape: {listed(shapes[tensor.name])}, dtype: {dtype}"
        guesses = ["shape from the source" if tensor.name in known else NO_SHAPE]
        guesses += [] if tensor.annotation else ["taken for a tensor"]
        if conventions.is_index(tensor.name) or tensor.kinds & {"LongTensor", "Int", "Int64"}:
            text = f"shape: {listed(shapes[tensor.name])}, dtype: int64, range: {listed(['0', f'{full[-1]} - 1'])}"
            guesses.append("it holds indices")
        elif tensor.kinds & {"BoolTensor", "Bool"} or "mask" in conventions.words(tensor.name):
            text = f"shape: {listed(shapes[tensor.name])}, dtype: bool"
        if tensor.is_optional:
            flag = free_name(f"has_{tensor.name}", taken)
            params.append(Line(flag, "[false, true]"))
            text += f", when: {flag}"
        inputs.append(Line(tensor.name, f"{{{text}}}", "; ".join(guesses)))
    updated = [each.name for each in tensors if _is_updated(each.name, function)]
    top = [Line("inplace", listed(updated), "the function seems to write these")] if updated else []
    sections = {"params": params, "inputs": inputs, "": top, "target": [Line("python", scalar(target))]}
    names = ", ".join(each.name for each in tensors) or "params"
    reference = f"expr: ...  # from {names}. To check gradients too, list inputs under `grad`"
    unknown = [each.name for each in tensors if each.name not in known]
    return Draft(function.name, sections, reference, unknown + [line.key for line in params if line.value == "null"])


def _arguments(function: ast.FunctionDef) -> list[_Argument]:
    own = function.args
    positional = [*own.posonlyargs, *own.args]
    defaults = [*[None] * (len(positional) - len(own.defaults)), *own.defaults, *own.kw_defaults]
    return [
        _Argument(each.arg, ast.unparse(each.annotation) if each.annotation else "", default)
        for each, default in zip([*positional, *own.kwonlyargs], defaults, strict=True)
    ]


def _is_tensor(argument: _Argument, function: ast.FunctionDef) -> bool:
    if argument.annotation:
        outermost = re.sub(r"^['\"]|(typing\.)?(Optional|Union)\[", "", argument.annotation)
        return "Tensor" in outermost and not re.match(r"(?i)[\w.]*(list|tuple|sequence|dict)\[", outermost)
    if argument.default is not None and not argument.is_optional:
        return False
    uses = (node.value for node in ast.walk(function) if isinstance(node, ast.Attribute | ast.Subscript))
    if any(isinstance(node, ast.Name) and node.id == argument.name for node in uses):
        return True
    if argument.is_optional:
        return conventions.is_input(argument.name)
    name = argument.name
    is_scalar = _counts(name, function) or name in ("dim", "axis", "dtype") or conventions.usual_float(name)
    return not is_scalar and not (len(name) > 1 and conventions.is_size(name))


def _counts(name: str, function: ast.FunctionDef) -> bool:
    return bool(re.search(rf"\brange\((\w+, )?{re.escape(name)}\b(?!\.)", ast.unparse(function)))


def _stated_shape(argument: _Argument, function: ast.FunctionDef, taken: set[str]) -> list[str] | None:
    """From `rows, cols = x.shape`, or from an annotation such as `Float[Tensor, "rows cols"]`."""
    names: list[str] = []
    if written := re.search(r"Tensor, ['\"]([\w ]+)['\"]", argument.annotation):
        names = written[1].split()
    for node in (node for node in ast.walk(function) if isinstance(node, ast.Assign)):
        is_shape = ast.unparse(node.value) in (f"{argument.name}.shape", f"{argument.name}.size()")
        if not names and is_shape and isinstance(node.targets[0], ast.Tuple):
            names = [ast.unparse(each) for each in node.targets[0].elts]
    return [
        name if name.isdecimal() else free_name(name if name.strip("_*") else f"size{at}", taken)
        for at, name in enumerate(names)
    ] or None


def _param(argument: _Argument) -> Line | None:
    """None leaves the argument to its default."""
    name, kinds, default = argument.name, argument.kinds, argument.default
    text = "" if default is None else ast.unparse(default)
    if "Literal" in kinds and (choices := re.findall(r"'([^'\\]*)'", argument.annotation)):
        return Line(name, listed(choices))
    if "bool" in kinds or text in ("True", "False"):
        return Line(name, "[false, true]", "either setting suits these tensors")
    if re.fullmatch(r"-?\d[\d.e+-]*", text):
        return Line(name, re.sub(r"^(-?\d+)e", r"\1.0e", text))
    if text.startswith("torch.") and (dtype := DType.parse(text)):
        return Line(name, dtype)
    if default is not None:
        return None
    if "dtype" in kinds or name == "dtype":
        return Line(name, _FLOATS, "the types that it supports")
    if name in ("dim", "axis"):
        return Line(name, "-1", "the last dimension")
    if "float" in kinds or (not kinds and conventions.usual_float(name)):
        return Line(name, conventions.usual_float(name) or "0.5", "a usual value")
    if kinds <= {"int", "None", "Optional"}:
        return Line(name, "{min: 1, max: 4}", "a small count")
    return Line(name, "null", f"a case cannot draw a {' '.join(argument.annotation.split())}. Pass it from a wrapper")


def _is_updated(name: str, function: ast.FunctionDef) -> bool:
    own = re.escape(name)
    written = rf"(?<![\w.]){own}(\[.*\] [-+*/]?= | [-+*/]= |(\.\w+(\([^()]*\))?)*\.[a-z]\w*[a-z]_\()|\bout={own}\b"
    source = "\n".join(map(ast.unparse, function.body))
    change, rebound = re.search(written, source), re.search(rf"(?m)^{own} = (?!{own}\.(view|reshape))", source)
    if change and not (rebound and rebound.start() < change.start()):
        return True
    returns = any(isinstance(node, ast.Return) and node.value for node in ast.walk(function))
    return name in ("out", "output", "dst") or (not returns and conventions.is_output(name))
