"""`compare` and `bisect`, on repositories that the tests make."""

import json
import os
import re
import select
import sys

import pandas as pd
import pytest

from kerncheck.case.loader import load_paths
from kerncheck.cluster.sites import ChosenBackend
from kerncheck.compile import build
from kerncheck.compile.kernel import Source
from kerncheck.errors import SetupError
from kerncheck.revisions.checkout import Repository, checkout_of
from kerncheck.revisions.sides import Revisions, Selection
from kerncheck.trees import Trees
from kerncheck.workers.settings import Settings

KERNEL = """
__global__ void axpy(const float* x, const float* b, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n)
    y[i] = 0.3f * x[i] + b[i];
}
"""
UNFUSED = KERNEL.replace("0.3f * x[i]", "__fmul_rn(0.3f, x[i])")
AXPY = """
params: {n: {min: 200, max: 400}}
inputs: {x: {shape: [n], values: normal}, b: {shape: [n], values: normal}}
outputs: {y: {shape: [n]}}
target: {cuda: ../axpy.cu, kernel: axpy, grid: "cdiv(n, 64)", block: 64, args: [x, b, y, n]}
reference: {expr: 0.3 * x + b}
archs: []
"""
THIRD = """
inputs: {x: {shape: [256], layout: contiguous, values: normal}}
reference: {expr: x / 3}
draw: false
examples: [{seed: 1}]
"""


def rows(run):
    return pd.read_csv(run.out / "diff.csv", keep_default_na=False)


def test_it_says_how_far_the_bits_moved_and_which_line_did_it(repository, backend):
    commit = repository.commit({"axpy.cu": KERNEL, "cases/axpy.yaml": AXPY})
    repository.project.write("axpy.cu", f"// A line above.{UNFUSED}")
    repository.project.write("cases/axpy.yaml", f"{AXPY}deterministic: false")  # which must not hide that
    before = repository.state()
    run = repository.run("compare", "main", backend=backend)
    assert repository.state() == before
    answer = (
        r"Bits changed, still correct: \d+% of y by at most \d+ ulps?; error [\d.]+ → [\d.]+ of the bound. To accept"
    )
    assert run.status == 1 and re.search(answer, " ".join(run.text.split())), run.text
    assert "axpy.cu:5: one `fma` became `mul` and `add`" in run.text
    assert set(rows(run).change) == {"weakened", "bits", "lines"}
    assert "Where the bits moved in y" in (run.out / "diff.html").read_text()
    (remark,) = json.loads((run.out / "findings.sarif").read_text())["runs"][0]["results"]
    assert remark["locations"][0]["physicalLocation"]["artifactLocation"]["uri"] == "axpy.cu"
    commits = [json.loads((run.out / side / "results.json").read_text())["commit"] for side in ("base", "head")]
    assert commits == [commit, f"{commit}+"]


def test_each_side_has_its_own_code_and_cases_may_come_and_go(repository, monkeypatch):
    def case(name, target):
        return {f"cases/{name}.yaml": f"{THIRD}target: {target}"}

    repository.commit(
        {"src/ops/__init__.py": "", "src/ops/impl.py": "def third(x): return x / 3"}
        | case("editable", "{python: 'ops.impl:third'}")
        | case("inline", "{expr: x / 3}")
        | case("same", "{expr: x / 3}")
        | case("gone", "{expr: x / 3.0}")
    )
    monkeypatch.syspath_prepend(repository.root / "src")
    (repository.root / "cases/gone.yaml").unlink()
    repository.commit(
        {"src/ops/impl.py": "def third(x): return x * (1 / 3)", "src/ops/more.py": "def third(x): return x / 3"}
        | case("inline", "{expr: x * (1 / 3)}")
        | case("added", "{python: 'ops.more:third'}")
    )
    run = repository.run("compare", "HEAD~")
    changes = {("bits", "editable"), ("bits", "inline"), ("added", "added"), ("weakened", "gone")}
    assert set(zip(rows(run).change, rows(run).case, strict=True)) == changes, run.text


def test_an_edit_beside_the_target_does_not_hide_its_change(repository):
    head = THIRD.replace("reference: {expr: x / 3}", "archs: []")

    def cases(divisor, reworded):
        return {
            "ops.py": f"def target(x): return x / {divisor}\ndef reference(x): return x / {divisor}",
            "cases/all.yaml": "\n---".join(
                f"{head}name: {name}\n{text}"
                for name, text in {
                    "inline": f"target: {{expr: x / {divisor}}}\nreference: {{expr: x / {divisor}}}\ngrad: [x]",
                    "file": "target: {python: '../ops.py:target'}\nreference: {python: '../ops.py:reference'}",
                    "valid": f"target: {{expr: x / {divisor}}}\nvalidate: {{expr: 'abs(out * {divisor} - x) < 1e-4'}}",
                    "honest": f"target: {{expr: {reworded}}}\nreference: {{expr: {reworded}}}\ngrad: [x]",
                }.items()
            ),
        }

    repository.commit(cases(3, "x / 3") | {"cases/old.yaml": f"{head}target: {{expr: x * 2}}"})
    (repository.root / "cases/old.yaml").rename(repository.root / "cases/renamed.yaml")
    repository.commit(cases(4, "x * (1 / 3)") | {"pyproject.toml": "[tool.kerncheck]\nallow-bits = ['honest']"})
    run = repository.run("compare", "HEAD~")
    weakened = rows(run).query("change == 'weakened'")
    expected = {
        ("inline", "reference"),
        ("file", "reference"),
        ("valid", "validate"),
        ("", "tool.kerncheck.allow-bits"),
    }
    assert set(zip(weakened.case, weakened.subject, strict=True)) == expected, run.text
    assert run.status == 1 and "renamed" not in set(rows(run).case)


