"""`cases.csv` and `findings.csv`."""

import re
from pathlib import Path

import pandas as pd

from kerncheck.results.frames import case_frame, example_frame, finding_frame
from kerncheck.results.model import Results
from kerncheck.results.summary import printable

# Spreadsheets that split at semicolons or tabs start a cell after those too, and after a line end.
_FORMULA = re.compile(r"(^|[;\t\n])(?=[\s\"]*[=+@＝＋＠－-])")


def render_cases(results: Results) -> str:
    cases = case_frame(results.cases, example_frame(results.cases))
    return render_table(cases.drop(columns="record").assign(seconds=[round(each, 3) for each in cases.seconds]))


def render_findings(results: Results, folder: Path) -> str:
    return render_table(finding_frame(results.cases, folder).drop(columns=["buffer", "case_index", "record"]))


def render_table(table: pd.DataFrame) -> str:
    cells = table.astype(object).map(lambda cell: as_cell(printable(cell)) if isinstance(cell, str) else cell)
    return cells.to_csv(index=False, lineterminator="\n")


def as_cell(cell: object) -> object:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return _FORMULA.sub(r"\1'", cell) if isinstance(cell, str) else cell
