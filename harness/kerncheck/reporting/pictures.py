"""The geometry of the report's pictures. Paths are made of numbers alone."""

import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise

from markupsafe import Markup

from kerncheck.results.model import StoredMap, StoredUlps

_SHADES = {"-": "few", "+": "some", "#": "all"}
_DECADES = 6  # of a histogram's height


@dataclass(frozen=True)
class Axis:
    """One side of a map. Places are percentages of its length."""

    cells: int
    labels: tuple[tuple[float, str], ...]
    breaks: tuple[int, ...]  # the cells before which the scale changes
    span: int  # the most rows or columns that a cell covers


@dataclass(frozen=True)
class Grid:
    rows: Axis
    columns: Axis
    shades: dict[str, Markup]  # a path for each, one unit a cell
    lines: Markup
    breaks: Markup

    @property
    def scale(self) -> str:
        """In words, unless each cell is one element."""
        if self.rows.span == self.columns.span == 1:
            return ""
        size = f"{self.rows.span:,} × {self.columns.span:,}" if self.rows.cells > 1 else f"{self.columns.span:,}"
        ends = "; the ends, beyond the gaps, are magnified" if self.breaks else ""
        return f"A cell covers up to {size} elements{ends}."


def grid(drawn: StoredMap) -> Grid:
    rows, columns = _axis(drawn.row_edges), _axis(drawn.column_edges)
    shades = {
        shade: "".join(
            f"M{run.start()} {y}h{len(run[0])}v1h-{len(run[0])}z"
            for y, row in enumerate(drawn.cells)
            for run in re.finditer(f"[{mark}]+", row)
        )
        for mark, shade in _SHADES.items()
    }

    def ruled(across: Sequence[int], down: Sequence[int]) -> Markup:
        return Markup("".join([*(f"M0 {y}h{columns.cells}" for y in across), *(f"M{x} 0v{rows.cells}" for x in down)]))

    return Grid(
        rows,
        columns,
        {shade: Markup(path) for shade, path in shades.items() if path},
        ruled(range(1, rows.cells), range(1, columns.cells)),
        ruled(rows.breaks, columns.breaks),
    )


def _axis(edges: Sequence[int]) -> Axis:
    sizes = [end - start for start, end in pairwise(edges)]
    cells = len(sizes)
    marked = sorted({0, cells // 2, cells - 1} if cells > 4 else range(cells))
    labels = tuple((round(100 * (cell + 0.5) / cells, 1), f"{edges[cell]:,}") for cell in marked)
    wide = [cell for cell, size in enumerate(sizes) if size > 1]
    ends = min(wide[0], cells - 1 - wide[-1]) if wide else 0
    return Axis(cells, labels, (ends, cells - ends) if ends else (), max(sizes))


@dataclass(frozen=True)
class Histogram:
    """The bars stand in a box 130 wide and 60 high."""

    bars: Markup
    near_zero: Markup
    caption: str
    counts: str  # each bar in words


def histogram(ulps: StoredUlps) -> Histogram:
    usual, small = sum(ulps.counts), sum(ulps.near_zero)
    total = usual + small

    def bars(counts: Sequence[int], offset: int, width: int) -> Markup:
        heights = {place: _height(count / total) for place, count in enumerate(counts) if count}
        return Markup("".join(f"M{10 * place + offset} 60v-{h}h{width}v{h}z" for place, h in heights.items()))

    exact = sum((*ulps.counts[:1], *ulps.near_zero[:1]))
    parts = [f"{_percent(exact, total)} of {total:,} within ½ ulp"] if total else []
    if usual:
        largest = f"{ulps.largest:,.0f}" if 100 <= ulps.largest < 1e6 else f"{ulps.largest:.3g}"
        parts.append(f"worst {largest}{' unless near zero' if small else ''}")
    if ulps.left_out:
        parts.append(f"{ulps.left_out:,} not finite or otherwise wrong")
    counts = "\n".join(
        f"{kind}: {', '.join(f'{count:,}' for count in each)}"
        for kind, each in (("Elements by bin", ulps.counts), ("Near zero", ulps.near_zero))
        if each
    )
    return Histogram(bars(ulps.counts, 1, 5), bars(ulps.near_zero, 6, 3), "; ".join(parts), counts)


def _height(share: float) -> int:
    """Logarithmic, and never nothing: one stray element among millions must show."""
    return max(2, round(60 * (1 + math.log10(share) / _DECADES)))


def _percent(part: int, whole: int) -> str:
    """Rounded down, so that 100% means all."""
    return f"{1000 * part // whole / 10:g}%"


@dataclass(frozen=True)
class Scatter:
    """Each example's error in base, to the right, and in head, upwards, over the same decades in a box of 100."""

    better: Markup
    worse: Markup
    ticks: tuple[tuple[float, str], ...]
    bound: float | None  # where an error meets the bound


def scatter(errors: Sequence[tuple[float, float]], are_ratios: bool) -> Scatter:
    """An error of zero, or one far below the rest, lies on the edge."""
    sizes = [math.log10(each) for pair in errors for each in pair if 0 < each < math.inf] + [0.0] * are_ratios or [0.0]
    top = math.ceil(max(sizes))
    bottom = min(max(math.floor(min(sizes)), top - _DECADES), top - 1)

    def place(error: float) -> float:
        share = (math.log10(error) - bottom) / (top - bottom) if error > 0 else 0
        return round(100 * min(max(share, 0), 1), 1)

    def dots(pairs: Iterable[tuple[float, float]]) -> Markup:
        return Markup("".join(dict.fromkeys(f"M{place(old)} {100 - place(new):.1f}h0" for old, new in pairs)))

    decades = range(top, bottom - 1, -1 if top - bottom < 4 else -2)
    return Scatter(
        dots(pair for pair in errors if pair[1] <= pair[0]),
        dots(pair for pair in errors if pair[1] > pair[0]),
        tuple(
            (100 * (each - bottom) / (top - bottom), f"{10.0**each:g}" if abs(each) < 4 else f"1e{each}")
            for each in decades
        ),
        place(1) if are_ratios else None,
    )
