"""Every form of the matrix instructions, each with a kernel and its operands.

A block is one warp. It finds its operands as `given[register][lane]` and leaves its results in the same way.
"""

import hashlib
import json
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np

HEADER = ".version 8.8\n.target sm_90\n.address_size 64\n"
WARPS = 16  # for each regime
GIVEN, RESULTS = 32, 8  # the most registers, of 8 bytes a lane
FLOATS = {  # the bits of the exponent and of the fraction
    **{"f16": (5, 10), "bf16": (8, 7), "tf32": (8, 23), "f32": (8, 23), "f64": (11, 52)},
    **{"e4m3": (4, 3), "e5m2": (5, 2)},
}
BITS = {name: 1 + sum(widths) for name, widths in FLOATS.items()} | {"s8": 8, "u8": 8, "s4": 4, "u4": 4, "s32": 32}
FLOAT_REGIMES = ("random", "wide", "cancelling", "subnormal", "underflowing", "overflowing", "zeros", "special")
WMMA_SHAPES = ((16, 16, 16), (32, 8, 16), (8, 32, 16))


@dataclass(frozen=True)
class MatrixForm:
    body: str
    types: tuple[str, ...] = ("s32",) * GIVEN  # of each register that is given
    roles: str = "a" * GIVEN  # the matrix that each belongs to
    regimes: tuple[str, ...] = ("bits",)


def _registers(name, first, count):
    return "{" + ", ".join(f"%{'d' if name == 'f64' else 'r'}{index}" for index in range(first, first + count)) + "}"


def _move(load, name, first, count):
    kind, letter = ("b64", "d") if name == "f64" else ("b32", "r")
    text = "ld.global.{0} %{1}{2}, [%mine+{3}];" if load else "st.global.{0} [%result+{3}], %{1}{2};"
    return "".join(text.format(kind, letter, first + index, 256 * index) for index in range(count))


def _count(name, elements):
    return elements * min(BITS[name], 32) // 1024


def _product(opcode, shape, a, b, c, d, wmma=False):
    m, n, k = shape
    counts = [8, 8] if wmma and a == "f16" else [_count(a, m * k), _count(b, k * n)]
    counts.append(_count(c, m * n))
    lists = [_registers(a, sum(counts[:index]), count) for index, count in enumerate(counts)]
    results = _count(d, m * n)
    body = f"{_move(True, a, 0, sum(counts))} {opcode} {_registers(d, GIVEN, results)}, {', '.join(lists)};"
    roles = "".join(role * count for role, count in zip("abc", counts, strict=True))
    types = tuple({"a": a, "b": b, "c": c}[role] for role in roles)
    regimes = FLOAT_REGIMES if a in FLOATS else ("bits", "saturating")
    return opcode, MatrixForm(body + _move(False, d, GIVEN, results), types, roles, regimes)


def _shape(shape):
    return "m{}n{}k{}".format(*shape)


