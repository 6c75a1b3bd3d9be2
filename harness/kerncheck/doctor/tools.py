"""Tries one tool or package, and writes what came of it. Each imports only what it needs, since any may be broken.

python -m kerncheck.doctor.tools PART ANSWER [CUDA_HOME]
"""

import importlib.util
import json
import os
import runpy
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from kerncheck.compile import wheels
from kerncheck.doctor.diagnosis import cause_of, last_line
from kerncheck.errors import KerncheckError

_ARCH = "sm_90"
_OLDEST_TORCH = "2.10"
_EMPTY_PTX = ".version 8.0\n.target sm_90\n.address_size 64\n.visible .entry nothing() { ret; }\n"
# These headers are the first to fail where a compiler meets those of another release.
_DEVICE_CODE = """#include <cub/block/block_reduce.cuh>
#include <cuda_fp16.h>
__global__ void fill(__half* x) {
  __shared__ cub::BlockReduce<float, 64>::TempStorage storage;
  *x = __float2half(cub::BlockReduce<float, 64>(storage).Sum(1.0f));
}
"""
_HOST_CODE = """#include <vector>
#if __has_include(<c10/util/complex.h>)
#include <c10/util/complex.h>
#endif
void launch(std::vector<__half*>& all) { fill<<<1, 64>>>(all[0]); }
"""
_TRITON = """import torch, triton, triton.language as tl
@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 32), 1.0)
x = torch.zeros(32, device="{device}")
fill[(1,)](x)
"""


class AbsentError(Exception):
    """The part is not there, which is not to say that it is broken."""


def _require(module: str) -> None:
    if importlib.util.find_spec(module) is None:
        raise AbsentError("not installed")


def _torch() -> str:
    _require("torch")
    import torch

    torch.ones(2).sum().item()
    if torch.__version__ < _OLDEST_TORCH:
        raise KerncheckError(f"{torch.__version__} is older than {_OLDEST_TORCH}")
    return f"{torch.__version__}, built {f'for CUDA {torch.version.cuda}' if torch.version.cuda else 'without CUDA'}"


def _nvrtc() -> str:
    from kerncheck.compile import nvrtc
    from kerncheck.compile.build import build
    from kerncheck.compile.kernel import Source

    source = Path("half.cu")
    source.write_text(_DEVICE_CODE)
    kernel = build(Source(source.absolute(), compiler="nvrtc"), "fill", _ARCH)
    return f"{kernel.compiler.removeprefix('NVRTC ')}; knows {', '.join(nvrtc.known_archs())}"


def _nvcc() -> str:
    from kerncheck.compile import toolkit
    from kerncheck.compile.build import build
    from kerncheck.compile.kernel import Source

    if toolkit.find_nvcc() is None:
        raise AbsentError("not found")
    if not any(map(shutil.which, ("g++", "c++", "gcc", os.environ.get("NVCC_CCBIN", "g++")))):
        raise AbsentError(f"{toolkit.find_nvcc()} has no host C++ compiler on PATH")
    source = Path("host.cu")
    source.write_text(_DEVICE_CODE + _HOST_CODE)
    kernel = build(Source(source.absolute(), compiler="nvcc"), "fill", _ARCH)
    return f"{kernel.compiler.removeprefix('nvcc ')} at {toolkit.find_nvcc()}; takes host code, CUB and torch's headers"


def _ptxas() -> str:
    from kerncheck.compile import assembler, toolkit

    if toolkit.find_ptxas() is None:
        raise AbsentError("not found")
    return f"{assembler.assemble(_EMPTY_PTX, _ARCH).assembler.removeprefix('ptxas ')} at {toolkit.find_ptxas()}"


def _sanitizer() -> str:
    from kerncheck.compile import toolkit
    from kerncheck.workers.sanitizer import chosen

    if isinstance(program := chosen(None), str):
        raise AbsentError(program)
    return f"{toolkit.run(program, ['--version'], Path.cwd()).splitlines()[-1]} at {program}; not tried on a GPU"


def _cache() -> str:
    from kerncheck.compile import cache

    folder = cache.folder()
    if folder.name != "compiled":
        raise OSError(f"its folder cannot be written, so {folder} stands in")
    with tempfile.TemporaryFile(dir=folder, buffering=0) as stream:
        stream.write(bytes(1 << 16))
    return f"{folder}, with {sum(1 for _ in folder.glob('*.cubin')):,} builds"


