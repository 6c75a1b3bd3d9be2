"""Checks a launch's arguments against the kernel's signature, and turns each into its parameter's bytes."""

from __future__ import annotations

import math
import numbers
import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary

from kerncheck.compile.kernel import Kernel, Parameter
from kerncheck.dtypes import SCALARS, DType
from kerncheck.errors import ArgumentError

_NATIVE = {DType.FLOAT64: struct.Struct("<d"), DType.FLOAT32: struct.Struct("<f"), DType.FLOAT16: struct.Struct("<e")}
# Mantissa bits, exponent bias, the largest finite code, and infinity's code if there is one.
_EMULATED = {
    DType.BFLOAT16: (7, 127, 0x7F7F, 0x7F80),
    DType.FLOAT8_E5M2: (2, 15, 0x7B, 0x7C),
    DType.FLOAT8_E4M3: (3, 7, 0x7E, None),
}


@dataclass(frozen=True, slots=True)
class Pointer:
    """A tensor's address."""

    address: int


@dataclass(frozen=True, slots=True)
class Typed:
    """A number with a stated type."""

    dtype: DType
    value: bool | int | float


class MapBytes(bytes):
    """An encoded tensor map."""


@dataclass(frozen=True, slots=True)
class StructValue:
    """A struct, passed by value in C layout."""

    fields: tuple[Pointer | Typed | StructValue | MapBytes | None, ...]


@dataclass(frozen=True, slots=True)
class CxxValue:
    """A C++ expression."""

    text: str


@dataclass(frozen=True, slots=True)
class NamedValue:
    """A struct's members by name."""

    members: tuple[tuple[str, Argument | ArrayValue], ...]


@dataclass(frozen=True, slots=True)
class ArrayValue:
    """The first elements of an array in a NamedValue."""

    items: tuple[Argument | ArrayValue, ...]


Argument: TypeAlias = Pointer | Typed | StructValue | NamedValue | CxxValue | bool | int | float | bytes | None


class _MisfitError(Exception):
    """Says why a value does not fit, to end a sentence about it."""


def _number(value: Any) -> int | float:
    """A Python number for any number, numpy's included."""
    if isinstance(value, numbers.Integral) or type(value).__name__ in ("bool", "bool_"):
        return int(value)
    if isinstance(value, numbers.Real):
        return float(value)
    raise _MisfitError("is not a number")


def _encoder(dtype: DType) -> Callable[[Any], bytes]:
    """A function from a number to its bytes as a `dtype`."""
    if dtype.is_floating:
        return _float_encoder(_NATIVE[dtype].pack if dtype in _NATIVE else partial(_encode_small, dtype))
    bits = 1 if dtype is DType.BOOL else 8 * dtype.size
    low = -(2 ** (bits - 1)) if dtype.startswith("int") else 0
    return _integer_encoder(dtype.size, low, low + 2**bits - 1)


def _integer_encoder(size: int, low: int, high: int) -> Callable[[Any], bytes]:
    def encode(value: Any) -> bytes:
        if type(value) is not int:
            value = _number(value)
            if isinstance(value, float) and not value.is_integer():
                raise _MisfitError("is not a whole number")
            value = int(value)
        if not low <= value <= high:
            raise _MisfitError(f"is outside {low:,} to {high:,}")
        return int.to_bytes(value, size, "little", signed=value < 0)

    return encode


def rounded(dtype: DType, value: float) -> float:
    """The value of a floating `dtype` that is nearest to a finite `value`."""
    if dtype in _NATIVE:
        return float(_NATIVE[dtype].unpack(_NATIVE[dtype].pack(value))[0])
    steps, exponent = _steps(dtype, value)
    return math.copysign(math.ldexp(steps, exponent - _EMULATED[dtype][0]), value)


def _float_encoder(pack: Callable[[float], bytes]) -> Callable[[Any], bytes]:
    def encode(value: Any) -> bytes:
        try:
            return pack(value if type(value) is float else float(_number(value)))
        except OverflowError:
            raise _MisfitError("is too large for it") from None

    return encode


def _steps(dtype: DType, value: float) -> tuple[int, int]:
    """The magnitude in units in the last place, rounded to even, and the exponent that sets that unit."""
    mantissa, bias, _, _ = _EMULATED[dtype]
    exponent = max(math.frexp(value)[1] - 1, 1 - bias) if value else 1 - bias
    return round(math.ldexp(abs(value), mantissa - exponent)), exponent


def _encode_small(dtype: DType, value: float) -> bytes:
    mantissa, bias, largest, infinity = _EMULATED[dtype]
    sign = 1 << (8 * dtype.size - 1)
    if math.isnan(value):
        code = sign - 1
    elif math.isinf(value):
        if infinity is None:
            raise OverflowError
        code = infinity
    else:
        steps, exponent = _steps(dtype, value)
        code = ((exponent + bias - 1) << mantissa) + steps  # the leading bit of `steps` carries into the exponent
        if code > largest:
            raise OverflowError
    return (code | (sign if math.copysign(1, value) < 0 else 0)).to_bytes(dtype.size, "little")


