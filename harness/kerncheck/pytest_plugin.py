"""Collects case files as tests. pytest loads this in every session, so it imports nothing until it meets YAML.

Whatever the project's pytest is, this must load: it uses nothing newer than pytest 7.0, and is idle under an older one.
"""

from __future__ import annotations

import sys
from pathlib import Path

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("kerncheck", "case files as tests").addoption
    add("--kerncheck-backend", choices=("auto", "cuda", "cpu"), help="where kernels run")
    add("--kerncheck-examples", type=int, metavar="N", help="examples for each case")
    add("--kerncheck-seed", type=int, metavar="N", help="the same seed gives the same examples")
    add("--kerncheck-timeout", type=float, metavar="SECONDS", help="the limit for one example")
    add("--kerncheck-require", metavar="KINDS", help="checks that must have run, such as race,launch")
    add("--kerncheck-out", default="reports/pytest", metavar="DIR", help="gets a results folder for each case")
    add("--kerncheck-allow-skip", action="store_true", help="accept a skip that a case did not ask for")
    add("--kerncheck-fail-on-skip", action="store_true", help="fail a case, or a kerncheck.check, that is skipped")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "kerncheck: a case from a kerncheck case file")
    config.addinivalue_line("markers", "kerncheck_cuda: a kerncheck case that requires cuda")
    if hasattr(pytest, "version_tuple"):  # since 7.0
        config.pluginmanager.register(_Hooks())


class _Hooks:
    def __init__(self) -> None:
        self._passed_over: set[Path] = set()
        self._case_folders: set[Path] = set()

    def pytest_collect_file(self, file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
        if file_path.suffix.lower() not in (".yaml", ".yml") or not _is_asked_for(file_path, parent.session):
            return None
        from kerncheck.api.recognition import looks_like_a_case

        if not looks_like_a_case(file_path):
            self._passed_over.add(file_path)
            return None
        from kerncheck.api.collecting import CaseFile
        from kerncheck.case.loader import is_case_file

        if not (is_case_file(file_path) or parent.session.isinitpath(file_path)):  # such as an editor's backup
            return None
        self._case_folders.add(file_path.parent)
        return CaseFile.from_parent(parent, path=file_path)

    def pytest_report_collectionfinish(self) -> list[str]:
        """A file among cases may have been meant as one."""
        files = sorted(file for file in self._passed_over if file.parent in self._case_folders)
        return [f"kerncheck: passed over {file}, which does not look like a case" for file in files]

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        """Under --kerncheck-fail-on-skip, turns a skipped `kerncheck.check` into a failure."""
        outcomes = sys.modules.get("kerncheck.api.outcomes")
        if not (outcomes and call.excinfo and item.config.getoption("kerncheck_fail_on_skip")):
            return
        if isinstance(call.excinfo.value, outcomes.CheckSkipped):
            try:
                pytest.fail(f"skipped: {call.excinfo.value}", pytrace=False)
            except pytest.fail.Exception:
                call.excinfo = pytest.ExceptionInfo.from_current()


def _is_asked_for(file: Path, session: pytest.Session) -> bool:
    """Whether an argument or `testpaths` leads to it. A bare `pytest` would meet every reproducer in the project."""
    config = session.config
    if not config.getoption("file_or_dir") and config.args == [str(config.invocation_params.dir)]:
        return False
    named = next((path for path in (file, *file.parents) if session.isinitpath(path)), None)
    if named is None:
        return False
    results = file.parent.parent  # as in `kerncheck run`, reproducers count only if their own results are named
    return named.is_relative_to(results) or file.parent.name != "repro" or not (results / "results.json").is_file()
