"""The planned list: what it covers, how soon it finds planted bugs, and what it must not depend on."""

import os
import subprocess
import sys
from collections import Counter

import pytest

from kerncheck.case.model import Layout, Regime
from kerncheck.errors import CaseError
from kerncheck.examples.budget import Budget
from kerncheck.examples.options import DEFAULT_REGIMES
from kerncheck.examples.plan import left_out, plan
from kerncheck.examples.sizes import elements

CPU = Budget(2**21, 2**16)
GPU = Budget(2**26, 2**21)
WIDTHS = [*range(768, 13_000, 768), 14336, 16384, 20480, 24576, 30720, 32768, 40960, 49152, 61440, 65536]
NORM = f"""
params:
  rows: {{min: 0, max: 4096}}
  cols: {{min: 1, max: 65536, also: {WIDTHS}}}
  dtype: [float32, float16, bfloat16]
  wdtype: [float32, float16, bfloat16]
where: dtype == wdtype or dtype == float32
inputs: {{x: {{shape: [rows, cols], dtype: dtype}}, w: {{shape: [cols], dtype: wdtype}}}}
outputs: {{y: {{shape: [rows, cols], dtype: dtype}}}}
"""

# A planted bug, and the number of examples within which every seed must find it.
BUGS = {
    "one element": (1, lambda e, rows, cols, dtype: rows == cols == 1),
    "ragged tail in a half type": (15, lambda e, rows, cols, dtype: cols % 4 and cols > 4 and dtype != "float32"),
    "whole blocks": (15, lambda e, rows, cols, dtype: cols % 128 == 0),
    "one past a block": (15, lambda e, rows, cols, dtype: cols == 257),
    "the widest": (15, lambda e, rows, cols, dtype: cols == 4096),
    "both large": (20, lambda e, rows, cols, dtype: rows >= 256 and cols >= 1000),
    "one short of a warp": (30, lambda e, rows, cols, dtype: cols == 31),
    "vectors but no warps": (100, lambda e, rows, cols, dtype: cols > 32 and cols % 8 == 0 and cols % 32),
    "many rows, ragged": (60, lambda e, rows, cols, dtype: rows >= 256 and rows % 32 and cols % 32),
    "awkward width, shifted mean, the rest normal": (
        100,
        lambda e, rows, cols, dtype: cols % 32 and cols > 2 and list(e.values.values()) == ["offset", *["normal"] * 2],
    ),
    "shifted mean in float16": (60, lambda e, rows, cols, dtype: e.values["x"] == "offset" and dtype == "float16"),
    "everything tiny": (100, lambda e, rows, cols, dtype: set(e.values.values()) == {"tiny"}),
    "strided upstream gradient": (100, lambda e, rows, cols, dtype: e.layout["grad_y"] == "strided"),
    "misaligned whole vectors": (100, lambda e, rows, cols, dtype: e.layout["x"] == "misaligned" and cols % 8 == 0),
}


def drawn(case, seed=0, count=None, budget=CPU):
    return plan(case, seed=seed, count=count, budget=budget)


def column(examples, name):
    return [example.params[name] for example in examples]


@pytest.mark.parametrize("seed", range(10))
def test_planted_bugs_are_found_early(matrix, seed):
    examples = drawn(matrix("grad: [x]"), seed)
    missed = [bug for bug, (within, hit) in BUGS.items() if not any(hit(e, **e.params) for e in examples[:within])]
    assert missed == []


@pytest.mark.parametrize("seed", range(5))
def test_edges_and_pairs_are_covered(matrix, seed):
    examples = drawn(matrix(), seed)
    assert len(examples) == 100
    assert {1, 2, 3, 31, 32, 33, 127, 128, 129, 255, 256, 257, 1023, 1024, 1025, 4095} <= set(column(examples, "cols"))
    assert {1, 255, 256, 257, 511, 512} <= set(column(examples, "rows"))
    pairs = {(example.params["dtype"], regime) for example in examples[:50] for regime in example.values.values()}
    assert len(pairs) == 3 * len(DEFAULT_REGIMES)
    assert 40 <= sum(set(example.layout.values()) == {Layout.CONTIGUOUS} for example in examples) <= 70


