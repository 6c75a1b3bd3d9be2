"""Tells a -inf that masks something from one that is an overflow."""

from collections.abc import Sequence

import torch
from torch import Tensor

from kerncheck.capturing.values import as_real

_FLOORS = [torch.finfo(dtype).min for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)]
_FLOORS += [-1e9, -1e10, -1e20, -1e30]  # what else people write for "masked"


def is_a_mask(result: Tensor, operands: Sequence[Tensor], on_data: bool) -> bool:
    """Whether an elementwise op has -inf only where an operand says "masked".

    Either the operands are masks throughout, as in `log(keep)` and `(1 - keep) * -1e9`, or one has a mask's value at
    each such element, as in `scores + finfo.min`. An op `on_data` has only the second excuse.
    """
    if result.is_complex():
        return False
    infinite = as_real(result).isneginf()
    values = [
        each.to(result.device) if each.is_floating_point() else each.to(result.device).float() for each in operands
    ]
    values = list(map(as_real, values))
    if not on_data and result.numel() > 1 and _are_flags(values):
        return True
    for each in values:
        for floor in _FLOORS:
            if floor >= torch.finfo(each.dtype).min:
                infinite &= each != floor
    return not bool(infinite.any())


def _are_flags(operands: Sequence[Tensor]) -> bool:
    two_valued = all(bool(((each == 0) | (each == each.min()) | (each == 1)).all()) for each in operands)
    return two_valued and any(bool((each == 0).any() or (each == 1).all()) for each in operands)
