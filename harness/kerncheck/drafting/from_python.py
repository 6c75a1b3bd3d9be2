"""Drafts a case from a Python function's annotations, defaults and body, without importing it."""

import ast
import re
import warnings
from dataclasses import dataclass
from pathlib import Path

from kerncheck.case.project import relative_path
from kerncheck.drafting import naming
from kerncheck.drafting.draft import NO_SHAPE, Draft, Line, free_name, listed, scalar, size_range
from kerncheck.dtypes import DType
from kerncheck.errors import Location, SetupError, display_path, suggestion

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


def draft_function(file: Path, wanted: str | None, folder: Path) -> Draft:
    """Drafts the case of the `wanted` function, or of the only public one, to be saved in `folder`."""
    module, shown = _parsed(file), display_path(file)
    functions = {node.name: node for node in module.body if isinstance(node, ast.FunctionDef)}
    classes = [node for node in module.body if isinstance(node, ast.ClassDef)]
    for owner in classes:
        static = (node for node in owner.body if isinstance(node, ast.FunctionDef) and _has(node, "staticmethod"))
        functions |= {f"{owner.name}.{node.name}": node for node in static if "ctx" not in ast.unparse(node.args)}
    plain = [name for name, node in functions.items() if not _has(node, r"\bjit\b(?!\.)") and not name.startswith("_")]
    listing = f" It has {', '.join(plain)}." if plain else ""
    if wanted is None and len(plain) != 1:
        raise SetupError(f"name one function of {shown} with --kernel.{listing or ' It has no public one.'}")
    name = plain[0] if wanted is None else wanted.strip()
    if name not in functions:
        if name.partition(".")[0] in {owner.name for owner in classes}:
            raise SetupError(f"{name} needs an object or a context. Write a function that calls it, and name that")
        raise SetupError(f"{shown} defines no function {name!r}.{suggestion(name, functions) or listing}")
    if _has(functions[name], r"\bjit\b(?!\.)"):
        cause = f"{name} is a kernel, which needs a grid. Name the function that launches it.{listing}"
        raise SetupError(cause, Location(file, functions[name].lineno))
    return _function_case(functions[name], f"{relative_path(file.resolve(), folder)}:{name}")


def _parsed(file: Path) -> ast.Module:
    try:
        with warnings.catch_warnings(action="ignore"):
            return ast.parse(file.read_bytes())
    except OSError as error:
        raise SetupError(f"cannot read {display_path(file)}: {error.strerror}") from None
    except SyntaxError as error:
        hint = ". Save it as UTF-8" if "null bytes" in error.msg else ""
        raise SetupError(f"Python cannot read this: {error.msg}{hint}", Location(file, error.lineno or 1)) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise SetupError(f"Python cannot read {display_path(file)}: {error}") from None


def _has(function: ast.FunctionDef, decorator: str) -> bool:
    return any(re.search(decorator, ast.unparse(each)) for each in function.decorator_list)


def _function_case(function: ast.FunctionDef, target: str) -> Draft:
    arguments = _arguments(function)
    taken = {argument.name for argument in arguments}
    tensors = [argument for argument in arguments if _is_tensor(argument, function)]
    known = {each.name: shape for each in tensors if (shape := _stated_shape(each, function, taken))}
    full = max(known.values(), key=len, default=[free_name(name, taken) for name in ("rows", "cols")])
    shapes = {each.name: known.get(each.name) or naming.usual_shape(each.name, full) for each in tensors}
    sizes = [size for size in dict.fromkeys(size for own in (full, *shapes.values()) for size in own) if size[0] > "9"]
    guess = "use the sizes that you ship"
    params = [Line(size, size_range(size == full[-1], len(sizes)), guess) for size in sizes if tensors]
    dtype = free_name("dtype", taken)
    params += [Line(dtype, _FLOATS, "the types that it supports")] if tensors else []
    params += [line for each in arguments if each not in tensors and (line := _param(each))]
    inputs = []
    for tensor in tensors:
        text = f"shape: {listed(shapes[tensor.name])}, dtype: {dtype}"
        guesses = ["shape from the source" if tensor.name in known else NO_SHAPE]
        guesses += [] if tensor.annotation else ["taken for a tensor"]
        if naming.is_index(tensor.name) or tensor.kinds & {"LongTensor", "Int", "Int64"}:
            text = f"shape: {listed(shapes[tensor.name])}, dtype: int64, range: {listed(['0', f'{full[-1]} - 1'])}"
            guesses.append("it holds indices")
        elif tensor.kinds & {"BoolTensor", "Bool"} or "mask" in naming.words(tensor.name):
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
        return naming.is_input(argument.name)
    name = argument.name
    is_scalar = _counts(name, function) or name in ("dim", "axis", "dtype") or naming.usual_float(name)
    return not is_scalar and not (len(name) > 1 and naming.is_size(name))


def _counts(name: str, function: ast.FunctionDef) -> bool:
    return bool(re.search(rf"\brange\((\w+, )?{re.escape(name)}\b(?!\.)", ast.unparse(function)))


def _stated_shape(argument: _Argument, function: ast.FunctionDef, taken: set[str]) -> list[str] | None:
    """The shape in `rows, cols = x.shape`, or in an annotation such as `Float[Tensor, "rows cols"]`."""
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
    """The param for a scalar argument, or None to leave it to its default."""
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
    if "float" in kinds or (not kinds and naming.usual_float(name)):
        return Line(name, naming.usual_float(name) or "0.5", "a usual value")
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
    return name in ("out", "output", "dst") or (not returns and naming.is_output(name))
