"""Arguments that the compiler supplies."""

from pathlib import Path

import pytest
import torch

from kerncheck.backends import supplied
from kerncheck.backends.base import Request
from kerncheck.backends.select import backend_for
from kerncheck.compile.arguments import ArrayValue, CxxValue, NamedValue, Pointer, StructValue, Typed
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Source
from kerncheck.dtypes import DType
from kerncheck.errors import ArgumentError

FILE = Path(__file__).with_name("supplied.cu")
SOURCE = Source(FILE, compiler="nvrtc")


def named(**members):
    return NamedValue(tuple(members.items()))


def launch(name, arguments, *tensors):
    backend_for(tensors[0].device).launch(Request(SOURCE, name, Geometry((1, 1, 1), (1, 1, 1)), arguments, tensors))
    return tensors[0].tolist()


def test_members_by_name_get_the_compilers_layout_and_defaults(backend):
    out, x = torch.zeros(12, dtype=torch.float64, device=backend), torch.tensor([2.5], device=backend).half()
    job = named(
        out=Pointer(out.data_ptr()),
        scale=0.1,
        x=Pointer(x.data_ptr()),
        mode=CxxValue("ops::Mode::twice"),
        shape=named(dims=ArrayValue((4, 5))),
        corner=named(z=3),
        divisor=CxxValue("16"),
        more=ArrayValue((named(), named(dims=ArrayValue((9,))))),
    )
    shown = launch("ops::show<__half>", [64, job], out, x)
    scale = torch.tensor(0.1).half().item()
    assert shown == [64, 0, 2.5, scale, 1, 5, 0, 1, 3, 4, 7, 9]
    kernel = build(SOURCE, "ops::show<__half>", "sm_90")
    assert supplied.supply(kernel, [64, job]).narrowed == {0.1: scale}


def test_members_that_do_not_fit_are_named():
    kernel = build(SOURCE, "ops::show<__half>", "sm_90")
    for members, cause in [
        ({"tag": 300}, "argument 2: member tag must be int8, but the int 300 is outside"),
        ({"tag": Pointer(8)}, "member tag must be int8, but a tensor is a pointer"),
        ({"tga": 1}, 'argument 2: class "ops::Job<__half>" has no member "tga"$'),
        ({"shape": named(dims=ArrayValue((1, 2, 3, 4)))}, r"shape.dims\[3\] lies outside shape.dims"),
        ({"out": ArrayValue((1,))}, "member out is a pointer, so it takes one value"),
    ]:
        with pytest.raises(ArgumentError, match=cause):
            supplied.supply(kernel, [1, named(**members)])
    with pytest.raises(ArgumentError, match="the parameter is a scalar"):
        supplied.supply(kernel, [named(n=1), None])


@pytest.mark.parametrize(("compiler", "n"), [("nvrtc", 5), pytest.param("nvcc", 0, marks=pytest.mark.nvcc)])
def test_a_constructor_runs_unless_it_is_for_the_host_alone(compiler, n):
    done = supplied.supply(build(Source(FILE, compiler=compiler), "hosted", "sm_90"), [named(out=None)])
    assert done.arguments == [bytes(8) + bytes([n]) + bytes(7)]
    assert ["members left out are zero" in note for note in done.notes] == ([] if n else [True])


def test_a_struct_in_order_must_have_every_member():
    def fields(last):
        inner = StructValue((Typed(DType.INT8, 0), Typed(DType.FLOAT32, 0)))
        numbers = [Typed(DType.INT64, 0)] * 49  # merged members are no missing ones
        start = (None, StructValue(()), Typed(DType.FLOAT16, 0), inner, inner, Typed(DType.INT32, 0))
        return StructValue((*start, *numbers, Typed(DType.INT32, 0), *last))

    kernel = build(SOURCE, "padded(Padded)", "sm_90")
    assert supplied.supply(kernel, [fields([Typed(DType.BOOL, 0)])]).notes == []
    with pytest.raises(ArgumentError, match="lacks a member: the struct has one at byte 428"):
        supplied.supply(kernel, [fields([])])
    unknown = supplied.supply(build(SOURCE, "hosted", "sm_90"), [StructValue((None, Typed(DType.INT32, 0)))])
    assert "was not checked" in unknown.notes[0]


def test_sizes():
    assert supplied.sizes(SOURCE, "dim3(ops::Plan<2>::threads, sizeof(Inner))", ["sm_90"]) == (64, 8, 1)
    with pytest.raises(ArgumentError, match=r'`Plan` cannot be evaluated: identifier "Plan" is undefined$'):
        supplied.sizes(SOURCE, "Plan", ["sm_90"])


def test_a_case_takes_every_form(project, backend):
    project.write(
        "blend.cu",
        """
        template <int Warps> struct Plan { static constexpr int threads = 32 * Warps; };
        struct Job { int n; float* out; float shift = 1; double weight; const float* rest[2]; };
        __global__ void blend(Job job, const float* const* parts, int threads) {
          extern __shared__ float own[];
          int i = blockIdx.x * threads + threadIdx.x;
          if (i >= job.n) return;
          own[threadIdx.x] = parts[0][i] - parts[1][i];
          job.out[i] = job.rest[0][i] + float(job.weight) * own[threadIdx.x] + job.shift;
        }
        """,
    )
    case = """
        params: {n: {min: 1, max: 200}, warps: 2, weight: 0.25}
        inputs: {a: {shape: [n]}, x: {shape: [n + 32]}}
        outputs: {y: {shape: [n]}}
        target:
          cuda: blend.cu
          kernel: blend
          grid: cdiv(n, 32 * warps)
          block: {cxx: "Plan<{warps}>::threads"}
          shared: 256
          args:
            - {struct: {weight: weight, out: y, n: n, rest: [x + 32]}}
            - {pointer: [a, 2 + x - 1]}
            - {cxx: "Plan<{warps}>::threads"}
        reference: {expr: "x[32:] + weight * (a - x[1 : n + 1]) + 1"}
        archs: [sm_90]
    """
    project.check(case, backend=backend, examples=4).passes("accuracy", "launch", "out-of-bounds")
    listed = "    draw: false\n        examples: [{n: 5}]"
    assert "out-of-bounds" in project.check(case.replace("x + 32]}}", "x + 33]}}") + listed, backend=backend).kinds
