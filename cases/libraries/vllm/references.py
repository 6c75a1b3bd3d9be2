"""What vLLM's kernels should compute."""

import torch
from torch import Tensor


def rotary(positions: Tensor, q: Tensor, k: Tensor, cache: Tensor) -> list[Tensor]:
    cos, sin = cache[positions, None].chunk(2, -1)
    return [torch.cat([a * cos - b * sin, b * cos + a * sin], -1) for a, b in (q.chunk(2, -1), k.chunk(2, -1))]


def awq_gemm(x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, group: int) -> Tensor:
    shifts = 4 * torch.tensor([0, 4, 1, 5, 2, 6, 3, 7], device=x.device)  # AWQ's order of a word's eight columns
    weights, offsets = ((each[..., None] >> shifts & 15).flatten(1) for each in (packed, zeros))
    return x @ ((weights - offsets.repeat_interleave(group, 0)) * scales.repeat_interleave(group, 0))
