"""How far results moved between two revisions. The values pass from one worker to the other as bytes."""

import io

import torch

from kerncheck.checks.bits import differing, same_form
from kerncheck.checks.verdict import Movement
from kerncheck.execution.naming import Results
from kerncheck.oracle.where import map_of

_NEAR_ZERO = 1 / 16  # of a row's RMS, as in the report's histograms


def packed(results: Results) -> bytes:
    stream = io.BytesIO()
    torch.save({name: tensor.cpu() for name, tensor in results.items() if tensor is not None}, stream)
    return stream.getvalue()


def measure(before: bytes, after: bytes) -> dict[str, Movement]:
    """For each result that both have in one form."""
    old, new = (torch.load(io.BytesIO(each), weights_only=True) for each in (before, after))
    alike = (name for name in old if name in new and same_form(old[name], new[name]) and old[name].numel())
    return {name: _movement(name, old[name], new[name]) for name in alike}


def _movement(name: str, old: torch.Tensor, new: torch.Tensor) -> Movement:
    moved = differing(old, new)
    count, is_float = int(moved.sum()), old.is_floating_point() or old.is_complex()
    one, other = (
        torch.atleast_1d(each).to(torch.complex128 if old.is_complex() else torch.float64) for each in (old, new)
    )
    distance = (one - other).abs()
    if is_float:  # cancellation leaves a small value with its neighbours' absolute error
        form, size = torch.finfo(old.dtype), torch.maximum(one.abs(), other.abs()).nan_to_num(0, 0, 0)
        largest = size.amax(-1, keepdim=True).clamp(min=form.tiny)
        floor = _NEAR_ZERO * largest * (size / largest).square().mean(-1, keepdim=True).sqrt()
        distance /= torch.maximum(size, floor).clamp(min=form.tiny).log2().floor().exp2() * form.eps
    distance = distance.nan_to_num(torch.inf, torch.inf).masked_fill(one.isnan() & other.isnan(), 0)
    farthest = float(distance.where(torch.atleast_1d(moved), 0).max())
    return Movement(old.numel(), count, farthest, is_float, map_of(name, moved) if count else None)
