"""`kerncheck watch`: what it finds in a program, and that the program runs as it would without it."""

import json
import os
import signal
from pathlib import Path

import pytest

from kerncheck.cli import main
from tests.conftest import Run, environment

HERE = Path(__file__).parent
LAUNCH = f"""
import os, sys, kerncheck
module = kerncheck.Module({str(HERE / "kernels.cu")!r})
import torch
def launch(kernel, size=64):
    module.launch(kernel, 1, 64, torch.ones(size, device="cuda"), torch.empty(size, device="cuda"), size)
"""


@pytest.fixture
def watch(tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", environment()["PYTHONPATH"])
    handler = signal.getsignal(signal.SIGTERM)

    def watch(*arguments, script=None, backend="cpu"):
        if script is not None:
            Path("train.py").write_text(script)
        with pytest.raises(SystemExit) as stopped:
            main(["watch", "--backend", backend, "--out", "out", *map(str, arguments)])
        printed, said = capfd.readouterr()
        run = Run(stopped.value.code, printed + said, tmp_path / "out")
        run.printed = printed
        return run

    yield watch
    signal.signal(signal.SIGTERM, handler)


def by_name(run):
    return {case["name"]: case for case in run.cases}


def test_a_librarys_tests(watch, backend):
    pytest.importorskip("triton")
    chosen = ["-k", "not in_the_emulator"] if backend == "cuda" else []
    limits = ["--timeout", 20 if backend == "cuda" else 5, "--max-memory", "4G"]
    pytest_alone = ["-m", "pytest", "-c", os.devnull, "--rootdir", HERE, "--noconftest", "-p", "no:cacheprovider"]
    run = watch(*limits, *pytest_alone, HERE / "library_suite.py", *chosen, backend=backend)

    cases = by_name(run)
    found = {name: {each["kind"]: each for each in case["findings"]} for name, case in cases.items()}
    assert {name: set(kinds) for name, kinds in found.items() if kinds} == {
        "forgets_its_mask": {"out-of-bounds"},
        "overruns": {"out-of-bounds"},
        "reads_too_far": {"out-of-bounds"},
        "reverses": {"race"},
        "half_a_tile": {"uninitialized"},
        "accumulates": {"uninitialized"},
        "stops_short": {"unwritten"},
        "pairs": {"uninitialized"},
        "too_wide": {"launch"},
        **({"waits": {"hang"}, "copies": {"race"}, "pytest": {"race"}} if backend == "cpu" else {}),
    }, run.text
    assert run.status == 1
    assert {cases[name]["status"] for name in ("add_one", "twice", "selects", "pads", "counts")} == {"passed"}
    assert cases["add_one"]["checks"]["race"] == "ran"
    assert cases["add_one"]["checks"]["accuracy"].startswith("not run")
    assert "The program was not seen to use it" in cases["pads"]["notes"][0]

    overrun = found["overruns"]["out-of-bounds"]
    assert (overrun["occurrences"], overrun["params"]) == (10, {"test": "library_suite.py::test_overruns[30]"})
    assert "in 10 tests" in overrun["message"]
    assert "uses that in `item` at library_suite.py:" in found["stops_short"]["unwritten"]["message"]
    named = [line["text"].strip() for line in found["forgets_its_mask"]["out-of-bounds"]["source"] if line["named"]]
    assert any(line.startswith("forgets_its_mask[(1,)]") for line in named)
    assert {"report.html", "findings.csv", "junit.xml", "summary.md"} < {file.name for file in run.out.iterdir()}

    tests = json.loads((run.out / "results.json").read_text())["environment"]["tests"]
    if backend == "cuda":
        assert tests == "19 passed", run.text
        return
    assert tests == "25 passed, 2 skipped", run.text
    assert "tl.store(y + at, tl.load(x + at, at < n, 0.0))" in named
    assert "kernels.cu:19" in found["reverses"]["race"]["message"]
    assert (cases["slow"]["status"], cases["slow"]["incomplete"], cases["slow"]["examples"]) == ("skipped", True, 1)
    assert "too large to emulate" in cases["slow"]["reason"] and "slow[1000000]" in cases["slow"]["reason"]
    early = found["pytest"]["race"]
    assert early["occurrences"] == 1 and early["params"]["test"].endswith("offloading[False]")
    assert any("--max-memory" in note for note in cases["pytest"]["notes"])


def test_a_script_and_its_children(watch, backend):
    Path("helper.py").write_text(LAUNCH)
    script = """import os, subprocess, sys
child = subprocess.Popen([sys.executable, "-c", "import helper; helper.launch('twice', 8)"])
import helper
helper.launch("overruns<float>", 8)
print(sys.argv, __name__, flush=True)
child.wait()
os._exit(3)
"""
    run = watch("train.py", "--out", "x", "-m", "--", "--help", script=script, backend=backend)
    assert run.printed == "['train.py', '--out', 'x', '-m', '--', '--help'] __main__\n", run.text
    cases = by_name(run)
    assert (run.status, cases["twice"]["status"], cases["twice"]["examples"]) == (1, "passed", 1), run.text
    (finding,) = cases["overruns"]["findings"]
    assert finding["params"] == {"line": "train.py:4"}
    assert "Launched at helper.py:6, from train.py:4." in finding["message"]


def test_a_right_program_exits_as_it_did_unless_a_part_was_not_watched(watch):
    stranger = "import mmap, os, time; m = mmap.mmap(os.open('libtorch.so', os.O_RDWR), 0); time.sleep(2)"
    Path("libtorch.so").write_text("It is mapped as torch's library would be.")
    script = f"{LAUNCH}launch('twice')\nimport subprocess\nsubprocess.run([sys.executable, '-I', '-c', {stranger!r}])"
    run = watch("train.py", script=script)
    assert (run.status, by_name(run)["twice"]["status"]) == (2, "passed"), run.text
    assert "was not watched" in by_name(run)["train.py"]["reason"]


def test_a_program_with_no_kernel(watch, monkeypatch):
    run = watch("train.py", script="import sys\nprint(sys.path[0])")
    assert (run.status, run.case["status"], run.printed) == (0, "skipped", f"{Path.cwd()}\n")
    assert "Nothing was checked" in run.text
    assert watch("--fail-on-skip", "train.py").status == 2

    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text("STATUS = 7")
    monkeypatch.setenv("PYTHONPATH", f"site{os.pathsep}{os.environ['PYTHONPATH']}")
    assert watch("-m", "train", script="import sitecustomize\nraise SystemExit(sitecustomize.STATUS)").status == 7


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("os.kill(os.getpid(), signal.SIGKILL)", 137),
        ("os.kill(os.getppid(), signal.SIGTERM); time.sleep(60)", 143),
        ("os.kill(os.getppid(), signal.SIGINT); os.kill(os.getpid(), signal.SIGINT); time.sleep(60)", 130),
    ],
)
def test_a_program_that_is_stopped_has_results(watch, ending, status):
    listen = "signal.signal(signal.SIGINT, signal.default_int_handler)"  # a shell's background job ignores it
    run = watch("train.py", script=f"import os, signal, time\n{listen}\n{ending}")
    assert (run.status, run.case["incomplete"]) == (status, True)
    assert "the rest of it was not checked" in run.case["reason"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [(["nowhere.py"], "no script nowhere.py"), (["pytest"], "`-m pytest`"), (["-I", "x.py"], "no option -I")],
)
def test_bad_usage(watch, arguments, cause):
    run = watch(*arguments)
    assert run.status == 2 and cause in run.text


