"""Where a tensor's elements lie in its storage, for each layout."""

import itertools
import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from kerncheck.case.model import Layout
from kerncheck.structure import last_offset

_VECTOR = 16  # this many elements of any type are a whole number of 128-bit vectors


@dataclass(frozen=True)
class Arrangement:
    """A view of a flat storage. All figures count elements.

    `extent` reaches from the storage's start through the view's last element. If the view has gaps, only the first
    `run` of every `pitch` elements from `offset` belong to it; otherwise both are 0.
    """

    strides: tuple[int, ...]
    offset: int
    extent: int
    run: int = 0
    pitch: int = 0


def applies(layout: Layout, shape: Sequence[int]) -> bool:
    """Whether a tensor of this shape can take the layout, and then lies differently from a contiguous one."""
    if layout is Layout.CONTIGUOUS:
        return True
    if 0 in shape:
        return False
    if layout is Layout.STRIDED:
        return math.prod(shape[:-1] or shape) > 1
    if layout is Layout.TRANSPOSED:
        return len(shape) >= 2 and min(shape[-2:]) > 1
    if layout is Layout.CHANNELS_LAST:
        return len(shape) in (4, 5) and shape[1] > 1 and math.prod(shape[2:]) > 1
    if layout is Layout.PERMUTED:
        return bool(_outer_pairs(shape))
    return True


def keeps_pairs(layout: Layout, dimensions: int) -> bool:
    """Whether neighbours in the last dimension stay neighbours in memory, as 4-bit values must."""
    return layout not in (Layout.TRANSPOSED, Layout.CHANNELS_LAST) and (layout is not Layout.STRIDED or dimensions > 1)


def arrangement(shape: Sequence[int], layout: Layout) -> Arrangement:
    """The layout for this shape, or the contiguous one if it does not apply."""
    return _arrangement(tuple(shape), layout)


@lru_cache(maxsize=256)  # each execution asks again
def _arrangement(shape: tuple[int, ...], layout: Layout) -> Arrangement:
    if not applies(layout, shape):
        layout = Layout.CONTIGUOUS
    variant = zlib.crc32(",".join(map(str, shape)).encode()) >> 8
    axes = list(range(len(shape)))  # outermost first
    room = list(shape)
    offset = run = pitch = 0
    if layout is Layout.TRANSPOSED:
        axes[-2:] = axes[-1], axes[-2]
    elif layout is Layout.CHANNELS_LAST:
        axes.append(axes.pop(1))
    elif layout is Layout.PERMUTED:
        pairs = _outer_pairs(shape)
        one, other = pairs[variant % len(pairs)]
        axes[one], axes[other] = other, one
    elif layout is Layout.MISALIGNED:
        offset = 3 if variant % 4 == 0 else 1
    elif layout is Layout.STRIDED and len(shape) == 1:
        run, pitch = 1, 2 + variant % 2
    elif layout is Layout.STRIDED:
        run = shape[-1]
        pitch = room[-1] = _wider(run, aligned=variant % 2 == 0)

    strides = [0] * len(shape)
    stride = pitch if pitch and len(shape) == 1 else 1
    for axis in reversed(axes):
        strides[axis] = stride
        stride *= max(room[axis], 1)
    last = last_offset(shape, strides)
    return Arrangement(tuple(strides), offset, 0 if 0 in shape else offset + last + 1, run, pitch)


def with_strides(shape: Sequence[int], layout: Layout, strides: Sequence[int]) -> Arrangement:
    """A view with exactly these strides. Of its gaps, those between the slices with the longest stride are marked."""
    offset = int(layout is Layout.MISALIGNED)
    if 0 in shape:
        return Arrangement(tuple(strides), offset, 0)
    last = last_offset(shape, strides)
    pitch, count = max(
        ((stride, size) for stride, size in zip(strides, shape, strict=True) if size > 1), default=(0, 1)
    )
    run = last - pitch * (count - 1) + 1
    return Arrangement(tuple(strides), offset, offset + last + 1, *((run, pitch) if run < pitch else (0, 0)))


def _outer_pairs(shape: Sequence[int]) -> list[tuple[int, int]]:
    """The pairs of dimensions before the last whose swap moves some element."""
    return list(itertools.combinations((axis for axis, size in enumerate(shape[:-1]) if size > 1), 2))


def _wider(width: int, *, aligned: bool) -> int:
    """A pitch above `width`: odd, or whole vectors (for a narrow row, the next power of two)."""
    if not aligned:
        return (width + 1) | 1
    unit = min(_VECTOR, 1 << width.bit_length())
    return (width // unit + 1) * unit
