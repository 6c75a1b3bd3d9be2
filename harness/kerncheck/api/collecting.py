"""A case file as pytest's nodes: a test for each case."""

import hashlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest

from kerncheck.api.outcomes import CheckFailed, CheckSkipped, limits_of, raise_unless_passed
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Case
from kerncheck.errors import KerncheckError
from kerncheck.results.summary import printable

_OPTIONS = ("backend", "examples", "seed", "timeout", "require", "allow_skip")


class CaseFile(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        for case in load_file(self.path):
            yield CaseTest.from_parent(self, name=printable(case.name).replace("::", ":"), case=case)


class CaseTest(pytest.Item):
    """The case runs in `setup`: pytest calls what goes wrong there an error, and what `runtest` raises a failure."""

    def __init__(self, *, case: Case | BadCase, **node: Any) -> None:
        super().__init__(**node)
        self._case = case
        self._outcome: CheckFailed | CheckSkipped | None = None
        self._limits: list[str] = []
        self.add_marker("kerncheck")
        if isinstance(case, Case) and "cuda" in case.requires:
            self.add_marker("kerncheck_cuda")

    def setup(self) -> None:
        try:
            if isinstance(self._case, BadCase):
                raise self._case.error
            if not self.config.getoption("setuponly", False):
                self._check(self._case)
        except KerncheckError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None

    def runtest(self) -> None:
        if self._limits:
            self.add_report_section("call", "kerncheck", "\n".join(self._limits))
        if isinstance(self._outcome, CheckFailed):
            pytest.fail(str(self._outcome), pytrace=False)
        if self._outcome is not None:
            if self.config.getoption("kerncheck_fail_on_skip"):
                pytest.fail(f"skipped: {self._outcome}", pytrace=False)
            raise pytest.skip.Exception(str(self._outcome), _use_item_location=True)

    def reportinfo(self) -> tuple[Path, int, str]:
        where = self._case.error.where if isinstance(self._case, BadCase) else self._case.locate("")
        return self.path, where.line - 1 if where else 0, self.name

    def _check(self, case: Case) -> None:
        from kerncheck.api.running import configured, run_case  # collecting needs no engine
        from kerncheck.config import RunConfig
        from kerncheck.reporting.folder import ResultsFolder

        self._outcome = None
        given = RunConfig(**{key: self.config.getoption(f"kerncheck_{key}") for key in _OPTIONS})
        config = configured(given, [case])
        with ResultsFolder(self._folder()) as folder:
            results = run_case(case, config, folder)
        (result,) = results.cases
        self._limits = limits_of(result)
        try:
            raise_unless_passed(results, folder.path)
        except (CheckFailed, CheckSkipped) as outcome:
            self._outcome = outcome

    def _folder(self) -> Path:
        """Names a results folder for this test alone, since several processes may run tests at once."""
        out = self.config.invocation_params.dir / self.config.getoption("kerncheck_out")
        identity = hashlib.sha256(f"{self.path}\0{self.name}".encode(errors="replace")).hexdigest()[:6]
        stem = re.sub(r"[^\w]+", "-", self.name)[:40].strip("-")
        return Path(out, f"{stem or 'case'}-{identity}")