@pytest.mark.gpu
@pytest.mark.parametrize(("kernel", "kind"), [("waits", "hang"), ("far_away", "out-of-bounds")])
def test_a_kernel_that_takes_the_gpu_with_it(watch, kernel, kind):
    run = watch("--timeout", 10, "train.py", script=f"{LAUNCH}launch({kernel!r})\nlaunch('twice')", backend="cuda")
    assert (run.status, [each["kind"] for each in by_name(run)[kernel]["findings"]]) == (1, [kind]), run.text
    assert by_name(run)["train.py"]["incomplete"]


@pytest.mark.gpu
def test_training_on_a_gpu_is_left_as_it_is(watch):
    script = f"""{LAUNCH}
model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.LayerNorm(8)).cuda()
optimizer = torch.optim.AdamW(model.parameters())
for x in torch.utils.data.DataLoader(torch.rand(16, 8), 4, num_workers=1):
    model(x.cuda()).square().sum().backward()
    optimizer.step()
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    launch("twice")
graph.replay()
print(torch.cuda.max_memory_allocated(), all(each.isfinite().all() for each in model.parameters()))
"""
    run = watch("train.py", script=script, backend="cuda")
    assert (run.status, run.printed) == (0, "0 True\n"), run.text
    assert by_name(run)["twice"]["checks"]["race"].startswith("not run")