def test_a_block_size_under_let_goes_with_its_kernel_and_a_param_may_be_renamed(repository):
    def files(threads, n, kernel):
        case = AXPY.replace("64", "threads").replace("[n]", f"[{n}]").replace("(n,", f"({n},").replace(" n]", f" {n}]")
        case = f"{case.replace('{n:', '{' + n + ':')}let: {{threads: {threads}}}"
        return {"axpy.cu": kernel.replace("blockDim.x", str(threads)), "cases/axpy.yaml": case}

    repository.commit(files(64, "n", KERNEL))
    repository.commit(files(32, "count", KERNEL))
    assert "No change. Compared 1 case, 6 examples" in repository.run("compare", "HEAD~").text
    repository.commit(files(16, "count", UNFUSED))
    assert set(rows(repository.run("compare", "HEAD~")).change) == {"bits", "lines"}


@pytest.mark.parametrize("is_right", [True, False])
def test_head_must_pass_bases_version_of_an_edited_and_renamed_case(repository, is_right):
    def case(factor):
        return THIRD.replace("x / 3", "a * x") + f"params: {{a: {factor}}}\ntarget: {{python: '../ops.py:scale'}}"

    repository.commit({"ops.py": "def scale(x, a): return a * x", "cases/old.yaml": case(0.3)})
    (repository.root / "cases/old.yaml").unlink()
    code = f"def scale(x, a): return x * {'a' if is_right else 1}"
    repository.commit({"ops.py": code, "cases/new.yaml": case(1.0)})
    run = repository.run("compare", "HEAD~", "cases/new.yaml")
    assert (run.status, "fails base's version of this case, with a=0.3" in run.text) == (
        int(not is_right),
        not is_right,
    )


def test_a_case_that_is_new_or_has_moved_gets_the_revisions_compile_options(repository):
    first = repository.commit({"axpy.cu": KERNEL, "old/moved.yaml": AXPY})
    (repository.root / "old/moved.yaml").unlink()
    edited = AXPY.replace("block: 64", "block: 64, options: [-DEDITED]")
    options = {"pyproject.toml": "[tool.kerncheck]\noptions = ['--fmad=false']"}
    repository.commit(options | {"cases/moved.yaml": edited, "cases/new.yaml": edited})
    cases = load_paths([repository.root / "cases"])
    with Revisions(Repository(repository.root), Selection([repository.root / "cases"], bool, cases), None) as revisions:
        side = revisions.side(revisions.at(first), ChosenBackend(Settings("cpu"), {}))
        assert [side.with_own_code(case).target.options for case in cases] == [(), ("-DEDITED",)]


def test_the_project_is_not_taken_from_where_it_is_installed(repository, tmp_path_factory, monkeypatch):
    targets = {"linked": "linked:third", "namespace": "ns.ops:third", "built": "../generated.py:third"}
    script = "import shutil; shutil.copy(__path__[0] + '/text', 'generated.py')"
    files = {"deep/down/linked.py", "src/ns/ops/__init__.py", "src/generator/text"}
    repository.commit(
        dict.fromkeys(files, "import dependency\ndef third(x): return x / 3")
        | {"src/generator/__init__.py": script, ".gitignore": "/out*\n/site\ngenerated.py"}
        | {f"cases/{name}.yaml": f"{THIRD}target: {{python: '{each}'}}" for name, each in targets.items()}
    )
    other, site = tmp_path_factory.mktemp("other"), repository.root / "site"
    repository.git("worktree", "add", "-q", "--detach", other)
    installed = {"dependency.py": "", "ns/ops/__init__.py": "def third(x): return x / 3"}
    about = {"INSTALLER": "pip", "METADATA": "Name: ops\nVersion: 1", "RECORD": "ns/ops/__init__.py,,"}
    for name, text in (installed | {f"ops-1.dist-info/{name}": text for name, text in about.items()}).items():
        repository.project.write(f"site/{name}", text)
    for name in files:
        repository.project.write(name, "import dependency\ndef third(x): return x * (1 / 3)")
    monkeypatch.syspath_prepend(other / "deep/down")
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(repository.root / "src"), prepend=os.pathsep)
    run = repository.run("compare", "HEAD", "--build", f"{sys.executable} -c 'import generator'")
    assert set(rows(run).query("change == 'bits'").case) == set(targets), run.text


