"""A case takes another revision's target along with the constants that it needs."""

from kerncheck.case.loader import load_file
from kerncheck.dtypes import DType
from kerncheck.revisions.grafting import grafted


def test_constants_that_the_case_has_lost_keep_their_values(project):
    head = "inputs: {x: {shape: [4]}}\n"
    old = "params: {mode: [tanh], on: true, dtype: [float16], eps: 1e-5}\ntarget: {expr: x + eps}"
    (donor,) = load_file(project.write("old.yaml", head + old))
    (case,) = load_file(project.write("new.yaml", head + "target: {expr: x}"))
    assert grafted(case, donor).scope({}) == {"mode": "tanh", "on": True, "dtype": DType.FLOAT16, "eps": 1e-5}
