"""Blackwell's conversions and packed arithmetic, against the formats' definitions, torch and CUDA's headers."""

import numpy as np
import pytest
import torch

from kerncheck.errors import UnsupportedError

BLACKWELL = "sm_100a"
# The exponent and mantissa bits, and the bits that one takes up in a pair.
SMALL = {"e2m1": (2, 1, 4), "e2m3": (2, 3, 8), "e3m2": (3, 2, 8)}


def run(cuda, body, *inputs, arch=BLACKWELL, headers=""):
    """Runs `body`, which sets `d` from `a`, `b` and `c`, on each element's bits."""
    text = f"""{headers}
    typedef unsigned long long word;
    __global__ void k(const word* x, word* y, int n) {{
      int i = blockIdx.x * 32 + threadIdx.x;
      if (i >= n) return;
      word a = x[i], b = x[n + i], c = x[2 * n + i], d;
      {body}
      y[i] = d;
    }}"""
    x = np.stack([each.view(f"u{each.itemsize}").astype(np.uint64) for each in (inputs * 3)[:3]])
    y = np.zeros(x.shape[1], np.uint64)
    cuda(text, arch=arch)(-(-y.size // 32), 32, x=x, y=y, n=y.size)
    return y


def convert(cuda, opcode, result_bits, *inputs):
    kinds = [f"b{8 * each.itemsize}" for each in inputs]
    steps = [f".reg .{kind} s{n}; cvt.u{kind[1:]}.u64 s{n}, %{n + 1};" for n, kind in enumerate(kinds)]
    sources = ", ".join(f"s{n}" for n in range(len(inputs)))
    code = f".reg .b{result_bits} r; {' '.join(steps)} {opcode} r, {sources}; cvt.u64.u{result_bits} %0, r;"
    return run(cuda, f'asm("{{ {code} }}" : "=l"(d) : "l"(a), "l"(b));', *inputs)


def magnitudes(name):
    """The value of each code with no sign."""
    exponent, mantissa, _ = SMALL[name]
    field, fraction = np.divmod(np.arange(1 << exponent + mantissa), 1 << mantissa)
    return ((field > 0) + fraction / 2**mantissa) * 2.0 ** (np.maximum(field, 1) + 1 - 2 ** (exponent - 1))


def around(points):
    """The points, their neighbours and the special values, with either sign."""
    points = np.float32([*points, 0, 1e-45, 3.4e38, np.inf, np.nan])
    near = np.concatenate([points, np.nextafter(points, np.float32(0)), np.nextafter(points, np.float32(np.inf))])
    return np.concatenate([near, -near])


def nearest_code(x, name, relu):
    table = magnitudes(name)
    if np.isnan(x):
        return table.size - 1
    if relu and x <= 0:
        return 0
    code = min(range(table.size), key=lambda code: (abs(table[code] - min(abs(float(x)), table[-1])), code % 2))
    return code + table.size * int(np.signbit(x))


def test_the_tables_have_the_published_ranges():
    assert magnitudes("e2m1").tolist() == [0, 0.5, 1, 1.5, 2, 3, 4, 6]
    assert [magnitudes(name)[[1, -1]].tolist() for name in ("e2m3", "e3m2")] == [[0.125, 7.5], [0.0625, 28]]


@pytest.mark.parametrize("relu", ["", ".relu"])
@pytest.mark.parametrize("name", SMALL)
def test_float32_rounds_to_the_nearest_even_code_and_saturates(cuda, name, relu):
    table, width = magnitudes(name), SMALL[name][2]
    high = around([*table, *(table[1:] + table[:-1]) / 2, 1.25 * table[-1], 2 * table[-1]])
    low = np.roll(high, 7)
    got = convert(cuda, f"cvt.rn.satfinite{relu}.{name}x2.f32", 2 * width, high, low)
    pairs = zip(high, low, strict=True)
    assert got.tolist() == [nearest_code(a, name, relu) << width | nearest_code(b, name, relu) for a, b in pairs]


@pytest.mark.parametrize("relu", ["", ".relu"])
@pytest.mark.parametrize("name", SMALL)
def test_every_pair_of_codes_widens_exactly(cuda, name, relu):
    table, width = magnitudes(name), SMALL[name][2]
    values = np.float16([*table, *(0 * table if relu else -table)]).view(np.uint16).astype(np.uint64)
    high, low = np.divmod(np.arange(values.size**2), values.size)
    got = convert(cuda, f"cvt.rn{relu}.f16x2.{name}x2", 32, (high << width | low).astype(f"u{width // 4}"))
    assert got.tolist() == (values[high] << 16 | values[low]).tolist()


def scale_values():
    return torch.arange(256, dtype=torch.uint8).view(torch.float8_e8m0fnu).float()


@pytest.mark.parametrize("finite", ["", ".satfinite"])
@pytest.mark.parametrize("mode", ["rz", "rp"])
@pytest.mark.parametrize("source", ["f32", "bf16x2"])
def test_scales_are_the_power_of_two_below_or_above(cuda, source, mode, finite):
    powers = np.append(scale_values()[:255].numpy(), np.inf)
    x = around([*powers, *1.5 * powers[:-1]])
    if source == "f32":
        inputs = x, np.roll(x, 1)
    else:
        x = (x.view(np.uint32) & 0xFFFF0000).view(np.float32)
        inputs = (x.view(np.uint32) | np.roll(x, 1).view(np.uint32) >> 16,)
    below, above = np.searchsorted(powers, abs(x), "right") - 1, np.searchsorted(powers, abs(x))
    codes = np.where(np.isnan(x), 255, np.clip(below if mode == "rz" else above, 0, 254 if finite else 255))
    got = convert(cuda, f"cvt.{mode}{finite}.ue8m0x2.{source}", 16, *inputs)
    assert got.tolist() == (codes << 8 | np.roll(codes, 1)).tolist()


def test_scales_widen_as_in_torch(cuda):
    codes = np.arange(256, dtype=np.uint16)
    got = convert(cuda, "cvt.rn.bf16x2.ue8m0x2", 32, codes[::-1] << 8 | codes)
    halves = torch.from_numpy(got.astype(np.uint32).view(np.int16)).view(torch.bfloat16).float().reshape(-1, 2)
    np.testing.assert_array_equal(halves, torch.stack([scale_values(), scale_values().flip(0)], 1))


def test_the_toolkits_types_give_the_same_bits_with_and_without_the_instructions(cuda):
    body = """
    float2 v = {__uint_as_float(a), __uint_as_float(b)};
    auto four = __nv_cvt_float2_to_fp4x2(v, __NV_E2M1, cudaRoundNearest);
    auto six = __nv_cvt_float2_to_fp6x2(v, __NV_E3M2, cudaRoundNearest);
    auto scale = __nv_cvt_float_to_e8m0(v.x, __NV_SATFINITE, cudaRoundPosInf);
    d = four | six << 8 | word(scale) << 24 | word(__nv_cvt_e8m0_to_bf16raw(scale).x) << 32;
    d |= word(__nv_cvt_fp4x2_to_halfraw2(four, __NV_E2M1).y) << 48;
    """
    x = around([*np.arange(0, 32, 0.125), *2.0 ** np.arange(-130, 128)])
    headers = "#include <cuda_fp4.h>"
    hardware, software = (run(cuda, body, x, x[::-1], arch=arch, headers=headers) for arch in (BLACKWELL, "sm_90"))
    assert hardware.tolist() == software.tolist()


def pairs_of_floats():
    rng = np.random.default_rng(0)
    values = np.concatenate([around([1, 2.0**-126, 1e-20]), rng.standard_normal(208, np.float32)])
    return [rng.permutation(values) for _ in range(3)]


@pytest.mark.parametrize(("name", "operation"), [("add", np.add), ("sub", np.subtract), ("mul", np.multiply)])
def test_packed_arithmetic_is_ieee(cuda, name, operation):
    a, b, _ = pairs_of_floats()
    got = run(cuda, f'asm("{name}.f32x2 %0, %1, %2;" : "=l"(d) : "l"(a), "l"(b));', a.view("u8"), b.view("u8"))
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(got.view(np.float32), operation(a, b))


@pytest.mark.parametrize("opcode", ["fma.rn", "fma.rz.ftz", "fma.rp", "add.rm", "sub.rp.ftz", "mul.rz", "mul.rn.ftz"])
def test_packed_arithmetic_is_two_of_the_plain_instruction(cuda, opcode):
    operands, inputs = "%0, %1, %2" + ", %3" * opcode.startswith("fma"), pairs_of_floats()
    packed = f'asm("{opcode}.f32x2 {operands};" : "=l"(d) : "l"(a), "l"(b), "l"(c));'
    plain = f'unsigned r; asm("{opcode}.f32 {operands};" : "=r"(r) : "r"((int)a), "r"((int)b), "r"((int)c)); d = r;'
    got = run(cuda, packed, *(each.view("u8") for each in inputs))
    assert got.view(np.uint32).tolist() == run(cuda, plain, *inputs).tolist()


@pytest.mark.parametrize(
    ("body", "named"),
    [
        ('d = a; asm volatile("tcgen05.fence::before_thread_sync;");', "tcgen05.fence"),
        (
            """asm("{ .reg .b32 r, t<8>; cvt.u32.u64 r, %1; tcgen05.ld.sync.aligned.16x64b.x2.b32 {t0, t1}, [r];"
                   "tcgen05.wait::ld.sync.aligned; mov.b64 %0, {t0, t1}; }" : "=l"(d) : "l"(a));""",
            "tcgen05.ld",
        ),
        ('int r; asm("cvt.rs.f16x2.f32 %0, %1, %1, %1;" : "=r"(r) : "r"((int)a)); d = r;', "cvt.rs"),
    ],
)
def test_what_is_not_modelled_is_refused_by_name(cuda, body, named):
    with pytest.raises(UnsupportedError, match=rf"k\.cu:\d+: the CPU back end cannot run {named}"):
        run(cuda, body, np.zeros(1, np.uint64))
