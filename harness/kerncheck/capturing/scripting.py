"""A captured op as a Python file that calls it again."""

import math
import operator
import sys
from collections.abc import Mapping
from typing import SupportsIndex

import torch
from torch._library.custom_ops import OPDEFS

from kerncheck.api import pickling
from kerncheck.capturing.steps import Charge, Held, Launch
from kerncheck.capturing.values import Bad
from kerncheck.errors import UnsupportedError

_ALIGNMENT = 256  # elements: a kernel may choose its path by an address, but by no more of it than this

_SCRIPT = '''"""Calls an op as it was called when kerncheck.capture saw it give NaN or Inf."""

from pathlib import Path

import torch

import kerncheck
from kerncheck.api.pickling import load
from kerncheck.capturing.replay import finiteness, laid_out, result_at
from kerncheck.execution.sources import import_source

{definition}


def call({parameters}):
{body}


def target({parameters}):
    return finiteness(call({parameters}){allowed}){placed}
'''


def script_of(charge: Charge, names: Mapping[Held, str]) -> dict[str, bytes]:
    """The script, and a pickle if it needs one, by suffix."""
    step, device = charge.step, charge.output.held.values.device
    # torch's kernel for a GPU is another kernel. A user's own may launch CUDA source, which the back end must place.
    stays_on_cpu = device.type != "cpu" or (not isinstance(step.op, Launch) and step.op.namespace == "aten")
    body = []
    for held, name in names.items():
        values = f"{name}.cpu()" if held.values.is_cpu and stays_on_cpu else name
        values = f"torch.view_as_complex({values})" if held.values.is_complex() else values
        body.append(f"{name} = laid_out({values}, {list(held.strides)}, {held.offset % _ALIGNMENT})")
    arguments = [_spelled(each, names) for each in step.args]
    arguments += [f"{key}={_spelled(each, names)}" for key, each in step.kwargs.items()]
    if isinstance(step.op, Launch):
        arguments.insert(0, repr(step.op.kernel))
    call, key = f"op({', '.join(arguments)})", charge.output.key
    body += [call, f"return {names[key]}"] if isinstance(key, Held) else [f"return result_at({call}, {key})"]
    allowed = [text for bad, text in ((Bad.PLUS, "torch.inf"), (Bad.MINUS, "-torch.inf")) if bad not in charge.made]
    definition, pickled = _definition(step.op)
    used = [line for line in _SCRIPT.splitlines() if _is_needed(line, definition)]
    text = "\n".join([*used, ""]).format(
        definition=definition,
        parameters=", ".join(names.values()),
        body="\n".join(f"    {line}" for line in body),
        placed=".to(x0.device)" if names and stays_on_cpu and device.type == "cpu" else "",
        allowed=f", allowed=[{', '.join(allowed)}]" if charge.had and allowed else "",
    )
    return {".py": text.replace('"""\n\n\n', '"""\n\n').encode()} | ({".pickle": pickled} if pickled else {})


def _is_needed(line: str, definition: str) -> bool:
    imported = line.rpartition("import ")[2]
    return imported not in ("Path", "kerncheck", "load", "import_source") or imported in definition


def _definition(op: torch._ops.OpOverload | Launch) -> tuple[str, bytes | None]:
    """Lines that define `op`. They run on import, where an op that is missing is an error and no finding."""
    if isinstance(op, Launch):
        source = op.module.source
        return f"op = kerncheck.Module({str(source.path)!r}, {source.options!r}, {source.compiler!r}).launch", None
    lines = [f"op = torch.ops.{op}"]
    if op.namespace in ("aten", "prims"):
        return lines[0], None
    custom = OPDEFS.get(op._schema.name)
    module = sys.modules.get(op.namespace if custom is None else custom._init_fn.__module__)
    home = pickling.home_of(module)
    if custom is not None and (home is None or "<locals>" in custom._init_fn.__qualname__):
        comment = "# No module defines this op on import, so here is its function as it was."
        return f'{comment}\nop = load(Path(__file__).with_suffix(".pickle"))', pickling.dumps(custom._init_fn)
    lines[:0] = [f"torch.ops.load_library({library!r})" for library in sorted(torch.ops.loaded_libraries)]
    if home is None or module is None or module.__file__ is None:
        return "\n".join([f"# If {op.namespace} is not found, import here what registers it.", *lines]), None
    return "\n".join([f"import_source(Path({module.__file__!r}), Path.cwd())", *lines]), None


def _spelled(value: object, names: Mapping[Held, str]) -> str:
    match value:
        case Held():
            return names[value]
        case list():
            return f"[{', '.join(_spelled(each, names) for each in value)}]"
        case float():
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        case complex():
            return f"complex({_spelled(value.real, names)}, {_spelled(value.imag, names)})"
        case None | bool() | str() | torch.dtype() | torch.layout() | torch.memory_format():
            return repr(value)
        case SupportsIndex():
            return str(operator.index(value))
        case torch.device():
            return f"torch.device({value.type!r})"
        case torch.Generator():
            return "None"
        case _ if hasattr(value, "item"):  # a NumPy scalar
            return _spelled(value.item(), names)
    raise UnsupportedError(f"its argument of type {type(value).__name__} cannot be written down")
