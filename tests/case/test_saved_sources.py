"""The sources that a case names mean the same however they were saved."""

import pytest

from kerncheck.compile.overlay import read_text
from kerncheck.engine.faults import edited_texts
from kerncheck.errors import CompileError

SOURCE = "// Größe × 2\n#define TWO \\\n  2.0f\n"
SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "two boms and an end mark": lambda text: f"\ufeff{text}\x1a".encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "crlf converted twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "utf-32": lambda text: text.encode("utf-32"),
    "windows-1252": lambda text: text.encode("cp1252"),
    "non-breaking spaces": lambda text: text.replace(" ", "\xa0").encode(),
}
FAULTY = """
target: {expr: '0'}
faults: {f: {expect: race, edits: [{file: é k.cu, replace: "×\xa02\\r\\n#define TWO", with: "× 3\\n#define THREE"}]}}
"""


@pytest.mark.parametrize("form", SAVED)
def test_a_source_reads_the_same_and_an_edit_matches(load, folder, form):
    file = (folder / "é k.cu").resolve()
    file.write_bytes(SAVED[form](SOURCE))
    assert read_text(file) == SOURCE
    assert edited_texts(load(FAULTY).faults["f"]) == {file: "// Größe × 3\n#define THREE \\\n  2.0f\n"}


def test_broken_utf_16_is_named(tmp_path):
    (tmp_path / "k.cu").write_bytes(SOURCE.encode("utf-16")[:-1])
    with pytest.raises(CompileError, match=r"k\.cu .*does not read as .*Save it as UTF-8"):
        read_text(tmp_path / "k.cu")


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-32"])
def test_python_in_utf_16_is_named(refusal, folder, encoding):
    (folder / "wide.py").write_bytes("def f(): ...".encode(encoding))
    assert "wide.py is in UTF-16" in refusal("target: {python: 'wide.py:f'}").cause


def test_a_windows_kernel_runs_in_a_folder_with_spaces_and_accents(project):
    kernel = '#include "größe.cuh"\n__global__ void twice(const float* x, float* y) { *y = TWO\xa0* *x; }\n'
    case = project.write(
        "mön dossier/c.yml",
        """
        inputs: {x: {shape: []}}
        outputs: {y: {shape: []}}
        target: {cuda: é k.cu, kernel: twice, grid: 1, block: 1, args: [x, y]}
        reference: {expr: 2 * x}
        archs: []
        """,
    )
    case.with_name("é k.cu").write_bytes(kernel.replace("\n", "\r\n").encode("cp1252"))
    case.with_name("größe.cuh").write_bytes(SAVED["utf-16"](SOURCE))
    project.command("run", case.parent, "--backend", "cpu", "--examples", 1).passes("accuracy")
