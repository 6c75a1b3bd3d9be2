import os
import shlex
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from kerncheck.api.recognition import looks_like_a_case

ROOT = Path(__file__).parents[2]
PLUGIN = ("-p", "kerncheck.pytest_plugin")
CASE = """
params: {n: {min: 1, max: 64}}
inputs: {x: {shape: [n]}}
target: {expr: x + x}
reference: {expr: 2 * x}
"""
WRONG = CASE.replace("x + x", "x + x if n < 5 else x")


class Session:
    """pytest within this process, so that its cases share the fork server that is running."""

    def __init__(self, *arguments):
        self.reports, self.collected = [], []
        quick = ("--kerncheck-backend=cpu", "--kerncheck-examples=4", "--import-mode=importlib", "--assert=plain")
        idle = ("-p", "no:cacheprovider", "-p", "no:unraisableexception")  # the second would collect all garbage
        self.status = pytest.main([*PLUGIN, *quick, *idle, "--strict-markers", *arguments], plugins=[self])

    def pytest_collection_finish(self, session):
        self.collected = [item.nodeid for item in session.items]

    def pytest_runtest_logreport(self, report):
        if report.when == "call" or not report.passed:
            self.reports.append(report)

    @property
    def outcomes(self):
        return {each.head_line: each.outcome if each.when == "call" else "error" for each in self.reports}

    def text(self, name):
        return next(each.longreprtext for each in self.reports if each.head_line == name)


@pytest.fixture(autouse=True)
def no_other_plugins(monkeypatch):
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")


def test_each_case_is_a_test_with_its_outcome(project):
    documents = {
        "right": CASE,
        "wrong": WRONG,
        "gpu": CASE + "requires: cuda",
        "typo": CASE.replace("[n]", "[m]"),
        "raises": CASE.replace("2 * x", "x.nothing"),
    }
    project.write("cases/all.yaml", "\n---\n".join(f"name: {name}{text}" for name, text in documents.items()))
    session = Session("cases")
    assert session.outcomes == {
        "right": "passed",
        "wrong": "failed",
        "gpu": "skipped",
        "typo": "error",
        "raises": "error",
    }
    assert "requires cuda" in session.text("gpu")
    assert session.text("typo").startswith("cases/all.yaml:24: inputs.x.shape")
    assert "the reference raises AttributeError" in session.text("raises")
    failure = session.text("wrong")
    assert "Example: n=5" in failure
    assert ".py" not in failure
    _, *command = shlex.split(failure.partition("Reproduce: ")[2])
    assert project.command(*command, "--backend", "cpu").finding("accuracy")["params"] == {"n": 5}

    assert len(Session(".", "--co").collected) == 5  # not the reproducers that these runs left
    assert len(Session(command[1], "--co").collected) == 1
    assert Session("cases", "--co", "-k", "right or typo").collected == [
        "cases/all.yaml::right",
        "cases/all.yaml::typo",
    ]
    assert Session("cases", "--co", "-m", "kerncheck_cuda").collected == ["cases/all.yaml::gpu"]
    assert Session("cases", "--co", "-m", "not kerncheck").collected == []
    assert Session("cases/all.yaml::right", "--kerncheck-require=race").outcomes == {"right": "error"}


def test_a_skip_can_be_made_a_failure(project):
    project.write("gpu.yaml", CASE + "requires: cuda")
    project.write(
        "test_in_python.py",
        """
        import kerncheck
        def test_gpu():
            kerncheck.check("x", inputs={"x": {"shape": [1]}}, requires="cuda", backend="cpu")
        """,
    )
    assert Session(".").outcomes == {"gpu": "skipped", "test_gpu": "skipped"}
    assert Session(".", "--kerncheck-fail-on-skip").outcomes == {"gpu": "failed", "test_gpu": "failed"}
    del sys.modules["test_in_python"]


def test_a_skip_that_the_case_did_not_ask_for_is_an_error(project):
    project.write(
        "void.yaml", "inputs: {x: {shape: [1]}}\ntarget: {expr: x.nope()}\nknown: [{kind: crash, reason: old}]"
    )
    assert Session(".").outcomes == {"void": "error"}
    assert Session(".", "--kerncheck-allow-skip").outcomes == {"void": "skipped"}