_Packer = Callable[[Any], bytes]

_NULL = bytes(8)
_ENCODERS = {dtype: _encoder(dtype) for dtype in SCALARS}
_FLOAT_OF_SIZE = {4: DType.FLOAT32, 8: DType.FLOAT64}
# Where the `struct` module takes and refuses the same values as `pack`, and gives the same bytes. "?7x" is a null.
_INTEGERS = {
    f"{sign}int{8 << i}": code for sign, codes in (("", "bhiq"), ("u", "BHIQ")) for i, code in enumerate(codes)
}
_FLOATS = {"float32": "f", "float64": "d"}
_SCALAR_CODES: dict[type, dict[str, str]] = {int: _INTEGERS, bool: {**_INTEGERS, "bool": "?"}, float: _FLOATS}
_POINTER_CODES: dict[type, str] = {Pointer: "Q", type(None): "?7x"}
_packers: WeakKeyDictionary[Kernel, tuple[_Packer, ...]] = WeakKeyDictionary()


def pack(kernel: Kernel, values: Sequence[Argument]) -> tuple[bytes, ...]:
    """The bytes of each parameter."""
    packers = _packers.get(kernel)
    if packers is None:
        packers = _packers[kernel] = tuple(map(_packer, kernel.parameters))
    if len(values) != len(packers):
        signature = ", ".join(map(_describe_parameter, kernel.parameters))
        count = f"{len(packers)} argument{'' if len(packers) == 1 else 's'}"
        raise ArgumentError(f"{kernel.name} takes {count} ({signature}), but the launch gives {len(values)}")
    packed: list[bytes] = []
    try:
        for packer, value in zip(packers, values, strict=False):
            packed.append(packer(value))
    except _MisfitError as error:
        position = len(packed)
        wanted, given = _describe_parameter(kernel.parameters[position]), _describe(values[position])
        raise ArgumentError(f"{kernel.name}: argument {position + 1} must be {wanted}, but {given} {error}") from None
    return tuple(packed)


def pack_member(subject: str, member: Parameter, value: Argument) -> bytes:
    """The bytes of one member of a struct. `subject` starts the error."""
    try:
        return _pack(member, value)
    except _MisfitError as error:
        raise ArgumentError(
            f"{subject} must be {_describe_parameter(member)}, but {_describe(value)} {error}"
        ) from None


def bytes_given(parameter: Parameter, value: StructValue) -> bytes:
    """The parameter with zeros where `value` has padding, and only there. It is empty if the value does not fit."""

    def ones(field: Any) -> Any:
        if isinstance(field, StructValue):
            return StructValue(tuple(map(ones, field.fields)) or (Typed(DType.UINT8, 1),))
        if isinstance(field, Typed):
            return Typed(DType(f"int{8 * field.dtype.size}"), -1)
        return MapBytes(b"\xff" * len(field)) if isinstance(field, MapBytes) else Pointer(2**64 - 1)

    try:
        return _pack(parameter, ones(value))
    except _MisfitError:
        return b""


def plain_layout(kernel: Kernel, values: Sequence[Argument]) -> struct.Struct | None:
    """A layout that packs, in one call, any arguments of the same Python types. None if one needs converting.

    `pack` must accept `values`. The layout takes a pointer as its address, and does not check a byte string's length.
    """
    codes = [_code(parameter, type(value)) for parameter, value in zip(kernel.parameters, values, strict=True)]
    return struct.Struct("<" + "".join(codes)) if all(codes) else None


def _code(parameter: Parameter, given: type) -> str:
    if given is bytes:
        return f"{parameter.size}s"
    if parameter.kind == "scalar":
        return _SCALAR_CODES.get(given, {}).get(str(parameter.dtype), "")
    return _POINTER_CODES.get(given, "")


def narrowed(kernel: Kernel, values: Sequence[Argument]) -> dict[float, float]:
    """Each float among `values` that reaches the kernel rounded, with what the kernel gets. `pack` must accept them."""
    changed: dict[float, float] = {}
    for parameter, argument in zip(kernel.parameters, values, strict=True):
        if isinstance(argument, (float, Typed, StructValue)):
            changed = rounded_floats(parameter, argument) | changed
    return changed


def rounded_floats(parameter: Parameter, argument: Argument) -> dict[float, float]:
    """What `narrowed` gives for one parameter or member."""
    changed: dict[float, float] = {}
    for dtype, value in _numbers(argument, _type_for_float(parameter)):
        finite = dtype and dtype.is_floating and isinstance(value, float) and math.isfinite(value)
        if dtype and finite and (received := rounded(dtype, value)) != value:
            changed.setdefault(float(value), received)
    return changed


