"""Writes a captured op as a case, with the script that calls it again and its tensors.

The case claims that the result is finite, and no more. A float64 reference would not do: it excuses an overflow that is
the dtype's own, and agrees with the NaN of `sqrt(-1)`.
"""

import math
import operator
import re
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import SupportsIndex

import safetensors.torch
import torch
import yaml
from torch._library.custom_ops import OPDEFS

from kerncheck.api import pickling
from kerncheck.capturing.steps import Charge, Held, MapOptions, ModuleLaunch, NonFinite, Op, as_real, can_be_bad
from kerncheck.errors import UnsupportedError
from kerncheck.results.summary import printable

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

_CLAIM = "The target gives 1 where the op's result is finite, so this case fails until all of it is."


def save(charge: Charge, names: Mapping[Held, str], description: Sequence[str], folder: Path) -> Path:
    """Writes a new folder in `folder`, so that nothing is replaced and several processes may save at once."""
    script = _script_of(charge, names)
    tensors = {name: _stored(held, held in charge.unread) for held, name in names.items()}
    result = charge.output.held.values
    shape = [*result.shape, *([2] if result.is_complex() else [])]
    stem = re.sub(r"\W+", "_", charge.step.name).strip("_")[:80]
    own = _new_folder(folder, stem)
    case = {
        "name": own.name,
        "inputs": {
            name: {"shape": list(tensor.shape), "dtype": str(tensor.dtype).removeprefix("torch.")}
            for name, tensor in tensors.items()
        },
        "outputs": {"one_if_finite": {"shape": shape}},  # a finding then reads right: "got inf, expected 1"
        "target": {"python": "captured_op.py:target"},
        "reference": {"expr": f"torch.ones({shape})"},
        "tolerance": {"atol": 0, "rtol": 0},
        **({"requires": "cuda"} if result.is_cuda else {}),
        "archs": [],
        "draw": False,
        "examples": [{"seed": 0} | {name: {"file": "inputs.safetensors"} for name in tensors}],
    }
    safetensors.torch.save_file(tensors, own / "inputs.safetensors")
    for suffix, content in script.items():
        (own / f"captured_op{suffix}").write_bytes(content)
    header = "".join(f"# {line}\n" for line in printable("\n".join([*description, _CLAIM])).splitlines())
    (own / "case.yaml").write_text(header + yaml.safe_dump(case, sort_keys=False, default_flow_style=None), "utf-8")
    return own / "case.yaml"


def _script_of(charge: Charge, names: Mapping[Held, str]) -> dict[str, bytes]:
    """Gives the script, and a pickle if it needs one, by suffix."""
    step, device = charge.step, charge.output.held.values.device
    # torch's kernel for a GPU is another kernel. A user's own may launch CUDA source, which the back end must place.
    stays_on_cpu = device.type != "cpu" or (not isinstance(step.op, ModuleLaunch) and step.op.namespace == "aten")
    body = []
    for held, name in names.items():
        values = f"{name}.cpu()" if held.values.is_cpu and stays_on_cpu else name
        values = f"torch.view_as_complex({values})" if held.values.is_complex() else values
        body.append(f"{name} = laid_out({values}, {list(held.strides)}, {held.offset % _ALIGNMENT})")
    arguments = [spelled(each, names) for each in step.args]
    arguments += [f"{key}={spelled(each, names)}" for key, each in step.kwargs.items()]
    if isinstance(step.op, ModuleLaunch):
        arguments.insert(0, repr(step.op.kernel))
    call, key = f"op({', '.join(arguments)})", charge.output.key
    body += [call, f"return {names[key]}"] if isinstance(key, Held) else [f"return result_at({call}, {key})"]
    allowed = [
        text for bad, text in ((NonFinite.PLUS, "torch.inf"), (NonFinite.MINUS, "-torch.inf")) if bad not in charge.made
    ]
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


def _definition(op: Op) -> tuple[str, bytes | None]:
    """Gives lines that define `op`. They run on import, where a missing op is an error and no finding."""
    if isinstance(op, ModuleLaunch):
        source = op.module.source
        arguments = f"{str(source.path)!r}, {source.options!r}, {source.compiler!r}, compile_commands=False"
        return f"op = kerncheck.Module({arguments}).launch", None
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


def spelled(value: object, names: Mapping[Held, str]) -> str:
    """An argument as Python code. Raises UnsupportedError if it has none."""
    match value:
        case Held():
            return names[value]
        case [MapOptions(options, in_memory), Held() as held]:
            keywords = ", ".join(f"{key}={each!r}" for key, each in options.items())
            return f"kerncheck.tensor_map({names[held]}, {keywords}){'.to_tensor()' if in_memory else ''}"
        case list():
            return f"[{', '.join(spelled(each, names) for each in value)}]"
        case tuple():
            return f"({', '.join(spelled(each, names) for each in value)}{',' * (len(value) == 1)})"
        case dict():
            return f"{{{', '.join(f'{key!r}: {spelled(each, names)}' for key, each in value.items())}}}"
        case float():
            return repr(float(value)) if math.isfinite(value) else f'float("{value}")'
        case complex():
            return f"complex({spelled(value.real, names)}, {spelled(value.imag, names)})"
        case None | bool() | str() | torch.dtype() | torch.layout() | torch.memory_format():
            return repr(value)
        case SupportsIndex():
            return str(operator.index(value))
        case torch.device():
            return f"torch.device({value.type!r})"
        case torch.Generator():
            return "None"
        case _ if hasattr(value, "item"):  # a NumPy scalar
            return spelled(value.item(), names)
    raise UnsupportedError(f"its argument of type {type(value).__name__} cannot be written down")


def _stored(held: Held, is_unread: bool) -> torch.Tensor:
    """Gives the values to store. A destination is zeroed, or its leftover NaN would fail the case for ever."""
    values = held.values.resolve_conj().resolve_neg().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if is_unread and can_be_bad(values):
        values = torch.zeros_like(values)
    return as_real(values) if values.is_complex() else values


def _new_folder(parent: Path, stem: str) -> Path:
    folder, number = parent / stem, 1
    while True:
        try:
            folder.mkdir(parents=True)
            return folder
        except FileExistsError:
            number += 1
            folder = parent / f"{stem}-{number}"
