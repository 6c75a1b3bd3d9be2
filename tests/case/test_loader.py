import pickle
import subprocess
import sys

import pytest

from kerncheck.case.expressions import fill
from kerncheck.case.loader import load_file
from kerncheck.case.model import BadCase, Case, Function, Layout, RangeParam, Regime, Tolerance
from kerncheck.dtypes import DType
from kerncheck.kinds import Kind
from tests.conftest import environment

SMALL = "inputs: {x: {shape: [4]}}\ntarget: {expr: x}\n"
PARAMS = {"rows": 2, "cols": 12, "eps": 1e-5, "dtype": DType.FLOAT16, "bias": True}


def texts(expressions):
    return [expression.text for expression in expressions]


def test_params_and_tensors(load, every_key):
    case = load(every_key)
    assert case.params["cols"] == RangeParam(min=8, max=4096, multiple_of=8, also=(768,))
    assert case.params["dtype"].values[1] is DType.FLOAT16
    scope = case.scope(PARAMS)
    assert scope == PARAMS | {"vec": 4}
    assert case.admits(PARAMS) and not case.admits(PARAMS | {"dtype": DType.BFLOAT16})
    x, b, mean, count = case.inputs.values()
    assert (x.values, x.layout, b.values, b.layout) == ((Regime.NORMAL, Regime.OFFSET), (Layout.STRIDED,), None, None)
    assert [end.evaluate(scope) for end in b.range] == [-2, 12]
    assert (mean.shape, mean.derived.names, count.shape) == (None, {"x"}, ())
    mask = case.outputs["mask"]
    assert (texts(mask.shape), mask.dtype.dtype(scope), mask.init) == (["cdiv(cols, 32)"], DType.FLOAT32, "zeros")


def test_targets(load, every_key, folder):
    case = load(every_key)
    first, second = case.target.launches
    assert (case.target.path, case.target.compiler, case.same_bits_as.form) == (folder / "k.cu", "nvcc", "ptx")
    assert fill(first.kernel, PARAMS) == "partial<__half, 4>"
    assert (texts(first.grid), texts(first.args)) == (["cdiv(cols, 32)", "8"], ["x", "None", "x.shape[0]"])
    assert (first.shared.integer({}), first.cooperative, second.cooperative) == (0, False, True)
    rows, part, inner = second.args[0].fields
    assert (rows.dtype, part.dtype, inner.value.fields[0].dtype) == (DType.INT32, None, DType.FLOAT32)
    assert case.reference == Function(folder / "ops.py", "Norm.apply", case.locate("reference.python"))


def test_expectations(load, every_key, folder):
    case = load(every_key)
    assert [case.precision_of(name, PARAMS) for name in ("y", "mask", "count")] == [DType.FLOAT16, "exact", None]
    assert [case.tolerance_of(name) for name in ("y", "count", "mask")] == [
        Tolerance(atol=1e-3),
        Tolerance(ulps=0),
        None,
    ]
    assert case.is_deterministic("y") and not case.is_deterministic("count")
    assert set(case.names_by_output()) == {"y", "mask", "count"}
    assert (case.archs, case.inplace, case.draw) == (("sm_90a", "sm_100"), ("count",), False)
    (example,) = case.examples
    assert (example.params, example.seed) == ({"rows": 9999, "dtype": DType.BFLOAT16}, 7)
    assert example.data == {"b": [1, float("-inf")], "x": folder / "x.npy"}
    fault = case.faults["no-barrier"]
    assert (fault.expect, fault.edits[0].replace) == ((Kind.RACE, Kind.OUT_OF_BOUNDS), "sync();\n\tnext")


def test_settings_for_every_output_and_for_gradients(load):
    case = load(SMALL + "grad: x\nprecision: TF32\ndeterministic: no\ntolerance: {grad_x: {rtol: 1}}")
    assert (case.precision_of("out", {}), case.is_deterministic("grad_x")) == ("tf32", False)
    assert (case.tolerance_of("grad_x"), case.tolerance_of("out")) == (Tolerance(rtol=1), None)


def test_a_case_pickles_after_use(load, every_key):
    case = load(every_key)
    case.scope(PARAMS)
    assert pickle.loads(pickle.dumps(case)) == case


def test_locate_falls_back_to_the_parent(load, every_key):
    case = load(every_key)
    assert [case.locate(key).line for key in ("outputs.y", "outputs.z", "target.launches[1].block")] == [19, 18, 33]


def test_where_guards_a_let_value(load):
    case = load(SMALL + "params: {d: [0, 2]}\nlet: {half: 8 // d, q: half + 1}\nwhere: [d > 0, q == 5]")
    assert [case.admits({"d": d}) for d in (0, 1, 2)] == [False, False, True]


