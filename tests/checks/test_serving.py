"""Offsets, indices, unused elements, narrow and complex types, and several right answers, through the checks."""

import textwrap
from contextlib import ExitStack
from functools import partial

import pytest
import torch

from kerncheck.backends.select import backend_for
from kerncheck.case.loader import load_file
from kerncheck.case.model import Case, Layout
from kerncheck.checks.assumptions import LayoutBlame
from kerncheck.checks.examination import Subject
from kerncheck.checks.examine import examine
from kerncheck.errors import CaseError
from kerncheck.examples.budget import Budget, Huge
from kerncheck.examples.example import Example
from kerncheck.examples.plan import plan
from kerncheck.workers.children import start_fork_server
from kerncheck.workers.protocol import Assignment
from kerncheck.workers.settings import Settings
from kerncheck.workers.worker import Worker

CODE = """
import itertools
import torch

calls = itertools.count()

def unpack(w):
    return torch.stack([w & 15, w >> 4], -1).flatten(-2)

def pack(codes):
    return (codes[..., ::2] & 15 | codes[..., 1::2] << 4).to(torch.uint8)

def signed(w):
    return (unpack(w).to(torch.int8) ^ 8) - 8

def halve(w):
    return pack(signed(w) >> 1)

def halve_unsigned(w):
    return pack(unpack(w) >> 1)

def append(cache, lens, new):
    cache[torch.arange(len(lens), device=lens.device), lens] = new

def append_nothing(cache, lens, new):
    pass

def top(x):
    return x.topk(3).indices.roll(next(calls), -1)

def top_last_of_equals(x):
    return x.shape[1] - 1 - x.flip(-1).sort(descending=True, stable=True).indices[:, :3]

def top_but_one(x):
    return x.topk(4).indices[:, 1:]

def any_of_top(x):
    return x.topk(3).indices[:, next(calls) % 3, None]

def mostly_top(x):
    return x.argsort(descending=True)[:, -1 if next(calls) % 4 == 3 else 0, None]

def is_top(x, out):
    assert (x.gather(-1, out) >= x.topk(3).values[:, -1:]).all()

def sums(x, cu):
    assert cu[-1] == len(x)
    return torch.stack([x[a:b].sum() for a, b in itertools.pairwise(cu.tolist())])

def sums_by_count(x, cu):
    return sums(x, cu) * (1 + 2.0**-22 * len(cu))

def as_if_dense(x):
    return x.as_strided(x.shape, torch.empty(x.shape).stride())

def scale_rows(x, w):
    return as_if_dense(x) * as_if_dense(w)[:, None]
"""


@pytest.fixture
def run(tmp_path, backend):
    """Examines a case's first examples, and gives what they found. Only a GPU needs a worker for that."""
    (tmp_path / "ops.py").write_text(CODE)

    def run(text, count=3, huge=None):
        (tmp_path / "case.yaml").write_text(textwrap.dedent(text))
        (case,) = load_file(tmp_path / "case.yaml")
        if not isinstance(case, Case):
            raise case.error
        run.case = case
        if backend == "cuda":
            start_fork_server()
            run.one = workers.enter_context(Worker(Assignment(Settings(backend), case))).examine
        else:
            run.one = partial(examine, Subject.load(case, backend_for(torch.device("cpu"))), huge=huge)
        examples = plan(case, seed=0, count=count, budget=Budget(2**12, 2**10))
        run.verdicts = [run.one(each) for each in examples]
        return {finding.key for verdict in run.verdicts for finding in verdict.findings}

    with ExitStack() as workers:
        yield run


def test_unused_elements_are_poison_and_have_no_gradient(run):
    case = """
        inputs:
          v: {shape: [5, 6], unused: "torch.arange(6) >= lens[:, None]"}
          lens: {shape: [5], dtype: int32, range: [0, 6]}
        target: {expr: "(lambda used: %s)(torch.arange(6, device=v.device) < lens[:, None])"}
        reference: {expr: v.sum(1)}
    """
    assert run(case % "v.where(used, 0).sum(1)" + "    grad: [v]") == set()
    assert run(case % "(v * used).sum(1)", 1) == {("uninitialized", "out")}
    assert "It reads those of v." in run.verdicts[0].findings[0].message
    assert run(case % "v.nan_to_num(0).clamp(max=1e-3).where(~used, v).sum(1)", 1) == {("uninitialized", "out")}


def test_poison_that_only_the_second_call_meets_is_named_too(run):
    run("""
        inputs:
          lens: {shape: [1], indices: 3}
          v: {shape: [2], unused: "torch.arange(2) >= lens"}
        target: {expr: "(v * (torch.arange(2, device=v.device) < lens)).sum()"}
        reference: {expr: v.sum()}
    """, 0)  # fmt: skip
    findings = [each for seed in range(8) for each in run.one(Example({}, seed=seed)).findings]
    assert {each.kind for each in findings} == {"uninitialized"}
    assert any("There lens is [" in each.message and "example's lens is [2]" in each.message for each in findings)


