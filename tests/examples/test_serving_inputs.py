"""Offsets, indices and the narrow types: what is drawn, what is refused, and what a target gets."""

import pytest
import torch
from hypothesis import given, settings

import kerncheck
from kerncheck.case.expressions import fill
from kerncheck.dtypes import PACKED, DType
from kerncheck.errors import CaseError
from kerncheck.examples.budget import Budget
from kerncheck.examples.formats import convert
from kerncheck.examples.largest import huge_examples
from kerncheck.examples.packing import for_target, unpacked
from kerncheck.examples.plan import plan
from kerncheck.examples.shrink import shrink
from kerncheck.examples.tensors import make_inputs

BUDGET = Budget(elements=2**12, typical=2**10)
SERVING = """
params: {seqs: {min: 0, max: 9}, tokens: {min: 0, max: 2**33}, pages: {min: 0, max: 70}, least: [0, 2], q: [int4, int8]}
inputs:
  cu: {offsets: seqs, total: tokens, least: least}
  slots: {shape: [seqs, 3], indices: pages, unique: true, padding: -1}
  experts: {shape: [seqs, 3], indices: pages, unique: rows, dtype: uint8}
  w: {shape: [tokens], dtype: q}
target: {expr: cu}
"""


def drawn(case, count):
    return [(each.params, make_inputs(case, each, "cpu")) for each in plan(case, seed=0, count=count, budget=BUDGET)]


def assert_valid(params, inputs):
    cu, slots, pages = inputs["cu"].tolist(), inputs["slots"].flatten().tolist(), set(range(params["pages"]))
    assert (len(cu), cu[0], cu[-1]) == (params["seqs"] + 1, 0, params["tokens"])
    assert (inputs["cu"].diff() >= params["least"]).all()
    assert len(set(slots) & pages) == len(slots) - slots.count(-1)
    assert all(len(set(row) & pages) == 3 for row in inputs["experts"].tolist())


def test_offsets_and_indices_are_valid_and_reach_their_edges(case_of):
    examples = drawn(case_of(SERVING), 60)
    for params, inputs in examples:
        assert_valid(params, inputs)
    roomy = [each for params, each in examples if not params["least"] and params["tokens"] > 4 * params["seqs"] > 4]
    for length in (0, 1):
        assert sum(length in each["cu"].diff() for each in roomy) >= len(roomy) / 4 > 0
    spare = [(params["pages"], each["slots"]) for params, each in examples if params["pages"] > 3 * params["seqs"] > 0]
    assert sum(-1 in slots for _, slots in spare) >= len(spare) / 2
    assert sum(pages - 1 in slots for pages, slots in spare) >= len(spare) / 8 > 0


def test_they_stay_valid_in_huge_shrunk_and_hypothesis_examples(case_of):
    case = case_of(SERVING)
    assert all(each.params["tokens"] < 2**31 for each in huge_examples(case, 0, BUDGET))

    def fails(example):
        assert_valid(example.params, inputs := make_inputs(case, example, "cpu"))
        return example.params["least"] > 0 and len(inputs["cu"]) > 3

    first = max(filter(fails, plan(case, seed=0, count=30, budget=BUDGET)), key=lambda each: each.params["tokens"])
    assert shrink(case, first, fails).params == {"seqs": 3, "tokens": 6, "pages": 3, "least": 2, "q": "int4"}

    @settings(max_examples=15)
    @given(kerncheck.strategies.examples(case.file, max_elements=2**10))
    def any_example(example):
        assert_valid(example.params, inputs := example.inputs())
        assert len(inputs["w"]) * (2 if example.params["q"] == "int4" else 1) == example.params["tokens"]

    any_example()


def test_given_offsets_settle_their_params(case_of):
    ((params, inputs),) = drawn(case_of(SERVING, "examples: [{cu: [0, 0, 6], least: 0}]"), 0)
    assert (params["seqs"], params["tokens"], inputs["cu"].tolist()) == (2, 6, [0, 0, 6])


