"""Results as pandas DataFrames. `load` gives them to users, and the reports and the diff compute from them.

In each frame, `case_index` is the case's place in the given cases, and `record` is the stored value behind the row.
"""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import pandas as pd

from kerncheck.kinds import Kind
from kerncheck.results.json_file import ResultsSource
from kerncheck.results.model import CaseResult, Outcome, Status
from kerncheck.results.summary import describe_drawn, describe_params, gap_lines, printable, reproduce_command

TEXT = "string[python]"  # Arrow's strings cannot hold a file name that is not UTF-8

_DTYPES: dict[str, Any] = {  # of the columns that are not text
    **dict.fromkeys(("case_index", "example", "examples", "findings", "occurrences"), "int64"),
    **dict.fromkeys(("registers", "register_limit", "spilled", "shared", "threads"), "int64"),
    **dict.fromkeys(("seconds", "error_ratio", "rms_error", "worst_excess", "register_share"), "float64"),
    "seed": "uint64",
    "incomplete": "bool",
    "record": "object",
    "status": pd.CategoricalDtype([*get_args(Status)]),
    "outcome": pd.CategoricalDtype([*get_args(Outcome)]),
    "kind": pd.CategoricalDtype([str(kind) for kind in Kind]),
}
_PARAM_DTYPES = (({str}, TEXT), ({bool}, "boolean"), ({int}, "Int64"), ({int, float}, "float64"))


@dataclass(frozen=True, eq=False)
class ResultFrames:
    """A run's results as DataFrames. `case_index` in the last three is the index of `cases`."""

    cases: pd.DataFrame
    findings: pd.DataFrame  # known ones included
    examples: pd.DataFrame  # a row for each example and output
    kernels: pd.DataFrame  # a row for each instantiation and architecture


def load(path: str | os.PathLike[str]) -> ResultFrames:
    """Reads a results folder, a baseline or a `results.json`. Raises KerncheckError with the file and the cause."""
    source = ResultsSource.read(Path(path))
    cases = source.results.cases
    examples = example_frame(cases)
    frames = (
        case_frame(cases, examples),
        _with_columns_for(finding_frame(cases, source.folder), "params"),
        _with_columns_for(examples, "params", "values", "layout"),
        kernel_frame(cases),
    )
    return ResultFrames(*(frame.drop(columns="record") for frame in frames))


def case_frame(cases: Sequence[CaseResult], examples: pd.DataFrame) -> pd.DataFrame:
    """A row for each case. `examples` is their `example_frame`."""
    rows = (
        vars(case)
        | {
            "findings": len(case.findings),
            "known": len(case.known),
            "kinds": ", ".join(dict.fromkeys(finding.kind for finding in case.findings)),
            "not_checked": "; ".join(gap_lines(case)),
            "record": case,
        }
        for case in cases
    )
    columns = "name file status examples seconds findings known kinds not_checked reason description incomplete record"
    frame = table(rows, columns, known="int64")
    worst = examples[examples.error_ratio >= 0].groupby("case_index").error_ratio.max()
    frame.insert(list(frame).index("not_checked"), "worst_error_ratio", worst.reindex(frame.index))
    return frame.rename_axis("case_index")


def finding_frame(cases: Sequence[CaseResult], folder: Path) -> pd.DataFrame:
    """The findings, then the accepted ones, which have `known` set. `folder` holds their reproducers."""
    rows = (
        vars(finding)
        | {key: describe_params(getattr(finding, key)) for key in ("params", "values", "layout")}
        | {
            "case_index": index,
            "case": case.name,
            "file": case.file,
            "known": known,
            "command": reproduce_command(folder, finding),
            "worst_excess": finding.worst and finding.worst.excess,
            "worst_example": finding.worst and describe_drawn(finding.worst),
            "largest_example": finding.largest and describe_drawn(finding.largest),
            "record": finding,
        }
        for known in (False, True)
        for index, case in enumerate(cases)
        for finding in (case.known if known else case.findings)
    )
    columns = """id case file kind output known message params values layout occurrences reason reproducer command
        worst_excess worst_example largest_example buffer case_index record"""
    return table(rows, columns, known="bool")


def example_frame(cases: Sequence[CaseResult]) -> pd.DataFrame:
    """A row for each example and output. An example that gave no results has one row, without an output."""
    rows = (
        {"seed": run.seed, "outcome": run.outcome, "inputs": run.inputs, "digest": run.outputs.get(name)}
        | {"case_index": index, "case": case.name, "example": number, "output": name or None, "record": run}
        | {"error_ratio": run.error_ratio.get(name), "rms_error": run.rms_error.get(name)}
        for index, case in enumerate(cases)
        for number, run in enumerate(case.runs, 1)
        for name in {**run.outputs, **run.rms_error, **run.error_ratio} or [""]
    )
    return table(rows, "case_index case example seed outcome inputs output digest error_ratio rms_error record")


def kernel_frame(cases: Sequence[CaseResult]) -> pd.DataFrame:
    """A row for each instantiation and architecture that was audited."""
    rows = (
        vars(kernel)
        | {"case_index": index, "case": case.name, "record": kernel, "options": shlex.join(kernel.options)}
        | {"register_share": kernel.registers / max(1, kernel.register_limit)}
        for index, case in enumerate(cases)
        for kernel in case.kernels
    )
    sizes = "registers register_limit register_share spilled shared threads"
    return table(rows, f"case_index case name arch compiler options {sizes} record")


def table(rows: Iterable[Mapping[str, object]], columns: str, **dtypes: str) -> pd.DataFrame:
    """A frame with the named columns, whose dtypes do not depend on there being rows."""
    rows, typed = list(rows), _DTYPES | dtypes
    return pd.DataFrame({name: _column([row[name] for row in rows], typed.get(name, TEXT)) for name in columns.split()})


def _column(cells: list[Any], dtype: Any) -> "pd.Series[Any]":
    try:
        return pd.Series(cells, dtype=dtype)
    except (OverflowError, TypeError):  # whole numbers that do not fit stay exact
        return pd.Series(cells, dtype=object)


def _with_columns_for(frame: pd.DataFrame, *fields: str) -> pd.DataFrame:
    """Adds a column for each name in those fields, such as `values.x`. A param has its own name if that is free."""
    columns = {}
    for field in fields:
        mappings = [getattr(record, field) for record in frame.record]
        for name in dict.fromkeys(name for mapping in mappings for name in mapping):
            cells = [mapping.get(name) for mapping in mappings]
            types = {type(cell) for cell in cells if cell is not None}
            is_free = field == "params" and name.isidentifier() and name not in frame
            dtype = next((dtype for held, dtype in _PARAM_DTYPES if types <= held), object)
            columns[name if is_free else printable(f"{field}.{name}")] = _column(cells, dtype)
    return pd.concat([frame, pd.DataFrame(columns, index=frame.index)], axis="columns")