def test_a_cache_that_is_updated_in_place_may_be_given_the_poisons_own_value(run):
    case = """
        inputs:
          lens: {shape: [4], indices: 5}
          new: {shape: [4], dtype: int8, range: [-1, -1]}
          cache: {shape: [4, 5], dtype: int8, unused: "torch.arange(5) >= lens[:, None]"}
        inplace: [cache]
        target: {python: "ops.py:%s"}
        reference: {expr: "cache.scatter(1, lens[:, None], new[:, None])"}
    """
    assert run(case % "append") == set()
    assert run(case % "append_nothing", 1) == {("accuracy", "cache")}


def test_four_bit_integers_in_and_out(run):
    case = """
        params: {n: {min: 5, max: 9}}
        inputs: {w: {shape: [3, n], dtype: int4}}
        outputs: {y: {shape: [3, n], dtype: int4}}
        target: {%s}
        reference: {expr: w >> 1}
    """
    assert run(case % 'python: "ops.py:halve"', 6) == set()
    assert run(case % 'python: "ops.py:halve_unsigned"', 1) == {("accuracy", "y")}
    assert run(case % 'expr: "w.repeat(1, 2)"', 1) == {("signature", "y")}


def test_a_kernel_counts_four_bit_elements_and_may_leave_half_a_byte(run, tmp_path):
    (tmp_path / "copy.cu").write_text("""
        __global__ void copy(const unsigned char* w, unsigned char* y, int stride, int n, int mask) {
          for (int i = 0; i < n / 2; ++i) {
            unsigned char& to = y[blockIdx.x * n / 2 + i];
            to = (to & ~mask) | (w[blockIdx.x * stride / 2 + i] & mask);
          }
        }""")
    case = """
        inputs: {w: {shape: [3, 8], dtype: float4_e2m1, layout: strided, unused: "torch.arange(8) < 2"}}
        outputs: {y: {shape: [3, 6], dtype: float4_e2m1}}
        target: {cuda: copy.cu, kernel: copy, grid: 3, block: 1, args: [w + 2, y, w.stride(0), w.size(1) - 2, %d]}
        reference: {expr: "w[:, 2:]"}
        graph: true
    """
    assert run(case % 255, 2) == set()
    assert "graph" in run.verdicts[0].ran
    assert run(case % 15, 1) == {("unwritten", "y")}
    assert "9 of 18" in run.verdicts[0].findings[0].message


def test_a_scale_that_is_one_power_too_small(run):
    case = """
        inputs: {s: {shape: [9], dtype: float8_e8m0, range: [2**-20, 2**20]}}
        outputs: {y: {shape: [9], dtype: float8_e8m0}}
        target: {expr: "(s.view(torch.uint8) + %d).view(s.dtype)"}
        reference: {expr: 4 * s}
    """
    assert run(case % 2) == set()
    assert run(case % 1, 1) == {("accuracy", "y")}


def test_complex_values_and_gradients(run):
    case = """
        params: {dtype: [complex64, complex128]}
        inputs: {a: {shape: [3, 4], dtype: dtype}, b: {from: a.flip(0) * 1j, dtype: dtype}}
        outputs: {y: {shape: [3, 4], dtype: dtype}}
        target: {expr: %s}
        reference: {expr: a * b.conj()}
        grad: [a, b]
        examples: [{layout: {a: transposed, b: strided, grad_y: misaligned}}]
    """
    assert run(case % "(b * a.conj()).conj()", 6) == set()
    assert run(case % "a * b", 1) == {("accuracy", name) for name in ("y", "grad_a", "grad_b")}


def test_unordered_results(run):
    case = """
        inputs: {x: {shape: [4, 9], values: [%s]}}
        target: {python: "ops.py:%s"}
        reference: {expr: x.topk(3).indices}
        unordered: [out]
    """
    assert run(case % ("normal", "top")) == set()
    assert run.one(Example({})).output_digests == run.one(Example({})).output_digests
    assert run(case % ("sparse, constant", "top_last_of_equals"), 4) == set()
    assert run(case % ("normal", "top_but_one"), 1) == {("accuracy", "out")}
    assert ("nondeterministic", "out") in run(case.replace("unordered", "x-not") % ("normal", "top"), 1)
    values = """
        inputs: {x: {shape: [4, 9], values: [normal]}}
        target: {expr: "x.topk(3).values.flip(-1)"}
        reference: {expr: x.topk(3).values}
        unordered: [out]
        grad: [x]
    """
    assert run(values, 2) == set()


