"""Finding case files, and the defaults that their project gives them."""

import pytest

from kerncheck.case.loader import load_paths
from kerncheck.case.model import BadCase
from kerncheck.case.project import project_defaults
from kerncheck.errors import CaseError, SetupError
from kerncheck.kinds import Kind

PROJECT = """\
[tool.kerncheck]
archs = ["sm_75"]
compiler = "nvrtc"
options = ["-Ilib", "--include-path", "lib/{dtype}", "-I/usr/include", "-O3"]
max-memory = "2G"
out = "build/reports"
require = "race,launch"
timeout = 5
"""


def create(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text("target: {expr: '0'}")


def test_a_walk_is_sorted_and_passes_over_what_is_no_case(tmp_path):
    create(tmp_path, "b.yml", "a.YAML", "c/d.yaml", "out/results.json", "out/own.yaml", "repro/e.yaml")
    create(tmp_path, "a.yaml~", ".#a.yaml", "a.orig.yaml", "a_BACKUP_12.yaml", ".git/f.yaml", "out/repro/g.yaml")
    create(tmp_path, "corpus/.kerncheck-corpus", "corpus/repro/h.yaml")
    (tmp_path / "c/loop").symlink_to(tmp_path)
    assert [case.name for case in load_paths([tmp_path, tmp_path / "c/../b.yml"])] == ["a", "b", "d", "own", "e"]
    assert [case.name for case in load_paths([tmp_path / "out"])] == ["own", "g"]
    assert [case.name for case in load_paths([tmp_path / "corpus"])] == ["h"]


def test_a_missing_path_is_an_error_and_a_broken_link_a_bad_case(tmp_path):
    create(tmp_path, "softmax.yaml")
    with pytest.raises(SetupError, match=r"Did you mean 'softmax\.yaml'"):
        load_paths([tmp_path / "softmax.yml"])
    (tmp_path / "gone.yaml").symlink_to("nowhere")
    assert isinstance(load_paths([tmp_path])[0], BadCase)


def test_defaults_are_typed(folder):
    (folder.parent / "pyproject.toml").write_text(PROJECT, encoding="utf-8-sig")
    defaults = project_defaults(folder / "k.cu")
    assert (defaults["max_memory"], defaults["out"]) == ("2G", folder.parent / "build/reports")
    assert (defaults["require"], defaults["timeout"]) == ((Kind.RACE, Kind.LAUNCH), 5.0)


def test_the_nearest_project_wins_even_if_it_sets_nothing(folder):
    (folder.parent / "pyproject.toml").write_text(PROJECT)
    (folder / "pyproject.toml").touch()
    assert project_defaults(folder) == {}


def test_a_case_adds_to_or_overrides_the_defaults(folder, load, every_key):
    (folder.parent / "pyproject.toml").write_text(PROJECT)
    case = load(every_key)
    assert case.target.options[:6] == (
        "-I../lib",
        "--include-path",
        "../lib/{dtype}",
        "-I/usr/include",
        "-O3",
        "-DVEC={vec}",
    )
    assert (case.target.compiler, case.archs, case.same_bits_as.options) == ("nvcc", ("sm_90a", "sm_100"), ())
    bare = every_key.replace("compiler: nvcc", "").replace("archs: [sm_90a, 100]", "")
    assert (load(bare).target.compiler, load(bare).archs) == ("nvrtc", ("sm_75",))
    assert load(bare + "project_defaults: false").target.compiler == "auto"


@pytest.mark.parametrize(
    ("line", "cause"),
    [("arch = 90", "Did you mean 'archs'"), ("jobs = 0", "1 or more"), ("seed = 'x'", "a number"), ("= 1", "TOML")],
)
def test_a_bad_default_names_its_line(folder, refusal, line, cause):
    (folder.parent / "pyproject.toml").write_text(f"[tool.kerncheck]\n\n{line}\n")
    with pytest.raises(CaseError, match=rf"pyproject\.toml:3: .*{cause}"):
        project_defaults(folder)
    assert cause in refusal("target: {expr: '0'}").cause
