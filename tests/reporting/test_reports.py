import csv
import io
import json
import re
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from kerncheck.errors import SetupError
from kerncheck.kinds import Kind
from kerncheck.reporting.csv_report import render_cases, render_findings
from kerncheck.reporting.folder import ResultsFolder
from kerncheck.reporting.html_report import coverage, render_html
from kerncheck.reporting.junit_report import render_junit
from kerncheck.reporting.markdown_report import render_markdown
from kerncheck.results.json_file import read_results, render_json
from kerncheck.results.model import CheckStatus, check_fields, finding_id
from kerncheck.results.summary import exit_status, reproduce_command, verdict

OUT = Path("out")
AWKWARD = '=1+1 <img src="x"> ]]> ` [a](b) @all\n```\n# title \x00\x1b[31m\udc80'


def only(results, *statuses):
    return results.model_copy(update={"cases": tuple(case for case in results.cases if case.status in statuses)})


def worded(stored, *keys):
    return stored.model_copy(update=dict.fromkeys(keys, AWKWARD))


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture
def awkward(results):
    """Every piece of free text is awkward."""
    texts = dict.fromkeys(("output", "message", "reason", "reproducer"), AWKWARD) | {"params": {AWKWARD: AWKWARD}}
    softmax = results.cases[1]
    finding = softmax.findings[0]
    texts["source"] = (worded(finding.source[1], "file", "text"),)
    texts["map"] = worded(finding.map, "tensor", "where").model_copy(update={"params": {AWKWARD: 1}})
    finding = finding.model_copy(update=texts)
    changes = dict.fromkeys(("name", "file", "description", "reason", "printed"), AWKWARD)
    changes |= {"notes": (AWKWARD,), "known": (finding,), "checks": {Kind.RACE: AWKWARD}}
    changes |= {
        "ulps": (worded(softmax.ulps[0], "output", "dtype"),),
        "kernels": (worded(softmax.kernels[0], "name", "arch"),),
        "runs": tuple(
            run.model_copy(update={"params": {AWKWARD: run.seed, f"{AWKWARD}2": run.seed, "d": AWKWARD}})
            for run in softmax.runs
        ),
    }
    cases = tuple(
        case.model_copy(update=changes | {"findings": case.findings and (finding,)}) for case in results.cases
    )
    return results.model_copy(update={"cases": cases, "backend": AWKWARD, "environment": {AWKWARD: AWKWARD}})


@pytest.mark.parametrize(
    ("statuses", "status", "word"),
    [
        (["passed"], 0, "Passed"),
        (["passed", "skipped"], 0, "Passed"),
        (["passed", "failed"], 1, "Failed"),
        (["failed", "error"], 2, "Error"),
        (["skipped"], 2, "Nothing was checked"),
        ([], 2, "Nothing was checked"),
    ],
)
def test_every_report_gives_the_verdict(tmp_path, results, statuses, status, word):
    results = only(results, *statuses)
    assert (exit_status(results), verdict(results)) == (status, word)
    with ResultsFolder(tmp_path) as folder:
        folder.write(results)
    assert f"<h1>kerncheck: {word}</h1>" in (tmp_path / "report.html").read_text()
    assert (tmp_path / "summary.md").read_text().startswith(f"## kerncheck: {word}\n")
    assert len(rows((tmp_path / "cases.csv").read_text())) == len(statuses)


def test_an_id_depends_on_case_kind_and_output():
    ids = {finding_id(case, kind, output) for case in "ab" for kind in Kind for output in (None, "y")}
    assert len(ids) == 4 * len(Kind)


@pytest.mark.parametrize(("folder", "typed"), [("it's $(here)", "it's $(here)"), ("-o", "./-o")])
def test_the_command_survives_a_shell(results, folder, typed):
    command = reproduce_command(Path(folder), results.cases[1].findings[0])
    assert shlex.split(command) == ["kerncheck", "run", f"{typed}/repro/softmax-race.yaml"]


