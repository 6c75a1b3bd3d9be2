"""A file is compiled once for all its instantiations, which come out as each would by itself."""

import re
from dataclasses import replace

import pytest

from kerncheck import phases
from kerncheck.backends.supplied import sizes
from kerncheck.case.loader import load_text
from kerncheck.compile import cache, nvcc, nvrtc, overlay, questions
from kerncheck.compile.audit import audit
from kerncheck.compile.batches import built_with_others
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry
from kerncheck.compile.output import SharedMemoryError
from kerncheck.compile.slicing import comparable
from kerncheck.errors import CompileError
from kerncheck.examples.instantiations import Instantiations

TEXT = """
#include <cassert>
__device__ int counter;
__device__ __noinline__ float product(float a, float b) { return a * b; }
__device__ float shifted(float value) { __shared__ float slots[3]; slots[threadIdx.x % 3] = value; return slots[0]; }
template <class T> struct Pair { T first; int second; };
template <class T, int N> __global__ void k(T* p, int n, Pair<T> pair) {
  static_assert(N != 13, "unlucky");
  __shared__ T own[N];
  assert(n > 0);
  own[n % N] = product(n, *p);
  *p = shifted(own[threadIdx.x % N]) + counter + pair.first;
}
__global__ void dynamic(float* p) { extern __shared__ float4 s[]; s[threadIdx.x].x = *p; *p = s[0].x; }
__global__ void dynamic(int* p) { *p = 1; }
"""
GOOD = ("k<float, 1>", "k<double, 2>", "dynamic(float*)", "dynamic(int*)", "k<float, 3>")


@pytest.fixture
def batches(monkeypatch):
    """The names of each compile."""
    seen = []
    for module in (nvrtc, nvcc):

        def counted(unit, names, arch, real=module.compile_kernels):
            seen.append(tuple(names))
            return real(unit, names, arch)

        monkeypatch.setattr(module, "compile_kernels", counted)
    return seen


def test_each_comes_out_of_one_compile_as_it_would_alone(source, compiler, batches, monkeypatch, tmp_path):
    file = source(TEXT, compiler=compiler)
    together = [build(replace(file, kernels=GOOD), name, "sm_90") for name in GOOD]
    overlay.install({})
    assert build(file, GOOD[0], "sm_90").binary == together[0].binary
    assert batches == [GOOD]
    assert [re.findall(r"\.entry (\w+)", each.ptx) for each in together] == [[each.symbol] for each in together]
    assert ["product" in each.ptx for each in together] == [True, True, False, False, True]

    overlay.install({})
    monkeypatch.setenv("KERNCHECK_CACHE", str(tmp_path / "another"))
    alone, last = build(file, GOOD[-1], "sm_90"), together[-1]
    assert (alone.parameters, alone.resources) == (last.parameters, last.resources)
    assert comparable(alone.ptx) == comparable(last.ptx) != comparable(together[0].ptx)


def test_one_that_does_not_compile_fails_alone(source, compiler, batches):
    file = replace(
        source(TEXT, compiler=compiler), kernels=("k<float, 13>", "k<float, 99999>", "k<nope, 1>", *GOOD[:2])
    )
    assert [build(file, name, "sm_90").name for name in GOOD[:2]] == list(GOOD[:2])
    assert len(batches) <= 3
    with pytest.raises(SharedMemoryError):
        build(file, "k<float, 99999>", "sm_90")
    with pytest.raises(CompileError, match="unlucky") as raised:
        build(file, "k<float, 13>", "sm_90")
    assert "nope" not in raised.value.cause


def test_instantiations_that_clash_are_built_apart(source, batches):
    text = "template <class T, int N> __global__ void k(T* p) { extern __shared__ T s[]; s[N] = *p; *p = s[0]; }"
    names = tuple(f"k<{kind}, {n}>" for n in range(2) for kind in ("float", "double"))
    assert all(build(replace(source(text), kernels=names), name, "sm_90").name == name for name in names)
    assert list(map(len, batches)) == [4, 3, 2, 1, 1]


