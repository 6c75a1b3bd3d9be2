"""The cases for torch's operators, and the scripts that show the bugs which they accept."""

import contextlib
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from kerncheck.case.loader import load_file
from kerncheck.case.model import Case

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "cases/libraries/torch"
SCRIPTS = sorted((FOLDER / "bugs").glob("*.py"))
OPINFO_SCRIPTS = sorted((FOLDER / "bugs/opinfo").glob("*.py"))
PADDLE = ROOT / "cases/libraries/paddle"
GPU_SCRIPTS = sorted((FOLDER / "bugs/cuda").glob("*.py"))
ON_SOME_PROCESSORS = {"attention_backward.py"}  # it need only run


@pytest.fixture(scope="module")
def cases():
    return [case for file in sorted(FOLDER.glob("*.yaml")) for case in load_file(file)]


@pytest.fixture
def torch_settings():
    """Puts back what a script may change."""
    threads, onednn = torch.get_num_threads(), torch.backends.mkldnn.enabled
    with torch.random.fork_rng(devices=[]):
        yield
    torch.set_num_threads(threads)
    torch.backends.mkldnn.enabled = onednn


def test_every_case_loads_under_a_name_of_its_own(cases):
    assert [case for case in cases if not isinstance(case, Case)] == []
    assert len({case.name for case in cases}) == len(cases) >= 40


def test_each_known_finding_has_a_script_that_the_manual_lists(cases):
    cited = {tuple(re.findall(r"bugs/([\w/]+\.py)", known.reason)) for case in cases for known in case.known}
    names = {script.relative_to(FOLDER / "bugs").as_posix() for script in SCRIPTS + GPU_SCRIPTS}
    assert cited == {(name,) for name in names}
    assert names <= set(re.findall(r"`([\w/]+\.py)`", (ROOT / "docs/libraries.md").read_text()))


@pytest.mark.parametrize(
    ("file", "name"), [("activations", "silu"), ("matmul", "linear"), ("optimizers", "fused_adamw")]
)
def test_a_case_passes(project, file, name):
    options = "-k", name, "--backend", "cpu", "--examples", 8
    project.command("run", FOLDER / f"{file}.yaml", *options).passes("accuracy", "nonfinite")


@pytest.mark.skipif(
    not torch.__version__.startswith("2.13.") or not torch.backends.cpu.get_cpu_capability().startswith("AVX"),
    reason="the bugs are in the x86 kernels of torch 2.13",
)
@pytest.mark.usefixtures("torch_settings")
@pytest.mark.parametrize("script", SCRIPTS + OPINFO_SCRIPTS, ids=lambda script: script.stem)
def test_a_script_shows_its_bug(script, capsys):
    with (contextlib.suppress if script.name in ON_SOME_PROCESSORS else pytest.raises)(AssertionError):
        runpy.run_path(str(script))
    assert "should be" in capsys.readouterr().out


@pytest.mark.gpu
@pytest.mark.skipif(not torch.__version__.startswith("2.11."), reason="the bugs were seen in torch 2.11")
@pytest.mark.parametrize("script", GPU_SCRIPTS, ids=lambda script: script.stem)
def test_a_script_shows_its_bug_on_a_gpu(script):
    if "compute-sanitizer" in script.read_text() and not shutil.which("compute-sanitizer"):
        pytest.skip("needs compute-sanitizer on PATH")
    done = subprocess.run([sys.executable, script], capture_output=True, text=True)  # some ruin their CUDA context
    assert "should be" in done.stdout and "AssertionError" in done.stderr


def test_each_known_finding_of_paddle_has_a_script_that_the_manual_lists():
    cases = [case for file in PADDLE.glob("*.yaml") for case in load_file(file)]
    cited = {name for case in cases for known in case.known for name in re.findall(r"bugs/(\w+\.py)", known.reason)}
    assert cited == {script.name for script in PADDLE.glob("bugs/*.py")}
    assert cited <= set(re.findall(r"`(\w+\.py)`", (ROOT / "docs/libraries.md").read_text()))
    assert sum(bool(case.grad) for case in cases) >= 20


@pytest.mark.filterwarnings("ignore")
def test_paddles_scripts_show_their_bugs():
    if pytest.importorskip("paddle").__version__ != "3.3.1":
        pytest.skip("the bugs are in Paddle 3.3.1")
    for script in PADDLE.glob("bugs/*.py"):
        with pytest.raises(AssertionError):
            runpy.run_path(str(script))
