"""Finds the samples that each operator has on a device."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

import torch

from kerncheck.dtypes import DType
from kerncheck.errors import SetupError, suggestion
from kerncheck.opinfo.database import OpInfo, dtypes_of, operators
from kerncheck.opinfo.samples import samples_of
from kerncheck.opinfo.writing import Listed

_USUAL = (DType.FLOAT32, DType.FLOAT16, DType.BFLOAT16)
_OTHERS = ("float64", "complex64", "int64", "uint8", "bool")  # for an operator with none of those


def list_operators(patterns: Sequence[str], dtypes: Sequence[DType], device: torch.device, seed: int) -> list[Listed]:
    """Those whose name, with or without its variant, matches a pattern. With no pattern, all of them."""
    known = operators()

    def matches(pattern: str, name: str) -> bool:
        return fnmatchcase(name, pattern) or fnmatchcase(known[name].name, pattern)

    for pattern in patterns:
        if not any(matches(pattern, name) for name in known):
            endings = [name for name in known if name.endswith(f".{pattern}")]
            advice = f" Did you mean {endings[0]!r}?" if endings else suggestion(pattern, known)
            raise SetupError(f"torch {torch.__version__} has no OpInfo named {pattern!r}.{advice}")
    names = [name for name in known if any(matches(pattern, name) for pattern in patterns or "*")]
    return [_listed(name, known[name], dtypes, device, seed) for name in names]


def _listed(name: str, operator: OpInfo, dtypes: Sequence[DType], device: torch.device, seed: int) -> Listed:
    supported = dtypes_of(operator, device)
    chosen = [each for each in dtypes or _USUAL if each.as_torch in supported]
    if not (chosen or dtypes):
        chosen = [each for each in map(DType.parse, _OTHERS) if each and each.as_torch in supported][:1]
    places: dict[DType, list[int]] = {}
    obstacles: set[str] = set() if chosen else {"none of these dtypes on this device"}
    for dtype in chosen:
        try:
            found = [each.obstacle for each in samples_of(operator, dtype.as_torch, device, seed)]
        except Exception:
            found = [None]  # its case will report the error
        places[dtype] = [place for place, obstacle in enumerate(found) if obstacle is None]
        obstacles.update(filter(None, found) if found else ["no samples"])
    return Listed(name, {dtype: each for dtype, each in places.items() if each}, sorted(obstacles))