def test_validate_judges_every_run(run):
    case = """
        inputs: {x: {shape: [4, 9], values: [normal]}}
        target: {%s}
        validate: {python: "ops.py:is_top"}
    """
    assert run(case % 'python: "ops.py:any_of_top"', 2) == set()
    assert "accuracy" in run.verdicts[0].ran
    assert len({run.one(Example({})).output_digests["out"] for _ in range(3)}) == 1
    assert run(case % 'python: "ops.py:any_of_top"' + "    deterministic: true", 1) == {("nondeterministic", "out")}
    assert run(case % 'python: "ops.py:mostly_top"', 1) == {("accuracy", "out")}
    assert run(case % 'expr: "x.argmax(1, True) + 9"', 1) == {("accuracy", "out")}
    for test, cause in [("x.sum() < 1e9", "reads none"), ("out.float()", "must give true"), ("out.no", "it raises")]:
        with pytest.raises(CaseError, match=rf"case.yaml:4: validate.expr: .*{cause}"):
            run((case % "expr: x.argmax(1)").replace('python: "ops.py:is_top"', f"expr: {test}"), 1)


def test_a_smaller_batch_has_valid_offsets(run):
    case = """
        params: {seqs: {min: 1, max: 9}, tokens: {min: 0, max: 50}}
        inputs: {x: {shape: [tokens]}, cu: {offsets: seqs, total: tokens}}
        target: {python: "ops.py:%s"}
        batch: seqs
        examples: [{seqs: 6, tokens: 40, values: {cu: constant}}]
    """
    assert run(case % "sums", 0) == set()
    assert run(case % "sums_by_count", 0) == {("bitwise", "out")}


@pytest.mark.parametrize("backend", ["cpu"])
def test_a_huge_example_is_not_cut_across_its_offsets(run):
    case = """
        params: {tokens: [4096]}
        inputs: {x: {shape: [tokens, 2], dtype: uint4}, cu: {offsets: 5, total: tokens}}
        outputs: {y: {shape: [tokens, 2], dtype: uint4}}
        target: {expr: "x + (cu[-2] > 0).byte() * 0"}
        reference: {expr: "x + (cu[-1] != tokens)"}
        unordered: [y]
    """
    assert run(case, 1, Huge(offset=2**15, count=2**8, whole=2**10, piece=2**8)) == set()
    assert "not judged" in " ".join(run.verdicts[0].notes)


@pytest.mark.parametrize("backend", ["cpu"])
def test_findings_about_a_layout(run, backend):
    reference = "reference: {expr: 'x * w[:, None]'}"

    def blamed(target, **layout):
        run(f"inputs: {{x: {{shape: [3, 4]}}, w: {{shape: [3]}}}}\ntarget: {{{target}}}\n{reference}", 0)
        example = Example({}, layout={name: Layout(each) for name, each in layout.items()})
        verdict = LayoutBlame(run.case, backend).applied(example, run.one(example), run.one)
        return {each.assumes for each in verdict.findings}

    assert blamed('python: "ops.py:scale_rows"', x="transposed", w="strided") == {"x", "w"}
    assert blamed('python: "ops.py:scale_rows"', x="misaligned", w="strided") == {"w"}
    assert blamed('expr: "x + w[:, None]"', x="transposed") == {None}
    assert blamed('expr: "x * w[:, None] * (1 if x.is_contiguous() else 1 + 4e-6)"', x="transposed") == {None}


def test_one_finding_for_each_tensor_whose_strides_are_ignored(project, backend):
    project.write("scatter.cu", """
        __global__ void scatter(const float* x, const int* slots, float* y) {
          y[slots[blockIdx.x] * 3 + threadIdx.x] = x[blockIdx.x * 3 + threadIdx.x];
        }""")  # fmt: skip
    case = """
        params: {rows: [4]}
        inputs:
          x: {shape: [rows, 3], layout: [contiguous, transposed, strided]}
          slots: {shape: [rows], indices: rows, unique: true, dtype: int32, layout: [contiguous, strided]}
        outputs: {y: {shape: [rows, 3]}}
        target: {cuda: scatter.cu, kernel: scatter, grid: rows, block: 3, args: [x, slots, y]}
        reference: {expr: "x[slots.argsort()]"}
        examples: [{layout: {x: transposed, slots: strided}}, {layout: {x: strided}}]
        archs: [sm_90]
    """
    run = project.check(case, backend=backend, examples=0)
    findings = {each["buffer"]: each for each in run.case["findings"]}
    assert sorted(each["message"].splitlines()[0] for each in run.case["findings"]) == [
        f"assumes that `{name}` is contiguous, and does not check" for name in ("slots", "x")
    ]
    assert findings["slots"]["layout"] == {"slots": "strided"} and findings["x"]["id"] != findings["slots"]["id"]
    known = "    known: [{kind: accuracy, output: x, layout: [transposed, strided], reason: Callers copy it.}]"
    assert [each["buffer"] for each in project.check(case + known, backend=backend, examples=0).case["findings"]] == [
        "slots"
    ]
