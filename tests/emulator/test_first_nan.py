"""Where a launch's first infinity and first NaN are said to begin."""

import re

import numpy as np
import pytest

from kerncheck.emulator.emulator import EmulatorSettings
from tests.emulator.conftest import sample

TEXT, CASES = sample("first_nan.cu")


@pytest.fixture(scope="module")
def origins(cuda):
    kernel = cuda(TEXT)

    def run(case, a, b):
        """Threads 6 and 7 get these operands, and the others harmless ones. Lines count from the case's first."""
        x, y = np.array([[-0.5] * 32, [1] * 32], np.float32), np.zeros((2, 32), np.float32)
        x[:, 6:8] = [[a], [b]]
        plain, probed = (
            kernel(1, 32, settings=EmulatorSettings(probes=bool(on)), x=x, y=y[on], which=CASES[case]) for on in (0, 1)
        )
        assert not plain.origins and y[0].tobytes() == y[1].tobytes()
        return [
            f"+{int(line) - CASES[case]} {rest}"
            for line, rest in re.findall(r"k.cu:(\d+)  thread 6 first makes (.*)", "\n".join(probed.origins))
        ]

    return run


@pytest.mark.parametrize(
    ("case", "a", "b", "lines"),
    [
        ("quotient", 3, 2, []),
        ("quotient", np.nan, 2, []),
        ("quotient", 0, 0, ["+0 nan, in div.rn.f32 of 0 and 0"]),
        ("quotient", -1, 0, ["+0 -inf, in div.rn.f32 of -1 and 0"]),
        (
            "softmax",
            1e30,
            1e20,
            ["+1 inf, in mul.f32 of 1e+30 and 1e+20", "+2 nan, in div.rn.f32 of inf and inf"],
        ),
        ("masked", 1, 1, ["+0 nan, in sub.f32 of -inf and -inf"]),
        ("dropped", 1e20, -4, ["+2 nan, in sqrt.rn.f32 of -4"]),
        ("guarded", 1, -4, ["+2 nan, in sqrt.rn.f32 of -4"]),
        ("halves", 300, 400, ["+0 inf, in mul.f16x2 of 300 and 400"]),
        ("narrowed", 1, 1e5, ["+0 inf, in cvt.rn.f16x2.f32 of 100000"]),
    ],
)
def test_the_line_and_operands_are_those_that_reach_memory(origins, case, a, b, lines):
    assert origins(case, a, b) == lines


def test_a_finding_names_the_line(project):
    project.write(
        "k.cu", "__global__ void k(const float* x, float* y) {\n  y[threadIdx.x] = x[0] * 1e30f * 1e30f * 0;\n}"
    )
    run = project.check("""
inputs: {x: {shape: [1], range: [1, 2]}}
outputs: {y: {shape: [1]}}
target: {cuda: k.cu, kernel: k, grid: 1, block: 1, args: [x, y]}
reference: {expr: "x * 0"}
""")
    message = run.finding("nonfinite")["message"]
    assert "k.cu:2  thread 0 first makes inf, in mul.f32 of 1" in message
    assert "k.cu:2  thread 0 first makes nan, in mul.f32 of inf and 0" in message
