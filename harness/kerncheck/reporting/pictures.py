"""The geometry of the report's pictures. Paths are made of numbers alone."""

import math
import re
from collections.abc import Sequence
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
