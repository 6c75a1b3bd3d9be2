"""C functions that hand their arguments to Python. They are made with LLVM, so they need no host compiler."""

import ctypes
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

import torch

from kerncheck.emulator.native import jit

Handler = Callable[[Iterator[int]], int | None]  # takes the arguments' words, and answers in up to 128 bits

_WORDS, _AT_ONCE = 12, 64
_ARGUMENTS = ", ".join(f"i64 %a{place}" for place in range(_WORDS))

_handlers: list[Handler] = []
_thrown = ctypes.create_string_buffer(4096)


def thunk(handler: Handler) -> int:
    """The address of a function of integers and pointers. What `handler` raises, it throws as a `c10::Error`."""
    group, place = divmod(len(_handlers), _AT_ONCE)
    _handlers.append(handler)
    return _group(group)[place]


@cache
def torch_library(name: str) -> Any:
    return ctypes.CDLL(str(Path(torch.__file__).with_name("lib") / f"lib{name}.so"))


def address_in(library: str, symbol: str) -> int:
    return ctypes.addressof(ctypes.c_char.in_dll(torch_library(library), symbol))


@ctypes.CFUNCTYPE(None, ctypes.c_uint64, ctypes.POINTER(ctypes.c_uint64))  # type: ignore[untyped-decorator]
def _dispatch(number: int, words: "ctypes._Pointer[ctypes.c_uint64]") -> None:
    """Two words after the arguments take the answer, and a third the text to throw."""
    try:
        words[_WORDS + 1], words[_WORDS] = divmod(_handlers[number](iter(words[:_WORDS])) or 0, 2**64)
    except BaseException as error:
        _thrown.value = (str(error) or type(error).__name__).encode(errors="replace")[: len(_thrown) - 1]
        words[_WORDS + 2] = ctypes.addressof(_thrown)


@cache
def _group(group: int) -> list[int]:
    name, table = f"kerncheck_thunks_{group}", (ctypes.c_uint64 * _AT_ONCE)()
    jit.load({name: _text(name, group * _AT_ONCE)})
    throw = address_in("c10", "_ZN3c106detail14torchCheckFailEPKcS2_jS2_")
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3)(jit.address(name))(_dispatch, throw, table)
    return list(table)


def _text(name: str, first: int) -> str:
    """The function `name` is told what to call, and lists the thunks."""
    stores = (f"%p{at} = getelementptr i64, ptr %words, i64 {at}\nstore i64 %a{at}, ptr %p{at}" for at in range(_WORDS))
    thunks = (
        f"define internal {{i64, i64}} @thunk{at}({_ARGUMENTS}) uwtable {{\n"
        f"%answer = call {{i64, i64}} @forward({_ARGUMENTS}, i64 {first + at})\nret {{i64, i64}} %answer\n}}"
        for at in range(_AT_ONCE)
    )
    listed = (
        f"%p{at} = getelementptr ptr, ptr %out, i64 {at}\nstore ptr @thunk{at}, ptr %p{at}" for at in range(_AT_ONCE)
    )
    return "\n".join(
        [
            "@dispatch = internal global ptr null\n@throw = internal global ptr null\n@blank = internal constant i8 0",
            f"define internal {{i64, i64}} @forward({_ARGUMENTS}, i64 %number) uwtable noinline {{",
            f"%words = alloca [{_WORDS + 3} x i64]",
            *stores,
            f"%answer_at = getelementptr i64, ptr %words, i64 {_WORDS}",
            f"%text_at = getelementptr i64, ptr %words, i64 {_WORDS + 2}",
            "store ptr null, ptr %text_at",
            "%dispatch = load ptr, ptr @dispatch\ncall void %dispatch(i64 %number, ptr %words)",
            "%text = load ptr, ptr %text_at\n%returns = icmp eq ptr %text, null",
            "br i1 %returns, label %done, label %failed",
            "failed:\n%throw = load ptr, ptr @throw",
            "call void %throw(ptr @blank, ptr @blank, i32 0, ptr %text)\nbr label %done",
            "done:\n%answer = load {i64, i64}, ptr %answer_at\nret {i64, i64} %answer\n}",
            *thunks,
            f"define void @{name}(ptr %dispatch, ptr %throw, ptr %out) {{",
            "store ptr %dispatch, ptr @dispatch\nstore ptr %throw, ptr @throw",
            *listed,
            "ret void\n}",
        ]
    )
