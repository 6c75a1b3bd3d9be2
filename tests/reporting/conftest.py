import shutil

import pytest

from kerncheck.kinds import Kind
from kerncheck.results.model import (
    CaseResult,
    Results,
    StoredExample,
    StoredFinding,
    StoredKernel,
    StoredLine,
    StoredMap,
    StoredUlps,
    finding_id,
)


def _run(cols):
    return StoredExample(
        params={"rows": 1 + cols % 3, "cols": cols, "dtype": "float16" if cols % 2 else "float32"},
        seed=cols,
        values={"x": "offset"},
        layout={"x": "contiguous"},
        outcome="failed" if 32 < cols < 300 else "passed",
        inputs="ab12",
        outputs={"y": "cd34"},
        error_ratio={"y": cols / 8192},
    )


def _kernel(arch, registers, name="softmax<float>"):
    sizes = {"register_limit": 64, "spilled": 0, "shared": 128, "threads": 1024}
    return StoredKernel(name=name, arch=arch, compiler="nvrtc", options=(), registers=registers, **sizes)


@pytest.fixture
def results():
    """One case of each status."""
    race = StoredFinding(
        id=finding_id("softmax", Kind.RACE, None),
        kind=Kind.RACE,
        message="softmax.cu:21  warp 1 writes slots[1]\nsoftmax.cu:24  warp 0 reads it",
        params={"rows": 1, "cols": 33, "dtype": "float32"},
        first_params={"rows": 412, "cols": 3071, "dtype": "float32"},
        first_example=2,
        reproducer="repro/softmax-race.yaml",
        source=(
            StoredLine(file="softmax.cu", line=20, text="  v = warp_reduce(v);", named=False),
            StoredLine(file="softmax.cu", line=21, text="  if (lane == 0) slots[warp] = v;"),
        ),
        map=StoredMap(
            tensor="y",
            shape=(2, 4099),
            where="only the last column",
            row_edges=(0, 1, 2),
            column_edges=(0, 1, *range(100, 4099, 100), 4098, 4099),
            cells=("." * 42 + "#",) * 2,
        ),
    )
    known = StoredFinding(id="1", kind=Kind.NONFINITE, output="out", message="NaN", params={"n": 1}, reason="upstream")
    checks = {Kind.ACCURACY: "ran", Kind.BITWISE: "not run: nothing declared"}
    cases = (
        CaseResult(name="gelu", file="cases/gelu.yaml", status="passed", examples=5, checks=checks, known=(known,)),
        CaseResult(
            name="softmax",
            file="cases/softmax.yaml",
            status="failed",
            examples=10,
            seconds=1.25,
            checks=checks,
            findings=(race,),
            notes=("cols reached 4,096 of 65,536",),
            ulps=(StoredUlps(output="y", dtype="float16", counts=(9_999_998, 0, 1), near_zero=(1,), largest=1.5),),
            runs=tuple(map(_run, (1, 2, 7, 31, 32, 33, 255, 1024, 3071, 4096))),
            kernels=(_kernel("sm_90", 20, "small"), _kernel("sm_90", 32), _kernel("sm_100", 88)),
        ),
        CaseResult(name="liger", file="cases/liger.yaml", status="skipped", reason="needs triton"),
        CaseResult(name="rope", file="cases/rope.yaml", status="error", reason="cases/rope.yaml:14: unknown name"),
    )
    return Results(backend="cpu", environment={"torch": "2.13.0"}, cases=cases)


@pytest.fixture(scope="module")
def chromium():
    playwright = pytest.importorskip("playwright.sync_api")
    if (program := shutil.which("chromium")) is None:
        pytest.skip("needs chromium on PATH")
    with playwright.sync_playwright() as started:
        yield started.chromium.launch(executable_path=program)
