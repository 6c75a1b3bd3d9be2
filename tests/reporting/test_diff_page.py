"""diff.html in a browser."""

import pytest

from kerncheck.reporting.diff_report import render_html
from kerncheck.results.diff.comparison import compare
from kerncheck.results.json_file import ResultsSource


@pytest.mark.parametrize(("scheme", "is_light"), [("light", True), ("dark", False)])
def test_the_diff_fits_a_phone_and_unfolds_its_examples(chromium, tmp_path, results, scheme, is_light):
    base = results.cases[1].model_copy(update={"name": "<i>long" * 20, "findings": (), "status": "passed"})
    head = base.model_copy(update={"runs": [run.model_copy(update={"outputs": {"y": "new"}}) for run in base.runs]})
    sides = [ResultsSource("out", tmp_path, results.model_copy(update={"cases": (case,)})) for case in (base, head)]
    with chromium.new_page(viewport={"width": 360, "height": 700}, color_scheme=scheme) as page:
        page.set_content(render_html(compare(*sides)))
        assert "Bits changed" in page.inner_text("h1")
        assert page.inner_text("#bits h3") == f"{base.name}: y"
        assert (page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(255, 255, 255)") == is_light
        assert "example 10" not in page.inner_text("#bits")
        page.click("#bits summary")
        assert "example 10" in page.inner_text("#bits")
        assert page.evaluate("document.documentElement.scrollWidth") <= 360
        assert "unsafe" not in page.get_attribute("meta[http-equiv]", "content")