@pytest.mark.parametrize(
    ("spec", "entry", "cause"),
    [
        ("offsets: n, total: 2, least: 1", "", "parts of at least `1` do not fit in the total `2`"),
        ("offsets: n, total: 4, least: 1", "n: 5", r"do not fit in the total `4` \(n=5\)"),
        ("offsets: 0, total: n", "", "with no parts"),
        ("offsets: n, total: 300, dtype: uint8", "", "uint8 cannot hold `300`"),
        ("offsets: n", "", "`total` is missing"),
        ("offsets: n, total: 9, shape: [n]", "", "takes no `shape`"),
        ("offsets: n, total: 9, dtype: float32", "", "need an integer type"),
        ("offsets: 2, total: 9", "n: 3, x: [0, 10, 9]", "decreases"),
        ("shape: [n], indices: 2, unique: true", "", "`n` unique indices are more than the `2` that exist"),
        ("shape: [n], indices: 5, unique: true", "x: [1, 1, 2]", "has 1 twice"),
        ("shape: [n], indices: 5", "n: 3, x: [1, 5, 2]", "has 5, which is no index below 5"),
        ("shape: [n], indices: 0", "", "no index to hold"),
        ("shape: [n], indices: 5, padding: -1, dtype: uint8", "", "cannot hold the padding"),
        ("shape: [n], padding: -1", "", "`padding` needs `indices`"),
        ("shape: [2 * n + 1], dtype: uint4", "", "last size of x must be even"),
        ("shape: [n], dtype: float4_e2m1", "n: 3", "last size of x must be even"),
        ("from: torch.ones(3), dtype: int4", "", "last size of x must be even"),
        ("shape: [2], dtype: int4", "x: [8, 0]", "has 8, which int4 cannot hold"),
        ("shape: [2, 2], dtype: int4, layout: transposed", "", "cannot be transposed"),
        ("shape: [n], dtype: float8_e8m0, range: [5, 7]", "", "no float8_e8m0 lies in"),
        ("shape: [n], unused: torch.ones(n)", "", "must give a mask of bools"),
        ("shape: [n], unused: torch.ones(99) > 0", "", "does not broadcast"),
        ("shape: [n], unused: lens > 0", "", "unknown name 'lens'"),
    ],
)
def test_bad_input(case_of, spec, entry, cause):
    lines = ["params: {n: {min: 3, max: 4}}", f"inputs: {{x: {{{spec}}}}}", f"examples: [{entry and f'{{{entry}}}'}]"]
    with pytest.raises(CaseError, match=rf"case0.yaml:[23]: .*{cause}"):
        drawn(case_of(*lines), 1)


def test_four_bit_values_go_two_to_a_byte_with_the_first_in_the_low_half():
    codes = torch.tensor([low | (low + 1) << 4 for low in range(0, 16, 2)], dtype=torch.uint8)
    sizes = [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    values = [[*sizes, *(-size for size in sizes)], [*range(8), *range(-8, 0)], [*range(16)]]
    for dtype, expected in zip(PACKED, values, strict=True):
        assert unpacked(codes, dtype).double().tolist() == expected
        assert torch.equal(for_target(unpacked(codes, dtype), dtype), codes)
    assert convert(torch.tensor([0.25, 0.75, 2.5, -5.1, 99]), DType.FLOAT4_E2M1).tolist() == [0, 1, 2, -6, 6]
    assert convert(torch.tensor([1.4, 1.6, 0.25]), DType.FLOAT8_E8M0).double().tolist() == [1, 2, 0.25]


def test_narrow_types_are_drawn_in_full_and_within_a_range(case_of):
    case = case_of("""
        params: {q: [uint4]}
        inputs:
          a: {shape: [512], dtype: float4_e2m1}
          b: {shape: [512], dtype: q}
          c: {shape: [512], dtype: float4_e2m1, range: [0.2, 3.5]}
          s: {shape: [512], dtype: float8_e8m0, range: [0.2, 5], values: [uniform]}
    """)
    ((params, inputs),) = drawn(case, 1)
    assert [len(inputs[name].view(torch.uint8).unique()) for name in "ab"] == [16, 16]
    assert [set(inputs[name].double().tolist()) for name in "cs"] == [{0.5, 1, 1.5, 2, 3}, {0.25, 0.5, 1, 2, 4}]
    assert fill("copy<{q}>", params) == "copy<uint4>"
