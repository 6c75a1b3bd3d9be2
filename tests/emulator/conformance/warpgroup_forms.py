"""The forms of `wgmma`, each with a kernel, its matrices, and the shared memory and registers that hold them.

A block is one warpgroup. It copies `image` to shared memory, and has its registers as `registers[register][thread]`.
"""

from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from kerncheck.compile import assembler
from tests.emulator.conformance.matrix_forms import BITS, FLOAT_REGIMES, FLOATS, WARPS, floats, noise

IMAGE, B_START = 1 << 15, 1 << 14


@dataclass(frozen=True)
class WarpgroupForm:
    d: str
    a: str
    b: str
    n: int = 16
    swizzle: int = 0
    transposed: str = ""  # holds a, b or both
    a_in_registers: bool = False
    signs: tuple[int, int] = (1, 1)
    adds: bool = True
    option: str = ""
    base: int = 0  # the 128-byte line at which the matrices, and so their swizzle's pattern, start

    @property
    def k(self):
        return 256 // BITS[self.a]

    @property
    def name(self):
        return f"m64n{self.n}k{self.k}{self.option}.{self.d}.{self.a}.{self.b}"

    @property
    def sums(self):
        return self.n * BITS[self.d] // 64

    @property
    def regimes(self):
        return FLOAT_REGIMES if self.a in FLOATS else ("bits", "saturating")


SUMS = [
    *(WarpgroupForm(d, a, a) for d, a in (("f16", "f16"), ("f32", "f16"), ("f32", "bf16"), ("f32", "tf32"))),
    *(WarpgroupForm(*types) for types in product(("f16", "f32"), ("e4m3", "e5m2"), ("e4m3", "e5m2"))),
    *(
        WarpgroupForm("s32", a, b, option=option)
        for a, b, option in product(("s8", "u8"), ("s8", "u8"), ("", ".satfinite"))
    ),
]
LAYOUTS = [
    *(WarpgroupForm("f32", "f16", "f16", 72, *layout) for layout in product((0, 32, 64, 128), ("", "a", "b"))),
    *(WarpgroupForm("f32", a, a, 8, 128, a_in_registers=True) for a in ("f16", "tf32", "e4m3")),
    *(WarpgroupForm("f32", "f16", "f16", signs=signs) for signs in ((-1, 1), (1, -1))),
    WarpgroupForm("f32", "f16", "f16", adds=False),
    WarpgroupForm("f32", "bf16", "bf16", 40, 128, "ab"),
    *(WarpgroupForm("f32", "f16", "f16", swizzle=swizzle, base=base) for swizzle, base in ((128, 3), (64, 2), (32, 1))),
]
WIDTHS = [WarpgroupForm("f32", "f16", "f16", n) for n in range(24, 257, 8)]
FROM_REGISTERS = [replace(form, a_in_registers=True) for form in SUMS]
FORMS = {" ".join(map(str, vars(form).values())): form for form in (*SUMS, *LAYOUTS, *WIDTHS, *FROM_REGISTERS)}


def matrices(form):
    """The bits of A, of B transposed, and of C, for each regime."""

    def bits(regime, role, name, rows, columns):
        if regime in FLOAT_REGIMES:  # each row has a scale of its own, as each warp has in `matrix_forms`
            drawn = floats(name, role, regime, form.d, role, (WARPS, 8 if rows <= 128 else 16, columns))
            return drawn.transpose(1, 0, 2).reshape(-1, columns)[:rows]
        words = noise(role, rows, columns)
        return np.uint64(2**31 - 2**17) + words % np.uint64(2**18) if (regime, role) == ("saturating", "c") else words

    shapes = (("a", form.a, 64, form.k), ("b", form.b, form.n, form.k), ("c", form.d, 64, form.n))
    return [
        np.stack([bits(each, *shape) for each in form.regimes]).astype(f"u{BITS[shape[1]] // 8}") for shape in shapes
    ]


def _offsets(form):
    """The leading and the stride offset, in bytes."""
    return (2048, 1024) if form.swizzle else (256, 512)


