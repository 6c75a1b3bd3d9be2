"""Results as rows and pandas tables. Importing this file imports pandas, so only report writers do."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import pandas as pd

from kerncheck.results.model import CaseResult, Results, StoredFinding, StoredKernel
from kerncheck.results.summary import describe_drawn, describe_params, gaps, printable, reproduce_command

CASE_COLUMNS = [
    "name",
    "file",
    "status",
    "examples",
    "seconds",
    "findings",
    "known",
    "kinds",
    "worst_error_ratio",
    "not_checked",
    "reason",
    "description",
    "incomplete",
]
FINDING_COLUMNS = [
    "id",
    "case",
    "file",
    "kind",
    "output",
    "known",
    "message",
    "params",
    "values",
    "layout",
    "occurrences",
    "reason",
    "reproducer",
    "command",
    "worst_excess",
    "worst_example",
    "largest_example",
]


def cases_table(results: Results) -> pd.DataFrame:
    rows = [
        {
            **dict(case),
            "seconds": round(case.seconds, 3),
            "findings": len(case.findings),
            "known": len(case.known),
            "kinds": kinds_of(case),
            "worst_error_ratio": worst_error_ratio(case),
            "not_checked": "; ".join(f"{', '.join(kinds)}: {reason}" for reason, kinds in gaps(case).items()),
        }
        for case in results.cases
    ]
    return _table(rows, CASE_COLUMNS)


def findings_table(results: Results, folder: Path) -> pd.DataFrame:
    """Findings, then the accepted ones, which have `known` set."""
    rows = [
        {
            **dict(finding),
            **{key: describe_params(getattr(finding, key)) for key in ("params", "values", "layout")},
            "case": case.name,
            "file": case.file,
            "known": known,
            "command": reproduce_command(folder, finding),
            "worst_excess": finding.worst and finding.worst.excess,
            "worst_example": finding.worst and describe_drawn(finding.worst),
            "largest_example": finding.largest and describe_drawn(finding.largest),
        }
        for known in (False, True)
        for case in results.cases
        for finding in (case.known if known else case.findings)
    ]
    return _table(rows, FINDING_COLUMNS)


def numbered(cases: Iterable[CaseResult]) -> list[tuple[int, CaseResult]]:
    return list(enumerate(cases, 1))


def findings_of(
    cases: Iterable[CaseResult], key: Literal["findings", "known"]
) -> list[tuple[int, CaseResult, StoredFinding]]:
    return [(number, case, finding) for number, case in numbered(cases) for finding in getattr(case, key)]


def kinds_of(case: CaseResult) -> str:
    return ", ".join(dict.fromkeys(finding.kind for finding in case.findings))


def register_share(kernel: StoredKernel) -> float:
    return kernel.registers / max(1, kernel.register_limit)


def tightest_kernels(case: CaseResult) -> list[StoredKernel]:
    """For each architecture, the instantiation nearest to its register limit."""
    tightest = {kernel.arch: kernel for kernel in sorted(case.kernels, key=_tightness)}
    return [tightest[arch] for arch in sorted(tightest, key=lambda arch: (len(arch.rstrip("af")), arch))]


def tightest_cases(cases: Iterable[CaseResult]) -> list[tuple[int, CaseResult]]:
    """The cases that were audited, the one nearest to a register limit first."""
    audited = [(number, case) for number, case in numbered(cases) if case.kernels]
    return sorted(audited, key=lambda each: max(map(_tightness, each[1].kernels)), reverse=True)


def _tightness(kernel: StoredKernel) -> tuple[float, int]:
    return register_share(kernel), kernel.spilled


def worst_error_ratio(case: CaseResult) -> float | None:
    return max((ratio for run in case.runs for ratio in run.error_ratio.values() if ratio >= 0), default=None)


def _table(rows: list[dict[str, object]], columns: list[str]) -> pd.DataFrame:
    cells = [[printable(str(cell)) if isinstance(cell := row[key], str) else cell for key in columns] for row in rows]
    return pd.DataFrame(cells, columns=columns)
