"""Where in a tensor the marked elements lie, in words and as a small map."""

import math
from itertools import pairwise

import torch
from torch import Tensor

from kerncheck.oracle.figures import ErrorMap

_LISTED = 4  # more separate places than this are no pattern

_ROWS, _COLUMNS = 16, 48
_ENDS = 4  # rows or columns at each end that keep a cell to themselves: that is where tails and halos go wrong


def index_of(flat: int, shape: torch.Size) -> list[int]:
    index = []
    for extent in reversed(shape):
        flat, position = divmod(flat, extent)
        index.append(position)
    return index[::-1]


def describe(mask: Tensor) -> str:
    """For example `8 of 264 elements, first at [0, 32]: only the last column`."""
    count, total = int(mask.count_nonzero()), mask.numel()
    if count == 0:
        return "no element"
    if count == total:
        return "the only element" if total == 1 else f"all {total:,} elements"
    first = index_of(int(mask.reshape(-1).to(torch.uint8).argmax()), mask.shape)
    if count == 1 and mask.dim() > 1 and sum(extent > 1 for extent in mask.shape) > 1:
        return f"1 of {total:,} elements, at {first}"
    text = f"{count:,} of {total:,} elements, {'at' if count == 1 else 'first at'} {first}"
    patterns = [_pattern(mask, dim, count) for dim in range(mask.dim())]
    found = " and ".join(each for each in patterns if each)
    return f"{text}: {found}" if found else text


def _nouns(dim: int, dims: int) -> tuple[str, str, str]:
    """What one and several positions along the dimension are called, and what follows their numbers."""
    if dims == 1:
        return "element", "elements", ""
    if dim == dims - 1:
        return "column", "columns", ""
    return ("row", "rows", "") if dims == 2 else ("index", "indices", f" of dimension {dim}")


def _pattern(mask: Tensor, dim: int, count: int) -> str | None:
    extent = mask.shape[dim]
    hit = mask.movedim(dim, 0).reshape(extent, -1).any(1).nonzero().flatten()
    hits = len(hit)
    if hits == extent:
        return None
    gaps = hit.diff()
    *listed, last, evenly = torch.cat([hit[:_LISTED], hit[-1:], (gaps == gaps[:1]).all().long().reshape(1)]).tolist()
    first = listed[0]
    one, several, suffix = _nouns(dim, mask.dim())
    if hits == 1:
        if first in (0, extent - 1):
            return f"only the {'last' if first else 'first'} {one}{suffix}"
        return f"only {one} {first}{suffix}" if count > 1 else None
    if last - first + 1 == hits:
        if last == extent - 1:
            return f"every {one}{suffix} from {first} on"
        return f"only {several} {first} to {last}{suffix}"
    if hits > 2 and evenly:
        return f"only {several} {first}, {listed[1]}, … {last}{suffix} (one in {listed[1] - first})"
    if hits <= _LISTED and count > hits:
        return f"only {several} {', '.join(map(str, listed))}{suffix}"
    if first >= extent / 2 and hits > _LISTED:
        return f"no {one}{suffix} before {first}"
    return None


def map_of(name: str, mask: Tensor) -> ErrorMap:
    """`mask` must have elements. Only the grid leaves its device."""
    columns = next((extent for extent in reversed(mask.shape) if extent > 1), 1)
    counts = mask.reshape(-1, columns)
    edges = _edges(counts.shape[0], _ROWS), _edges(columns, _COLUMNS)
    for axis in (1, 0) if columns > counts.shape[0] else (0, 1):  # the longer one first, which leaves little to hold
        counts = torch.stack([counts.narrow(axis, a, b - a).sum(axis) for a, b in pairwise(edges[axis])], axis)
    heights, widths = ([end - start for start, end in pairwise(each)] for each in edges)
    cells = tuple(
        "".join(_shade(count, height * width) for count, width in zip(row, widths, strict=True))
        for row, height in zip(counts.tolist(), heights, strict=True)
    )
    return ErrorMap(name, tuple(mask.shape), describe(mask), *edges, cells)


def _edges(extent: int, cells: int) -> tuple[int, ...]:
    if extent <= cells:
        return tuple(range(extent + 1))
    inner, span = cells - 2 * _ENDS, extent - 2 * _ENDS
    middle = (_ENDS + math.ceil(span * step / inner) for step in range(inner))
    return (*range(_ENDS), *middle, *range(extent - _ENDS, extent + 1))


def _shade(count: int, size: int) -> str:
    return "." if not count else "#" if count == size else "-" if count * 10 < size else "+"