def _mma_forms():
    def form(shape, a, b, c, option=""):
        return _product(f"mma.sync.aligned.{_shape(shape)}.row.col{option}.{c}.{a}.{b}.{c}", shape, a, b, c, c)

    for k, (a, c) in product((8, 16), (("f16", "f16"), ("f16", "f32"), ("bf16", "f32"))):
        yield form((16, 8, k), a, a, c)
    for k in (4, 8):
        yield form((16, 8, k), "tf32", "tf32", "f32")
    for k, a, b, c in product((16, 32), ("e4m3", "e5m2"), ("e4m3", "e5m2"), ("f16", "f32")):
        yield form((16, 8, k), a, b, c)
    for shape, option in product(((8, 8, 4), (16, 8, 4), (16, 8, 8), (16, 8, 16)), ("", ".rn", ".rz", ".rm", ".rp")):
        yield form(shape, "f64", "f64", "f64", option)
    sizes = ((8, 128), (16, 128), (16, 256))  # m, and the bits in a row of A
    for bits, (m, width), a, b, option in product((8, 4), sizes, "su", "su", ("", ".satfinite")):
        yield form((m, 8, width // bits), f"{a}{bits}", f"{b}{bits}", "s32", option)


def _wmma_products():
    for layouts in ("row.col", "row.row", "col.col", "col.row"):
        start = f"wmma.mma.sync.aligned.{layouts}"
        for shape in WMMA_SHAPES:
            for c, d in product(("f16", "f32"), repeat=2):
                yield _product(f"{start}.{_shape(shape)}.{d}.{c}", shape, "f16", "f16", c, d, wmma=True)
            yield _product(f"{start}.{_shape(shape)}.f32.bf16.bf16.f32", shape, "bf16", "bf16", "f32", "f32")
            for a, option in product(("s8", "u8"), ("", ".satfinite")):
                yield _product(f"{start}.{_shape(shape)}.s32.{a}.{a}.s32{option}", shape, a, a, "s32", "s32")
        yield _product(f"{start}.m16n16k8.f32.tf32.tf32.f32", (16, 16, 8), "tf32", "tf32", "f32", "f32")
        for option in ("", ".rn", ".rz", ".rm", ".rp"):
            yield _product(f"{start}.m8n8k4{option}.f64.f64.f64.f64", (8, 8, 4), *["f64"] * 4)
    for a, option in product(("s4", "u4"), ("", ".satfinite")):
        opcode = f"wmma.mma.sync.aligned.row.col.m8n8k32.s32.{a}.{a}.s32{option}"
        yield _product(opcode, (8, 8, 32), a, a, "s32", "s32")


def _wmma_moves():
    kinds = [(shape, ("f16", "bf16", "s8", "u8"), ("f16", "f32", "s32")) for shape in WMMA_SHAPES]
    kinds += [((16, 16, 8), ["tf32"], ["f32"]), ((8, 8, 4), ["f64"], ["f64"]), ((8, 8, 32), ["s4", "u4"], ["s32"])]
    for ((m, n, k), inputs, sums), role, layout in product(kinds, "abcd", ("row", "col")):
        rows, columns = {"a": (m, k), "b": (k, n)}.get(role, (m, n))
        for name in inputs if role in "ab" else sums:
            if BITS[name] == 4 and layout != {"a": "row", "b": "col"}[role]:
                continue
            count = 8 if name == "f16" and role in "ab" else _count(name, rows * columns)
            length = columns if layout == "row" else rows
            padded = (length * BITS[name] // 128 + 1) * 128 // BITS[name]
            registers = _registers(name, 0, count)
            opcode = f"wmma.{'store' if role == 'd' else 'load'}.{role}.sync.aligned.{layout}.{_shape((m, n, k))}"
            for space, base, stride in ((".global", "%given", ""), (".shared", "tile", f", {padded}")):
                full = f"{opcode}{space}.{name}"
                if role != "d":
                    body = f"{_FILL} {full} {registers}, [{base}]{stride}; {_move(False, name, 0, count)}"
                elif stride:
                    body = f"{_FILL} {_move(True, name, 0, count)} {full} [tile], {registers}{stride}; {_DRAIN}"
                else:
                    body = f"{_move(True, name, 0, count)} {full} [%results], {registers};"
                yield full, MatrixForm(body, ("f64",) * GIVEN)


_FILL = "".join(f"ld.global.b64 %d39, [%mine+{at}]; st.shared.b64 [%own+{at}], %d39;" for at in range(0, 2048, 256))
_FILL += "bar.sync 0;"
_DRAIN = "bar.sync 0;"
_DRAIN += "".join(f"ld.shared.b64 %d39, [%own+{at}]; st.global.b64 [%result+{at}], %d39;" for at in range(0, 2048, 256))


def _plain_moves():
    rows = "mul.lo.u32 %r39, %lane, 5; and.b32 %r39, %r39, 31; mov.u32 %r38, tile; mad.lo.u32 %r39, %r39, 48, %r38;"
    for count, option in product((1, 2, 4), ("", ".trans")):
        form, registers = f"matrix.sync.aligned.m8n8.x{count}{option}.shared.b16", _registers("b32", 0, count)
        load = f"ld{form} {registers}, [%r39+16]; {_move(False, 'b32', 0, count)}"
        store = f"{_move(True, 'b32', 0, count)} st{form} [%r39+16], {registers}; {_DRAIN}"
        yield f"ld{form}", MatrixForm(_FILL + rows + load, ("f64",) * GIVEN)
        yield f"st{form}", MatrixForm(_FILL + rows + store, ("f64",) * GIVEN)
    opcode = "movmatrix.sync.aligned.m8n8.trans.b16"
    yield opcode, MatrixForm(f"{_move(True, 'b32', 0, 1)} {opcode} %r1, %r0; {_move(False, 'b32', 1, 1)}")


FORMS = dict([*_mma_forms(), *_wmma_products(), *_wmma_moves(), *_plain_moves()])


def kernel_text(name, form):
    """The kernel, on one line."""
    return (
        f".visible .entry {name}(.param .u64 given, .param .u64 results) {{"
        ".reg .b32 %r<40>, %lane, %block, %own; .reg .b64 %d<40>, %given, %results, %mine, %result;"
        ".shared .align 128 .b8 tile[2048]; mov.u32 %lane, %tid.x; mov.u32 %block, %ctaid.x;"
        "ld.param.u64 %given, [given]; ld.param.u64 %results, [results];"
        f"mad.wide.u32 %given, %block, {256 * GIVEN}, %given; mad.wide.u32 %results, %block, {256 * RESULTS}, %results;"
        "mad.wide.u32 %mine, %lane, 8, %given; mad.wide.u32 %result, %lane, 8, %results;"
        f"mov.u32 %own, tile; mad.lo.u32 %own, %lane, 8, %own; {form.body} ret; }}\n"
    )


def noise(seed, *shape):
    """Random words that are the same on any NumPy version."""
    return np.frombuffer(hashlib.shake_128(seed.encode()).digest(8 * int(np.prod(shape))), "<u8").reshape(shape)


def floats(name, role, regime, sum_name, seed, shape):
    """The bits of floats. Each warp of a regime has its own scale, or its own share of special values."""
    exponent_bits, fraction_bits = FLOATS[name]
    top, bias, full = (1 << exponent_bits) - 1, (1 << exponent_bits - 1) - 1, (1 << fraction_bits) - 1
    sum_bias = (1 << FLOATS[sum_name][0] - 1) - 1
    sign, fraction, draw, choice = (noise(seed, 4, *shape) >> np.uint64(1)).astype(np.int64)
    fraction, warp = fraction & full, np.arange(WARPS).reshape(-1, 1, 1)
    exponent = bias + draw % 5 - 2
    if regime == "wide":
        exponent = bias + draw % (2 * warp + 5) - warp - 4
    elif regime == "cancelling":
        fraction = fraction & (3 << 13 if name == "tf32" else 3) if role != "c" else fraction
        exponent = bias + warp % 2 - (draw % 30 if role == "c" else 0 * draw)
    elif regime == "subnormal":
        exponent = exponent + warp % 4 if role == "b" else draw % 3 // 2
        fraction >>= choice % fraction_bits * (warp % 2)
    elif regime == "underflowing":
        exponent = draw % 4 // 3 if role == "c" else bias - (sum_bias + warp * 2) // 2 - draw % 4
        fraction = np.where((role == "c") & (choice % 4 < warp % 4), 0, fraction)
    elif regime == "overflowing":
        exponent = top - 1 - draw % 3 if role == "c" else bias + sum_bias // 2 - draw % 3 + warp % 3 - 1
    exponent = np.clip(exponent, 0, top - 1)
    bits = exponent << fraction_bits | fraction
    if regime == "zeros":
        bits = np.where(choice % 16 <= warp, 0, bits)
        sign = np.where(warp % 4 == 3, int(role != "b"), sign)
    elif regime == "special":
        infinity = top << fraction_bits
        specials = np.array([0, 0, 1, infinity, infinity, infinity - 1, infinity | full, infinity | 1])
        special = np.where(draw % 9 == 8, infinity | fraction, specials[draw % 9 % 8])
        bits = np.where(choice % 128 <= warp * (4 if role == "c" else 1), special, bits)
    return bits.astype(np.uint64) | (sign & 1).astype(np.uint64) << np.uint64(BITS[name] - 1)


@cache
def _words(regime, register, name, role, sum_name):
    seed = f"{regime} {register}"
    if regime in FLOAT_REGIMES:
        count = max(32 // BITS[name], 1)
        parts = floats(name, role, regime, sum_name, seed, (WARPS, 32, count))
        return np.bitwise_or.reduce(parts << (np.arange(count) * BITS[name]).astype(np.uint64), axis=2)
    words = noise(seed, WARPS, 32)
    if regime == "saturating" and role == "c":  # near both ends of int32
        reach = np.uint64(32) << np.arange(WARPS, dtype=np.uint64)[:, None]
        return np.uint64(1 << 31) + words % reach - reach // np.uint64(2)
    return words


def operands(form):
    """`given[warp][register][lane]`, with the warps of one regime after another."""
    given = np.zeros((len(form.regimes), WARPS, GIVEN, 32), np.uint64)
    for (index, regime), (register, name) in product(enumerate(form.regimes), enumerate(form.types)):
        given[index, :, register] = _words(regime, register, name, form.roles[register], form.types[-1])
    return given.reshape(-1, GIVEN, 32)


def digests(form, results):
    parts = zip(form.regimes, np.split(results, len(form.regimes)), strict=True)
    return {regime: hashlib.sha256(part.tobytes()).hexdigest()[:12] for regime, part in parts}


def save(path, device, answers):
    """Keeps a digest of each form's results in each regime, with a line for each form."""
    lines = [f"{json.dumps(text)}: {json.dumps(digests(FORMS[text], results))}" for text, results in answers.items()]
    path.write_text(f'{{"device": {json.dumps(device)}, "forms": {{\n' + ",\n".join(lines) + "\n}}\n")


def on_gpu(form, cubin, name):
    import cupy

    given = operands(form)
    results = cupy.zeros((len(given), RESULTS, 32), np.uint64)
    cupy.RawModule(path=str(cubin)).get_function(name)((len(given),), (32,), (cupy.asarray(given), results))
    return results.get()