def _place(form, role, image, start, matrix):
    """Puts a factor in shared memory, by the PTX manual's table of canonical layouts."""
    rows, k = np.indices(matrix.shape[1:])
    size, span, (leading, stride) = matrix.itemsize, max(form.swizzle, 16), _offsets(form)
    if role not in form.transposed:
        at = (
            rows % 8 * span
            + rows // 8 * stride
            + (k * size if form.swizzle else k * size % 16 + k * size // 16 * leading)
        )
    elif form.swizzle:
        at = rows * size % span + rows * size // span * leading + k % 8 * span + k // 8 * stride
    else:
        at = rows % 8 * size + rows // 8 * stride + k % 8 * 16 + k // 8 * leading
    at ^= (at >> 7 & span // 16 - 1) << 4
    image.view(matrix.dtype)[:, (start + 128 * form.base + at) // size] = matrix


def _fragments(matrix, run):
    """`[register][thread]` for a matrix of 64 rows, where a thread holds `run` neighbours in a row."""
    tiles = matrix.reshape(len(matrix), 4, 2, 8, -1, 4, run)  # warp, half, row, tile, thread in the row
    held = np.ascontiguousarray(tiles.transpose(0, 1, 3, 5, 4, 2, 6)).reshape(len(matrix), 128, -1)
    return held.view(np.uint32).transpose(0, 2, 1)


def from_fragments(form, registers):
    held = np.ascontiguousarray(registers[:, : form.sums].transpose(0, 2, 1)).view(f"u{BITS[form.d] // 8}")
    return held.reshape(-1, 4, 8, 4, form.n // 8, 2, 2).transpose(0, 1, 5, 2, 4, 3, 6).reshape(-1, 64, form.n)


def operands(form):
    a, b, c = matrices(form)
    image = np.zeros((len(a), IMAGE), np.uint8)
    _place(form, "a", image, 0, a)
    _place(form, "b", image, B_START, b)
    return image, np.ascontiguousarray(np.concatenate([_fragments(c, 2), _fragments(a, 4 // a.itemsize)], axis=1))


def _descriptor(form):
    leading, stride = _offsets(form)
    mode = (0, 128, 64, 32).index(form.swizzle)
    return 8 * form.base | leading >> 4 << 16 | stride >> 4 << 32 | form.base << 49 | mode << 62


def kernel_text(form):
    count = form.sums + 4
    sums, own = (", ".join(f"%r{index}" for index in some) for some in (range(form.sums), range(form.sums, count)))
    options = [*form.signs] * (form.a in FLOATS)
    if BITS[form.a] == 16:
        options += [int(role in form.transposed) for role in "ab"[form.a_in_registers :]]
    operands = [f"{{{sums}}}", f"{{{own}}}" if form.a_in_registers else "%a", "%b", int(form.adds), *options]
    return f""".version 8.4
.target sm_90a
.address_size 64
.visible .entry k(.param .u64 image, .param .u64 registers) {{
.reg .b32 %r<{count}>, %t, %block, %to, %x<4>; .reg .b64 %from, %own, %a, %b; .reg .pred %more;
.shared .align 1024 .b8 tile[{IMAGE}];
mov.u32 %t, %tid.x; mov.u32 %block, %ctaid.x; ld.param.u64 %from, [image]; ld.param.u64 %own, [registers];
mad.wide.u32 %from, %block, {IMAGE}, %from; mad.wide.u32 %from, %t, 16, %from;
mad.wide.u32 %own, %block, {512 * count}, %own; mad.wide.u32 %own, %t, 4, %own;
mov.u32 %to, tile; cvt.u64.u32 %a, %to; bfe.u64 %a, %a, 4, 14; mad.lo.u32 %to, %t, 16, %to;
add.u64 %b, %a, {_descriptor(form) + B_START // 16}; add.u64 %a, %a, {_descriptor(form)};
COPY: ld.global.v4.b32 {{%x0, %x1, %x2, %x3}}, [%from]; st.shared.v4.b32 [%to], {{%x0, %x1, %x2, %x3}};
add.u64 %from, %from, 2048; add.u32 %to, %to, 2048; add.u32 %t, %t, 128; setp.lt.u32 %more, %t, {IMAGE // 16};
@%more bra COPY;
{"".join(f"ld.global.b32 %r{index}, [%own+{512 * index}];" for index in range(count))}
fence.proxy.async; bar.sync 0; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.{form.name} {", ".join(map(str, operands))};
wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;
{"".join(f"st.global.b32 [%own+{512 * index}], %r{index};" for index in range(form.sums))}
ret; }}
"""


def on_gpu(form):
    import cupy

    cubin = assembler.assemble(kernel_text(form), "sm_90a").binary
    image, registers = map(cupy.asarray, operands(form))
    cupy.RawModule(path=str(cubin)).get_function("k")((len(image),), (128,), (image, registers))
    return from_fragments(form, registers.get())
