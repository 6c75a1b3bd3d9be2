"""The forms of a tensor copy, for the kernel in `samples/bulk_copies.cu`. An answer is all the bytes on both sides."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from kerncheck.compile.arguments import Pointer, pack
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Geometry, Source
from kerncheck.emulator.emulator import EmulatorSettings, emulate, tensor_map
from kerncheck.launch import ELEMENT_SIZES, Launch, Region, TiledTensor
from tests.emulator.conformance.matrix_forms import BITS, FLOAT_REGIMES, WARPS, floats, noise
from tests.emulator.conftest import SAMPLES, sample

SHARED, ROWS, PITCH = 4096, 32, 256
_ONE_WARP = Geometry((1, 1, 1), (32, 1, 1))
_FLOATS = ("f16", "bf16", "f32", "f32.ftz", "tf32", "tf32.ftz", "f64")


@dataclass(frozen=True)
class CopyForm:
    case: str = "load"
    element: str = "u32"
    row: int = 128  # the box's, in bytes
    rows: int = 32
    swizzle: int = 0
    fills_nan: bool = False
    step: int = 1
    start: tuple[int, int] = (0, 0)  # bytes, and rows

    def tensor(self, address):
        """It ends within a piece of 16 bytes."""
        size = ELEMENT_SIZES[self.element]
        sizes, box = ((PITCH - 8) // size, ROWS), (self.row // size, self.rows)
        return TiledTensor(address, self.element, sizes, (PITCH,), box, (1, self.step), self.swizzle, self.fills_nan)


_ROWS = [(swizzle, row) for swizzle in (0, 32, 64, 128) for row in (16, 32, 48, 64, 128) if row <= (swizzle or 128)]
_LISTED = [
    *(CopyForm(element=each) for each in _FLOATS),
    *(CopyForm(element=each, fills_nan=True, start=(192, -3)) for each in _FLOATS),
    *(CopyForm(start=start, swizzle=128) for start in ((-32, -1), (192, 20), (1024, 0))),
    *(CopyForm(rows=31, step=step, swizzle=128, start=(0, 2)) for step in (2, 3, 8)),
    *(CopyForm(case, row=row, rows=21, swizzle=swizzle) for case, (swizzle, row) in product(("load", "store"), _ROWS)),
    *(CopyForm("store", each, start=(192, 3)) for each in ("u8", "f32.ftz", "tf32")),
    *(CopyForm("add", each) for each in ("f16", "bf16", "f32", "f32.ftz", "u32", "s32", "u64")),
    *(CopyForm("add", each, start=(192, 3)) for each in ("f16", "tf32", "tf32.ftz", "f64")),
    CopyForm("add floats", "f32"),
    *(CopyForm("max", each) for each in ("f16", "bf16", "u32", "s32", "u64", "s64")),
]
FORMS = {" ".join(map(str, vars(form).values())): form for form in _LISTED}


def _content(form, seed, size):
    """Floats of every regime. In tf32, every fourth is halfway between two."""
    name = form.element.removesuffix(".ftz")
    if form.element not in _FLOATS:
        return noise(seed, size // 8).view(np.uint8).copy()
    shape = (WARPS, 1, 8 * size // BITS[name] // WARPS // len(FLOAT_REGIMES))
    bits = np.concatenate([floats(name, "c", regime, name, seed, shape) for regime in FLOAT_REGIMES], axis=1).ravel()
    if name == "tf32":
        bits[::4] = bits[::4] >> 13 << 13 | 0x1000
    return bits.astype(f"u{BITS[name] // 8}").view(np.uint8)


def _memory(form):
    """Shared memory as the kernel will fill it, and then the tensor."""
    return np.concatenate([_content(form, "shared", SHARED), _content(form, "tensor", ROWS * PITCH)])


def _launch(form, address, encode):
    kernel = build(Source(SAMPLES / "bulk_copies.cu"), "k", "sm_90a")
    encoded, column = encode(form.tensor(address + SHARED)), form.start[0] // ELEMENT_SIZES[form.element]
    which, size = sample("bulk_copies.cu")[1][form.case], form.row * -(-form.rows // form.step)
    return Launch(
        kernel, _ONE_WARP, pack(kernel, [encoded, encoded, Pointer(address), which, column, form.start[1], size])
    )


def emulated(form):
    memory = _memory(form)
    regions = [Region("memory", memory.ctypes.data, memory.nbytes)]
    assert not emulate(_launch(form, memory.ctypes.data, tensor_map), regions, EmulatorSettings()).observations
    return memory


def on_gpu(form):
    import cupy

    from kerncheck.backends.cuda.driver import encode_tensor_map
    from kerncheck.backends.cuda.program import Program

    memory = cupy.asarray(_memory(form))
    launch = _launch(form, memory.data.ptr, encode_tensor_map)
    program = Program(launch.kernel)
    program.launch(launch.geometry, launch.arguments, 0)
    return memory.get()