def test_tables(results):
    softmax = rows(render_cases(results))[1]
    assert (softmax["status"], softmax["kinds"], softmax["worst_error_ratio"]) == ("failed", "race", "0.5")
    assert softmax["not_checked"] == "bitwise: nothing declared"
    race, known = rows(render_findings(results, OUT))
    assert (race["params"], race["known"], known["known"]) == ("rows=1, cols=33, dtype=float32", "False", "True")


def test_junit(results):
    suite = ElementTree.fromstring(render_junit(results, OUT)).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors", "skipped")] == ["4", "1", "1", "1"]
    assert [test[0].tag for test in suite] == ["system-out", "failure", "skipped", "error"]
    assert suite.find("testcase/failure").text.endswith("Reproduce: kerncheck run out/repro/softmax-race.yaml")


def test_the_page_tells_the_run_in_order(results):
    page = render_html(results, OUT)
    parts = [
        "rope.yaml:14",
        "warp 1 writes slots[1]",
        "slots[warp] = v;",
        "rows=1, cols=33, dtype=float32; shrunk from rows=412, cols=3071",
        "kerncheck run out/repro/softmax-race.yaml",
        "only the last column",
        '<div id="cases">',
        "99.9% of 10,000,000 within ½ ulp; worst 1.5 unless near zero",
        "10 values from 1 to 4,096",
        "32 of 64",
        "88 of 64",
        "nothing declared",
        "was skipped: needs triton",
        "upstream",
        "Registers against the limit",
    ]
    assert sorted(parts, key=page.index) == parts
    assert "20 of 64" not in page
    assert not re.search(r"https?:|src=|href=(?!\"#)", page)


def test_a_refused_example_covers_nothing(results):
    case = results.cases[1]
    runs = (case.runs[0], case.runs[-1].model_copy(update={"outcome": "refused"}))
    covered = {
        row.name: [choice.text for choice in row.choices] for row in coverage(case.model_copy(update={"runs": runs}))
    }
    assert (covered["cols"], covered["not counted"]) == (["1"], ["refused"])


def test_text_stays_text(tmp_path, awkward):
    with ResultsFolder(tmp_path) as folder:
        folder.write(awkward)
    assert "<img" not in (tmp_path / "report.html").read_text()
    name = ElementTree.parse(tmp_path / "junit.xml").find("testsuite/testcase").get("name")
    assert name.startswith('=1+1 <img src="x"> ]]>') and name.endswith(r"\x00\udc80")
    for table in ("cases.csv", "findings.csv"):
        cells = [cell for row in rows((tmp_path / table).read_text()) for cell in row.values()]
        assert any(cell.startswith("'=1+1") for cell in cells)
        assert not any(cell.startswith(("=", "+", "-", "@")) for cell in cells)
    rendered = MarkdownIt().render((tmp_path / "summary.md").read_text())
    assert not re.search("img|@all|title", re.sub(r"<code.*?</code>", "", rendered, flags=re.DOTALL))
    assert read_results(tmp_path) == awkward


def test_a_long_summary_fits_a_comment_and_keeps_every_section(results):
    summary = render_markdown(results.model_copy(update={"cases": results.cases * 3000}), OUT)
    assert len(summary) < 65_536
    assert "3,000 failed" in summary and "more: see `report.html`" in summary and "needs triton" in summary


def with_case(results, **changes):
    return results.model_copy(update={"cases": (results.cases[1].model_copy(update=changes),)})


@pytest.mark.parametrize(
    "path", ["/etc/case.yaml", "../case.yaml", "repro/../../case.yaml", "repro/a.yaml\nrm x", "repro/a b.yaml", "-k"]
)
def test_no_command_runs_a_file_outside_repro(results, path):
    assert reproduce_command(OUT, results.cases[1].findings[0].model_copy(update={"reproducer": path})) is None


@pytest.mark.parametrize("render", [render_html, render_junit, render_markdown])
def test_reports_give_the_source_line_and_a_failure_without_findings(results, render):
    assert "if (lane == 0) slots[warp] = v;" in render(results, OUT)
    assert "the fault gave no race" in render(with_case(results, findings=(), reason="the fault gave no race"), OUT)


