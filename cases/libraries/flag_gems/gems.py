"""Calls of FlagGems' operators that a case cannot spell, and one reference."""

from typing import Any

import flag_gems
import torch
from torch import Tensor


def softmax(x: Tensor) -> Any:
    return flag_gems.softmax(x, 1)


def rms_norm(x: Tensor, w: Tensor) -> Any:
    return flag_gems.rms_norm(x, w.shape, w, 1e-5)


def topk(x: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """Equal values may come in any order, so the indices are checked by what they point at."""
    values, indices = flag_gems.topk(x, k)
    return values, x.gather(-1, indices)


def rotated(q: Tensor, k: Tensor, cos: Tensor, sin: Tensor, position_ids: Tensor) -> list[Tensor]:
    cos, sin = cos[position_ids, None], sin[position_ids, None]
    return [torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in (q.chunk(2, -1), k.chunk(2, -1))]
