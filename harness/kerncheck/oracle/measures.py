"""Figures that describe an output's error, for reports. They decide no verdict."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from kerncheck.oracle.bounds import Terms
from kerncheck.oracle.figures import Ulps
from kerncheck.oracle.formats import FLOAT64, format_of
from kerncheck.oracle.scan import kernels
from kerncheck.oracle.spread import over_rows

_BINS = 13  # up to 1/2 ulp, up to 1, 2, 4, … 1,024, and more
_MOST_SCATTERED = 2**18
_LEAST_SQUARES = 1e-200
_NEAR_ZERO = 1 / 16  # of the row's RMS


@dataclass(frozen=True)
class Measures:
    rms: float | None = None  # of the error, over that of the reference; None if there is nothing to divide by
    ulps: Ulps | None = None  # None for whole numbers


Measured = tuple[Tensor, Tensor, Tensor | None]  # a result, its reference, and the elements to ignore


def measure_each(outputs: Sequence[Measured]) -> list[Measures]:
    """Only a few numbers leave the device, all at once."""
    found = _in_one_pass(outputs)
    rest = {place: each for place, each in enumerate(outputs) if place not in found and each[0].numel()}
    if figures := [_figures(*each) for each in rest.values()]:
        on_host = torch.cat(figures).cpu().split(list(map(len, figures)))
        found |= {
            place: _measures(each.tolist(), rest[place][0].dtype) for place, each in zip(rest, on_host, strict=True)
        }
    return [found.get(place, Measures()) for place in range(len(outputs))]


def relative_errors(pairs: Sequence[tuple[Tensor, Tensor]]) -> list[float]:
    """Each result's largest error over its reference's largest value: NaN if either is not finite, or all are zero."""
    if pairs and all(kernels.can_compare(*pair) for pair in pairs):
        no_bound = Terms(FLOAT64, None, 0.0, ((0.0, None),))
        return [scan.relative_error for scan in kernels.compare([(*pair, no_bound) for pair in pairs])]
    return [_relative_error(got, expected.double()) if got.numel() else 0.0 for got, expected in pairs]


def _relative_error(got: Tensor, wide: Tensor) -> float:
    error = got.to(wide.device, torch.float64, copy=True).sub_(wide).abs_().max()
    return float((error / wide.abs().max()).nan_to_num(math.nan, math.nan))


def _in_one_pass(outputs: Sequence[Measured]) -> dict[int, Measures]:
    """By their places: those with no element to leave out, whose squares neither overflow nor vanish."""
    pairs = {
        place: (got, expected)
        for place, (got, expected, ignore) in enumerate(outputs)
        if ignore is None and got.dtype in kernels.TYPES and 0 < got.numel() < 2**31
        if got.device == expected.device and kernels.runs_on(got.device)
    }
    found = {}
    for place, blocks in zip(pairs, kernels.measure([*pairs.values()], _NEAR_ZERO) if pairs else (), strict=True):
        error_squares, squares, _, *counts = blocks.sum(0).tolist()
        if error_squares < math.inf and _LEAST_SQUARES < squares < math.inf:
            figures = [0, 1, math.sqrt(error_squares), 1, math.sqrt(squares), float(blocks[:, 2].max()), *counts, 0]
            found[place] = _measures(figures, pairs[place][0].dtype)
    return found


def _figures(got: Tensor, expected: Tensor, ignore: Tensor | None) -> Tensor:
    """Looks at the elements whose error is finite."""
    # Work in place: on a CPU, fresh memory costs more than this arithmetic.
    right = expected.detach().double()
    error = got.detach().to(right.device, torch.float64, copy=True).sub_(right).abs_()
    left_out = (error < math.inf).logical_not_()
    if ignore is not None:
        left_out |= ignore.to(left_out.device)
    error, size = error.masked_fill_(left_out, 0.0), right.abs().masked_fill_(left_out, 0.0)
    stored = format_of(got.dtype) if got.is_floating_point() else None
    ulps = None if stored is None else torch.div(error, steps := stored.ulp(size), out=steps)
    figures = torch.stack([left_out.all().double(), *_normalize(error), *_normalize(size)])
    return figures if ulps is None else torch.cat([figures, _histogram(ulps, size, left_out)])


def _measures(figures: list[float], dtype: torch.dtype) -> Measures:
    nothing, error_unit, error_length, unit, length, *histogram = figures
    rms = None
    if not nothing and (length or not error_length):
        rms = error_length and error_length / length * (error_unit / unit)
    if not dtype.is_floating_point:
        return Measures(rms)
    *counts, skipped = map(int, histogram[1:])
    return Measures(
        rms, Ulps(format_of(dtype).name, tuple(counts[:_BINS]), tuple(counts[_BINS:]), skipped, histogram[0])
    )


def _normalize(magnitudes: Tensor) -> tuple[Tensor, Tensor]:
    """Divides them by the largest, since squares may overflow or vanish. Returns that, and their Euclidean length."""
    unit = magnitudes.amax().clamp(min=FLOAT64.tiny)
    return unit, torch.linalg.vector_norm(magnitudes.div_(unit))


def _histogram(ulps: Tensor, size: Tensor, left_out: Tensor) -> Tensor:
    """The largest error away from zero, the bins of both kinds, and the number left out. Spoils `ulps` and `size`."""
    typical = over_rows(size, lambda rows: torch.linalg.vector_norm(rows, dim=1) / math.sqrt(rows.shape[1]))
    near_zero = size <= typical * _NEAR_ZERO
    largest = size.copy_(ulps).masked_fill_(near_zero, 0.0).amax()
    bins = ulps.clamp_(0.5, 2.0 ** (_BINS - 2)).log2_().ceil_().add_(1).to(torch.uint8)
    bins.add_(near_zero.to(torch.uint8), alpha=_BINS).masked_fill_(left_out, 2 * _BINS)
    return torch.cat([largest.reshape(1), _counts(bins.flatten(), 2 * _BINS + 1).double()])


def _counts(bins: Tensor, length: int) -> Tensor:
    if len(bins) > _MOST_SCATTERED:
        return bins.bincount(minlength=length)  # faster, but it waits for a GPU
    index = bins.long()
    return index.new_zeros(length).scatter_add_(0, index, torch.ones_like(index))
