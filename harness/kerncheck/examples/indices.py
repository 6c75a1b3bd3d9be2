"""Draws offsets and indices, with their edges: empty and one-token parts, padding, the first and the last index.

They are made on the CPU, in integers alone, so their bits are the same on every device.
"""

import math
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from kerncheck.case.expressions import Value
from kerncheck.case.model import Input, Regime
from kerncheck.errors import CaseError
from kerncheck.examples.formats import integer_limits
from kerncheck.examples.generator import LOTS, Stream, Words

_CPU = torch.device("cpu")

# Out of 8 parts, how many are empty, have one token, and end within one of a power of two. The others share the rest.
_MIXTURES = {
    Regime.NORMAL: ((2, 1, 1), (2, 1, 1), (1, 1, 3), (3, 3, 0), (0, 0, 0)),
    Regime.UNIFORM: ((0, 0, 0),),
    Regime.TINY: ((0, 8, 0), (1, 6, 0)),  # as in decoding, beside a prompt
    Regime.SPARSE: ((6, 1, 0), (8, 0, 0)),
}


def index_tensor(
    stream: Stream, spec: Input, shape: Sequence[int], regime: Regime, scope: Mapping[str, Value]
) -> Tensor:
    """In int64. The params must meet the input's requirements."""
    if spec.offsets is not None and spec.total is not None:
        least = spec.least.integer(scope) if spec.least else 0
        parts = spec.offsets.integer(scope)
        lengths = _spare_lengths(stream, regime.family, parts, spec.total.integer(scope) - parts * least, least) + least
        return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])
    assert spec.indices is not None
    width = shape[-1] if spec.unique == "rows" and shape else math.prod(shape)
    if not math.prod(shape):
        return torch.empty(tuple(shape), dtype=torch.int64, device=_CPU)
    count, padding = spec.indices.integer(scope), _padding(spec, scope)
    size = math.prod(shape) // width, width
    values = (_distinct if spec.unique else _repeating)(stream, regime.family, size, count)
    absent = values >= count  # there are too few indices to go round
    if padding is not None:
        values.masked_fill_(absent | _padded(stream, regime.family, shape).view(size), padding)
    return values.view(tuple(shape))


def invalidity(spec: Input, tensor: Tensor, scope: Mapping[str, Value]) -> str | None:
    """What keeps the tensor from being the input's offsets or indices, if anything does."""
    values = tensor.cpu().long()
    if spec.total is not None:
        total, least = spec.total.integer(scope), spec.least.integer(scope) if spec.least else 0
        if (ends := (int(values[0]), int(values[-1]))) != (0, total):
            return f"goes from {ends[0]} to {ends[1]}, but offsets go from 0 to the total, {total}"
        if bool((values.diff() < least).any()):
            return f"has a part shorter than {least}" if least else "decreases, which offsets never do"
    if spec.indices is not None and values.numel():
        count, padding = spec.indices.integer(scope), _padding(spec, scope)
        rows = values.reshape(-1, values.shape[-1] if spec.unique == "rows" and values.ndim else values.numel())
        rows = rows.sort().values
        real = torch.ones_like(rows, dtype=torch.bool) if padding is None else rows != padding
        if len(outside := rows[real & ((rows < 0) | (rows >= count))]):
            return f"has {int(outside[0])}, which is no index below {count}"
        if spec.unique and len(twice := rows[:, 1:][real[:, 1:] & (rows.diff() == 0)]):
            return f"has {int(twice[0])} twice, although its indices are unique"
    return None


def _padding(spec: Input, scope: Mapping[str, Value]) -> int | None:
    if spec.padding is None:
        return None
    value, dtype = spec.padding.number(scope), spec.dtype.dtype(scope)
    low, high = integer_limits(dtype)
    if not low <= value <= min(high, 2**63 - 1) or value != int(value):
        raise CaseError(f"{dtype} cannot hold the padding {value}", spec.padding.where)
    return int(value)


