"""Structures that Python and native code share, and the operations that only native code has."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import TYPE_CHECKING, Annotated, Any, Generic, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")
U8 = Annotated[int, "u8"]
U16 = Annotated[int, "u16"]
U32 = Annotated[int, "u32"]
_INTEGERS: dict[Any, Any] = {U8: ctypes.c_uint8, U16: ctypes.c_uint16, U32: ctypes.c_uint32}


class Array(Generic[T]):
    """A pointer to elements, with no length. As a field, `Annotated[Array[T], n]` holds n elements in place."""

    def __init__(self, at: int, element: Any) -> None:
        self.at = at
        self.element = element

    def __getitem__(self, index: int) -> T:
        at = self.at + index * sizeof(self.element)
        value: T = view(self.element, at) if is_struct(self.element) else _cell(self.element, at).value
        return value

    def __setitem__(self, index: int, value: T) -> None:
        _cell(self.element, self.at + index * sizeof(self.element)).value = value


class NativeStruct:
    """A pointer to the fields that a subclass annotates: 64-bit integers, pointers and arrays."""

    at: int

    def __init__(self, at: int) -> None:
        self.__dict__["at"] = at

    if not TYPE_CHECKING:  # so that a misspelt field is a type error

        def __getattr__(self, name):
            field = fields(type(self))[name]
            at = self.at + field.offset
            value = at if field.in_place else ctypes.c_int64.from_address(at).value
            return value if field.type is int else view(field.type, value)

        def __setattr__(self, name, value):
            at = self.at + fields(type(self))[name].offset
            ctypes.c_int64.from_address(at).value = value if isinstance(value, int) else value.at


@dataclass(frozen=True)
class NativeField:
    offset: int
    size: int
    type: Any
    in_place: bool


@cache
def fields(struct: type) -> dict[str, NativeField]:
    found, offset = {}, 0
    for name, hint in get_type_hints(struct, include_extras=True).items():
        if name == "at":
            continue
        in_place = get_origin(hint) is Annotated
        kind, count = get_args(hint) if in_place else (hint, 0)
        size = count * sizeof(get_args(kind)[0]) if in_place else 8
        found[name] = NativeField(offset, size, kind, in_place)
        offset += size
    return found


@cache
def is_struct(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, NativeStruct)


@cache
def sizeof(kind: Any) -> int:
    if is_struct(kind):
        return sum(field.size for field in fields(kind).values())
    return ctypes.sizeof(_INTEGERS.get(kind, ctypes.c_int64))


def _cell(kind: Any, at: int) -> Any:
    return _INTEGERS.get(kind, ctypes.c_int64).from_address(at)


def view(kind: type[T], at: int) -> T:
    """The memory at an address, as a structure or an array."""
    made: T = _maker(kind)(at)  # type: ignore[arg-type]
    return made


@cache
def _maker(kind: Any) -> Any:
    return kind if is_struct(kind) else partial(Array, element=get_args(kind)[0])


# The translator replaces each call of the functions below. Their bodies say what the native code does.


def lowest(bits: int) -> int:
    return (bits & -bits).bit_length() - 1


def highest(bits: int) -> int:
    return bits.bit_length() - 1


def population(bits: int) -> int:
    return bits.bit_count()


def each(bits: int) -> Iterator[int]:
    """The positions of the set bits, lowest first."""
    return (at for at in range(64) if bits >> at & 1)


def copy(to: int, source: int, size: int) -> None:
    ctypes.memmove(to, source, size)


def fill(to: int, byte: int, size: int) -> None:
    ctypes.memset(to, byte, size)


def invoke(function: int, first: int, second: int, third: int) -> int:
    return int(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)(function)(first, second, third))


def calloc(count: int, size: int) -> int:
    return int(ctypes.CFUNCTYPE(*[ctypes.c_int64] * 3)(("calloc", ctypes.CDLL(None)))(count, size))


def free(at: int) -> None:
    ctypes.CDLL(None).free(ctypes.c_void_p(at))