def test_only_cases_that_were_asked_for_are_collected(project, capsys):
    for name in ("cases/a.yaml", "cases/deep/b.yml", "cases/a.orig.yaml", "cases/.hidden.yaml", "other/c.yaml"):
        project.write(name, CASE)
    project.write("cases/settings.yaml", "target: production")
    assert Session("cases", "--co").collected == ["cases/a.yaml::a", "cases/deep/b.yml::b"]
    assert "settings.yaml, which does not look like a case" in capsys.readouterr().out
    assert Session("cases/a.yaml", "--co").collected == ["cases/a.yaml::a"]
    assert Session("cases/settings.yaml", "--co").status == pytest.ExitCode.USAGE_ERROR
    assert Session("--co").collected == []
    project.write("pytest.ini", "[pytest]\ntestpaths = other")
    assert Session("--co").collected == ["other/c.yaml::c"]


@pytest.mark.parametrize(
    "text",
    [
        "on: push\njobs:\n  test:\n    steps:\n      - with: {target: {python: a.b}}",
        "on: {workflow_call: {}}\ninputs:\n  shape: {type: string}\ntarget: {os: linux}",
        "target: models.diffusion.Latent\nparams: {timesteps: 1000}",
        "name: build\ntarget: {python: '3.12', cuda: 12.4}",
        "target: {python: python3.12}",
        "name: resnet\ninputs: {x: {shape: [1, 3]}}\noutputs: {y: {shape: [1]}}\ntarget: cuda",
        "inputs: {x: {shape: [1, 3]}}\ntarget: llvm-cpu",
        "model: resnet\ninputs: {x: {shape: [1, 3]}}\ntarget: cuda\nreference: the paper",
        "alert: down\nfor: 5m\nlabels: {a: b}\ntarget: {expr: up == 0}",
        "# target: {expr: x}\nreference: the manual",
        "- target: {expr: x}",
        "",
    ],
)
def test_other_yaml_is_no_case(project, text):
    assert not looks_like_a_case(project.write("file.yaml", text))


@pytest.mark.parametrize(
    "content",
    [
        CASE.replace("target", "targt").encode(),
        CASE.replace("{expr: x + x}", "{exrp: x + x}").replace("reference: {expr: 2 * x}", "").encode(),
        CASE.replace("[n]}}", "[n]").encode(),
        CASE.replace("\n", "\r\n").encode("utf-16"),
        CASE.replace("\n", "\n    ").encode("utf-8-sig"),
        b'{"inputs": {"x": {"shape": [3]}}, "target": {"python": "ops.py:f"}}',
        b"inputs: {x: {shape: [4]}}\ntarget: x*3\nreference: x*2",
        b"inputs: {x: {shape: [4]}}\ntarget: F.gelu(x)",
        b"inputs: {x: {shape: [4]}}\ntarget: -x",
        b"inputs: {x: {shape: [4]}}\ntarget: scale.cu",
        b"inputs: {x: {shape: [4]}}\ntargt: x*3\nreference: x*2",
        b"just: data\n---\ntarget:\n  python: package.module.function",
    ],
)
def test_a_case_is_one_however_it_was_saved_or_mistyped(tmp_path, content):
    (tmp_path / "file.yaml").write_bytes(content)
    assert looks_like_a_case(tmp_path / "file.yaml")


def test_the_suite_and_the_samples_look_like_cases():
    files = [*ROOT.glob("cases/**/*.yaml"), *ROOT.glob("tests/samples/**/*.yaml")]
    files = [file for file in files if ".sources" not in file.parts]
    assert len(files) > 20
    assert [file for file in files if not looks_like_a_case(file)] == []


def test_installed_it_registers_once_imports_nothing_and_leaves_the_samples_alone(project, monkeypatch):
    settings = (ROOT / "pyproject.toml").read_text()
    ((name, module),) = tomllib.loads(settings)["project"]["entry-points"]["pytest11"].items()
    project.write("site/kerncheck-0.dist-info/METADATA", "Name: kerncheck\nVersion: 0")
    project.write("site/kerncheck-0.dist-info/entry_points.txt", f"[pytest11]\n{name} = {module}")
    project.write("pyproject.toml", settings)
    project.write("tests/samples/sample.yaml", WRONG)
    project.write(
        "tests/test_light.py",
        """
        import sys
        def test_light():
            assert {name for name in sys.modules if "kerncheck" in name} == {"kerncheck", "kerncheck.pytest_plugin"}
            assert not {"torch", "yaml", "pydantic", "numpy"} & set(sys.modules)
        """,
    )
    monkeypatch.delenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(["site", str(ROOT / "harness")]))
    for named in ((), PLUGIN):
        command = [sys.executable, "-m", "pytest", "-p", "no:hypothesispytest", *named]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert (done.returncode, " 1 passed in " in done.stdout) == (0, True), done.stdout + done.stderr