def _gpu() -> str:
    _require("cuda")
    from cuda.bindings import driver as cu

    from kerncheck.backends.cuda.driver import ok

    try:
        (status,) = cu.cuInit(0)
    except (RuntimeError, OSError):
        raise AbsentError("no NVIDIA driver (libcuda.so.1) was found") from None
    if status == cu.CUresult.CUDA_ERROR_NO_DEVICE:
        raise AbsentError("the driver sees no GPU")
    ok((status,))
    version = ok(cu.cuDriverGetVersion())
    names = (ok(cu.cuDeviceGetName(256, ok(cu.cuDeviceGet(at)))) for at in range(ok(cu.cuDeviceGetCount())))
    found = ", ".join(name.partition(b"\0")[0].decode(errors="replace") for name in names)
    text = f"{found}; driver for CUDA {version // 1000}.{version % 1000 // 10}"
    if version // 1000 < wheels.release()[0]:
        raise KerncheckError(f"{text}, which cannot load what CUDA {wheels.release()[0]} compiles")
    return text


def _cupy() -> str:
    _require("cupy")
    import cupy

    try:
        _gpu()
    except Exception:
        return f"{cupy.__version__} imports; no GPU to try it on"
    cupy.cuda.runtime.deviceSynchronize()
    return f"{cupy.__version__} reaches the GPU"


def _ray() -> str:
    _require("ray")
    import ray

    return f"{ray.__version__} imports; no cluster was tried"


def _triton() -> str:
    _require("triton")
    from kerncheck.backends.cpu.backend import CpuBackend
    from kerncheck.backends.select import why_no_gpu

    on_gpu = why_no_gpu() is None
    script = Path("ones.py")
    script.write_text(_TRITON.format(device="cuda" if on_gpu else "cpu"))
    if not on_gpu:
        CpuBackend().emulate_triton()
    made = runpy.run_path(str(script.absolute()))
    if not made["x"].all():
        raise KerncheckError("a kernel ran, and gave wrong values")
    where = "on the GPU" if on_gpu else "in the emulator"
    return f"{made['triton'].__version__} ran a kernel {where}"


class Tool(NamedTuple):
    attempt: Callable[[], str]
    advice: str
    parts: tuple[str, ...] = ()  # of CUDA, whose pip command goes in place of the advice's {}

    @property
    def remedy(self) -> str:
        return self.advice.format(wheels.install_command(*self.parts))


CACHE, GPU = "compile cache", "GPU and driver"
TOOLS = {
    "torch": Tool(_torch, f"Everything needs torch {_OLDEST_TORCH} or later, built for your driver's CUDA or the CPU"),
    "NVRTC": Tool(_nvrtc, "CUDA source needs it: {}", ("nvrtc", "runtime", "crt", "cccl")),
    "nvcc": Tool(
        _nvcc,
        "Files with host code need it and g++. Name a CUDA toolkit with --cuda-home or CUDA_HOME. "
        "CUDA 13 also has it in wheels, which must be of one release: {}",
        ("nvcc", "nvvm", "crt", "runtime", "cccl"),
    ),
    "ptxas": Tool(_ptxas, "PTX targets and races on a GPU need it: {}", ("nvcc",)),
    "compute-sanitizer": Tool(_sanitizer, "On a GPU, races in targets without PTX need it: {}", ("sanitizer-api",)),
    CACHE: Tool(_cache, "Set KERNCHECK_CACHE to a folder that you can write"),
    GPU: Tool(
        _gpu, "The cuda back end needs an NVIDIA GPU and a driver for torch's CUDA. See also CUDA_VISIBLE_DEVICES"
    ),
    "CuPy": Tool(_cupy, "The cuda back end needs it: install cupy-cuda12x or cupy-cuda13x, as torch's CUDA is"),
    "Ray": Tool(_ray, "Only --ray needs it: pip install ray"),
    "Triton": Tool(_triton, "Only Triton targets need it: pip install triton"),
}


def main(part: str, answer: str, cuda_home: str | None = None) -> None:
    try:
        if cuda_home:
            from kerncheck.compile.toolkit import use_cuda_home

            use_cuda_home(Path(cuda_home))
        found = "works", TOOLS[part].attempt()
    except AbsentError as error:
        found = "absent", str(error)
    except BaseException as error:
        found = "broken", last_line(cause_of(error))
    lacks_cuda = part == "torch" and found[0] == "works" and not sys.modules["torch"].version.cuda
    Path(answer).write_text(json.dumps([*found, lacks_cuda]))


if __name__ == "__main__":
    main(*sys.argv[1:])