@pytest.mark.parametrize("seed", range(5))
def test_a_layout_meets_a_regime_in_five_dimensions(case_of, seed):
    case = case_of("""
        params:
          {n: {min: 1, max: 4}, g: {min: 1, max: 8}, c: {min: 1, max: 8}, h: {min: 2, max: 32}, w: {min: 2, max: 32}}
        inputs: {x: {shape: [n, g * c, h, w]}}
        """)
    pairs = Counter((example.layout["x"], example.values["x"]) for example in drawn(case, seed))
    assert pairs[Layout.CHANNELS_LAST, Regime.OFFSET] >= 3


@pytest.mark.parametrize("budget", [CPU, GPU, Budget(5000, 500)])
def test_sizes_keep_to_the_budget_and_edges_survive_it(case_of, budget):
    case = case_of("""
        params: {rows: {min: 1, max: 100000}, cols: {min: 1, max: 1000000000}}
        inputs: {x: {shape: [rows, cols]}}
        outputs: {y: {shape: [rows, cols]}}
        """)
    examples = drawn(case, budget=budget)
    sizes = [2 * example.params["rows"] * example.params["cols"] for example in examples]
    assert budget.elements // 4 < max(sizes) <= budget.elements
    assert sum(size <= budget.typical for size in sizes) >= 60
    assert max(sizes[:10]) <= max(4096, budget.typical // 16)
    for name in ("rows", "cols"):
        assert {edge for edge in (257, 65535, 65536, 65537) if 2 * edge <= budget.elements} <= {*column(examples, name)}


def test_an_undeclared_product_counts_against_the_budget(case_of):
    case = case_of("""
        params: {m: {min: 1, max: 65536}, k: {min: 1, max: 64}, n: {min: 1, max: 65536}}
        inputs: {a: {shape: [m, k]}, b: {shape: [k, n]}}
        """)
    assert max(example.params["m"] * example.params["n"] for example in drawn(case)) <= CPU.elements


def test_a_guess_at_an_undeclared_output_refuses_nothing(case_of):
    assert len(drawn(case_of("inputs: {x: {shape: [65536, 2]}, table: {shape: [131072, 2]}}"))) == 100


@pytest.mark.parametrize("budget", [CPU, GPU])
@pytest.mark.parametrize("seed", range(3))
def test_every_also_value_meets_every_admitted_pair_of_dtypes(case_of, seed, budget):
    case = case_of(NORM)
    examples = drawn(case, seed, budget=budget)
    listed = [example.params for example in examples if example.params["cols"] in WIDTHS and example.params["rows"]]
    assert len({(params["cols"], params["dtype"], params["wdtype"]) for params in listed}) == 26 * 5
    assert sum(params["rows"] >= 32 for params in listed) >= 4
    assert sum(cols % 2 for cols in column(examples, "cols")) >= 15
    assert 0 in column(examples, "rows")
    assert all(case.admits(example.params) for example in examples)
    assert sum(elements(case, example.params) <= budget.typical for example in examples) > len(examples) / 2
    assert len(examples) <= 200
    assert left_out(case, examples) == []
    assert set(WIDTHS) <= set(column(examples[:55], "cols"))


def test_a_count_is_exact_and_starts_every_longer_list(case_of):
    case = case_of(NORM)
    longest = drawn(case, count=250)
    assert len({repr(example) for example in longest}) == 250
    for count in (0, 1, 17):
        assert drawn(case, count=count) == longest[:count]
    assert drawn(case, seed=1, count=17) != longest[:17]
    assert "cols=65536" in left_out(case, longest[:3])


def test_every_choice_appears_however_many_there_are(case_of):
    case = case_of(f"params: {{k: {list(range(1, 200))}, flag: [true, false]}}\ninputs: {{x: {{shape: [k]}}}}")
    assert set(column(drawn(case), "k")) == set(range(1, 200))


def test_a_case_with_no_params_gets_fresh_seeds_and_regimes(case_of):
    examples = drawn(case_of("inputs: {x: {shape: [8]}}"))
    assert len({example.seed for example in examples}) == 100
    assert {example.values["x"] for example in examples} == set(DEFAULT_REGIMES)


def test_ranges_of_every_sort(case_of):
    case = case_of("""
        params:
          n: {min: 5, max: 1000, multiple_of: 24, also: [7]}
          shift: {min: -300, max: 9}
          eps: {min: 1.0e-12, max: 0.01}
          p: {min: 0.0, max: 0.9}
        inputs: {x: {shape: [n]}}
        """)
    examples = drawn(case)
    assert {7, 24, 984} <= set(column(examples, "n")) <= {7, *range(24, 1000, 24)}
    assert {-300, -1, 0, 9} <= set(column(examples, "shift")) <= set(range(-300, 10))
    eps, p = sorted(column(examples, "eps")), sorted(column(examples, "p"))
    assert (eps[0], eps[-1], p[0], p[-1]) == (1e-12, 0.01, 0.0, 0.9)
    assert 1e-9 < eps[50] < 1e-4
    assert 0.05 < p[50] < 0.7


def test_only_named_regimes_and_layouts_are_drawn(case_of, tmp_path):
    inputs = "inputs:\n  x: {shape: [9, 9], values: [special, large], layout: [transposed]}\n  w: {shape: [9, 9]}"
    examples = drawn(case_of(inputs))
    assert {example.values["x"] for example in examples} == {Regime.SPECIAL, Regime.LARGE}
    assert {example.layout["x"] for example in examples} == {Layout.TRANSPOSED}
    assert {example.layout["w"] for example in examples} == set(Layout) - {Layout.CHANNELS_LAST, Layout.PERMUTED}
    (tmp_path / "k.cu").touch()
    cuda = case_of(inputs, "inplace: [w]\ntarget: {cuda: k.cu, kernel: k, grid: 1, block: 1, args: [x, w]}")
    assert {example.layout["w"] for example in drawn(cuda)} == {Layout.CONTIGUOUS}


@pytest.mark.parametrize(
    "where",
    [
        "a % b == 0",
        "a == b",
        "a % 64 == 0",
        "a % 1000 == 337",
        "a == b * c",
        "a == 3 * b + 7 and b % c == 0",
        "a + b == 5000",
        "[a % b == 0, b % 8 == 0, a // b <= 128, c > 2]",
        "a % (b - 1) == 0",
        "a % tile == 0",
        "a == next_pow2(a) and b < a",
    ],
)
def test_a_tight_where_still_gives_a_full_varied_list(case_of, where):
    case = case_of(f"""
        params: {{a: {{min: 1, max: 100000}}, b: {{min: 1, max: 4096}}, c: {{min: 1, max: 64}}, dtype: [float32, half]}}
        let: {{tile: c * 16 // sizeof(dtype)}}
        where: {where}
        inputs: {{x: {{shape: [a], dtype: dtype}}, y: {{shape: [b, c]}}}}
        """)
    examples = drawn(case)
    assert len(examples) == 100
    assert all(case.admits(example.params) for example in examples)
    assert len({repr(example.params) for example in examples}) >= 90
    assert len(set(column(examples, "a"))) >= 10
    assert len(set(column(examples, "b"))) >= 15
    assert max(column(examples, "a")) >= 4000
    assert min(Counter(column(examples, "dtype")).values()) >= 30


def test_a_lone_solution_is_found(case_of):
    case = case_of("params: {n: {min: 1, max: 100000}}\nwhere: n * n == 7777 * 7777\ninputs: {x: {shape: [n]}}")
    assert column(drawn(case, count=12), "n") == [7777] * 12


@pytest.mark.parametrize(
    ("conditions", "message"),
    [
        (["rows > 3", "cols > 5000", "rows < 9"], r"yaml:12: .*found no params .* `cols > 5000`"),
        (["cols % 2 == 0", "cols % 4 == 1"], r"yaml:12: .*together with"),
        (["rows // (cols - cols) > 0"], r"yaml:11: .*division by zero"),
    ],
)
def test_a_where_that_nothing_meets_names_its_line(matrix, conditions, message):
    with pytest.raises(CaseError, match=message):
        drawn(matrix("where:", *(f"- {condition}" for condition in conditions)))


@pytest.mark.parametrize("rejects", ["cols % 64 != 0", "cols == 77"])
def test_most_examples_are_computed_and_some_rejected(matrix, rejects):
    case = matrix(f"rejects: {rejects}")
    assert 5 <= sum(case.rejects.holds(example.params) for example in drawn(case)) <= 15


def test_sizes_that_the_case_insists_on_pass_the_budget_up_to_its_limit(case_of):
    fixed = "params: {n: {min: 0, max: 9}}\ninputs: {x: {shape: [n, 4096, %d]}}"
    assert column(drawn(case_of(fixed % 1024)), "n") == [0, 1, 1, 1, 1]
    with pytest.raises(CaseError, match=r"yaml:2: .*over this back end's limit"):
        drawn(case_of(fixed % 2**20))
    case = case_of("""
        params: {m: {min: 1, max: 9}, n: {min: 1, max: 9, also: [3000000, 4000000000]}, dtype: [float32, half]}
        inputs: {x: {shape: [m, n], dtype: dtype}}
        """)
    examples = drawn(case)
    assert [(e.params["m"], e.params["n"]) for e in examples if e.params["n"] > 9] == [(1, 3000000)]
    assert left_out(case, examples) == ["n=4000000000"]


def test_given_examples_come_first_whatever_the_budget(matrix):
    entries = "examples:\n- {rows: 100000, cols: 99, seed: 4, values: {x: tiny}, layout: {w: strided}}\n- {rows: 6}"
    case = matrix("where: cols % rows == 0", entries)
    first, second, *rest = drawn(case, count=3)
    assert (first.params["rows"], first.params["cols"], first.seed) == (100000, 99, 4)
    assert (first.values, first.layout) == ({"x": "tiny", "w": "normal"}, {"x": "contiguous", "w": "strided"})
    assert (second.params["rows"], second.params["cols"] % 6) == (6, 0)
    assert rest == drawn(matrix("where: cols % rows == 0"), count=3)
    assert len(drawn(matrix(entries, "draw: false"), count=50)) == 2
    with pytest.raises(CaseError, match=r"yaml:12: .*no value of cols"):
        drawn(matrix("where: cols % rows == 0", "examples:\n- {rows: 5000, dtype: half}"))


def test_the_list_depends_on_nothing_around_it(matrix, tmp_path):
    """Not on local constants, CI or string hashing. It needs neither torch nor Hypothesis, and writes nothing."""
    case = matrix("grad: [x]", "where: cols % rows == 0")
    (tmp_path / "local.py").write_text("SIZES = [" + ", ".join(map(str, range(101, 4000, 7))) + "]\n")
    script = f"""
import sys, pathlib, local
from kerncheck.case.loader import load_file
from kerncheck.examples.budget import Budget, Huge
from kerncheck.examples import plan, shrink
case, = load_file(pathlib.Path({case.file.name!r}))
print(plan.plan(case, seed=0, count=None, budget={CPU}), plan.survey(case), sep="\\n")
assert not {{"torch", "hypothesis"}} & set(sys.modules)
"""
    before = set(tmp_path.iterdir())
    outputs = []
    for extra in ({"PYTHONHASHSEED": "1"}, {"PYTHONHASHSEED": "2", "CI": "true"}):
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)), **extra}
        command = [sys.executable, "-B", "-c", script]
        outputs.append(
            subprocess.run(command, cwd=tmp_path, env=env, text=True, capture_output=True, check=True).stdout
        )
    assert outputs[0] == outputs[1]
    assert outputs[0].splitlines()[0] == str(drawn(case))
    assert set(tmp_path.iterdir()) == before


def test_the_list_is_pinned_across_python_releases(matrix):
    last = drawn(matrix("grad: [x]"))[-1]
    assert (last.params["rows"], last.params["cols"], last.seed) == (512, 1280, 1457443030)
