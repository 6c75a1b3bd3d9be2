from pathlib import Path

import pytest

from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Kernel, Resources, Source
from kerncheck.compile.limits import limits_of, max_threads, register_limit, violations
from kerncheck.compile.nvrtc import known_archs
from kerncheck.errors import UnsupportedError

HUNGRY = """template <int N> __device__ void hold(float* p) {
  float v[N], sum = 0;
#pragma unroll
  for (int i = 0; i < N; ++i) sum += v[i] = ((volatile float*)p)[i];
#pragma unroll
  for (int i = 0; i < N; ++i) ((volatile float*)p)[i] = v[i] * sum;
}
template <int N> __global__ void hungry(float* p) { hold<N>(p); }
template <int N> __global__ void __launch_bounds__(N) bounded(float* p) { hold<100>(p); }
"""


def needing(registers=32, shared=0, bound=None, arch="sm_90"):
    resources = Resources(registers, shared, 0, bound)
    return Kernel(Source(Path("k.cu")), "k", "k", arch, "", Path(), (), resources, "", frozenset())


def launch(grid=(1, 1, 1), block=(128, 1, 1), **rest):
    return Geometry(grid, (block, 1, 1) if isinstance(block, int) else block, **rest)


@pytest.mark.parametrize(
    ("kernel", "allowed", "refused", "message"),
    [
        (
            needing(88, arch="sm_100"),
            launch(block=640),
            launch(block=1024),
            "88 registers × 1,024 threads > 65,536 on sm_100; add `__launch_bounds__(1024)`, or use at most 640",
        ),
        (needing(65), launch(block=896), launch(block=897), "65 registers × 897 threads, allocated as 72 × 1,024, >"),
        (needing(bound=256), launch(block=(16, 16, 1)), launch(block=257), "`__launch_bounds__(256)`"),
        (needing(), launch(block=(32, 32, 1)), launch(block=(32, 33, 1)), "32 × 33 × 1 = 1,056 threads > 1,024"),
        (needing(), launch(block=1024), launch(block=1025), "block.x = 1,025 > 1,024"),
        (needing(), launch(block=(1, 1, 64)), launch(block=(1, 1, 65)), "block.z = 65 > 64"),
        (needing(), launch(block=1), launch(block=0), "block.x is 0"),
        (needing(), launch((1, 1, 1)), launch((1, 0, 1)), "grid.y is 0"),
        (needing(), launch((1, 65535, 1)), launch((1, 65536, 1)), "grid.y = 65,536 > 65,535"),
        (needing(), launch((2**31 - 1, 1, 1)), launch((2**31, 1, 1)), "grid.x = 2,147,483,648 >"),
        (needing(), launch(shared=0), launch(shared=-1), "must not be negative"),
        (
            needing(shared=128, arch="sm_120"),
            launch(shared=101248),
            launch(shared=101249),
            "128 static + 101,249 dynamic bytes of shared memory > 101,376 on sm_120",
        ),
        (
            needing(64),
            launch((264, 1, 1), 512, cooperative=True),
            launch((265, 1, 1), 512, cooperative=True),
            "265 blocks > 2 a multiprocessor × 132",
        ),
    ],
)
def test_each_limit_at_its_edge(kernel, allowed, refused, message):
    assert violations(kernel, allowed) == ()
    (found,) = violations(kernel, refused)
    assert message in found


def test_a_cooperative_launch_is_held_to_the_real_device():
    assert violations(needing(64), launch((288, 1, 1), 512, cooperative=True), sm_count=144) == ()


def test_the_three_views_of_the_register_limit_agree():
    for registers in range(1, 256):
        most = max_threads(needing(registers))
        assert violations(needing(registers), launch(block=most)) == ()
        assert violations(needing(registers), launch(block=most + 1))
        assert registers <= register_limit("sm_90", most)
        assert most == 1024 or registers > register_limit("sm_90", most + 1)


def test_every_architecture_of_the_compiler_has_limits():
    assert all(limits_of(arch).sm_count > 0 for arch in known_archs())
    # Those that only CUDA 12.8, or only 13.5, compiles for.
    assert all(limits_of(f"sm_{number}").sm_count > 0 for number in (50, 52, 53, 60, 61, 62, 70, 72, 101, 107))
    assert (register_limit("sm_52", 1024), register_limit("sm_53", 1024)) == (64, 32)
    assert limits_of("sm_90a") == limits_of("sm_90")
    with pytest.raises(UnsupportedError, match="sm_999"):
        limits_of("sm_999")


def test_spills_and_bounds_are_read(source):
    free, bound = (build(source(HUNGRY), name, "sm_90").resources for name in ("hungry<100>", "bounded<1024>"))
    assert (free.registers > 100, free.spilled, free.max_threads) == (True, 0, None)
    assert (bound.registers <= 64, bound.spilled > 0, bound.max_threads) == (True, True, 1024)


@pytest.mark.gpu
def test_the_driver_agrees(source):
    import cupy

    device = cupy.cuda.Device()
    arch, buffer = f"sm_{device.compute_capability}", cupy.zeros(256, "float32")
    assert limits_of(arch).shared_per_block == device.attributes["MaxSharedMemoryPerBlockOptin"]
    assert limits_of(arch).threads_per_sm == device.attributes["MaxThreadsPerMultiProcessor"]
    names = [f"hungry<{n}>" for n in (8, 48, 56, 60, 64, 72, 80, 96, 120, 160, 230)] + ["bounded<1024>", "bounded<100>"]
    verdicts = set()
    for name in names:
        kernel = build(source(HUNGRY), name, arch)
        module = cupy.RawModule(path=str(kernel.binary))
        function, most = module.get_function(kernel.symbol), max_threads(kernel)
        assert (kernel.resources.registers, most) == (function.num_regs, function.max_threads_per_block), name
        for threads in {most, min(most + 1, 1024), 1024}:
            try:
                function((1,), (threads,), (buffer,))
                device.synchronize()
                launched = True
            except cupy.cuda.driver.CUDADriverError:
                launched = False
            assert launched == (violations(kernel, launch(block=threads)) == ()), (name, threads)
            verdicts.add((threads, launched))
    assert {(1024, True), (1024, False)} <= verdicts


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["cuda", "ptx", "cubin"])
def test_the_driver_runs_every_form(source, compiler, form):
    import cupy

    arch, buffer = f"sm_{cupy.cuda.Device().compute_capability}", cupy.zeros(1, "int32")
    text = "template <int N> static __global__ void put(int* p) { *p = N; }"
    kernel = build(source(text, compiler=compiler), "put<7>", arch)
    if form != "cuda":
        content = kernel.ptx if form == "ptx" else kernel.binary.read_bytes()
        kernel = build(source(content, file=f"k.{form}", form=form), "put<7>", arch)
    module = cupy.RawModule(path=str(kernel.binary))
    module.get_function(kernel.symbol)((1,), (1,), (buffer,))
    assert buffer.get().tolist() == [7]
