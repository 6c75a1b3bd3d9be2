from pathlib import Path

import pytest

from kerncheck.compile import output, toolkit
from kerncheck.compile.audit import audit
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Source
from kerncheck.compile.nvrtc import known_archs
from kerncheck.errors import CompileError, SetupError

L2_NORMALIZE = Source(Path(__file__).parents[1] / "samples/cuda/l2_normalize.cu")


def block(threads, shared=0):
    return Geometry((1, 1, 1), (threads, 1, 1), shared)


def test_a_kernel_that_launches_on_one_architecture_only():
    single, brain = "l2_normalize<float>", "l2_normalize<__nv_bfloat16>"
    plan = [(single, block(256, 64)), (brain, block(1024)), (single, block(1024)), (single, block(1000))]
    result = audit(((L2_NORMALIZE, *each) for each in plan), ["sm_90", "sm_100"])
    assert [(each.arch, each.index) for each in result.violations] == [("sm_100", 1), ("sm_100", 2)]
    assert result.violations[1].message.startswith(single)
    assert "1,024 threads > 65,536 on sm_100; add `__launch_bounds__(1024)`" in result.violations[1].message
    assert [(row.threads, row.register_limit, row.shared) for row in result.rows[::2]] == [
        (1024, 64, 192),
        (1024, 64, 128),
    ]
    assert result.unaudited == ()
    if result.rows[0].compiler.startswith("NVRTC 13.0."):
        assert [row.registers for row in result.rows] == [56, 68, 56, 72]


def test_too_much_static_shared_memory_is_a_violation(source):
    text = """__global__ void k(char* p) {
  __shared__ char tile[__CUDA_ARCH__ >= 900 ? 50000 : 40000];
  tile[*p] = 1; __syncthreads(); *p = tile[threadIdx.x];
}"""
    result = audit([(source(text, compiler="auto"), "k", block(32))], ["sm_80", "sm_90"])
    (violation,) = result.violations
    assert violation.message.startswith("k: 50,000 bytes of static shared memory > 49,152 on sm_90; declare")
    assert [row.arch for row in result.rows] == ["sm_80"]


def test_what_cannot_be_audited_is_said(source):
    newer = source('__global__ void k() { asm("griddepcontrol.wait;"); }')
    cubin = Source(build(newer, "k", "sm_90").binary, form="cubin")
    result = audit([(newer, "k", block(32)), (cubin, "k", block(32))], ["sm_80", "sm_90"])
    assert result.violations == ()
    assert [row.arch for row in result.rows] == ["sm_90", "sm_90"]
    assert result.unaudited[0].startswith("k on sm_80: it does not compile:")
    assert "requires .target sm_90" in result.unaudited[0]
    assert "is a cubin for sm_90, which cannot run on sm_80" in result.unaudited[1]


ARCHS = ("sm_80", "sm_90", "sm_100", "sm_120")
WGMMA = 'asm volatile("wgmma.fence.sync.aligned;");'


def only_if(condition, code):
    return f"__global__ void k(float* y) {{ *y = 1;\n#if {condition}\n{code}\n#endif\n}}"


@pytest.mark.parametrize(
    ("text", "options", "blamed", "excused"),
    [
        (only_if("__CUDA_ARCH__ >= 1000", "mistake;"), (), ["sm_100", "sm_120"], []),
        (only_if("__CUDA_ARCH__ == 900", "mistake;"), (), ["sm_90"], []),
        (only_if("__CUDA_ARCH__ == 1200", 'asm("mistake;");'), (), ["sm_120"], []),
        (only_if("__CUDA_ARCH__ == 1200", "#error no tile size"), (), ["sm_120"], []),
        (only_if("__CUDA_ARCH__ < 900", "only_in_hopper();"), (), [], ["sm_80"]),
        (only_if("__CUDA_ARCH__ >= 1000", WGMMA), (), [], ["sm_100", "sm_120"]),
        (only_if(1, WGMMA), ("-arch=sm_90a",), [], ["sm_80", "sm_100", "sm_120"]),
        (only_if(1, WGMMA), ("-arch=sm_90a", "-gencode=arch=compute_100,code=sm_100"), ["sm_100"], ["sm_80", "sm_120"]),
    ],
)
def test_which_architecture_is_excused_for_not_compiling(source, text, options, blamed, excused):
    launches = [(source(text, *options), "k", block(32))]
    result = audit(launches, ARCHS)
    assert [each.arch for each in result.violations] == blamed
    assert [note.split()[2].rstrip(":") for note in result.unaudited] == excused
    named = audit(launches, ARCHS, named=True)
    assert ({each.arch for each in named.violations}, named.unaudited) == ({*blamed, *excused}, ())


@pytest.mark.parametrize("archs", ["", "archs: [sm_100]"])
def test_a_run_reports_source_that_does_not_compile(project, archs):
    project.write("k.cu", only_if("__CUDA_ARCH__ == 1000", "mistake;"))
    # With `sm_count`, each architecture is audited on its own.
    target = 'target: {cuda: k.cu, compiler: nvrtc, kernel: k, grid: "min(sm_count, 1)", block: 1, args: [y]}'
    project.write("k.yaml", f"outputs: {{y: {{shape: [1]}}}}\n{target}\n{archs}")
    run = project.command("run", "k.yaml", "--backend", "cpu", "--examples", "1")
    assert run.status == 1, run.text
    assert "k on sm_100: it does not compile: " in run.text
    assert "mistake" in run.text


