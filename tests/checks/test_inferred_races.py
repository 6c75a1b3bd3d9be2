"""A GPU shows a race only through its results. A blinded CPU back end tests that reasoning without one."""

from dataclasses import replace
from pathlib import Path

import pytest

from kerncheck.backends.cpu.backend import CpuBackend
from kerncheck.case.loader import load_file
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.examples.example import Example

KERNELS = Path(__file__).with_name("kernels.cu")


class Blind(CpuBackend):
    sees_races = False

    def watch(self, conditions):
        return super().watch(replace(conditions, thorough=False))


@pytest.mark.parametrize(
    ("kernel", "args", "reference", "more", "kinds"),
    [
        ("across_warps", "x, y, n", "2 * x", "", set()),
        ("across_warps_racing", "x, y, n", "2 * x", "", {"race"}),
        ("across_blocks_racing", "x, y, scratch, n", "2 * x", "", {"race"}),
        ("minimum_with_stale_shared", "x, y, n", "2 * x", "", {"uninitialized"}),
        ("right", "x, y, n", "3 * x", "", {"accuracy"}),
        ("atomic_sum", "x, y, n", "F.pad(x.sum()[None], (0, n - 1))", "", {"nondeterministic"}),
        ("atomic_sum", "x, y, n", "F.pad(x.sum()[None], (0, n - 1))", "deterministic: false", set()),
    ],
)
def test_the_cause_is_named_and_no_symptom(project, kernel, args, reference, more, kinds):
    (case,) = load_file(
        project.write(
            "case.yaml",
            f"""
            params: {{n: [256, 1024]}}
            inputs: {{x: {{shape: [n]}}}}
            outputs: {{y: {{shape: [n], init: zeros}}}}
            workspace: {{scratch: {{shape: [n]}}}}
            target: {{cuda: "{KERNELS}", kernel: {kernel}, grid: n // 128, block: 128, shared: 512, args: [{args}]}}
            reference: {{expr: "{reference}"}}
            {more}
            """,
        )
    )
    subject = Subject.load(case, Blind())
    verdicts = [examine(subject, Example({"n": n}, seed)) for n in (256, 1024) for seed in range(4)]
    assert {finding.kind for verdict in verdicts for finding in verdict.findings} == kinds
