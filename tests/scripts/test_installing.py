"""Which of NVIDIA's wheels an installation asks for, and which of them kerncheck then uses."""

import runpy
import tomllib
import venv
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from kerncheck.compile import toolkit, wheels
from kerncheck.errors import SetupError

ROOT = Path(__file__).parents[2]
HEADERS_12 = ("cuda_runtime/include/cuda_fp16.h", "cuda_nvcc/include/crt/host_defines.h")
HEADERS_13 = ("cuda_fp16.h", "crt/host_defines.h", "cccl/cuda/std/version")
BOTH = (
    *(
        f"nvidia/{name}"
        for name in (*HEADERS_12, "cuda_cccl/include/cuda/std/version", "cuda_nvrtc/lib/libnvrtc.so.12")
    ),
    *(f"nvidia/cu13/include/{name}" for name in HEADERS_13),
    "nvidia/cu13/lib/libnvrtc.so.13",
)


@pytest.fixture
def hook():
    pytest.importorskip("hatchling")
    return runpy.run_path(str(ROOT / "scripts/cuda_requirements.py"))


def fill(site, cuda, files=()):
    for name in ("torch/__init__.py", *files):
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).touch()
    (site / "torch/version.py").write_text(f"__version__ = '2.10.0'\ncuda: Optional[str] = {cuda!r}\nhip = '7.1'\n")


@pytest.fixture
def site(tmp_path, monkeypatch):
    """An empty folder that stands for all installed packages."""

    def forget():
        for function in (wheels.release, wheels.roots, toolkit.header_folders):
            function.cache_clear()

    monkeypatch.setattr(wheels, "sys", type("sys", (), {"path": [str(tmp_path)]}))
    monkeypatch.setattr(wheels, "torch_folder", lambda: tmp_path / "torch")
    monkeypatch.delenv(wheels.VARIABLE, raising=False)
    forget()
    yield tmp_path
    forget()


@pytest.mark.parametrize(
    ("cuda", "files", "release"),
    [("12.8", (), "12.8"), (None, (), ""), (None, ("cupy_cuda12x-14.0.dist-info/METADATA",), "12")],
)
def test_the_build_sees_the_environment_through_pips_isolation(hook, tmp_path, monkeypatch, cuda, files, release):
    venv.create(tmp_path / "venv")
    fill(next(tmp_path.glob("venv/lib/*/site-packages")), cuda, files)
    fill(tmp_path / "isolated", "11.1")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "isolated"))
    assert hook["installed_release"](str(tmp_path / "venv/bin/python")) == release


@pytest.mark.parametrize(
    ("release", "installed"),
    [
        (
            "12.8",
            {"cuda-bindings": "12.9.4", "nvidia-cuda-nvrtc-cu12": "12.8.93", "nvidia-cuda-runtime-cu12": "12.8.90"},
        ),
        ("13.0", {"cuda-bindings": "13.0.3", "nvidia-cuda-nvrtc": "13.0.48", "nvidia-cuda-cccl": "13.0.85"}),
        ("", {"cuda-bindings": "12.9.4", "nvidia-cuda-nvrtc": "13.0.88"}),
    ],
)
def test_the_requirements_leave_torch_and_cupy_alone(hook, release, installed):
    common = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["hatch"]["metadata"]["hooks"]["custom"]
    lines = [*common["dependencies"], *hook["cuda_requirements"](release)]
    wanted = {each.name: each.specifier for each in map(Requirement, lines)}
    assert all(version in wanted[name] for name, version in installed.items())
    assert not wanted["torch"]
    assert not any(name.startswith("cupy") for name in wanted)
    assert {name.endswith("-cu12") for name in wanted if name.startswith("nvidia")} == {release == "12.8"}


@pytest.mark.parametrize(
    ("has_torch", "files", "release", "wanted"),
    [
        (True, (), "12.8", ["cupy-cuda12x"]),
        (True, (), "", ["cupy-cuda13x"]),
        (True, ("cupy/__init__.py",), "13.0", []),
        (False, (), "13.0", []),
    ],
)
def test_cupy_is_added_only_where_there_is_seen_to_be_none(hook, tmp_path, has_torch, files, release, wanted):
    venv.create(tmp_path)
    if has_torch:
        fill(next(tmp_path.glob("lib/*/site-packages")), release, files)
    lines = hook["cupy_requirements"](str(tmp_path / "bin/python"), release)
    assert [Requirement(line).name for line in lines] == wanted


@pytest.mark.parametrize(
    ("cuda", "variable", "major"), [("12.8", "", 12), ("13.0", "", 13), (None, "", 13), ("13.0", "12.8", 12)]
)
def test_the_compiler_and_headers_are_of_torchs_release(site, monkeypatch, cuda, variable, major):
    fill(site, cuda, BOTH)
    monkeypatch.setenv(wheels.VARIABLE, variable)
    assert wheels.nvrtc_library().name == f"libnvrtc.so.{major}"
    assert {"cu13" in folder.parts for folder in toolkit.header_folders()} == {major == 13}


def test_the_advice_names_the_wheels_of_torchs_release(site):
    fill(site, "12.8")
    assert wheels.install_command("nvrtc", "crt", "cccl") == (
        "pip install 'nvidia-cuda-nvrtc-cu12==12.8.*' 'nvidia-cuda-nvcc-cu12==12.8.*' 'nvidia-cuda-cccl-cu12==12.8.*'"
    )


def test_a_release_that_is_not_supported_is_an_error(site, monkeypatch):
    monkeypatch.setenv(wheels.VARIABLE, "11.8")
    with pytest.raises(SetupError, match=r"KERNCHECK_CUDA must be .* not '11\.8'"):
        wheels.release()
