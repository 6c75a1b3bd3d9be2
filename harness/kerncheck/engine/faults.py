"""Puts each listed fault back, and requires its case to catch it."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from kerncheck.case.model import BadCase, Case, Fault
from kerncheck.cluster.sites import ChosenBackend
from kerncheck.compile.overlay import read_text
from kerncheck.engine.pool import run_jobs
from kerncheck.engine.search import Search
from kerncheck.engine.shrinking import after_earlier
from kerncheck.engine.storing import bad_case_result, case_result
from kerncheck.engine.tally import Sighting
from kerncheck.errors import CaseError, KerncheckError, UnsupportedError, display_path
from kerncheck.events import Listener, Notify
from kerncheck.kinds import Kind
from kerncheck.results.model import CaseResult, StoredFinding
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.worker import Worker


@dataclass(frozen=True)
class FaultResult:
    """`faulty` is the result of the case with the fault in it. `caught` is the finding that the fault expects."""

    case: str
    fault: str
    expect: tuple[Kind, ...]
    faulty: CaseResult
    caught: StoredFinding | None = None

    @property
    def status(self) -> Literal["caught", "missed", "skipped", "error"]:
        if self.faulty.status in ("error", "skipped"):
            return "error" if self.faulty.status == "error" else "skipped"
        return "caught" if self.caught else "missed"

    def stored(self) -> CaseResult:
        """For the reports: a caught fault passes, and what it caused is listed as known."""
        caused = tuple(each.model_copy(update={"reason": f"the fault {self.fault}"}) for each in self.faulty.findings)
        update: dict[str, object] = {"findings": (), "known": caused}
        if self.fault:
            update["name"] = f"{self.case}[{self.fault}]"
        if self.status in ("caught", "missed"):
            missed = f"the fault gave no {' or '.join(self.expect)} finding"
            update |= {"status": "passed"} if self.caught else {"status": "failed", "reason": missed}
        return self.faulty.model_copy(update=update)


def run_faults(cases: Sequence[Case | BadCase], choice: ChosenBackend, listener: Listener) -> list[FaultResult]:
    bad = [FaultResult(case.name, "", (), bad_case_result(case)) for case in cases if isinstance(case, BadCase)]
    jobs = [
        (f"{case.name}[{name}]", partial(_try_at_site, case, name, choice))
        for case in cases
        if isinstance(case, Case)
        for name in case.faults
    ]
    return bad + run_jobs(jobs, choice.settings.jobs, listener)


def edited_texts(fault: Fault) -> dict[Path, str]:
    """Each file's text after the fault's edits, in order. The files themselves are never changed."""
    texts: dict[Path, str] = {}
    for edit in fault.edits:
        file, shown = edit.file.resolve(), display_path(edit.file)
        try:
            text = texts[file] if file in texts else read_text(file)
        except KerncheckError as error:
            raise CaseError(error.cause, edit.where) from None
        if (matches := text.count(edit.replace)) != 1:
            raise CaseError(f"the text to replace occurs {matches} times in {shown}; it must occur once", edit.where)
        texts[file] = text.replace(edit.replace, edit.replacement)
    return texts


def _try_at_site(case: Case, name: str, choice: ChosenBackend, notify: Notify) -> FaultResult:
    try:
        return choice.site.call(partial(_try_fault, case, name), case, choice.settings, notify)
    except KerncheckError as error:
        failed = bad_case_result(BadCase(case.name, case.file, error))
        return FaultResult(case.name, name, case.faults[name].expect, failed)


def _try_fault(case: Case, name: str, settings: Settings, notify: Notify) -> FaultResult:
    fault, started = case.faults[name], time.monotonic()
    search = Search(case, settings, notify, wanted=fault.expect)
    try:
        search.edits = edited_texts(fault)
        search.run()
        sighting = next((each for (kind, _), each in search.tally.findings.items() if kind in fault.expect), None)
        if search.error is None:
            has_died = any(verdict.fatal for verdict in search.tally.verdicts)  # and so cannot say what it read
            if sighting is None and search.too_large:  # that may be the example which shows it
                raise UnsupportedError(search.too_large[0])
            if not (has_died or search.unsupported):
                _require_edits_were_used(search, fault)
            if sighting is not None:
                _require_silence_without_fault(search, sighting, f"faults.{name}")
    except KerncheckError as error:
        search.error = error
    result = case_result(search.result(), case.name, time.monotonic() - started)
    caught = next((finding for finding in result.findings if finding.kind in fault.expect), None)
    return FaultResult(case.name, name, fault.expect, result, caught)


def _require_edits_were_used(search: Search, fault: Fault) -> None:
    for edit in fault.edits:
        if edit.file.resolve() not in search.files_read:
            raise CaseError(f"the case never loads {display_path(edit.file)}", edit.where)


def _require_silence_without_fault(search: Search, sighting: Sighting, key: str) -> None:
    """A finding that the unedited code gives too proves nothing about the fault."""
    with Worker(Assignment(search.settings, search.case)) as worker:
        if sighting.position is None:
            findings = tuple(worker.audit([sighting.example], {}).findings.values())
        else:
            findings = after_earlier(sighting, worker).findings
    if any(finding.key == sighting.finding.key for finding in findings):
        cause = f"the case gives this {sighting.finding.kind} finding without the fault too; run it first"
        raise CaseError(cause, search.case.locate(key))
