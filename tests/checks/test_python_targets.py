"""Every check on torch code, on both back ends: where it must fire, and where it must not."""

import pytest


def case(target, reference="2 * x", *, x="", more="", rows="{min: 1, max: 9}"):
    return f"""
params: {{rows: {rows}, cols: {{min: 1, max: 70}}}}
inputs: {{x: {{shape: [rows, cols], {x}}}}}
target: {{{f'python: "{target}"' if ".py:" in target else f'expr: "{target}"'}}}
{f'reference: {{expr: "{reference}"}}' if reference else ""}
{more}
"""


OPS = """
import itertools, os
import torch

calls = itertools.count()
kept = {}

def skips_last_column(x):
    y = torch.empty(x.shape, device=x.device)
    y[:, :-1] = 2 * x[:, :-1]
    return y

def drifts_in_one_buffer(x):
    y = kept.setdefault(x.shape, torch.zeros(x.shape, device=x.device))
    return y.copy_(2 * x + next(calls) % 2)

def flips_a_coin(x):
    y = 2 * x
    return y.nextafter(y + 1) if os.urandom(1)[0] % 2 else y

def wants_contiguous(x):
    assert x.is_contiguous(), "x must be contiguous"
    return 2 * x

def wants_even(x, cols):
    if cols % 2:
        raise ValueError("odd width")
    return 2 * x

def doubles_in_place(x):
    x.mul_(2)

def dropout(x):
    mask = torch.rand_like(x) > 0.5
    return x * mask * 2, mask

class Twice(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, how):
        ctx.how = how
        return 2 * x

    @staticmethod
    def backward(ctx, dy):
        ways = {
            "wrong": lambda: 3 * dy,
            "empty": lambda: torch.empty_like(dy),
            "none": lambda: None,
            "ignores strides": lambda: 2 * dy.as_strided(dy.shape, (dy.shape[1], 1)),
        }
        return ways[ctx.how](), None

def means_to_reject(x):
    if x.shape[1] == 1:
        raise ValueErorr
    return 2 * x

def scaled(x, weight=None, eps=0.0):
    return 2 * x

def twice(x, how):
    return Twice.apply(x, how)
"""

DECLARED = "outputs: {y: {shape: [rows, cols], dtype: float32}}"
FAULTY = {
    "accuracy": (case("2.001 * x"), "accuracy"),
    "half intermediate": (case("2 * x.bfloat16().float()"), "accuracy"),
    "nan": (case("torch.where(x > 0, x * math.nan, 2 * x)"), "nonfinite"),
    "unwritten": (case("ops.py:skips_last_column"), "unwritten"),
    "uninitialized": (case("2 * x + 0 * torch.empty_like(x)"), "uninitialized"),
    "drift": (case("ops.py:drifts_in_one_buffer", None, more="reuses: out"), "nondeterministic"),
    "drift with a reference": (case("ops.py:drifts_in_one_buffer", more="reuses: out"), "nondeterministic"),
    "unwritten bool": (case("torch.empty_like(x, dtype=torch.bool)", "x > 0"), "unwritten"),
    "poison in an unordered sum": (
        case("x + 0 * torch.empty_like(x)", None, more="deterministic: false"),
        "uninitialized",
    ),
    "no gradient": (case("2 * x.detach()", more="grad: [x]"), "signature"),
    "earlier rows": (case("x.cumsum(0)", None, more="batch: rows"), "bitwise"),
    "rejects only layouts": (case("ops.py:wants_contiguous", more="rejects: cols == 1"), "signature"),
    "clobbered": (case("x.mul_(2)"), "clobbered"),
    "shape": (case("2 * x[None]"), "signature"),
    "count": (case("(2 * x, x)"), "signature"),
    "dtype": (case("2 * x.double()", more=DECLARED), "signature"),
    "no tensor": (case("'text'"), "signature"),
    "raises": (case("ops.py:wants_even"), "crash"),
    "named layout": (case("ops.py:wants_contiguous", x="layout: [transposed]"), "crash"),
    "a slip in the rejection": (case("ops.py:means_to_reject", more="rejects: cols == 1"), "crash"),
    "must reject": (case("2 * x", more="rejects: cols % 2 == 1"), "signature"),
    "twin": (case("x / 3", "x / 3", more="same_bits_as: {expr: x / 9 * 3}"), "bitwise"),
    "row count": (case("x * (1 + 2**-23 * (rows > 1))", "x", more="batch: rows"), "bitwise"),
    "other rows": (case("x + x.sum(0) - x.sum(0)", None, more="batch: rows", rows="6"), "bitwise"),
}
SILENT = {
    "plain": (case("x + x", more=DECLARED), "accuracy nonfinite unwritten uninitialized clobbered signature"),
    "rejects": (case("ops.py:wants_even", more="rejects: cols % 2 == 1"), "signature accuracy"),
    "inplace": (case("ops.py:doubles_in_place", more="inplace: [x]"), "accuracy"),
    "inplace with grad": (case("x.mul_(2)", more="inplace: [x]\ngrad: [x]"), "accuracy"),
    "destroys": (case("x.mul_(2).clone()", more="destroys: [x]"), "accuracy clobbered"),
    "twin": (case("x + x", more="same_bits_as: {expr: 2 * x}"), "bitwise"),
    "batch": (case("x.exp().round()", None, x="layout: [contiguous]", more="batch: rows"), "bitwise"),
    "batch with grad": (case("x * x", "x * x", more="batch: rows\ngrad: [x]"), "bitwise accuracy"),
    "twin refuses": (case("x + x", more='same_bits_as: {python: "ops.py:wants_contiguous"}'), "bitwise"),
    "text for inplace": (case("[x.mul_(2), 'done'][1]", more="inplace: [x]"), "accuracy"),
    "fixed batch": (case("2 * x", more="batch: rows", rows="6"), "bitwise"),
    "given": (case("ops.py:dropout", "x * out1 * 2", more="given: [out1]\ngrad: [x]"), "accuracy nondeterministic"),
    "dict": (case("{'a': 2 * x, 'b': x.argmax(-1)}", "{'b': x.argmax(-1), 'a': x + x}"), "accuracy"),
    "nested": (case("(x + x, (x * 3, [x * 4]))", "(2 * x, (3 * x, [4 * x]))"), "accuracy signature"),
    "matmul": (case("x @ x.T", "x @ x.T", more="grad: [x]"), "accuracy"),
}


