"""A baseline: results cut down to what `diff` and `run --baseline` read, for committing."""

from typing import Any

from kerncheck.reporting.folder import REPORTS
from kerncheck.results.json_file import RESULTS, render_packed
from kerncheck.results.model import CaseResult, Results
from kerncheck.results.output_lock import ClaimedFolder

# No timings, so that the file changes only when the results do.
_NOT_OF_A_CASE = ("description", "seconds", "notes", "printed", "ulps")
_NOT_OF_A_FINDING = {"values", "layout", "first_params", "reproducer", "source", "map", "worst", "largest"}


class BaselineFolder(ClaimedFolder):
    """It holds `results.json` and nothing else of kerncheck's."""

    reports = (RESULTS,)

    def write(self, results: Results) -> None:
        slim = results.model_copy(update={"cases": tuple(map(_slim_case, results.cases))})
        self._write_reports({RESULTS: render_packed(slim)})

    def _check_ownership(self) -> None:
        super()._check_ownership()
        if all((self.path / name).exists() for name in REPORTS):
            raise self._refusal("it holds a run's full results, which a baseline would replace")


def _slim_case(case: CaseResult) -> CaseResult:
    left_out: Any = {"findings": {"__all__": _NOT_OF_A_FINDING}, "known": {"__all__": _NOT_OF_A_FINDING}}
    left_out["runs"] = {"__all__": {"error_ratio"}}
    return CaseResult.model_validate(case.model_dump(exclude=left_out | dict.fromkeys(_NOT_OF_A_CASE, True)))
