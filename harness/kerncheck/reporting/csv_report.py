"""`cases.csv` and `findings.csv`."""

import re
from pathlib import Path

import pandas as pd

from kerncheck.reporting.tables import cases_table, findings_table
from kerncheck.results.model import Results

# Spreadsheets that split at semicolons or tabs start a cell after those too, and after a line end.
_FORMULA = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+@＝＋＠－-])")


def render_cases(results: Results) -> str:
    return render_table(cases_table(results))


def render_findings(results: Results, folder: Path) -> str:
    return render_table(findings_table(results, folder))


def render_table(table: pd.DataFrame) -> str:
    return table.map(as_cell).to_csv(index=False, lineterminator="\n")


def as_cell(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