@pytest.fixture(autouse=True)
def ops(project):
    project.write("ops.py", OPS)


@pytest.mark.parametrize("fault", FAULTY)
def test_fires(project, backend, fault):
    text, kind = FAULTY[fault]
    run = project.check(text, backend=backend)
    assert project.reproduce(run, run.finding(kind), backend=backend).kinds == {kind}


@pytest.mark.parametrize("name", SILENT)
def test_stays_silent(project, backend, name):
    text, checks = SILENT[name]
    project.check(text, backend=backend).passes(*checks.split())


@pytest.mark.parametrize(
    ("how", "kinds"),
    [
        ("wrong", {"accuracy"}),
        ("empty", {"unwritten"}),
        ("none", {"signature"}),
        ("ignores strides", {"out-of-bounds"}),
    ],
)
def test_gradients(project, backend, how, kinds):
    text = case("ops.py:twice", more="grad: [x]").replace("params: {", f"params: {{how: {how}, ")
    run = project.check(text, backend=backend, examples=40)
    assert run.kinds == kinds, run.text
    assert {finding["output"] for finding in run.case["findings"]} <= {"grad_x", None}


def test_a_refused_layout_is_counted_and_the_example_still_runs(project, backend):
    run = project.check(case("ops.py:wants_contiguous"), backend=backend, examples=30)
    run.passes("accuracy")
    refused = [each for each in run.case["runs"] if each["outcome"] == "refused"]
    assert refused and all(each["outputs"] for each in refused)
    assert f"refused the layout of {len(refused)} of 30" in run.text
    (note,) = (note for note in run.case["notes"] if "refused" in note)
    assert "With x " in note and 'raises "AssertionError: x must be contiguous" at ops.py:' in note
    assert "refused" not in project.check(case("2 * x"), backend=backend).text


def test_what_was_not_looked_for_is_said(project):
    run = project.check(case("2 * x", None))
    assert run.case["checks"]["accuracy"] == "not run: the case has no reference"
    assert run.case["checks"]["bitwise"] == "not run: nothing declared"
    assert run.case["checks"]["race"].startswith("not run: ")
    assert run.status == 0
    assert project.check(case("2 * x"), "--require", "accuracy,race").status == 2
    assert project.check(case("2 * x"), "--require", "accuracy").status == 0


def test_a_reference_of_zeros_checks_nothing(project):
    run = project.check(case("0 * x", "0 * x"))
    assert (run.status, run.case["status"]) == (2, "skipped")
    assert "all zeros" in run.case["reason"]


@pytest.mark.parametrize(("tensor", "number", "idle"), [("w", "epsilon", ["w", "epsilon"]), ("weight", "eps", [])])
def test_what_reaches_no_function_is_named(project, tensor, number, idle):
    text = f"""
        params: {{n: 3, {number}: 0.5}}
        inputs: {{x: {{shape: [n]}}, {tensor}: {{shape: [n]}}}}
        target: {{python: "ops.py:scaled"}}
        reference: {{expr: 2 * x}}
    """
    notes = project.check(text, examples=1).case["notes"]
    assert [note.split(":")[0] for note in notes] == [f"Nothing gets {name}" for name in idle]


def test_a_case_that_rejects_everything_checks_nothing(project):
    run = project.check(case("x.view(-7)", more="rejects: cols > 0"))
    assert (run.status, run.case["status"]) == (2, "skipped")


def test_random_last_bits_are_never_blamed_on_memory(project):
    project.check(case("ops.py:flips_a_coin"), examples=60).finding("nondeterministic")
    project.check(case("ops.py:flips_a_coin", more="deterministic: false"), examples=30).passes("nondeterministic")


def test_batch_with_offsets(project):
    text = case("x * (1 + 2**-23 * (rows > 5))", "x", more="batch: rows")
    project.check(text.replace("inputs: {", "inputs: {offsets: {shape: [rows + 1]}, ")).finding("bitwise")