def test_code_that_only_the_working_tree_has_is_an_error_until_it_is_built(repository):
    ops = "try: from generated import third\nexcept Exception: third = lambda x: x / 3"
    repository.commit({"ops.py": ops, "cases/a.yaml": THIRD + "target: {python: '../ops.py:third'}"})
    repository.commit({"template.txt": "def third(x): return x / 3"})
    repository.project.write("template.txt", "def third(x): return x * (1 / 3)")
    repository.project.write("generated.py", "def third(x): return x * (1 / 3)")
    run = repository.run("compare", "HEAD")
    assert run.status == 2 and "which git ignores" in " ".join(run.text.split()), run.text
    before = repository.state()
    run = repository.run("compare", "HEAD", "--build", "cp template.txt generated.py")
    assert (run.status, set(rows(run).change), repository.state()) == (1, {"bits"}, before), run.text


@pytest.mark.parametrize("faulty", [UNFUSED, KERNEL.replace("i < n", "i <= n")], ids=["bits", "finding"])
def test_bisect_names_the_commit_and_passes_over_one_that_does_not_build(repository, backend, faulty):
    first = repository.commit({"axpy.cu": KERNEL, "cases/axpy.yaml": AXPY})
    texts = [KERNEL, KERNEL, "no CUDA", KERNEL, faulty, faulty]
    commits = [repository.commit({"axpy.cu": text}) for text in texts]
    before = repository.state()
    run = repository.run("bisect", first, "main", backend=backend, examples=3)
    assert run.status == 0 and f"The first bad commit: {commits[4]}" in run.text, run.text
    assert f"skip {commits[2][:7]}" in run.text and repository.state() == before


def test_a_checkout_shares_the_kernels_that_did_not_change(repository, monkeypatch):
    commit = repository.commit({"axpy.cu": '#include "k.cuh"', "headers/k.cuh": KERNEL})
    monkeypatch.setattr(build, "_checkouts", [])

    def built(root, name="axpy"):
        return build.build(Source(root / "axpy.cu", ("-Iheaders",)), name, "sm_90")

    working = built(repository.root)
    with checkout_of(Repository(repository.root)) as checkout:
        checkout.switch(commit)
        build.share_with(Trees(repository.root, checkout.root))
        own = built(checkout.root)
        assert own.binary == working.binary and all(file.is_relative_to(checkout.root) for file in own.files)
        repository.project.write("headers/k.cuh", UNFUSED)
        monkeypatch.setattr(build, "_scanned", {})  # as in the next run
        ptx = built(checkout.root, "::axpy").ptx
        assert "fma." in ptx and str(checkout.root) in ptx


def test_nothing_that_a_build_started_outlives_it(repository):
    commit = repository.commit({})
    with checkout_of(Repository(repository.root)) as checkout:
        checkout.switch(commit)
        os.mkfifo(pipe := checkout.root / "pipe")
        reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        checkout.build("exec 4>pipe; sleep 60 &", Trees(repository.root, checkout.root))
        assert select.select([reader], [], [], 30)[0] and os.read(reader, 1) == b""  # no writer is left
        os.close(reader)


def test_what_git_cannot_give_is_named(repository, tmp_path_factory, monkeypatch):
    first = repository.commit({"cases/a.yaml": THIRD + "target: {expr: x / 3}"})
    repository.commit({})
    assert "has no revision 'mian'" in repository.run("compare", "mian").text
    assert "is no ancestor of" in repository.run("bisect", "main", first).text
    shallow = tmp_path_factory.mktemp("shallow")
    repository.git("clone", "-q", "--depth=1", f"file://{repository.root}", shallow)
    monkeypatch.chdir(shallow)
    assert "This clone is shallow" in repository.run("compare", "HEAD~").text
    with checkout_of(Repository(shallow)) as checkout:
        checkout.switch(repository.git("rev-parse", "HEAD"))
        assert (checkout.root / "cases/a.yaml").is_file()
    (shallow / ".git").rename(shallow / "elsewhere")
    run = repository.run("compare", "HEAD")
    assert run.status == 2 and "must be in a git repository" in run.text


def test_a_submodule_is_checked_out_at_each_revisions_commit(repository, tmp_path_factory):
    library = tmp_path_factory.mktemp("library")
    repository.git("init", "-q", folder=library)
    for text in ("old", "new"):
        (library / "k.cuh").write_text(text)
        repository.git("add", "-A", folder=library)
        repository.git("commit", "-qm", text, folder=library)
    repository.git("submodule", "add", "-q", library, "vendor")
    new = repository.commit({})
    repository.git("checkout", "-q", "HEAD~", folder=repository.root / "vendor")
    old = repository.commit({})
    repository.git("update-index", "--cacheinfo", f"160000,{'1' * 40},vendor")
    repository.git("commit", "-qm", "A commit that the submodule lacks")
    with checkout_of(Repository(repository.root)) as checkout:
        for commit, text in ((new, "new"), (old, "old")):
            checkout.switch(commit)
            assert (checkout.root / "vendor/k.cuh").read_text() == text
        with pytest.raises(SetupError, match="cannot check out 1111111111 of vendor"):
            checkout.switch(repository.git("rev-parse", "HEAD"))
    assert not checkout.root.exists()