def test_params_may_be_named_like_an_examples_settings(load):
    head = SMALL + "params: {seed: [1, 2], layout: [nchw, nhwc]}\nexamples:\n"
    flat, grouped = load(head + "- {seed: 2, layout: nhwc}\n- {params: {seed: 1}, seed: 5, layout: strided}").examples
    assert (flat.params, flat.seed, flat.layout) == ({"seed": 2, "layout": "nhwc"}, None, {})
    assert (grouped.params, grouped.seed, grouped.layout) == ({"seed": 1}, 5, {"x": Layout.STRIDED})


@pytest.mark.parametrize("name", ["a.b:f", "a.b.f"])
def test_a_function_in_a_module(load, name):
    target = load(f"target: {{python: {name}}}").target
    assert (target.module, target.name) == ("a.b", "f")


def test_code_may_bind_names_and_use_builtins(load):
    case = load("inputs: {x: {shape: 4}}\ntarget:\n  expr: (lambda t: sum(v for v in t))(x) * math.pi")
    assert case.target.names == {"x"}


def test_a_bad_document_spares_the_others(load_all):
    cases = load_all("---\n".join(["", SMALL, "# empty\n", "a: [\n", SMALL + "name: own\n", SMALL + "name: own\n"]))
    assert [(type(case), case.name) for case in cases] == [
        (Case, "case-1"),
        (BadCase, "case-2"),
        (Case, "own"),
        (BadCase, "case-4"),
    ]
    assert [case.error.where.line for case in cases[1::2]] == [7, 15]


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        ("format: 1", "format: 2\nnovelty: 1", 1, "reads format 2"),
        ("inputs:", "input:", 13, "unknown key 'input'. Did you mean 'inputs'?"),
        ("  eps: 1e-5", "  rows: 3", 7, "duplicate key 'rows', first given on line 5"),
        ("  eps: 1e-5", "  eps:", 7, "nothing to draw"),
        ("  eps: 1e-5", "  eps: 4 * cols", 7, "under `let`"),
        ("  eps: 1e-5", "  eps: 1-512", 7, "{min: 1, max: 512}"),
        ("  eps: 1e-5", "  eps: [1,024]", 7, "not a number"),
        ("  eps: 1e-5", "  eps: 0,5", 7, "0, 5"),
        ("  eps: 1e-5", "  lambda: 1", 7, "keyword"),
        ("max: 512", "max: 0", 5, "the range is empty"),
        ("max: 512", "max: cols", 5, "use `where`"),
        ("max: 512", "max: 1,024", 5, "put quotes"),
        ("max: 512", "max: 2^20", 5, "not with ^"),
        ("max: 512", "max: 2**2**99", 5, "limit"),
        ("max: 512", "max: .inf", 5, "finite"),
        ("max: 512", "max: 5, multiple_of: 8", 5, "no multiple of 8"),
        ("FP16]", "flaot16]", 14, "not a dtype. Did you mean 'float16'?"),
        ("sizeof(dtype), cols)", "sizeof(dtype), vec)", 11, "not defined before"),
        ("x: {shape: [rows, cols]", "x: {shape: [rows, col]", 14, "unknown name 'col'. Did you mean 'cols'?"),
        ("x: {shape: [rows, cols]", "x: {shape: [ROWS]", 14, "Did you mean 'rows'?"),
        ("x: {shape: [rows, cols]", "x: {shape: [-1]", 14, "not negative"),
        ("x: {shape: [rows, cols], ", "x: {", 14, "`shape` is missing"),
        ("[normal, offset]", "[normal, ofset]", 14, "Did you mean 'offset'?"),
        ("[-2, cols]", "[2, -2]", 15, "the range is empty"),
        ("x.mean(", "count.mean(", 16, "not defined before"),
        ("x.mean(", "troch.mean(x, ", 16, "Did you mean 'torch'?"),
        ("x.mean(", "x.to(float32).mean(", 16, "Did you mean 'torch.float32'?"),
        ("{from:", "{shape: [], from:", 16, "takes no `shape`"),
        ("dtype: int32", "dtype: int23", 17, "Did you mean 'int32'?"),
        ("  y: {", "  x: {", 19, "under `inplace`"),
        ("[8, cols]", "[sm_count]", 22, "only in a launch"),
        ("[8, cols]", "[x.numel()]", 22, "cannot be used here"),
        ("inplace: count", "inplace: cout", 23, "Did you mean 'count'?"),
        ("destroys: [mean]", "destroys: [count]", 24, "`inplace` too"),
        ("destroys: [mean]", "grad: [x]", 24, "no autograd"),
        ("destroys: [mean]", "grad: [count]", 24, "no gradient"),
        ("cuda: k.cu", "cuda: kk.cu", 26, "Did you mean 'k.cu'?"),
        ("cuda: k.cu", "cuda: k.cu\n  expr: x", 25, "exactly one of"),
        ("compiler: nvcc", "grid: 1", 27, "inside each launch"),
        ("-DVEC={vec}", "-DVEC={vex}", 28, "Did you mean 'vec'?"),
        ("-DVEC={vec}", "-gencode=arch=compute_90,code=sm_90", 28, 'Quote it: "-gencode=arch=compute_90,code=sm_90"'),
        ("<{dtype}, 4>", "<{dtyp}, 4>", 30, "Did you mean 'dtype'?"),
        ("<{dtype}, 4>", "<{vec * 2}>", 30, "under `let`"),
        ("block: [32, 8]", "block: [1, 2, 3, 4]", 33, "one to three"),
        ("{int32: rows}", "rows", 36, "needs its type"),
        ("ops.py:Norm.apply", "ops.py", 39, "file.py:function"),
        ('{python: "ops.py:Norm.apply"}', "{expr: y + mask}", 39, "if `given` lists it"),
        ('{python: "ops.py:Norm.apply"}', "", 39, "is empty"),
        ('{python: "ops.py:Norm.apply"}', "null", 40, "there is none"),
        ("given: [mask]", "given: [maks]", 40, "Did you mean 'mask'?"),
        ("batch: rows", "batch: vec", 41, "no param is named 'vec'"),
        ("batch: rows", "batch: eps", 41, "whole numbers"),
        ("mask: exact", "grad_x: exact", 42, "no output is named 'grad_x'"),
        ("mask: exact", "mask: exakt", 42, "Did you mean 'exact'?"),
        ("{ulps: 0}", "{ulps: 0, atol: 1}", 43, "either"),
        ("atol: 1e-3", "atol: -1", 43, "not negative"),
        ("rejects: vec == 1", "rejects: !bias", 45, "write `not`"),
        ("rows: 9999", "row: 9999", 47, "Did you mean 'rows'?"),
        ("rows: 9999", "rows: many", 47, "expected a number"),
        ("{x: tiny}", "{grad_y: tiny}", 47, "no input or upstream gradient"),
        ("[1, -.inf]", "[[1], [2, 3]]", 47, "differ in length"),
        ("x.npy", "y.npy", 47, "no such file"),
        ("sm_90a", "hopper", 49, "such as sm_90"),
        ("triton]", "triton>=3]", 50, "not a module"),
        ("reported upstream", "slow, but right", 52, "put quotes"),
        (", reason: reported upstream", "", 52, "`reason` is missing"),
        ("[race, out", "[rase, out", 56, "Did you mean 'race'?"),
        (', with: ""', "", 58, "`with` is missing"),
    ],
)
def test_a_mistake_gets_its_line_and_cause(refusal, every_key, old, new, line, cause):
    assert old in every_key
    error = refusal(every_key.replace(old, new, 1))
    assert cause in error.cause
    assert (error.where.file.name, error.where.line) == ("case.yaml", line)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("target: {cuda: k.cu, kernel: k, grid: 1, block: 1}", "needs `outputs` or `inplace`"),
        (SMALL + "draw: false", "nothing would run"),
        (SMALL + "workspace: {w: {shape: 1}}", "only a CUDA target"),
        ("params: {F: 4}\ntarget: {expr: F.gelu(1)}", "hides the module"),
        ("params: {n: 1}", "`target` is missing"),
        ("- 1", "expected a mapping"),
        ("target: !!python/object/apply:os.getcwd []", "unknown tag"),
    ],
)
def test_a_case_that_cannot_work_is_refused(refusal, text, cause):
    assert cause in refusal(text).cause


