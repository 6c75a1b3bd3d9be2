"""`report.html`: one file that needs no network."""

from pathlib import Path

from kerncheck.reporting import coverage, pictures, tables
from kerncheck.reporting.page import render_page
from kerncheck.results import summary
from kerncheck.results.model import Results


def render_html(results: Results, folder: Path) -> str:
    cases = sorted(results.cases, key=lambda case: summary.WORST_FIRST.index(case.status))
    return render_page(
        "report.html",
        ("report.css", "pictures.css", "cases.css"),
        "report.js",
        results=results.model_copy(update={"cases": tuple(cases)}),
        folder=folder,
        coverage=coverage,
        pictures=pictures,
        tables=tables,
    )
