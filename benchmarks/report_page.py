"""How large a report of many cases is, and how fast Chromium opens, filters and sorts it.

    python -m benchmarks.report_page RESULTS_FOLDER [--cases 1000] [--slowdown 4]

The folder's cases are repeated under new names. A step is timed from its start until the next frame has been drawn.
"""

import argparse
import itertools
import shutil
import statistics
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from kerncheck.reporting.html_report import render_html
from kerncheck.results.json_file import read_results

_REPEATS = 5
_TYPE = "{{ const box = document.getElementById('filter'); box.value = '{}'; box.dispatchEvent(new Event('input')); }}"
_STEPS = {
    "filter": _TYPE.format("77"),
    "clear the filter": _TYPE.format(""),
    "sort": "document.querySelector('#columns .number').click();",
    "open a case": "document.querySelector('.case summary').click();",
}
_TIMED = """async () => {{
    const start = {start};
    {step}
    await new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
    return performance.now() - start;
}}"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--slowdown", type=float, default=1, help="Chromium's CPU throttling; 4 stands for a phone")
    options = parser.parse_args()

    results = read_results(options.results)
    repeated = zip(range(options.cases), itertools.cycle(results.cases))
    cases = tuple(case.model_copy(update={"name": f"{case.name}-{number}"}) for number, case in repeated)
    started = time.process_time()
    html = render_html(results.model_copy(update={"cases": cases}), options.results)
    print(f"{len(cases):,} cases, {sum(len(case.findings) for case in cases):,} findings")
    print(f"{len(html.encode()) / 1e6:.1f} MB, rendered in {time.process_time() - started:.1f} CPU seconds")

    times: dict[str, list[float]] = {}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        file = Path(folder, "report.html")
        file.write_text(html, encoding="utf-8")
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        for _ in range(_REPEATS):
            page = browser.new_page()
            page.context.new_cdp_session(page).send("Emulation.setCPUThrottlingRate", {"rate": options.slowdown})
            page.goto(file.as_uri())
            times.setdefault("open", []).append(page.evaluate(_TIMED.format(start=0, step="")))
            page.locator("#filter").click()
            for name, step in _STEPS.items():
                times.setdefault(name, []).append(page.evaluate(_TIMED.format(start="performance.now()", step=step)))
            page.close()
        print(f"Chromium {browser.version}, median of {_REPEATS}:")
    for name, each in times.items():
        print(f"  {name}: {statistics.median(each):.0f} ms")


if __name__ == "__main__":
    main()
