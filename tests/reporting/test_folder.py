import json
import math
import os
import subprocess
import sys

import pytest

from kerncheck.errors import SetupError
from kerncheck.kinds import Kind
from kerncheck.reporting.folder import MANIFEST, REPORTS, ResultsFolder
from kerncheck.results.json_file import read_results
from tests.conftest import environment


def write(path, results, *reproducers, **options):
    with ResultsFolder(path, **options) as folder:
        names = [folder.add_reproducer(case, Kind.RACE, None, text) for case, text in reproducers]
        folder.write(results)
    return names


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_results_read_back_equal(tmp_path, results):
    out = tmp_path / "a b" / "é"
    assert write(out, results, ("softmax", "one")) == ["repro/softmax-race.yaml"]
    assert {path.name for path in out.iterdir()} == {*REPORTS, MANIFEST, "repro"}
    assert read_results(out) == read_results(out / "results.json") == results


def test_infinities_are_strict_json(tmp_path, results):
    case = results.cases[1]
    run = case.runs[0].model_copy(update={"error_ratio": {"y": math.inf, "z": math.nan}})
    write(tmp_path, results.model_copy(update={"cases": (case.model_copy(update={"runs": (run,)}),)}))
    json.loads((tmp_path / "results.json").read_text(), parse_constant=pytest.fail)
    assert read_results(tmp_path).cases[0].runs[0].error_ratio["y"] == math.inf


def test_earlier_results_stay_until_write(tmp_path, results):
    write(tmp_path, results, ("softmax", "one"))
    before = contents(tmp_path), contents(tmp_path / "repro")
    with ResultsFolder(tmp_path) as folder:
        folder.add_reproducer("softmax", Kind.RACE, None, "two")
    assert (contents(tmp_path), contents(tmp_path / "repro")) == before


def test_only_stale_files_of_ours_are_removed(tmp_path, results):
    write(tmp_path, results, ("stale", "1"), ("edited", "2"), ("again", "3"))
    (tmp_path / "repro/edited-race.yaml").write_text("edited")
    (tmp_path / "repro/mine-race.yaml").write_text("mine")
    write(tmp_path, results, ("again", "4"), ("mine", "5"))
    assert contents(tmp_path / "repro") == {
        "edited-race.yaml": "edited",
        "again-race.yaml": "4",
        "mine-race.yaml": "mine",
        "mine-race-2.yaml": "5",
    }


def test_running_a_reproducer_keeps_the_others_until_the_next_full_run(tmp_path, results):
    write(tmp_path, results, ("a", "1"), ("b", "2"))
    assert write(tmp_path, results, ("a", "1"), keep_reproducers=True) == ["repro/a-race.yaml"]
    assert write(tmp_path, results, ("a", "new"), keep_reproducers=True) == ["repro/a-race-2.yaml"]
    assert contents(tmp_path / "repro") == {"a-race.yaml": "1", "b-race.yaml": "2", "a-race-2.yaml": "new"}
    write(tmp_path, results)
    assert contents(tmp_path / "repro") == {}


def test_no_name_leaves_the_folder_or_collides(tmp_path, results):
    names = ["../../up", "/abs", "..", "a\\b", "-rf", "nul\0", "é" * 500, "A", "a", "a", "\udc80", ""]
    stored = write(tmp_path / "out", results, *((name, str(number)) for number, name in enumerate(names)))
    assert [(tmp_path / "out" / name).read_text() for name in stored] == list(map(str, range(len(names))))
    assert {path.parent for path in tmp_path.rglob("*.yaml")} == {tmp_path / "out/repro"}
    write(tmp_path / "out", results)
    assert not list(tmp_path.rglob("*.yaml"))


def test_a_manifest_cannot_name_files_elsewhere(tmp_path, results):
    write(tmp_path / "out", results, ("a", "same"))
    (tmp_path / "victim.yaml").write_text("same")
    manifest = json.loads((tmp_path / "out" / MANIFEST).read_text())
    manifest["repro/../../victim.yaml"] = manifest["repro/a-race.yaml"]
    (tmp_path / "out" / MANIFEST).write_text(json.dumps(manifest))
    write(tmp_path / "out", results)
    assert (tmp_path / "victim.yaml").exists()


@pytest.mark.parametrize("name", [*REPORTS, "repro"])
def test_a_users_file_is_not_replaced(tmp_path, results, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(SetupError, match=name):
        write(tmp_path, results)
    assert contents(tmp_path) == {name: "{}"}


def test_a_copy_without_hidden_files_is_still_ours(tmp_path, results):
    write(tmp_path, results)
    (tmp_path / MANIFEST).unlink()
    write(tmp_path, results.model_copy(update={"seed": 7}))
    assert read_results(tmp_path).seed == 7


def test_a_folder_in_use_is_refused_and_then_released(tmp_path, results):
    with ResultsFolder(tmp_path), pytest.raises(SetupError, match="another run"):
        write(tmp_path, results)
    write(tmp_path, results)


@pytest.mark.parametrize(("path", "cause"), [("file", "not a folder"), ("file/below", "cannot write")])
def test_what_is_no_folder_is_refused(tmp_path, results, path, cause):
    (tmp_path / "file").touch()
    with pytest.raises(SetupError, match=cause):
        write(tmp_path / path, results)


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_an_unwritable_folder_is_refused_on_entry(tmp_path):
    tmp_path.chmod(0o555)
    with pytest.raises(SetupError, match="cannot write"):
        ResultsFolder(tmp_path).__enter__()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no such file"),
        ('{\n"format": 1,\n"cas', r"results.json:3: the file is cut short"),
        ("[]", "not kerncheck's results"),
        ("[" * 100_000, "nested too deeply"),
        ('{"format": 2}', "format 2"),
        ('{"format": 1, "backend": "cpu", "cases": [{"name": "a", "file": "b", "status": "?"}]}', "cases.0.status"),
    ],
    ids=range(6),
)
def test_unreadable_results_name_the_cause(tmp_path, text, cause):
    if text:
        (tmp_path / "results.json").write_text(text)
    with pytest.raises(SetupError, match=cause):
        read_results(tmp_path)


def test_importing_needs_neither_pandas_nor_torch():
    code = "import sys, kerncheck.reporting.folder; sys.exit('pandas' in sys.modules or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=environment()).returncode == 0
