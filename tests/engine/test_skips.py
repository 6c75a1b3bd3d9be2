"""Which skips leave a run complete."""

from xml.etree import ElementTree

import pytest

import kerncheck

CASE = "name: {name}\nparams: {{n: [1, 2, 3]}}\ninputs: {{x: {{shape: [n]}}}}\nreference: {{expr: x + x}}\n{rest}\n"
RIGHT = "target: {expr: 2 * x}\n"
SKIPS = {
    "asked": RIGHT + "requires: cuda",
    "module": RIGHT + "requires: no_such_module",
    "unasked": "target: {expr: x.nope()}\nknown: [{kind: crash, reason: old}]",
    "partly": "target: {python: 'ops.py:double'}",
}
OPS = """
from kerncheck.errors import UnsupportedError

def double(x):
    if len(x) == 2:
        raise UnsupportedError("no such instruction")
    return 2 * x
"""


def cases(project, skip):
    project.write("ops.py", OPS)
    documents = (CASE.format(name="right", rest=RIGHT), CASE.format(name="other", rest=SKIPS[skip]))
    return project.write("cases.yaml", "---\n".join(documents))


def run(project, skip, *options):
    return project.command("run", cases(project, skip), "--backend", "cpu", "--examples", 12, *options)


@pytest.mark.parametrize(("skip", "status"), [("asked", 0), ("module", 0), ("unasked", 2), ("partly", 2)])
def test_only_a_skip_that_the_case_asked_for_is_free(project, skip, status):
    ran = run(project, skip)
    assert (ran.status, [case["status"] for case in ran.cases]) == (status, ["passed", "skipped"])
    for text in (ran.text, *((ran.out / name).read_text() for name in ("report.html", "summary.md"))):
        assert ("Incomplete" in text and "--allow-skip" in text) == bool(status)
    junit = ElementTree.parse(ran.out / "junit.xml")
    assert [len(junit.findall(f".//{tag}")) for tag in ("error", "skipped")] == ([1, 0] if status else [0, 1])

    def report(*options):
        return project.command("report", ran.out, *options).status

    assert (report(), report("--allow-skip"), report("--allow-skip", "--fail-on-skip")) == (status, 0, 2)
    assert (report("--baseline-only"), report("--baseline-only", "--allow-skip")) == (status, 0)


def test_the_options_and_the_project_say_which_skips_are_accepted(project):
    allowed = run(project, "unasked", "--allow-skip")
    assert allowed.status == project.command("report", allowed.out).status == 0
    project.write("pyproject.toml", "[tool.kerncheck]\nallow-skip = true")
    assert (run(project, "unasked").status, run(project, "asked", "--fail-on-skip").status) == (0, 2)
    project.write("pyproject.toml", "[tool.kerncheck]\nfail-on-skip = true")
    assert (run(project, "asked").status, run(project, "asked", "--allow-skip").status) == (2, 0)


def test_a_required_check_that_did_not_run_is_in_the_reports_too(project):
    ran = run(project, "asked", "-k", "right", "--require", "race")
    assert ran.status == project.command("report", ran.out).status == 2
    assert "race check is required" in (ran.out / "summary.md").read_text()


def test_fuzz_and_faults_go_by_the_same_rule(project):
    file = cases(project, "partly")
    fuzz = ("fuzz", file, "--backend", "cpu", "--time", "2s", "--jobs", 2)
    assert "INCOMPLETE other was skipped" in project.command(*fuzz).text
    project.write("right.py", "def double(x):\n    return 2 * x")
    fault = "faults: {f: {edits: [{file: %s, replace: 2 * x, with: %s}], expect: accuracy}}"
    caught = "target: {python: 'right.py:double'}\n" + fault % ("right.py", "3 * x")
    documents = (("right", caught), ("other", SKIPS["partly"] + "\n" + fault % ("ops.py", "x + x")))
    file.write_text("---\n".join(CASE.format(name=name, rest=rest) for name, rest in documents))
    faults = ("faults", file, "--backend", "cpu", "--examples", 12)
    assert (project.command(*faults).status, project.command(*faults, "--allow-skip").status) == (2, 0)


def test_the_audit_misses_nothing_in_a_case_without_kernels(project):
    project.write("k.cu", 'extern "C" __global__ void k(float* y) { *y = 1; }')
    kernel = "outputs: {y: {shape: [1], dtype: float32}}\ntarget: {cuda: k.cu, kernel: k, grid: 1, block: 1, args: [y]}"
    file = project.write("cases.yaml", f"name: k\n{kernel}\n---\n{CASE.format(name='torch', rest=RIGHT)}")
    assert (project.command("audit", file).status, project.command("audit", file, "--fail-on-skip").status) == (0, 2)


def test_check_reports_as_a_skip_only_what_was_asked_for(project):
    def check(target="x.nope()", **keys):
        known = [{"kind": "crash", "reason": "old"}]
        inputs = {"x": {"shape": [2]}}
        kerncheck.check({"expr": target}, {"expr": "x"}, inputs=inputs, known=known, backend="cpu", count=2, **keys)

    with pytest.raises(kerncheck.KerncheckError, match="did not ask"):
        check()
    with pytest.raises(kerncheck.CheckSkipped):
        check(allow_skip=True)
    with pytest.raises(kerncheck.CheckSkipped):
        check(requires="cuda")
