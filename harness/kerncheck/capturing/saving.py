"""Writes a captured op as a case, with its script and its tensors.

The case claims that the result is finite, and no more. A float64 reference would not do: it excuses an overflow that is
the dtype's own, and agrees with the NaN of `sqrt(-1)`.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import safetensors.torch
import torch
import yaml

from kerncheck.capturing.scripting import script_of
from kerncheck.capturing.steps import Charge, Held
from kerncheck.capturing.values import as_real, can_be_bad
from kerncheck.results.summary import printable

_CLAIM = "The target gives 1 where the op's result is finite, so this case fails until all of it is."


def save(charge: Charge, names: Mapping[Held, str], description: Sequence[str], folder: Path) -> Path:
    """Into a new folder in `folder`, so that nothing is replaced and several processes may save at once."""
    script = script_of(charge, names)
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


def _stored(held: Held, is_unread: bool) -> torch.Tensor:
    """A destination's leftover NaN would fail the case even with the op put right."""
    values = held.values.resolve_conj().resolve_neg().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if is_unread and can_be_bad(values):
        values = torch.zeros_like(values)
    return as_real(values) if values.is_complex() else values


def _new_folder(parent: Path, stem: str) -> Path:
    for number in itertools.count(1):
        folder = parent / (stem if number == 1 else f"{stem}-{number}")
        try:
            folder.mkdir(parents=True)
        except FileExistsError:
            continue
        return folder
    raise AssertionError