def test_loading_does_not_import_torch():
    code = "import sys, kerncheck.case.loader, kerncheck.case.reproducer; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], env=environment()).returncode == 0


def test_a_layout_on_the_case_is_the_default_of_its_inputs(load):
    case = load(
        "inputs: {x: {shape: [2]}, w: {shape: [2], layout: misaligned}}\nlayout: strided\ntarget: {expr: x + w}"
    )
    assert [spec.layout for spec in case.inputs.values()] == [("strided",), ("misaligned",)]


def test_a_precision_may_choose_among_words_and_dtypes(load):
    text = "params: {t: [float32, float16, int32]}\ninputs: {x: {shape: [2], dtype: t}}\ntarget: {expr: x}\n"
    case = load(text + "precision: tf32 if t == float32 else exact if t == int32 else t")
    assert [case.precision_of("out", {"t": each}) for each in case.params["t"].values] == ["tf32", "float16", "exact"]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ("destroys: y", "no input is named 'y'"),
        ("grad: x\ndestroys: grad_z", "no output is named 'z'"),
        ("reuses: z", "no output is named 'z'"),
        ('grad: "*"', "parameters of modules"),
    ],
)
def test_roles_must_name_what_the_case_has(tmp_path, more, cause):
    (tmp_path / "a.yaml").write_text(
        "inputs: {x: {shape: [2]}}\noutputs: {y: {shape: [2]}}\ntarget: {expr: x}\n" + more
    )
    (bad,) = load_file(tmp_path / "a.yaml")
    assert cause in str(bad.error)