def _numbers(argument: Argument, dtype: DType | None) -> Iterator[tuple[DType | None, Any]]:
    if isinstance(argument, StructValue):
        for field in argument.fields:
            yield from _numbers(field, None)
    else:
        yield (argument.dtype, argument.value) if isinstance(argument, Typed) else (dtype, argument)


def _type_for_float(parameter: Parameter) -> DType | None:
    return parameter.dtype or (_FLOAT_OF_SIZE.get(parameter.size) if parameter.kind == "opaque" else None)


def _packer(parameter: Parameter) -> _Packer:
    """A function that packs this parameter. It runs on every launch, so it tries the usual type first."""
    if parameter.kind == "pointer":
        return lambda value: value.address.to_bytes(8, "little") if type(value) is Pointer else _pack(parameter, value)
    if parameter.kind == "scalar" and parameter.dtype:
        encode = _ENCODERS[parameter.dtype]
        return lambda value: encode(value) if type(value) in (int, float, bool) else _pack(parameter, value)
    return lambda value: _pack(parameter, value)


def _pack(parameter: Parameter, value: Argument) -> bytes:
    kind, size = parameter.kind, parameter.size
    if isinstance(value, MapBytes) and kind == "pointer":
        raise _MisfitError("is passed by value: add `in_memory: true` in a case, or `.to_tensor()` in Python")
    if isinstance(value, bytes):
        content = value
    elif value is None or isinstance(value, Pointer):
        if kind not in ("pointer", "opaque"):
            raise _MisfitError("is a pointer")
        content = _field(value)[0]
    elif kind == "pointer":
        raise _MisfitError("is not a tensor or null")
    elif isinstance(value, StructValue):
        if kind == "scalar":
            raise _MisfitError("is not a number")
        content = _padded(_field(value, parameter.align)[0], parameter.align)
    elif isinstance(value, Typed):
        if kind == "scalar" and value.dtype is not parameter.dtype:
            raise _MisfitError("has another type")
        content = _field(value)[0]
    else:
        content = _plain_number(parameter, _number(value))
    if len(content) != size:
        raise _MisfitError(f"has {len(content)} bytes")
    return content


def _plain_number(parameter: Parameter, value: int | float) -> bytes:
    size = parameter.size
    if parameter.kind == "struct":
        raise _MisfitError("is not a struct: write {struct: [{int32: n}, ...]}")
    if parameter.kind == "scalar" and parameter.dtype:
        return _ENCODERS[parameter.dtype](value)
    if size in (1, 2, 4, 8) and (parameter.dtype or isinstance(value, int)):
        return _integer_encoder(size, -(2 ** (8 * size - 1)), 2 ** (8 * size) - 1)(value)
    if size in _FLOAT_OF_SIZE:
        return _ENCODERS[_FLOAT_OF_SIZE[size]](value)
    raise _MisfitError("needs a stated type: write {struct: [{float16: x}, ...]}")


def _field(value: object, outermost: int = 1) -> tuple[bytes, int]:
    """The bytes and the alignment of a struct's field. `outermost` is the alignment of the parameter that holds it."""
    if isinstance(value, MapBytes):  # CUDA 12 aligns a CUtensorMap to 64 bytes, and CUDA 13 to 128
        return value, 128 if outermost >= 128 else 64
    if value is None or isinstance(value, Pointer):
        return (_NULL if value is None else value.address.to_bytes(8, "little")), 8
    if isinstance(value, Typed):
        return _ENCODERS[value.dtype](value.value), value.dtype.size
    if not isinstance(value, StructValue):
        raise _MisfitError("has no type")
    content, widest = b"", 1
    for position, field in enumerate(value.fields, start=1):
        try:
            piece, align = _field(field, outermost)
        except _MisfitError as error:
            raise _MisfitError(f"has as field {position} {_describe(field)}, which {error}") from None
        content, widest = _padded(content, align) + piece, max(widest, align)
    return _padded(content or b"\0", widest), widest


def _padded(content: bytes, align: int) -> bytes:
    return content + bytes(-len(content) % align)


def _describe_parameter(parameter: Parameter) -> str:
    if parameter.kind == "pointer":
        return "a pointer"
    if parameter.kind == "scalar":
        return str(parameter.dtype)
    noun = "a struct" if parameter.kind == "struct" else "an integer" if parameter.dtype else "a value"
    return f"{noun} of {parameter.size} bytes"


def _describe(value: object) -> str:
    if isinstance(value, Typed):
        return f"the {value.dtype} {value.value}"
    if isinstance(value, MapBytes):
        return "the tensor map"
    nouns = {Pointer: "a tensor", type(None): "null", StructValue: "the struct", bytes: "the byte string"}
    return nouns.get(type(value)) or f"the {type(value).__name__} {value!s:.60}"
