"""Remakes reports/sample/: a report of some of tests/samples, a diff of a bundled fault, and a screenshot of each."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml
from playwright.sync_api import sync_playwright

ROOT = Path(__file__).resolve().parents[1]
SAMPLE = ROOT / "reports" / "sample"
FILES = ("cuda/bias_relu.*", "cuda/softmax.*", "cuda/l2_normalize.*", "torch/rms_norm.yaml", "torch/embedding.yaml")
FAULTY, FAULT = "cases/norm_centred_rows.yaml", "flag-in-loop"


def replace_in(file: Path, old: str, new: str) -> None:
    text = file.read_text()
    if text.count(old) != 1:
        sys.exit(f"{file.name} no longer has `{old}` once")
    file.write_text(text.replace(old, new))


def expect_failure(folder: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "kerncheck", *arguments, "--backend", "cpu", "--examples", "40", "--out", "out"]
    done = subprocess.run(command, cwd=folder, env=os.environ | {"PYTHONPATH": str(ROOT / "harness")}, check=False)
    if done.returncode != 1:
        sys.exit(f"kerncheck {' '.join(arguments)} exited with {done.returncode}, not 1")


def make_report(folder: Path) -> None:
    (cases := folder / "cases").mkdir()
    for pattern in FILES:
        for file in (ROOT / "tests" / "samples").glob(pattern):
            shutil.copy(file, cases)
    replace_in(cases / "softmax.cu", "  __syncthreads();  // slots are free again\n", "")
    expect_failure(folder, "run")


def make_diff(folder: Path) -> None:
    for name in ("kernels", "cases"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__", "libraries"))
    replace_in(folder / "cases/layer_norm.yaml", "\n  dtype: [float32, float16, bfloat16]", "\n  dtype: [float32]")
    commit = "git init -qb main && git add . && git -c user.name=a -c user.email=a@example.org commit -qm Base"
    subprocess.run(commit, shell=True, cwd=folder, check=True)
    for edit in yaml.safe_load((folder / FAULTY).read_text())["faults"][FAULT]["edits"]:
        replace_in(folder / "cases" / edit["file"], edit["replace"], edit["with"])
    expect_failure(folder, "compare", "main", "cases/layer_norm.yaml")


def screenshot(name: str, last: str) -> None:
    """From the verdict to the end of the `last` element."""
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 900, "height": 2000})
        page.goto((SAMPLE / f"{name}.html").as_uri())
        bottom = page.locator(last).last.evaluate("(card) => card.getBoundingClientRect().bottom")
        page.screenshot(path=SAMPLE / f"{name}.png", clip={"x": 0, "y": 0, "width": 900, "height": bottom + 8})


def main() -> None:
    SAMPLE.mkdir(exist_ok=True)
    for name, make, last in (("report", make_report, "article"), ("diff", make_diff, "#lines article")):
        with tempfile.TemporaryDirectory() as folder:
            make(Path(folder))
            shutil.copy(Path(folder, "out", f"{name}.html"), SAMPLE)
        screenshot(name, last)


if __name__ == "__main__":
    main()
