"""The plugin of a watched pytest: it names the test, and skips one that cannot run here."""

from collections.abc import Generator
from typing import Any

import pytest

from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.protocol import Tested


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_protocol(item: pytest.Item) -> Generator[None, Any, None]:
    reporter.test, reporter.test_file = item.nodeid, item.path
    if reporter.watch is not None:
        reporter.watch.begin_test(item.nodeid)
    yield
    if reporter.watch is not None:
        reporter.watch.end_test()
        if reporter.watch.is_lost:
            item.session.shouldstop = "kerncheck: a kernel has ruined the CUDA context, so no later test could run"
    reporter.test = reporter.test_file = None


def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> None:
    """It comes after the hook that finds a `unittest` test's exception, and before the one that reports it."""
    reason = reporter.watch.explain(call.excinfo.value) if reporter.watch and call.excinfo else None
    if reason is not None:
        try:
            raise pytest.skip.Exception(f"kerncheck: {reason}", _use_item_location=True)
        except pytest.skip.Exception:
            call.excinfo = pytest.ExceptionInfo.from_current()


def pytest_runtest_logreport(report: pytest.TestReport) -> None:
    """pytest-xdist's controller hears of each test again, and runs none."""
    if reporter.test is not None and (report.when == "call" or (report.when == "setup" and not report.passed)):
        reporter.send(Tested(report.outcome))
