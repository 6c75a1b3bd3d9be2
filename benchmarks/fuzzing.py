"""Counts LayerNorm examples a second: in `run`, in `fuzz`, and in a plain Hypothesis test on the same shapes."""

import statistics
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import hypothesis
import torch
import torch.nn.functional as F
import yaml
from hypothesis import strategies as st
from layer_norm import layer_norm

from benchmarks import ROOT
from benchmarks.agreement import DisagreementError
from benchmarks.table import print_table
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Case
from kerncheck.checks.verdict import Verdict
from kerncheck.examples.example import Example
from kerncheck.examples.schedule import Schedule
from kerncheck.kinds import Kind
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import BackendName, Settings
from kerncheck.workers.worker import Worker

T = TypeVar("T")
Params = Mapping[str, Any]

ROWS, COLS, EXAMPLES = 2048, 8192, 100
TOLERANCE = 0.05  # of the plain test: one for every dtype and width, which does not change its speed


def report(device: BackendName, rows: int, cols: int, examples: int, **choices: list[str]) -> None:
    """`choices` replace those of the bundled case's params."""
    settings = Settings(device)
    with tempfile.TemporaryDirectory() as folder:
        case = _case(Path(folder), {"rows": {"min": 1, "max": rows}, "cols": {"min": 1, "max": cols}, **choices})
        with Worker(Assignment(settings, case)) as worker:
            screen = partial(worker.screen, is_novel=lambda verdict: False)
            (drawn, in_full), running = _second_run(lambda: _check(case, settings, worker.examine, examples))
            (_, in_screens), fuzzing = _second_run(lambda: _check(case, settings, screen, examples))
    _, theirs = _second_run(lambda: _plain_test(drawn, device))

    sizes = [params["rows"] * params["cols"] for params in drawn]
    print(
        f"\n{examples} examples up to {rows:,} × {cols:,}, forward and backward. "
        f"x has a median of {statistics.median(sizes):,.0f} elements, and at most {max(sizes):,}."
    )
    cells = [
        [name, f"{examples / seconds:.1f}", f"{theirs / seconds:.3f}×"]
        for name, seconds in (
            ("plain Hypothesis test", theirs),
            ("`run`", running),
            ("`fuzz`, with nothing new", fuzzing),
        )
    ]
    print_table(["test"], ["examples a second", "speed-up over the plain test"], cells)
    kinds = [kind for kind in Kind if kind != Kind.GRAPH]  # which the case does not ask for
    for command, ran in (("run", in_full), ("fuzz", in_screens)):
        fewer = ", ".join(f"`{kind}` ({ran[kind]})" for kind in kinds if ran[kind] < examples)
        exceptions = f", except {fewer}" if fewer else ""
        print(f"\nIn `{command}`, each of the {len(kinds)} checks ran on every example{exceptions}.")


def _case(folder: Path, params: Mapping[str, object]) -> Case:
    """The bundled LayerNorm case, with other ranges, no listed examples, and weights in the type of x."""
    keys = yaml.safe_load((ROOT / "cases" / "layer_norm.yaml").read_text(encoding="utf-8"))
    keys |= {"target": {"python": f"{ROOT / 'kernels' / 'layer_norm.py'}:layer_norm"}, "examples": []}
    keys["params"] |= params
    keys["where"] = "dtype == wdtype"  # the mixed types would only add kernels to compile
    file = folder / "layer_norm.yaml"
    file.write_text(yaml.safe_dump(keys, sort_keys=False), encoding="utf-8")
    (case,) = load_file(file)
    if isinstance(case, BadCase):
        raise case.error
    return case


def _second_run(work: Callable[[], T]) -> tuple[T, float]:
    """Its result and its seconds. The first run starts processes, compiles kernels, and shows that all is well."""
    work()
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _check(
    case: Case, settings: Settings, examine: Callable[[Example], Verdict], examples: int
) -> tuple[list[Params], Counter[Kind]]:
    """Draws as `kerncheck run` does, and examines each. Returns the params, and how often each check ran."""
    drawn: list[Params] = []
    ran: Counter[Kind] = Counter()
    schedule = Schedule(case, settings.seed, settings.budget)
    for _ in range(examples):
        verdict = examine(example := next(schedule))
        if findings := [f"{finding.kind}: {finding.message}" for finding in verdict.findings]:
            raise DisagreementError("\n".join([str(example), *findings]))
        drawn.append(example.params)
        ran.update(verdict.ran)
    return drawn, ran


def _plain_test(drawn: Sequence[Params], device: str) -> None:
    """Hypothesis draws each example's seed. The params are taken in order, so that both sides do the same sizes."""
    passed = 0

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=len(drawn),
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(st.integers(0, 2**63 - 1))
    def test(seed: int) -> None:
        nonlocal passed
        params, generator = drawn[passed], torch.Generator(device).manual_seed(seed)
        rows, cols, eps = params["rows"], params["cols"], params["eps"]
        x, dout = torch.randn(2, rows, cols, dtype=params["dtype"].as_torch, device=device, generator=generator)
        weight, bias = torch.randn(2, cols, dtype=params["wdtype"].as_torch, device=device, generator=generator)
        wide = [each.double().requires_grad_() for each in (x, weight, bias)]
        x, weight, bias = leaves = [each.detach().requires_grad_() for each in (x, weight, bias)]
        out, reference = layer_norm(x, weight, bias, eps), F.layer_norm(wide[0], (cols,), wide[1], wide[2], eps)
        got = out, *torch.autograd.grad(out, leaves, dout)
        expected = reference, *torch.autograd.grad(reference, wide, dout.double())
        torch.testing.assert_close(got, expected, rtol=TOLERANCE, atol=TOLERANCE, check_dtype=False)
        passed += 1

    test()
    if passed != len(drawn):
        raise DisagreementError(f"Hypothesis ran {passed} examples, not {len(drawn)}")


def main() -> None:
    report("cuda", ROWS, COLS, EXAMPLES)