def test_an_architecture_that_the_compiler_does_not_know_is_no_fault(source):
    unknown = next(arch for arch in ("sm_70", "sm_110") if arch not in known_archs())
    result = audit([(source("__global__ void k() {}"), "k", block(32))], ["sm_90", unknown], named=True)
    assert result.violations == ()
    assert f"does not know the architecture {unknown}" in result.unaudited[0]


@pytest.mark.nvcc
def test_an_old_nvcc_neither_hides_a_mistake_nor_makes_one(source, tmp_path):
    script = f"""#!/bin/sh
case "$*" in *sm_100*) echo "nvcc fatal   : Unsupported gpu architecture 'compute_100'"; exit 1;; esac
exec {toolkit.find_nvcc()} "$@"
"""
    source(script, file="old/bin/nvcc").path.chmod(0o755)
    toolkit.use_cuda_home(tmp_path / "old")
    wrong = source(only_if("__CUDA_ARCH__ == 1000", "mistake;"), compiler="auto")
    right = source("#include <map>\n__global__ void k() {}", compiler="auto", file="host.cu")
    result = audit([(wrong, "k", block(32)), (right, "k", block(32))], ["sm_90", "sm_100"])
    assert [(each.arch, each.index) for each in result.violations] == [("sm_100", 0)]
    assert result.unaudited == ("k on sm_100: the installed nvcc does not know the architecture sm_100",)


def test_a_kernel_that_compiles_nowhere_is_an_error(source):
    with pytest.raises(CompileError, match="mistake"):
        audit([(source("__global__ void k() { mistake; }"), "k", block(32))], ["sm_80", "sm_90"])


def test_an_unknown_architecture_is_an_error(source):
    with pytest.raises(SetupError, match="sm_91"):
        audit([(source("__global__ void k() {}"), "k", block(32))], ["sm_90", "sm_91"])


def test_a_missing_register_count_is_an_error():
    log = "Compiling entry function 'k' for 'sm_90'\nCompiling entry function 'other' for 'sm_90'\nUsed 8 registers"
    with pytest.raises(SetupError, match="no register count for k"):
        output.resources(log, "k", output.PtxEntry((), None, None))


@pytest.mark.parametrize("naming", ["nobody", "case", "project", "command"])
def test_naming_the_default_architectures_ends_their_excuse(project, naming):
    project.write("k.cu", only_if("__CUDA_ARCH__ < 900", "mistake;"))
    target = "target: {cuda: k.cu, compiler: nvrtc, kernel: k, grid: 1, block: 1, args: [y]}"
    archs = f"archs: {list(ARCHS)}" if naming == "case" else ""
    project.write("k.yaml", f"outputs: {{y: {{shape: [1]}}}}\n{target}\n{archs}")
    project.write("pyproject.toml", f"[tool.kerncheck]\narchs = {list(ARCHS)}" if naming == "project" else "")
    run = project.command("audit", "k.yaml", *(("--arch", ",".join(ARCHS)) if naming == "command" else ()))
    assert (run.status, "k on sm_80: it does not compile" in run.text) == (int(naming != "nobody"), True), run.text


def test_clusters_are_refused_as_the_driver_would(source):
    file = source(
        """
        #if __CUDA_ARCH__ >= 900
        __global__ void __cluster_dims__(2, 2) fixed() {}
        __global__ void __cluster_dims__() unsized() {}
        __global__ void __launch_bounds__(32, 1, 4) bounded() {}
        #endif
        __global__ void plain() {}
        """
    )

    def held(name, grid, cluster, arch="sm_90", named=True):
        return audit([(file, name, Geometry(grid, (32, 1, 1), cluster=cluster))], [arch], named=named)

    for name, grid, cluster, cause in [
        ("plain", (32, 2, 1), (8, 2, 1), ""),
        ("plain", (4, 3, 1), (2, 2, 1), "grid.y = 3 is no multiple of cluster.y = 2"),
        ("plain", (32, 1, 1), (32, 1, 1), "32 blocks > 16"),
        ("plain", (4, 1, 1), (0, 1, 1), "at least 1"),
        ("fixed", (4, 2, 1), None, ""),
        ("fixed", (4, 2, 1), (2, 2, 1), ""),
        ("fixed", (3, 2, 1), None, "grid.x = 3 is no multiple"),
        ("fixed", (4, 2, 1), (4, 1, 1), "`__cluster_dims__` is (2, 2, 1)"),
        ("unsized", (4, 1, 1), None, "give it a `cluster`"),
        ("unsized", (4, 1, 1), (2, 1, 1), ""),
        ("bounded", (8, 1, 1), (4, 1, 1), ""),
        ("bounded", (8, 1, 1), (8, 1, 1), "8 blocks > the 4"),
    ]:
        assert [cause in each.message for each in held(name, grid, cluster).violations] == ([True] if cause else [])
    assert "clusters need sm_90" in held("plain", (2, 1, 1), (2, 1, 1), "sm_80").violations[0].message
    unnamed = held("plain", (2, 1, 1), (2, 1, 1), "sm_80", named=False)
    assert (unnamed.violations, len(unnamed.unaudited)) == ((), 1)
