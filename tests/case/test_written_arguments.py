"""Mistakes in a launch's `args`."""

import pytest

from kerncheck.case.loader import load_file


@pytest.mark.parametrize(
    ("argument", "cause"),
    [
        ("{tensormap: x, box: 8}", "Did you mean 'tensor_map'"),
        ("{tensor_map: x}", "`box` is missing"),
        ("{tensor_map: n, box: 8}", "`n` is not a tensor"),
        ("{tensor_map: x, box: [nn]}", "unknown name 'nn'"),
        ("{pointer: [x, xx]}", "unknown name 'xx'"),
        ('{cxx: "f<{x}>"}', "'x' is an input that cannot be used here"),
        ("{struct: {dims: [n, nn]}}", "unknown name 'nn'"),
        ("{struct: {n: {int32: n}}}", "give its value alone"),
        ("{struct: {a.b: n}}", "not a member's name"),
        ("{struct: [x, {cxx: size}]}", "members by name"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, argument, cause):
    (tmp_path / "k.cu").touch()
    (tmp_path / "case.yaml").write_text(
        "params: {n: 8}\ninputs: {x: {shape: [n]}}\ninplace: x\n"
        f"target: {{cuda: k.cu, kernel: k, grid: 1, block: 1, args: [{argument}]}}\n"
    )
    (case,) = load_file(tmp_path / "case.yaml")
    assert cause in case.error.cause
    assert case.error.where.line == 4
