"""How a Python function serves a C one: it takes the runtime and the C arguments, and returns None for success."""

import ctypes
import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any, TypeVar, get_type_hints

from kerncheck.compile.kernel import Dim3
from kerncheck.host.runtime import Runtime
from kerncheck.host.statuses import RefusedError, Status

Int = Annotated[int, "32 bits"]  # a plain `int` is a pointer or a size
F = TypeVar("F", bound=Callable[..., int | None])

_LOW = 2**32 - 1


@dataclass(frozen=True)
class Served:
    function: Callable[..., int | None]
    kinds: tuple[Any, ...]

    def __call__(self, runtime: Runtime, words: Iterator[int]) -> int:
        return self.function(runtime, *[_decoded(kind, words) for kind in self.kinds]) or 0


FUNCTIONS: dict[str, Served] = {}


def serves(*names: str) -> Callable[[F], F]:
    """The function's annotations say how to read its arguments. Those after the last that it takes are ignored."""

    def enter(function: F) -> F:
        hints = get_type_hints(function, include_extras=True)
        kinds = tuple(kind for name, kind in hints.items() if name not in ("runtime", "return"))
        FUNCTIONS.update(dict.fromkeys(names, Served(function, kinds)))
        return function

    return enter


def put(address: int, layout: str, *values: object) -> None:
    """Stores a result, packed as `struct` does."""
    content = struct.pack(layout, *values)
    ctypes.memmove(_not_null(address), content, len(content))


def get(address: int, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, ctypes.string_at(_not_null(address), struct.calcsize(layout)))


def text_at(address: int) -> str:
    return ctypes.string_at(_not_null(address)).decode(errors="replace")


def _not_null(address: int) -> int:
    if not address:
        raise RefusedError(Status.InvalidValue, "a pointer is null")
    return address


def _decoded(kind: Any, words: Iterator[int]) -> int | Dim3:
    word = next(words)
    if kind == Dim3:
        return word & _LOW, word >> 32, next(words) & _LOW
    return ctypes.c_int32(word).value if kind == Int else word
