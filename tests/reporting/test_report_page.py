"""`report.html` in a browser."""

from pathlib import Path

import pytest

from kerncheck.reporting.html_report import render_html


@pytest.fixture
def show(chromium, tmp_path):
    """Opens a page. Afterwards it must have logged nothing: a refusal by its own policy would be logged."""
    logged, pages = [], []

    def opened(html, **options):
        (tmp_path / "report.html").write_text(html, encoding="utf-8")
        pages.append(page := chromium.new_page(**options))
        page.on("console", logged.append)
        page.on("pageerror", logged.append)
        page.goto((tmp_path / "report.html").as_uri())
        return page

    opened.logged = logged
    yield opened
    for page in pages:
        page.close()
    assert not logged


def names(page):
    return [text.split()[0] for text in page.locator(".case:visible > summary").all_text_contents()]


def test_cases_sort_filter_and_open(show, results):
    page = show(render_html(results, Path("out")))
    assert names(page) == ["rope", "softmax", "liger", "gelu"]
    page.get_by_role("button", name="Examples").click()
    assert names(page)[:2] == ["softmax", "gelu"]  # 10 before 5: as numbers
    page.get_by_role("button", name="Examples").click()
    assert names(page)[2:] == ["gelu", "softmax"]
    page.fill("#filter", "RACE yaml")
    assert names(page) == ["softmax"]
    page.select_option("#status", "passed")
    assert names(page) == []

    page.click("h3 a[href='#case-2']")  # a finding's link opens its case, although it was filtered out
    page.locator("#case-2 .ulps").wait_for()
    assert len(names(page)) == 4


def test_on_a_dark_phone_without_scripts(show, results):
    long = results.cases[1].model_copy(update={"name": "a" * 200, "description": "b" * 200})
    html = render_html(results.model_copy(update={"cases": (long,)}), Path("out"))
    page = show(html, viewport={"width": 360, "height": 700}, color_scheme="dark", java_script_enabled=False)
    assert page.locator(".ulps").is_visible()
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(18, 22, 28)"
    tail, whole = (page.locator(f".map svg {part}").bounding_box() for part in (".all", "rect"))
    assert tail["width"] >= 4 and tail["x"] + tail["width"] == pytest.approx(whole["x"] + whole["width"], abs=1)


def test_text_stays_text_and_no_other_script_runs(show, results):
    text = "</noscript><i id='injected'>&lt;i&gt;"
    case = results.cases[1].model_copy(update={"description": text})
    html = render_html(results.model_copy(update={"cases": (case,)}), Path("out"))
    page = show(html + "<script>document.title = 'ran'</script>")
    assert page.locator(".inside > p").text_content() == text
    assert (page.locator("i").count(), page.title()) == (0, "kerncheck: Failed")
    assert "Content Security Policy" in show.logged.pop().text