def test_junit_has_the_form_that_ci_systems_take(results):
    """The attributes are among those that the strictest reader, Jenkins's xUnit plugin, allows."""
    outcome = {"type", "message"}
    allowed = {
        "testsuites": {"name", "tests", "failures", "errors", "time"},
        "testsuite": {"name", "tests", "failures", "errors", "skipped", "time"},
        "testcase": {"name", "classname", "time"},
        "system-out": set(),
    } | dict.fromkeys(("failure", "error", "skipped"), outcome)
    root = ElementTree.fromstring(render_junit(results.model_copy(update={"cases": results.cases * 2}), OUT))
    assert all(element.attrib.keys() <= allowed[element.tag] for element in root.iter())
    names = [(test.get("classname"), test.get("name")) for test in root.iter("testcase")]
    assert names[1::4] == [("cases.softmax", "softmax"), ("cases.softmax", "softmax (2)")]


def test_a_note_cannot_attach_a_file_to_a_ci_job(results):
    assert "[[ATTACHMENT|" not in render_junit(with_case(results, notes=("[[[ATTACHMENT|key.pem]]",)), OUT)


@pytest.mark.parametrize("text", ["=1", " +1", "\u00a0@A1", "a;=1", 'a;"=1"', "＝1"])
def test_a_formula_is_quoted_wherever_a_cell_may_start(results, text):
    name = rows(render_cases(with_case(results, name=text)))[0]["name"]
    assert name.replace("'", "") == text and name.rpartition(";")[2].startswith("'")


def test_huge_results_give_a_page_of_bounded_size(results):
    long, softmax = "<" * 10_000, results.cases[1]
    finding = softmax.findings[0].model_copy(update={"message": long, "params": {long: 10**400}})
    run = softmax.runs[0].model_copy(update={"params": dict.fromkeys(map(str, range(2000)), long)})
    kernel = softmax.kernels[0].model_copy(update={"register_limit": -(10**400), "threads": 10**400, "name": long})
    huge = with_case(results, name=long, findings=(finding,) * 2000, runs=(run,), kernels=(kernel,))
    page = render_html(huge, OUT)
    assert len(page) < 2_500_000
    assert "2,000 findings" in page and "more did not fit" in page
    assert len(render_junit(huge, OUT)) < 200_000


@pytest.mark.parametrize(
    ("key", "value"),
    [("cells", ['"/><a>'] * 2), ("cells", ["#", "#"]), ("row_edges", [0, 0, 1]), ("row_edges", list(range(999)))],
)
def test_a_map_that_is_not_one_is_refused(tmp_path, results, key, value):
    stored = json.loads(render_json(results))
    stored["cases"][1]["findings"][0]["map"][key] = value
    (tmp_path / "results.json").write_text(json.dumps(stored))
    with pytest.raises(SetupError, match=r"results.json: cases.1.findings.0.map"):
        read_results(tmp_path)


def test_a_shard_says_that_it_is_one(results):
    assert "other shards" not in render_html(results, OUT)
    assert "this is shard 2/4" in render_html(results.model_copy(update={"environment": {"shard": "2/4"}}), OUT)


@pytest.mark.parametrize("is_expected", [True, False])
def test_only_an_expected_check_is_listed_as_not_checked_but_any_may_be_required(tmp_path, results, is_expected):
    status = CheckStatus(extent="none", why="nothing declared", is_expected=is_expected)
    results = with_case(results, **check_fields({Kind.BITWISE: status}))
    with ResultsFolder(tmp_path) as folder:
        folder.write(results)
    for name in ("report.html", "cases.csv", "junit.xml", "summary.md"):
        assert ("nothing declared" in (tmp_path / name).read_text()) == is_expected, name
    assert read_results(tmp_path) == results
    assert exit_status(results.model_copy(update={"required": (Kind.BITWISE,)})) == 2
