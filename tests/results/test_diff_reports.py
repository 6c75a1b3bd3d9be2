import subprocess
import sys

import pytest
from markdown_it import MarkdownIt

from kerncheck.reporting.diff_report import DiffFolder
from tests.conftest import environment

HOSTILE = '=1+1 <script>alert(1)</script> `` ``` [a](b) \x1b[2J \udc80\n# heading <img src="x">'


def test_names_and_messages_stay_text(stored):
    finding = stored.finding("crash", HOSTILE, message=HOSTILE, reproducer="../../theirs.yaml")
    stored.project.write("../theirs.yaml", "")
    run = stored.diff(stored.case(), stored.case(HOSTILE, findings=[finding]))
    assert run.status == 1
    rendered = MarkdownIt().render((run.out / "summary.md").read_text())
    for page in ((run.out / "diff.html").read_text(), rendered):
        assert "alert(1)" in page
        assert not any(mark in page for mark in ("<script", "<img", '<a href="b"', "<h1>heading", "\x1b", "theirs"))
    assert run.rows[0]["case"].startswith("'=1+1")
    assert "\x1b" not in run.text


def test_the_summary_fits_a_comment_and_shows_every_section(stored):
    finding = stored.finding("crash", message="é" * 5000)
    base = [stored.case(f"lost{n}") for n in range(500)]
    run = stored.diff(base, [stored.case(f"new{n}", findings=[finding]) for n in range(500)])
    summary = (run.out / "summary.md").read_text()
    assert len(summary.encode()) < 65_536
    assert all(text in summary for text in ("`new0: crash`", "`lost0`", "Added cases (500)", "more: see `diff.html`"))
    assert len(run.rows) == 1500


def test_a_diff_replaces_only_a_diff(stored, project):
    case, out = stored.case(), project.folder / "diff"
    assert stored.diff(case, case, out=out).status == 0
    (out / DiffFolder.manifest).unlink()  # as in a CI artifact
    assert stored.diff(case, [], out=out).status == 1
    assert "Checks less" in (out / "summary.md").read_text()
    assert project.command("report", "base", out=out).status == 2
    with DiffFolder(out):
        assert "another run is using it" in stored.diff(case, case, out=out).text

    report = project.command("report", "base").out
    mine = project.write("mine/summary.md", "mine").parent
    for folder in (report, mine):
        before = (folder / "summary.md").read_text()
        assert stored.diff(case, case, out=folder).status == 2
        assert (folder / "summary.md").read_text() == before


@pytest.mark.parametrize("command", [("diff", "cut.json", "whole"), ("report", "whole", "cut.json")])
def test_truncated_results_get_file_line_and_cause(stored, project, command):
    lines = (stored.save("whole", stored.case()) / "results.json").read_text().splitlines()
    project.write("cut.json", "\n".join(lines[:12]))
    run = project.command(*command)
    assert run.status == 2
    assert "cut.json:12: the file is cut short" in run.text
    assert not run.out.exists()


def test_help_diff_and_report_import_no_torch(stored):
    stored.save("a", stored.case())
    code = """if True:
        import sys
        from kerncheck.cli import app
        for line in ("--help", "run --help", "diff a a/results.json", "report a", "report a --baseline-only"):
            assert app(line.split(), standalone_mode=False) == 0, line
            assert "torch" not in sys.modules, line
    """
    subprocess.run([sys.executable, "-c", code], env=environment(), check=True)
