"""The folders of results and of baselines. Only files that kerncheck wrote are ever replaced or removed."""

import importlib
import itertools
import os
import re
import tempfile
from pathlib import Path
from typing import Any

from kerncheck.case.reproducer import relocated_text
from kerncheck.errors import CaseError
from kerncheck.kinds import Kind
from kerncheck.reporting.junit_report import render_junit
from kerncheck.reporting.markdown_report import render_markdown
from kerncheck.reporting.sarif_report import SARIF, remarks_of, render_sarif
from kerncheck.results.json_file import RESULTS, ResultsSource, render_json, render_packed
from kerncheck.results.model import REPRODUCER, CaseResult, Results, StoredFinding
from kerncheck.results.output_lock import ClaimedFolder, digest_of, replace_file

MANIFEST = ".kerncheck-manifest.json"
REPORTS = (RESULTS, "report.html", "cases.csv", "findings.csv", "junit.xml", "summary.md", SARIF)

# A baseline has no timings, so that it changes only when the results do.
_NOT_OF_A_CASE = ("description", "seconds", "notes", "printed", "ulps")
_NOT_OF_A_FINDING = {"values", "layout", "first_params", "reproducer", "source", "map", "worst", "largest"}


class ResultsFolder(ClaimedFolder):
    """Entering claims the folder. Earlier results stay as they are until `write`.

    `keep_reproducers` is for a run of a reproducer that lives here: the others must still be there afterwards.
    """

    reports = REPORTS
    manifest = MANIFEST

    def __init__(self, path: Path, *, keep_reproducers: bool = False) -> None:
        super().__init__(path)
        self._keep_reproducers = keep_reproducers
        self._reproducers: dict[str, bytes] = {}
        self._taken: set[str] = set()  # folded, for file systems that ignore case

    @staticmethod
    def prepare_reports() -> None:
        """Imports pandas and compiles the templates now, so that `write` need not."""
        from kerncheck.reporting.page import compile_templates

        for report in ("csv_report", "html_report"):
            importlib.import_module(f"kerncheck.reporting.{report}")
        compile_templates("report")

    @property
    def repro_folder(self) -> Path:
        return self.path / "repro"

    def add_reproducer(self, case_name: str, kind: Kind, output: str | None, text: str) -> str:
        """Reserves a name, relative to the folder, under which `write` will store the text."""
        content = text.encode(errors="backslashreplace")
        stem = "-".join(filter(None, (_slug(case_name) or "case", _slug(kind), _slug(output or ""))))
        names = (f"repro/{stem}{f'-{number}' if number > 1 else ''}.yaml" for number in itertools.count(1))
        name = next(name for name in names if self._is_free(name, content))
        self._reproducers[name] = content
        self._taken.add(name.casefold())
        return name

    def write(self, results: Results) -> None:
        """Writes the reports and reproducers, each whole or not at all, and removes reproducers that are stale."""
        from kerncheck.reporting.csv_report import render_cases, render_findings  # these import pandas
        from kerncheck.reporting.html_report import render_html

        reports = {
            "report.html": render_html(results, self.path),
            "cases.csv": render_cases(results),
            "findings.csv": render_findings(results, self.path),
            "junit.xml": render_junit(results, self.path),
            "summary.md": render_markdown(results, self.path),
            SARIF: render_sarif(remarks_of(results)),
            RESULTS: render_json(results),
        }
        files = self._reproducers | {name: text.encode() for name, text in reports.items()}
        digests = {name: digest_of(content) for name, content in files.items()}
        try:
            self.repro_folder.mkdir(parents=True, exist_ok=True)
            others = {
                name: digest for name, digest in self._earlier.items() if name not in files and self._is_ours(name)
            }
            # The manifest goes first, so that a run that is killed here leaves no file that looks like a user's.
            self._write_manifest(others | digests)
            for name, content in files.items():
                replace_file(self.path / name, content)
            if not self._keep_reproducers:
                for name in others:
                    (self.path / name).unlink(missing_ok=True)
                self._write_manifest(digests)
        except OSError as error:
            raise self._refusal(f"cannot write there: {error.strerror}") from None

    def _may_list(self, name: str) -> bool:
        return name in REPORTS or bool(REPRODUCER.fullmatch(name))

    def _check_ownership(self) -> None:
        super()._check_ownership()
        if self.repro_folder.is_symlink() or (self.repro_folder.exists() and not self.repro_folder.is_dir()):
            raise self._refusal("its `repro` is not a folder of its own")
        if self.repro_folder.is_dir():
            tempfile.TemporaryFile(dir=self.repro_folder).close()

    def _is_free(self, name: str, content: bytes) -> bool:
        if name.casefold() in self._taken:
            return False
        if not os.path.lexists(self.path / name):
            return True
        return self._is_ours(name) and (not self._keep_reproducers or self._earlier[name] == digest_of(content))

    def _is_ours(self, name: str) -> bool:
        """A reproducer that the user has edited is the user's."""
        path = self.path / name
        try:
            return path.is_file() and not path.is_symlink() and self._earlier.get(name) == digest_of(path.read_bytes())
        except OSError:
            return False


def _slug(text: str) -> str:
    """A part of a file's name: no separator, no leading dot or dash, and short enough for three to fit."""
    return re.sub(r"[^\w.]+", "-", text).encode()[:80].decode(errors="ignore").strip(".-")


def carry_reproducers(folder: ResultsFolder, source: ResultsSource, case: CaseResult) -> CaseResult:
    """Copies a case's reproducers from `source` into `folder`. One that cannot be copied is dropped, with a note."""
    notes = list(case.notes)
    stays = source.folder.resolve() == folder.path.resolve()

    def carried(finding: StoredFinding) -> StoredFinding:
        path, name = source.reproducer(finding), None
        if finding.reproducer is None or (path and stays):
            return finding
        try:
            if path is None:
                raise CaseError(f"{finding.reproducer} is not a file in the repro/ of {source.name}")
            text = relocated_text(path, folder.repro_folder, case.file)
            name = folder.add_reproducer(case.name, finding.kind, finding.output, text)
        except CaseError as error:
            notes.append(f"The reproducer of its {finding.kind} finding was left out: {error}")
        return finding.model_copy(update={"reproducer": name})

    findings, known = tuple(map(carried, case.findings)), tuple(map(carried, case.known))
    return case.model_copy(update={"findings": findings, "known": known, "notes": tuple(notes)})


class BaselineFolder(ClaimedFolder):
    """Holds only a `results.json`, cut down to what `diff` and `run --baseline` read, for committing."""

    reports = (RESULTS,)

    def write(self, results: Results) -> None:
        slim = results.model_copy(update={"cases": tuple(map(_slim_case, results.cases))})
        self._write_reports({RESULTS: render_packed(slim)})

    def _check_ownership(self) -> None:
        super()._check_ownership()
        if all((self.path / name).exists() for name in REPORTS if name != SARIF):
            raise self._refusal("it holds a run's full results, which a baseline would replace")


def _slim_case(case: CaseResult) -> CaseResult:
    left_out: Any = {"findings": {"__all__": _NOT_OF_A_FINDING}, "known": {"__all__": _NOT_OF_A_FINDING}}
    left_out["runs"] = {"__all__": {"error_ratio"}}
    return CaseResult.model_validate(case.model_dump(exclude=left_out | dict.fromkeys(_NOT_OF_A_CASE, True)))
