"""A case's result as a test reports it: an exception, unless it passed."""

import textwrap
import unittest
from pathlib import Path

from kerncheck.errors import KerncheckError
from kerncheck.results import summary
from kerncheck.results.model import CaseResult, Results


class CheckFailed(AssertionError):
    """The target has findings. `folder` holds their reproducers and the report."""

    def __init__(self, message: str, result: CaseResult, folder: Path) -> None:
        super().__init__(message, result, folder)
        self.result, self.folder = result, folder

    def __str__(self) -> str:
        return str(self.args[0])


class CheckSkipped(unittest.SkipTest):
    """The case was skipped, which is accepted. pytest and unittest report a skip with this reason; a script stops."""


def raise_unless_passed(results: Results, folder: Path) -> None:
    """`results` hold one case. A skip that is not accepted is an error: a SkipTest would leave the tests green."""
    (result,) = results.cases
    findings = [
        f"{result.name}: {summary.describe_kind(finding)}, on the {results.backend} back end\n"
        + textwrap.indent(summary.finding_text(folder, finding), "  ")
        for finding in result.findings
    ]
    if errors := [result.reason] if result.status == "error" else summary.shortfalls(results, result):
        raise KerncheckError(summary.printable("\n".join([*errors, *findings])))
    if findings:
        raise CheckFailed(summary.printable("\n".join(findings)), result, folder)
    if result.status != "passed":
        raise CheckSkipped(summary.printable(f"{result.name}: {result.reason}"))


def limits_of(result: CaseResult) -> list[str]:
    """Lists what limits a pass: checks that did not run, known findings and notes."""
    lines = [f"Not checked: {', '.join(kinds)}: {reason}" for reason, kinds in summary.gaps(result).items()]
    lines += [f"Known: {summary.known_text(result, finding)}" for finding in result.known]
    return [summary.printable(line) for line in (*lines, *result.notes)]
