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


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    reason = reporter.watch.explain(call.excinfo.value) if reporter.watch and call.excinfo else None
    if reason is not None:  # before pytest describes the failure, which takes long for large tensors
        try:
            pytest.skip(f"kerncheck: {reason}")
        except pytest.skip.Exception as skipped:
            skipped._use_item_location = True
            call.excinfo = pytest.ExceptionInfo.from_current()
    report = (yield).get_result()
    if report.when == "call" or (report.when == "setup" and not report.passed):
        reporter.send(Tested(report.outcome))
