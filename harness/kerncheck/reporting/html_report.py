"""`report.html`: one file that needs no network."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from markupsafe import Markup

from kerncheck.reporting import pictures
from kerncheck.reporting.page import render_page
from kerncheck.results import covered, summary
from kerncheck.results.frames import case_frame, example_frame, finding_frame, kernel_frame
from kerncheck.results.model import CaseResult, Results, Scalar

_MOST_LISTED = 8
_MOST_CHOICES = 24


@dataclass(frozen=True)
class CoveredValue:
    text: str
    examples: int
    failed: int


@dataclass(frozen=True)
class Covered:
    """What the examples covered of one param: a few `choices`, or many sizes at logarithmic `places` from 0 to 100."""

    name: str
    choices: tuple[CoveredValue, ...] = ()
    text: str = ""
    ends: tuple[str, ...] = ()
    places: tuple[tuple[int, int, bool], ...] = ()  # the example's position, the place, and whether it failed

    def path(self, failed: bool) -> Markup:
        stroke = "0v10" if failed else "3v4"
        return Markup("".join(f"M{x} {stroke}" for x in sorted({x for _, x, bad in self.places if bad == failed})))


@dataclass(frozen=True)
class Shapes:
    """Two sizes against each other, which shows whether they were ever large together."""

    across: Covered
    up: Covered

    def path(self, failed: bool) -> Markup:
        heights = {position: y for position, y, _ in self.up.places}
        dots = {(x, heights[at]) for at, x, bad in self.across.places if bad == failed and at in heights}
        return Markup("".join(f"M{x} {100 - y}h0" for x, y in sorted({(x // 2 * 2, y // 2 * 2) for x, y in dots})))


def coverage(case: CaseResult) -> list[Covered]:
    """What a case's examples covered. Only those count that the target computed and that were judged."""
    judged = [(run, run.outcome == "failed") for run in case.runs if run.outcome in ("passed", "failed")]
    params = defaultdict(list)
    for position, (run, failed) in enumerate(judged):
        for name, value in run.params.items():
            params[name].append((position, value, failed))
    rows = [_param(name, seen) for name, seen in params.items()]
    for key in ("values", "layout"):
        rows.append(_listed(key, ((each, failed) for run, failed in judged for each in {*getattr(run, key).values()})))
    unjudged = (run.outcome for run in case.runs if run.outcome not in ("passed", "failed"))
    rows.append(_listed("not counted", ((outcome, False) for outcome in unjudged)))
    return [row for row in rows if row.choices or row.places]


def _shapes(rows: Iterable[Covered]) -> Shapes | None:
    """The two sizes that took the most values, in the case's order."""
    sizes = [row for row in rows if row.places]
    chosen = sorted(sizes, key=lambda row: -len({x for _, x, _ in row.places}))[:2]
    if len(chosen) < 2:
        return None
    up, across = (row for row in sizes if any(row is each for each in chosen))
    return Shapes(across, up)


def _param(name: str, seen: list[tuple[int, Scalar, bool]]) -> Covered:
    numbers = [
        (at, value, failed) for at, value, failed in seen if isinstance(value, int | float) and abs(value) < 1e300
    ]
    distinct = {value for _, value, _ in numbers}
    if len(numbers) < len(seen) or len(distinct) <= _MOST_LISTED:
        return _listed(name, ((str(value), failed) for _, value, failed in seen))
    low, high = min(distinct), max(distinct)
    scale = math.log if low > 0 else math.asinh  # asinh: a logarithm that takes zero too
    start, width = scale(low), scale(high) - scale(low)
    places = tuple((at, round(100 * (scale(value) - start) / (width or 1)), failed) for at, value, failed in numbers)
    ends = tuple(f"{end:,}" if isinstance(end, int) and abs(end) < 1e12 else f"{end:.4g}" for end in (low, high))
    return Covered(name, text=f"{len(distinct):,} values from {ends[0]} to {ends[1]}", ends=ends, places=places)


def _listed(name: str, seen: Iterable[tuple[str, bool]]) -> Covered:
    counts = Counter(seen)
    # By length first, which puts whole numbers in order.
    texts = sorted({text for text, _ in counts}, key=lambda text: (len(text) if text.isdecimal() else 0, text))
    choices = (CoveredValue(text, counts[text, False] + counts[text, True], counts[text, True]) for text in texts)
    rest = len(texts) - _MOST_CHOICES
    return Covered(name, tuple(choices)[:_MOST_CHOICES], f"and {rest:,} more" if rest > 0 else "")


def _tightest_kernels(cases: Sequence[CaseResult]) -> dict[int, list[Any]]:
    """For each audited case, tightest first: on each architecture, the row of the kernel nearest its register limit."""
    tightness = ["register_share", "spilled"]
    kernels = kernel_frame(cases).sort_values(tightness).drop_duplicates(["case_index", "arch"], keep="last")
    order = kernels.sort_values([*tightness, "case_index"], ascending=[False, False, True]).case_index
    rows: dict[Any, list[Any]] = {index: [] for index in order}
    kernels["digits"] = kernels.arch.str.rstrip("af").str.len()  # sm_90a comes before sm_100
    for row in kernels.sort_values(["digits", "arch"]).itertuples():
        rows[row.case_index].append(row)
    return rows


def render_html(results: Results, folder: Path) -> str:
    cases = tuple(sorted(results.cases, key=lambda case: summary.WORST_FIRST.index(case.status)))
    findings, notes = finding_frame(cases, folder), defaultdict(list)
    for case in cases:
        for note in case.notes:
            notes[note].append(case)
    return render_page(
        "report.html",
        ("report.css", "pictures.css", "cases.css"),
        "report.js",
        results=results.model_copy(update={"cases": cases}),
        case_rows=case_frame(cases, example_frame(cases)).itertuples(),
        findings=list(findings[~findings.known].itertuples()),
        known=list(findings[findings.known].itertuples()),
        tightest=_tightest_kernels(cases),
        notes=notes,
        coverage=coverage,
        shapes_of=_shapes,
        pictures=pictures,
        line_coverage=covered,
    )
