"""The folder that `diff` writes."""

from kerncheck.reporting.diff_report import render_csv, render_html, render_markdown
from kerncheck.results.diff.model import Diff
from kerncheck.results.json_file import RESULTS
from kerncheck.results.output_lock import ClaimedFolder

PAGE = "diff.html"

_SIGNATURE = b'<meta name="generator" content="kerncheck diff">'


class DiffFolder(ClaimedFolder):
    reports = (PAGE, "diff.csv", "summary.md")
    manifest = ".kerncheck-diff.json"
    writer = "kerncheck diff"

    def write(self, diff: Diff) -> None:
        texts = (render_html(diff), render_csv(diff), render_markdown(diff))
        self._write_reports(dict(zip(self.reports, texts, strict=True)))

    def _vouches_for_itself(self) -> bool:
        if not (self.path / PAGE).is_file():
            return False
        with (self.path / PAGE).open("rb") as stream:
            return _SIGNATURE in stream.read(1000)

    def _check_ownership(self) -> None:
        if (self.path / RESULTS).exists():
            raise self._refusal("it holds a run's results, and `summary.md` there is the run's")
        super()._check_ownership()
