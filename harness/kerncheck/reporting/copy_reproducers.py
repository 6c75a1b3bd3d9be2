"""Carries a case's reproducers from the folder that holds them into another."""

from kerncheck.case.reproducer import relocated_text
from kerncheck.errors import CaseError
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.results.model import CaseResult, StoredFinding
from kerncheck.results.source import ResultsSource


def carry_reproducers(folder: ResultsFolder, source: ResultsSource, case: CaseResult) -> CaseResult:
    """A reproducer that cannot be carried over is dropped, with a note."""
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
