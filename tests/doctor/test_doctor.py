import os
import re

import pytest

from kerncheck.cli.doctor import doctor
from kerncheck.doctor import diagnosis, examination, tools


@pytest.fixture
def package(tmp_path, monkeypatch):
    """Puts a module in front of the installed one, for the processes that doctor starts."""
    folder = tmp_path / "packages"
    folder.mkdir()
    paths = [str(folder), str(examination._SOURCE.parents[2]), os.environ.get("PYTHONPATH", "")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(paths))
    return lambda name, text: (folder / f"{name}.py").write_text(text)


def states(text):
    return {part.strip(): state for part, state in re.findall(r"(?m)^(.{26})(works|absent|broken) ", text)}


def test_it_tries_everything_and_survives_broken_packages(package, capsys, project, monkeypatch):
    def run_here(module, arguments, folder, variables, apart=examination.run_module):
        """This process's fork server has imported torch already, which a new one would take seconds to do."""
        if module != "kerncheck":
            return apart(module, arguments, folder, variables)
        monkeypatch.chdir(folder)
        before = capsys.readouterr().out
        run = project.command(*arguments, out=folder / arguments[arguments.index("--out") + 1])
        monkeypatch.chdir(project.folder)
        print(before, end="")
        return run.text

    def try_tool(part, *rest, apart=examination.try_tool):
        return (
            diagnosis.Diagnosis(part, "works", tools.TOOLS[part].attempt()) if part == "torch" else apart(part, *rest)
        )

    monkeypatch.setattr(examination, "run_module", run_here)
    monkeypatch.setattr(examination, "try_tool", try_tool)
    package("triton", "raise ImportError('libtriton.so: cannot open shared object file')")
    package("ray", "import os, signal; os.kill(os.getpid(), signal.SIGKILL)")
    assert doctor(None) == 0
    text = capsys.readouterr().out
    found = states(text)
    assert {part for part, state in found.items() if state == "broken"} == {"Ray", "Triton"}, text
    working = [
        "torch",
        "NVRTC",
        "ptxas",
        "compile cache",
        "cpu back end",
        *(each.on_cpu for each in examination._PLANTED),
    ]
    assert {found[part] for part in working} == {"works"}
    for words in ("sm_90", "libtriton.so", "pip install ray", "kills its process", "Broken: Ray, Triton."):
        assert words in text
    assert ("guard pages" in found) == (found["cuda back end"] == "works")
    assert "Traceback" not in text


@pytest.mark.gpu
def test_every_detector_works_on_a_gpu(tmp_path, package):
    found = [examination.try_tool(part, tmp_path, [], {}) for part in (tools.GPU, "CuPy")]
    found += examination.try_backend("cuda", tmp_path, [], {})
    assert [each for each in found if each.state != "works"] == []
    assert "guard pages" in [each.part.strip() for each in found]


def test_a_broken_torch_leaves_no_back_end(package, capsys, monkeypatch):
    package("torch", "raise OSError('libtorch_cpu.so is truncated')")
    monkeypatch.setattr(tools, "TOOLS", {part: tools.TOOLS[part] for part in ("torch", tools.GPU)})
    assert doctor(None) == 2
    text = capsys.readouterr().out
    assert (states(text)["torch"], states(text)["cpu back end"]) == ("broken", "broken")
    assert "libtorch_cpu.so is truncated" in text
    assert "No back end works." in text
    assert "Traceback" not in text


@pytest.mark.nvcc
def test_an_nvcc_that_does_not_fit_its_headers_is_broken(package, tmp_path):
    header = tmp_path / "mixed/include/cub/block/block_reduce.cuh"
    header.parent.mkdir(parents=True)
    header.write_text("#error compiler and headers are incompatible")
    found = examination.try_tool("nvcc", tmp_path, [], {"NVCC_PREPEND_FLAGS": f"-I{header.parents[2]}"})
    assert (found.state, "incompatible" in found.detail) == ("broken", True)
    assert "pip install 'nvidia-cuda-nvcc" in found.remedy


def test_a_package_that_hangs_is_given_up(package, tmp_path, monkeypatch):
    package("ray", "import time; time.sleep(60)")
    monkeypatch.setattr(diagnosis, "SECONDS", 0.3)
    found = examination.try_tool("Ray", tmp_path, [], {})
    assert (found.state, found.detail) == ("broken", "it gave no answer in 0.3 seconds")


def test_a_cache_that_cannot_be_written_is_broken(package, tmp_path):
    (tmp_path / "file").touch()
    variables = {"KERNCHECK_CACHE": str(tmp_path / "file"), "TMPDIR": str(tmp_path)}
    found = examination.try_tool(tools.CACHE, tmp_path, [], variables)
    assert found.state == "broken"
    assert "KERNCHECK_CACHE" in found.remedy


def test_a_detector_that_misses_its_bug_is_broken():
    def case(name, kinds):
        findings = [{"kind": kind} for kind in kinds]
        return {
            "name": name,
            "status": "failed" if kinds else "passed",
            "findings": findings,
            "checks": {"race": "ran"},
        }

    planted = [
        case(each.kernel or "torch", [] if each.kind == "race" else [each.kind]) for each in examination._PLANTED
    ]
    results = {"backend": "cuda", "environment": {"device": "a GPU", "arch": "sm_90"}}
    found = examination.judged(results | {"cases": [case("sound", []), *planted]})
    assert [each.part.strip() for each in found if each.state != "works"] == ["delays"]
    (only,) = examination.judged(results | {"cases": [case("sound", ["race"]), *planted]})
    assert (only.state, only.detail) == ("broken", "a sound kernel was reported as race")
