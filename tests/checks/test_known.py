"""What narrows a `known` entry."""

import pytest

# Wrong on transposed inputs, and on constant ones.
CASE = """
params: {{n: {{min: 2, max: 9}}}}
inputs: {{x: {{shape: [n, n], layout: {layout}, values: {values}}}}}
target: {{expr: "2 * x + 100 * (x.stride(1) > 1 or bool((x == x[0, 0]).all()))"}}
reference: {{expr: 2 * x}}
known: [{{kind: accuracy, {narrowing}, reason: old}}]
"""


def check(project, narrowing, layout="transposed", values="normal", backend="cpu"):
    return project.check(CASE.format(narrowing=narrowing, layout=layout, values=values), backend=backend)


def test_an_entry_holds_on_its_own_back_end_only(project, backend):
    run = check(project, f"backend: {backend}", layout="[contiguous, transposed]", backend=backend)
    run.passes("accuracy")
    assert [each["reason"] for each in run.case["known"]] == ["old"]

    run = check(project, f"backend: {'cuda' if backend == 'cpu' else 'cpu'}", backend=backend)
    run.finding("accuracy")
    assert not run.case["known"]
    assert "no longer occurs" not in run.text


@pytest.mark.parametrize(
    ("narrowing", "covered"),
    [
        ("layout: transposed", {"layout": "[contiguous, transposed]"}),
        ("values: [offset, constant]", {"layout": "contiguous", "values": "[normal, constant]"}),
    ],
)
def test_an_entry_holds_for_its_layouts_and_regimes_only(project, narrowing, covered):
    run = check(project, narrowing, **covered)
    run.passes("accuracy")
    assert run.case["known"]

    run = check(project, narrowing, layout="[contiguous, transposed]", values="[normal, constant]")
    run.finding("accuracy")


@pytest.mark.parametrize(
    ("entry", "fate"),
    [
        ("kind: accuracy, when: n > 1", "no longer occurs"),
        ("kind: accuracy, when: n > 9", "was not looked for: no example that the check saw met its conditions"),
        ("kind: accuracy, layout: transposed", "was not looked for: no example that the check saw met its conditions"),
        ("kind: race", "was not looked for: the race check did not run"),
    ],
)
@pytest.mark.parametrize("command", [("run", "--examples", 3), ("fuzz", "--time", "1s")], ids=["run", "fuzz"])
def test_only_an_entry_that_had_its_chance_is_said_to_be_gone(project, command, entry, fate):
    text = CASE.replace("kind: accuracy, ", "").format(narrowing=entry, layout="contiguous", values="normal")
    run = project.command(*command, project.write("case.yaml", text), "--backend", "cpu")
    assert [note.partition("old) ")[2] for note in run.case["notes"] if "known finding" in note] == [f"{fate}."]


def test_an_unknown_back_end_is_an_error(project):
    run = check(project, "backend: gpu")
    assert run.status == 2
    assert "case.yaml:5: known[0].backend" in run.text


STRAYS = """
import torch

def beyond(t):
    return torch.empty(0, device=t.device).set_(t.untyped_storage(), 0, (1,))  # the view starts after this element

def reads(x, w):
    return x + w + beyond(w)

def writes(x, w):
    for t in (x, w):
        beyond(t).zero_()
    return x + w
"""


def strays(project, function, known, backend):
    project.write("strays.py", STRAYS)
    text = f"""
        inputs: {{x: {{shape: [4]}}, w: {{shape: [4]}}}}
        layout: misaligned
        target: {{python: "strays.py:{function}"}}
        known: [{{kind: out-of-bounds, output: {known}, reason: padded}}]
    """
    return project.check(text, backend=backend, examples=2)


def test_strays_from_two_buffers_are_two_findings(project, backend):
    run = strays(project, "writes", "x", backend)
    assert run.finding("out-of-bounds")["message"].endswith("start of w")
    assert len(run.case["known"]) == 1


def test_a_read_that_only_poison_shows_is_traced_to_its_buffer(project, backend):
    strays(project, "reads", "w", backend).passes()
    assert "around w" in strays(project, "reads", "x", backend).finding("out-of-bounds")["message"]


def test_a_kernel_that_is_named_like_a_buffer_excuses_nothing(project, backend):
    project.write("k.cu", 'extern "C" __global__ void w(const float* w, float* y) { y[0] = w[0]; y[1] = 0; }')
    text = """
        inputs: {w: {shape: [1]}}
        outputs: {y: {shape: [1]}}
        target: {cuda: k.cu, kernel: w, grid: 1, block: 1, args: [w, y]}
        archs: []
        known: [{kind: out-of-bounds, output: w, reason: padded}]
    """
    project.check(text, backend=backend, examples=1).finding("out-of-bounds")


@pytest.mark.parametrize(("named", "status"), [("tiny", 0), ("tiny_rows", 0), ("sparse", 1)])
def test_an_entry_for_a_regime_holds_for_its_rows_too(project, named, status):
    run = check(project, f"values: {named}", layout="[contiguous, transposed]", values="tiny_rows")
    assert (run.status, bool(run.case["known"])) == (status, not status), run.text