def _words(stream: Stream, label: str, count: int) -> Words:
    return stream.words_at(label, torch.arange(count, device=_CPU), 0)


def _below(stream: Stream, label: str, count: int, limit: int) -> Tensor:
    return _words(stream, label, count).field(2, 62).remainder_(limit)


def _spare_lengths(stream: Stream, regime: Regime, parts: int, spare: int, least: int) -> Tensor:
    """What each part has beyond `least`. They sum to `spare`."""
    places = torch.arange(parts, device=_CPU)
    if not parts:
        return places
    if regime is Regime.CONSTANT:
        return spare // parts + (places < spare % parts)
    empty, single, aligned = stream.choice("mixture", _MIXTURES.get(regime, _MIXTURES[Regime.NORMAL]))
    kinds = _below(stream, "kinds", parts, 8)
    powers = 2 ** _below(stream, "powers", parts, (spare // parts + least).bit_length() + 1)
    near_power = powers + _below(stream, "beside", parts, 3) - 1
    fixed = torch.where(kinds < empty + single, (kinds >= empty).long(), near_power).sub_(least).clamp_(min=0)
    is_free = kinds >= empty + single + aligned
    if not is_free.any():
        is_free[stream.number("free") % parts] = True
    ends = fixed.masked_fill_(is_free, 0).cumsum(0).clamp_(max=spare)
    lengths, rest = ends.diff(prepend=ends.new_zeros(1)), spare - int(ends[-1])
    cuts = _below(stream, "cuts", int(is_free.sum()) - 1, rest + 1).sort().values
    lengths[is_free] = cuts.diff(prepend=cuts.new_zeros(1), append=cuts.new_full((1,), rest))
    return lengths


def _repeating(stream: Stream, regime: Regime, size: tuple[int, int], count: int) -> Tensor:
    """Indices that may collide: `constant` is one index, and `tiny` a few."""
    many = math.prod(size)
    if not count:
        return torch.zeros(size, dtype=torch.int64, device=_CPU)
    values = _below(stream, "indices", many, count)
    if regime in (Regime.CONSTANT, Regime.TINY):
        few = [stream.choice(f"few {turn}", (0, count - 1, int(values[turn % many]))) for turn in range(3)]
        return _words(stream, "among", many).among(few[: 1 if regime is Regime.CONSTANT else 3], torch.int64).view(size)
    lots = _words(stream, "ends", many).lots()
    return values.masked_fill_(lots < LOTS // 16, 0).masked_fill_(lots >= LOTS - LOTS // 16, count - 1).view(size)


def _distinct(stream: Stream, regime: Regime, size: tuple[int, int], count: int) -> Tensor:
    """Rows with no index twice: `tiny` keeps to the lowest, and `constant` to the highest, in order.

    A row that is longer than `count` has values past that too.
    """
    many, width = math.prod(size), size[1]
    room = max(count - width, 0)
    gaps = _below(stream, "gaps", many, room + 1).view(size).sort().values
    ends = _below(stream, "ends", size[0], 4)
    gaps[ends % 2 == 0, 0] = 0
    gaps[ends >= 2, -1] = room
    if regime in (Regime.TINY, Regime.CONSTANT):
        gaps.fill_(room if regime is Regime.CONSTANT else 0)
    values = gaps + torch.arange(width, device=_CPU)
    if regime is Regime.CONSTANT:
        return values
    return values.gather(1, _words(stream, "order", many).bits.view(size).argsort(stable=True))


def _padded(stream: Stream, regime: Regime, shape: Sequence[int]) -> Tensor:
    """Where the padding goes: scattered, at the end of each row, nowhere or, under `sparse`, nearly everywhere."""
    many, width = math.prod(shape), shape[-1] if shape else 1
    shares = (7, 7, 8) if regime is Regime.SPARSE else (0, 1, 2, 4, None, None)
    if (share := stream.choice("padding", shares)) is not None:
        return _below(stream, "padded", many, 8) < share
    return torch.arange(width, device=_CPU) >= _below(stream, "tails", many // width, width + 1)[:, None]
