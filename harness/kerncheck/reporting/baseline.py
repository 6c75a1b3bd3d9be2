"""A baseline: results cut down to what `diff` and `run --baseline` read, for committing."""

from kerncheck.reporting.folder import REPORTS
from kerncheck.results.json_file import RESULTS, render_packed
from kerncheck.results.model import CaseResult, Results, StoredFinding
from kerncheck.results.output_lock import ClaimedFolder, holds_results

# No timings, so that the file changes only when the results do.
_NOT_OF_A_CASE = ("description", "seconds", "notes", "printed", "ulps")
_OF_A_FINDING = ("id", "kind", "output", "buffer", "message", "params", "first_example", "occurrences", "reason")


class BaselineFolder(ClaimedFolder):
    """It holds `results.json` and nothing else of kerncheck's."""

    reports = (RESULTS,)

    def write(self, results: Results) -> None:
        slim = results.model_copy(update={"cases": tuple(map(_slim_case, results.cases))})
        self._write_reports({RESULTS: render_packed(slim)})

    def _vouches_for_itself(self) -> bool:
        return holds_results(self.path)

    def _check_ownership(self) -> None:
        super()._check_ownership()
        if all((self.path / name).exists() for name in REPORTS):
            raise self._refusal("it holds a run's full results, which a baseline would replace")


def _slim_case(case: CaseResult) -> CaseResult:
    kept = {key: value for key, value in case if key not in _NOT_OF_A_CASE}
    kept |= {key: tuple(map(_slim_finding, kept[key])) for key in ("findings", "known")}
    return CaseResult(**kept | {"runs": tuple(run.model_copy(update={"error_ratio": {}}) for run in case.runs)})


def _slim_finding(finding: StoredFinding) -> StoredFinding:
    return StoredFinding(
        **{key: getattr(finding, key) for key in _OF_A_FINDING}, against_baseline=finding.against_baseline
    )
