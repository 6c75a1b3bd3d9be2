"""Structures that Python and native code share, and the operations that only native code has."""

import ctypes
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Any, Generic, TypeVar, get_args, get_origin, get_type_hints

T = TypeVar("T")
U8 = Annotated[int, "u8"]
U16 = Annotated[int, "u16"]
U32 = Annotated[int, "u32"]
_INTEGERS: dict[Any, Any] = {U8: ctypes.c_uint8, U16: ctypes.c_uint16, U32: ctypes.c_uint32}
_word_at = ctypes.c_int64.from_address


class Array(Generic[T]):
    """A pointer to elements, with no length. As a field, `Annotated[Array[T], n]` holds n elements in place."""

    def __init__(self, at: int, element: Any) -> None:
        self.at = at
        self._size, self._cell, self._holds_structs = _elements(element)

    def __getitem__(self, index: int) -> T:
        cell = self._cell(self.at + index * self._size)
        value: T = cell if self._holds_structs else cell.value
        return value

    def __setitem__(self, index: int, value: T) -> None:
        self._cell(self.at + index * self._size).value = value


class NativeStruct:
    """A pointer to the fields that a subclass annotates: 64-bit integers, pointers and arrays."""

    at: int

    def __init__(self, at: int) -> None:
        self.at = at

    def __init_subclass__(cls) -> None:
        for name in cls.__annotations__:
            setattr(cls, name, _Member(cls, name))


class _Member:
    """Reads and writes one field from Python. Its type is looked up late, since structures point to each other."""

    def __init__(self, struct: type, name: str) -> None:
        self._struct, self._name = struct, name

    @cached_property
    def _access(self) -> tuple[int, bool, Any]:
        field = fields(self._struct)[self._name]
        return field.offset, field.in_place, int if field.type is int else _maker(field.type)

    def __get__(self, owner: NativeStruct, _: type) -> object:
        offset, in_place, make = self._access
        return make(owner.at + offset if in_place else _word_at(owner.at + offset).value)

    def __set__(self, owner: NativeStruct, value: Any) -> None:
        _word_at(owner.at + self._access[0]).value = value if isinstance(value, int) else value.at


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


@cache
def _elements(kind: Any) -> tuple[int, Any, bool]:
    """An element's size, what makes one from its address, and whether that is a structure."""
    return sizeof(kind), kind if is_struct(kind) else _INTEGERS.get(kind, ctypes.c_int64).from_address, is_struct(kind)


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
