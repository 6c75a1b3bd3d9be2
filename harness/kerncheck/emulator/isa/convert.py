"""`cvt`, between all integer and float types."""

from kerncheck.emulator.isa.arithmetic import saturated
from kerncheck.emulator.isa.builder import FLOATS, HALVES, INTEGERS, Builder, UnknownForm, defines, type_of
from kerncheck.emulator.isa.floating import FloatType
from kerncheck.emulator.isa.lanes import F32, F64, S32, U32, Lanes, Type, joined, unsigned
from kerncheck.emulator.isa.rounding import (
    FORMATS,
    ROUNDINGS,
    NarrowFormat,
    canonical,
    flushed,
    integer_as_float,
    narrowed,
    propagated,
    rounded,
)

_WHOLE = (*INTEGERS, "u8", "s8")
_REAL = (*FLOATS, *HALVES, "tf32", "e4m3x2", "e5m2x2", "e2m3x2", "e3m2x2", "e2m1x2")
_SCALES = "ue8m0x2"  # two powers of two, each an exponent alone: it has no sign and no zero, and 255 is NaN
_TO_WHOLE = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_PRECISION = {"f32": 24, "f64": 53} | {name: known.mantissa + 1 for name, known in FORMATS.items()}


@defines("cvt")
def convert(b: Builder) -> None:
    if b.take("pack"):
        _pack(b)
        return
    target, source = b.need(*_WHOLE, *_REAL, _SCALES), b.need(*_WHOLE, *_REAL, _SCALES)
    if _SCALES in (target, source):
        b.write(_to_scales(b, source) if target == _SCALES else _from_scales(b, target))
        return
    flush = bool(b.take("ftz"))
    if source in _WHOLE:
        x = b.read(1, source)
        if target in _WHOLE:
            b.write(saturated(x, type_of(target)) if b.take("sat") else x.to(type_of(target)))
        elif target in _PRECISION:
            _write_floats(b, [_from_integer(x, target, mode := b.need(*ROUNDINGS))], target, mode, flush)
        else:
            raise UnknownForm
        return
    kind = FloatType(source, flush and source == "f32" and target != "f16")
    if target.endswith("x2") and source == "f32":
        elements = [kind.unpack(x)[0] for x in reversed(b.sources(source, 2))]
    elif target.endswith("x2") == source.endswith("x2") and source != "tf32":
        elements = kind.unpack(b.read(1, source))
    else:
        raise UnknownForm
    if whole := b.take(*_TO_WHOLE):
        (x,) = elements
        elements = [x.intrinsic(_TO_WHOLE[whole])]
        if target not in _WHOLE:
            elements = [propagated(elements[0], x) if x.type == F64 else canonical(elements[0])]
    if target not in _WHOLE:
        _write_floats(b, elements, target, b.take(*ROUNDINGS, "rna") or "rn", flush, source)
    elif whole:
        b.take("sat")  # it saturates in any case
        b.write(_to_integer(elements[0], type_of(target)))
    else:
        raise UnknownForm


def _to_scales(b: Builder, source: str) -> Lanes:
    """Rounds two magnitudes down or up to powers of two."""
    if source not in ("f32", "bf16x2"):
        raise UnknownForm
    values = b.sources("f32", 2)[::-1] if source == "f32" else FloatType(source).unpack(b.read(1, source))
    rounds_up, greatest = b.need("rz", "rp") == "rp", 254 if b.take("satfinite") else 255
    scales = []
    for x in values:
        magnitude = x.bits & 0x7FFFFFFF
        # The least scale, 2**-127, is a subnormal float32.
        exponent = (magnitude > 1 << 22).choose(magnitude + 0x7FFFFF >> 23, 0) if rounds_up else magnitude >> 23
        scales.append(x.is_nan.choose(255, exponent.min(greatest)).to(unsigned(8)))
    return joined(scales)


def _from_scales(b: Builder, target: str) -> Lanes:
    if target != "bf16x2":
        raise UnknownForm
    b.need("rn")
    scales = [each.to(unsigned(16)) for each in b.read(1, _SCALES).split(2)]
    return joined([each.eq(255).choose(FORMATS["bf16"].nan, (each << 7).max(1 << 6)) for each in scales])


def _from_integer(x: Lanes, target: str, mode: str) -> Lanes:
    if target in FLOATS and (mode == "rn" or x.type.bits <= _PRECISION[target]):
        return x.to(type_of(target))
    return integer_as_float(x, _PRECISION[target], mode)


def _to_integer(x: Lanes, kind: Type) -> Lanes:
    too_large = x >= float(kind.greatest + 1)
    inside = (too_large | x.is_nan).choose(0, x.max(kind.least))
    result = too_large.choose(kind.greatest, inside.to(kind if kind.bits >= 32 else S32).to(kind))
    return x.is_nan.choose(1 << kind.bits - 1 if 64 in (kind.bits, x.type.bits) else 0, result)


def _write_floats(b: Builder, elements: list[Lanes], target: str, mode: str, flush: bool, source: str = "") -> None:
    limit, name = b.take("sat", "relu"), target.removesuffix("x2")
    if limit:
        elements = [x.clamp(0, 1) if limit == "sat" else (x <= 0).choose(0, x) for x in elements]
    if name in FORMATS:
        finite = bool(b.take("satfinite") if FORMATS[name].bits > 8 else b.need("satfinite"))
        result = joined([narrowed(x, FORMATS[name], mode, finite) for x in elements])
        if name == "tf32" and mode == "rna":  # done in integer arithmetic, which only cuts a NaN short
            result = elements[0].is_nan.choose((elements[0].bits & -1 << 13) - (finite << 13), result)
        elif source == "f64":
            result = elements[0].is_nan.choose(_shortened_nan(elements[0], FORMATS[name]).to(result.type), result)
        b.write(result)
        return
    (x,) = elements
    if mode == "rna":
        raise UnknownForm
    if name == "f64":
        b.write((canonical(x) if flush and source == "f32" else x).to(F64))
        return
    if x.type == F64:
        x = rounded(b, mode, lambda value: value.to(F32), [x])
    elif flush or source == "f16":  # the others only move bits
        x = canonical(x)
    b.write(flushed(x) if flush else x)


def _shortened_nan(x: Lanes, target: NarrowFormat) -> Lanes:
    """Narrows a float64 NaN, which keeps its sign and the top of its payload, and becomes quiet."""
    quiet = target.nan & -1 << target.mantissa - 1
    return x.bits >> 63 << target.bits - 1 | x.bits >> 52 - target.mantissa & target.nan | quiet


def _pack(b: Builder) -> None:
    b.need("sat")
    name = b.need("u16", "s16", "u8", "s8", "u4", "s4", "u2", "s2")
    kind = Type(name[0], int(name[1:]))
    high, low = (x.clamp(kind.least, kind.greatest).bits & (1 << kind.bits) - 1 for x in b.sources(b.need("s32"), 2))
    packed = (high << kind.bits | low).view(U32)
    b.write(packed if kind.bits == 16 else b.read(3, b.need("b32")) << 2 * kind.bits | packed)
