"""An example's inputs: `when`, `range`, `from`, given data and upstream gradients."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from kerncheck.case.model import Layout, Regime
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError
from kerncheck.examples.budget import Budget
from kerncheck.examples.example import Example
from kerncheck.examples.formats import convert
from kerncheck.examples.plan import plan
from kerncheck.examples.sizes import batch_axes
from kerncheck.examples.tensors import make_inputs, make_upstream, upstream_layout

DERIVED = """
params: {n: {min: 1, max: 9}, dtype: [float16], bias: [true, false]}
inputs:
  x: {shape: [n, 4], dtype: dtype}
  b: {shape: [4], when: bias}
  ids: {shape: [50], dtype: int64, range: [0, n - 1]}
  mean: {from: "x.mul_(2).mean(-1) + (0 if b is None else 1)", dtype: float32}
  thirds: {from: "torch.stack([torch.arange(n) / (k + 3) for k in range(2)]).T", dtype: float64}
  largest: {from: torch.finfo(dtype).max, dtype: dtype}
  order: {from: torch.randperm(50), dtype: int32}
"""


def first_inputs(case):
    return make_inputs(case, plan(case, seed=0, count=0, budget=Budget(2**20, 2**12))[0], "cpu")


def test_when_range_and_from(case_of):
    case = case_of(DERIVED)
    example = Example({"n": 3, "dtype": case.params["dtype"].values[0], "bias": False}, seed=5)
    state = torch.get_rng_state()
    inputs = make_inputs(case, example, "cpu")
    assert list(inputs) == list(case.inputs)
    assert inputs["b"] is None
    assert set(inputs["ids"].tolist()) == {0, 1, 2}
    assert torch.equal(inputs["mean"], (2 * inputs["x"].double()).mean(-1).float())
    assert inputs["thirds"].tolist() == [[0, 0], [1 / 3, 1 / 4], [2 / 3, 2 / 4]]
    assert inputs["thirds"].is_contiguous()
    assert (inputs["largest"].item(), inputs["largest"].dtype) == (65504, torch.float16)
    assert torch.get_default_dtype() is torch.float32
    assert torch.equal(torch.get_rng_state(), state)
    assert torch.equal(inputs["order"], make_inputs(case, example, "cpu")["order"])
    assert not torch.equal(inputs["order"], make_inputs(case, Example(example.params, seed=6), "cpu")["order"])


@pytest.mark.gpu
def test_from_gives_the_same_bits_on_a_gpu(case_of):
    case = case_of(DERIVED)
    for example in plan(case, seed=0, count=8, budget=Budget(2**20, 2**12)):
        on_cpu, on_gpu = (make_inputs(case, example, device) for device in ("cpu", "cuda"))
        for name, tensor in on_cpu.items():
            assert on_gpu[name] is None if tensor is None else torch.equal(tensor.cuda(), on_gpu[name])


def test_a_derived_input_owns_its_memory(case_of, monkeypatch):
    monkeypatch.setattr(torch, "kept_table", table := torch.ones(4, dtype=torch.float64), raising=False)
    case = case_of("inputs: {a: {from: torch.kept_table, dtype: float64}}")
    (derived,) = make_inputs(case, Example({}), "cpu").values()
    table.zero_()
    assert derived.tolist() == [1, 1, 1, 1]


def test_a_failing_from_names_its_line(case_of):
    case = case_of("inputs:\n  x: {shape: [2]}\n  y: {from: 'x.sum(5)'}")
    with pytest.raises(CaseError, match=r"yaml:3: .*IndexError"):
        make_inputs(case, Example({}), "cpu")
    assert torch.get_default_dtype() is torch.float32


def test_written_data(case_of):
    inputs = first_inputs(
        case_of("""
        params: {n: {min: 0, max: 9}, m: {min: 1, max: 9}}
        inputs:
          x: {shape: [n, 2 * m], dtype: bfloat16}
          fill: {shape: [n]}
          big: {shape: [1], dtype: uint64}
          none: {shape: [0, 3]}
        examples:
          - {x: [[1, -.inf, 0.5, 4]], fill: 7, big: [18446744073709551615], none: []}
        """)
    )
    assert inputs["x"].tolist() == [[1, -torch.inf, 0.5, 4]]
    assert (inputs["fill"].tolist(), inputs["big"].tolist(), inputs["none"].shape) == ([7], [2**64 - 1], (0, 3))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("x.npy", lambda data, path: np.save(path, np.asfortranarray(data.numpy().astype(">f8")))),
        ("x.pt", lambda data, path: torch.save(torch.nn.Parameter(data.T.contiguous().T), path)),
        ("x.pt", lambda data, path: torch.save({"w": data + 1, "x": data}, path)),
        ("x.safetensors", lambda data, path: save_file({"anything": data}, path)),
    ],
)
def test_a_file_gives_the_data_and_the_params_that_shape_it(matrix, tmp_path, name, save):
    data = torch.arange(6.0).reshape(2, 3)
    save(data, tmp_path / name)
    inputs = first_inputs(matrix(f"examples: [{{dtype: float16, x: {{file: {name}}}}}]"))
    assert torch.equal(inputs["x"], data.half())
    assert inputs["x"].is_contiguous()
    assert not inputs["x"].requires_grad
    assert inputs["w"].shape == (3,)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ("[1, 2, 3]", r"shape \[3\].*\[2\]"),
        ("[1, 300]", "300, which int8 cannot hold"),
        ("[1, 0.5]", "0.5, which int8 cannot hold"),
        ("{file: halves.npy}", "0.5, which int8 cannot hold"),
        ("{file: cut.npy}", "cannot read .*cut.npy"),
        ("{file: object.pt}", "cannot read .*object.pt"),
        ("{file: two.safetensors}", "no tensor named 'x'; it holds 'a', 'b'"),
    ],
)
def test_bad_data_is_an_error_with_its_line(case_of, tmp_path, data, cause):
    np.save(tmp_path / "halves.npy", np.array([0.5, 1]))
    (tmp_path / "cut.npy").write_bytes((tmp_path / "halves.npy").read_bytes()[:-3])
    torch.save(Budget(1, 1), tmp_path / "object.pt")
    save_file({"a": torch.zeros(2), "b": torch.zeros(2)}, tmp_path / "two.safetensors")
    with pytest.raises(CaseError, match=f"yaml:3: .*{cause}"):
        first_inputs(case_of(f"inputs: {{x: {{shape: [2], dtype: int8}}}}\nexamples:\n  - x: {data}"))


def test_upstream_gradients_fall_back_to_grad_out(matrix):
    case = matrix()
    example = Example({}, 1, {"grad_out": Regime.CONSTANT, "grad_b": Regime.LARGE}, {"grad_out": Layout.STRIDED})
    a, b = (make_upstream(case, example, name, (8, 9), torch.float16, "cpu") for name in "ab")
    assert (a.unique().numel(), a.shape, a.dtype) == (1, (8, 9), torch.float16)
    assert b.float().std() > 20
    assert upstream_layout(example, "a") is Layout.STRIDED
    assert upstream_layout(Example({}), "a") is Layout.CONTIGUOUS
    assert not torch.equal(*(make_upstream(case, Example({}), name, (8,), torch.float32, "cpu") for name in "ab"))


@pytest.mark.parametrize("regime", list(Regime))
def test_grad_range_bounds_upstream_gradients(matrix, regime):
    case = matrix("grad: [x]\ngrad_range: [0.25, 1 / rows]")
    drawn = make_upstream(case, Example({"rows": 2}, 1, {"grad_y": regime}), "y", (8, 9), torch.float16, "cpu")
    assert 0.25 <= drawn.min() <= drawn.max() <= 0.5


@pytest.mark.parametrize(
    ("text", "cause"), [("grad_range: [0, 1]", "without `grad`"), ("grad: x\ngrad_range: [0, row]", "mean 'rows'")]
)
def test_a_bad_grad_range_is_refused(matrix, text, cause):
    with pytest.raises(CaseError, match=cause):
        matrix(text)


def test_batch_axes_are_whole_dimensions(case_of):
    case = case_of("""
        params: {rows: {min: 1, max: 9}}
        inputs: {x: {shape: [2, rows]}, w: {shape: [2 * rows]}, m: {from: x.sum(0)}}
        outputs: {y: {shape: [rows]}, total: {shape: []}}
        batch: rows
        """)
    assert batch_axes(case) == {"x": 1, "y": 0}
    assert batch_axes(case.model_copy(update={"batch": None})) == {}


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [DType.FLOAT16, DType.BFLOAT16, DType.FLOAT8_E4M3, DType.FLOAT8_E5M2], ids=str)
def test_a_derived_input_is_narrowed_to_the_same_bits_on_a_gpu(dtype):
    bits = torch.randint(-(2**31), 2**31, (2**18,), dtype=torch.int32, generator=torch.Generator().manual_seed(0))
    ties = (bits & ~0xFFF).view(torch.float32).double()
    values = torch.cat([bits.view(torch.float32).double(), ties, ties * (1 + 2.0**-40), ties * (1 - 2.0**-40)])
    on_cpu, on_gpu = (convert(values, dtype, device).view(torch.uint8) for device in ("cpu", "cuda"))
    assert on_gpu.is_cuda and torch.equal(on_cpu, on_gpu.cpu())