@pytest.mark.parametrize(
    ("bad", "is_named", "most"), [({77}, True, 3), ({77}, False, 20), ({3, 250}, False, 32), ({None}, False, 2)]
)
def test_the_search_for_what_compiles_takes_few_attempts(bad, is_named, most):
    attempts = set()

    def attempt(batch):
        attempts.add(batch)
        if lines := [line for line, item in enumerate((None, *batch)) if item in bad]:
            raise ValueError(f"<list>({lines[0]}): error" if is_named else "error")
        return batch

    failed = set()
    for item in range(260):
        try:
            batch, index = built_with_others(item, range(260), attempt, ValueError, "<list>")
            assert batch[index] == item
        except ValueError:
            failed.add(item)
    assert failed == (set(range(260)) if None in bad else bad)
    assert len(attempts) <= most


def test_the_audit_compiles_what_a_module_launched_once_for_each_architecture(source, batches):
    file = source(TEXT)
    build(file, GOOD[0], "sm_90")
    overlay.install({})
    audited = audit([(file, name, Geometry((1, 1, 1), (32, 1, 1))) for name in GOOD], ["sm_80", "sm_90"])
    assert (len(audited.rows), sorted(map(len, batches))) == (10, [1, 4, 5])


def test_the_compiler_is_asked_about_all_instantiations_at_once(source, batches):
    texts = ("sizeof(Pair<float>)", "sizeof(Pair<double>)")
    file = replace(source(TEXT), kernels=GOOD, sizes=texts)
    assert [sizes(file, text, ["sm_90"])[0] for text in texts] == [8, 16]
    asked = [questions.layout(build(file, name, "sm_90"), 2, [".second"], {}, True) for name in GOOD[:2]]
    assert asked[0].ptx != asked[1].ptx
    assert list(map(len, batches)) == [2, 5, 3]
    assert sizes(replace(file, sizes=("nope", "3")), "3", ["sm_90"]) == (3, 1, 1)


def listed(folder, text):
    (folder / "k.cu").touch()
    (case,) = load_text(text + "\noutputs: {y: {shape: [1]}}", folder / "case.yaml")
    scope = case.scope({name: getattr(param, "min", None) or param.values[0] for name, param in case.params.items()})
    return Instantiations(case.target).source(case, scope)


def test_a_case_lists_all_that_it_can_reach(tmp_path):
    many = f"params: {{a: {list(range(20))}, b: {list(range(14))}, n: {{min: 1, max: 9}}}}\nwhere: b != 5\n"
    assert len(listed(tmp_path, many + "target: {cuda: k.cu, call: 'f<{a}, {b}>', args: [y]}").calls) == 260
    launch = "grid: 1, block: 1, args: [y]"
    by_options = listed(
        tmp_path, many + f"target: {{cuda: k.cu, options: ['-DA={{a}}'], kernel: 'k<{{b}}>', {launch}}}"
    )
    assert (by_options.options, len(by_options.kernels)) == (("-DA=0",), 13)
    ranged = f"""
params: {{cols: {{min: 1, max: 4096}}, dtype: [float32, float64]}}
let: {{width: "max(512, next_pow2(cols))"}}
target:
  cuda: k.cu
  launches:
    - {{kernel: "k<{{width}}>", {launch}}}
    - {{kernel: "fix<{{dtype}}>", when: dtype == float64, {launch}}}"""
    assert set(listed(tmp_path, ranged).kernels) == {"k<512>", "k<1024>", "k<2048>", "k<4096>", "fix<double>"}


def test_a_workers_time_limit_grows_with_the_instantiations(monkeypatch):
    monkeypatch.setattr(phases._clock, "cells", cells := phases.new_cells())
    cache.on_compile(lambda begins: phases.enter(phases.Phase.COMPILE) if begins else phases.leave())

    def make():
        return {"spare": cells[phases.Cell.BEGAN] - phases.now(cells)}, b""

    assert cache.fetch("one", make)[0]["spare"] <= 0 < 900 < cache.fetch("many", make, instantiations=260)[0]["spare"]
    assert cells[phases.Cell.BEGAN] <= phases.now(cells)
