"""`cases.csv` and `findings.csv`."""

from pathlib import Path

import pandas as pd

from kerncheck.results.frames import case_frame, example_frame, finding_frame
from kerncheck.results.model import Results
from kerncheck.results.summary import as_cell, printable


def render_cases(results: Results) -> str:
    cases = case_frame(results.cases, example_frame(results.cases))
    return render_table(cases.drop(columns="record").assign(seconds=[round(each, 3) for each in cases.seconds]))


def render_findings(results: Results, folder: Path) -> str:
    return render_table(finding_frame(results.cases, folder).drop(columns=["buffer", "case_index", "record"]))


def render_table(table: pd.DataFrame) -> str:
    cells = table.astype(object).map(lambda cell: as_cell(printable(cell)) if isinstance(cell, str) else cell)
    return cells.to_csv(index=False, lineterminator="\n")