@pytest.mark.gpu
@pytest.mark.parametrize(
    "expr",
    [
        "F.conv2d(x[None], x[None, :, :1, :1].expand(5, -1, 1, 1).contiguous())",
        "2 * F.scaled_dot_product_attention(*[F.pad(x, (0, 0, 0, -h % 16))[None]] * 3)",  # see the next test
        "F.linear(x, x[0], x[0, :, 0])",
        "x.flatten().sort().values.cumsum(0)",
        "F.layer_norm(x, x.shape[-1:]).log_softmax(1)",
    ],
)
def test_vendor_libraries_raise_no_alarm_beside_guard_pages(project, expr):
    run = project.check(
        f"""
        params: {{c: {{min: 1, max: 9}}, h: {{min: 1, max: 70}}, w: {{min: 1, max: 130}}, dtype: [fp32, bf16]}}
        inputs: {{x: {{shape: [c, h, w], dtype: dtype, values: [normal], layout: [contiguous]}}}}
        target: {{expr: "{expr}"}}
        grad: [x]
        deterministic: false
        """,
        backend="cuda",
        examples=25,
    )
    run.passes("out-of-bounds", "uninitialized")


@pytest.mark.gpu
def test_flash_attentions_write_past_its_log_sum_exp_is_found(project):
    """compute-sanitizer shows it too, in flash_fwd_splitkv_combine_kernel, once torch's allocator is turned off."""
    import torch

    if not torch.__version__.startswith("2.11") or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("it was seen in torch 2.11 on Hopper")
    text = """
        inputs: {x: {shape: [1, 1, 65, 129], dtype: bf16, values: normal, layout: contiguous}}
        target: {expr: "F.scaled_dot_product_attention(x, x, x)"}
        draw: false
        examples: [{seed: 0}]
        """
    assert "(260 bytes)" in project.check(text, backend="cuda").finding("out-of-bounds")["message"]


def test_a_known_finding_hides_nothing_else(project):
    known = "known: [{kind: accuracy, when: cols > 40, reason: wide rows}, {kind: hang, reason: gone}]"
    run = project.check(case("2 * x + (cols > 40)", more=known), examples=30)
    run.passes("accuracy")
    assert [each["reason"] for each in run.case["known"]] == ["wide rows"]
    assert "(hang: gone) no longer occurs" in run.text
    run = project.check(case("2 * x + (cols > 30)", more=known), examples=60)
    assert run.finding("accuracy")["params"] == {"rows": 1, "cols": 31}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (case("2 * x", "x.nope()"), "case.yaml:4: reference: the reference raises AttributeError"),
        (case("x.view(-7)", "x.view(-7)"), "the reference raises"),
        (case("None", None), "the target returns nothing"),
        (case("x.mul_(2)", "None", more="inplace: [x]"), "must return the new value of x"),
        (case("ops.py:twice"), "twice takes 'how'"),
        (case("ops.py:twicee"), "Did you mean 'twice'?"),
        (case("2 * x", "x.sum()", more=DECLARED), "the reference's y has shape []"),
        (case("2 * x", more="tolerance: {outt: {atol: 1}}"), "no output 'outt'"),
    ],
)
def test_a_fault_of_the_case_is_an_error(project, text, cause):
    run = project.check(text)
    assert (run.status, run.case["status"], run.case["findings"]) == (2, "error", [])
    assert cause in run.case["reason"]
    assert "Traceback" not in run.text


@pytest.mark.gpu
def test_a_target_on_a_side_stream_raises_no_alarm(project):
    project.write(
        "streams.py",
        """
        import torch

        def doubled(x):
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            y = torch.empty_like(x)
            with torch.cuda.stream(side):
                y.copy_(x + x)
            torch.cuda.current_stream().wait_stream(side)
            return y
        """,
    )
    text = 'params: {n: {min: 1, max: 2**20}}\ninputs: {x: {shape: [n]}}\ntarget: {python: "streams.py:doubled"}\n'
    project.check(text + "reference: {expr: 2 * x}", backend="cuda").passes("accuracy", "uninitialized")


def test_a_rejection_that_no_example_tried_is_said(project):
    text = "params: {n: {min: 1, max: 20}}\ninputs: {x: {shape: [n]}}\nrejects: n > 10\ntarget: {expr: x + x}"
    assert project.check(text, examples=2).case["notes"] == ["No example has params that meet `rejects`."]
    tried = project.check(text + "\nexamples: [{n: 11}]", examples=2)
    assert tried.status == 1 and tried.case["notes"] == []


@pytest.mark.parametrize(("said", "is_heap"), [("malloc(): corrupted top size", True), ("giving up", False)])
def test_an_abort_from_a_damaged_heap_is_explained(project, said, is_heap):
    project.write("dies.py", f"import os\ndef op(x):\n    os.write(2, b'{said}\\n')\n    os.abort()")
    run = project.check(case("dies.py:op", more="examples: [{rows: 1, cols: 1}]\ndraw: false"))
    assert ("heap is damaged" in run.finding("crash")["message"]) == is_heap
