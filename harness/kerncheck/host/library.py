"""A launcher's shared library, loaded into this process, and one call of it."""

import ctypes
import numbers
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

import torch

from kerncheck.compile import cache
from kerncheck.compile.arguments import Pointer
from kerncheck.compile.host.entry import entry_name
from kerncheck.compile.names import type_name
from kerncheck.errors import ArgumentError, Location, SetupError

_MARK = b"kerncheck dispatch mark\0"
_POINTER, _STREAM, _INTEGER, _LARGE_INTEGER, _REAL, _BYTES = range(6)

_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)(("PyCapsule_New", ctypes.pythonapi))


Returned = list[torch.Tensor | None]


@dataclass(frozen=True)
class StreamHandle:
    handle: int


class Supplied(NamedTuple):
    """One value of a call, with what the case wrote for it."""

    value: object
    text: str
    where: Location
    tensor: torch.Tensor | None = None  # for a parameter that is an at::Tensor


class Ending(IntEnum):
    RETURNED = 0
    THREW = 1
    MISFIT = 2
    EXITED = 3
    STOPPED = 4  # by the stand-in


@dataclass(frozen=True)
class Ended:
    how: Ending
    status: int  # the cudaError_t that it returned
    what: str  # how it ended; or what it returned, if that is false, or another number than 0 and no cudaError_t
    narrowed: dict[float, float]  # the numbers that it received rounded
    tensors: Returned

    @property
    def notes(self) -> list[str]:
        if self.how is not Ending.RETURNED or not self.what:
            return []
        value = self.what if self.what == "false" else "a number other than 0"
        return [f"The launcher returns {value} in some examples. Only a `cudaError_t` is taken for a failure."]


class _Value(ctypes.Structure):
    _fields_ = (
        *(("form", ctypes.c_long), ("bits", ctypes.c_ulong)),
        *(("real", ctypes.c_double), ("tensor", ctypes.c_void_p)),
    )


class _Report(ctypes.Structure):
    _fields_ = (
        *(("outcome", ctypes.c_long), ("number", ctypes.c_long)),
        *(("type", ctypes.c_char * 512), ("text", ctypes.c_char * 2048)),
        *(("count", ctypes.c_long), ("tensors", ctypes.POINTER(ctypes.c_void_p))),
    )


class Library:
    """Each one has statics of its own. `dispatch` is the address of the stand-in's callback."""

    def __init__(self, file: Path, dispatch: int = 0) -> None:
        content = file.read_bytes().replace(_MARK, dispatch.to_bytes(len(_MARK), "little"))
        with tempfile.NamedTemporaryFile(dir=cache.folder(), suffix=".tmp") as copy:
            copy.write(content)
            copy.flush()
            try:
                self.symbols = ctypes.CDLL(copy.name)
            except OSError as error:
                raise SetupError(f"the launcher's library does not load: {error}") from None

    def close(self) -> None:
        ctypes.CDLL(None).dlclose(ctypes.c_void_p(self.symbols._handle))

    def call(self, index: int, supplied: Sequence[Supplied]) -> Ended:
        """Makes the call of that number. Raises ArgumentError if a value does not fit its parameter."""
        kept: list[Any] = []
        values, report = (_Value * len(supplied))(*(_value(each, kept) for each in supplied)), _Report()
        self.symbols.kerncheck_run(self.symbols[entry_name(index)], values, ctypes.byref(report))
        how, kind, text = Ending(report.outcome), report.type.decode(), report.text.decode(errors="replace")
        if how is Ending.MISFIT:
            misfit = supplied[report.number]
            number = f", which is {misfit.value}," if isinstance(misfit.value, numbers.Real) else ""
            raise ArgumentError(f"it must be `{type_name(kind)}`, but `{misfit.text}`{number} {text}", misfit.where)
        if how is Ending.THREW:
            text = text.partition("\nException raised from ")[0]  # torch adds the C++ stack
            text = ": ".join(filter(None, (kind and type_name(kind), text))) or "a C++ exception"
        pairs = ((each.value, value.real) for each, value in zip(supplied, values, strict=True))
        narrowed = {given: got for given, got in pairs if isinstance(given, float) and abs(given - got) > 0}
        impls = report.tensors[: report.count]
        wrap = torch._C._wrap_tensor_impl  # type: ignore[attr-defined]
        tensors = [impl and wrap(_capsule(impl, None, None)) for impl in impls]
        self.symbols.kerncheck_release()
        return Ended(how, report.number, text, narrowed, tensors)


def _value(supplied: Supplied, kept: list[Any]) -> _Value:
    match value := supplied.value:
        case None:
            return _Value(_POINTER, 0, 0)
        case Pointer():
            return _Value(_POINTER, value.address, 0, None if supplied.tensor is None else supplied.tensor._cdata)
        case StreamHandle():
            return _Value(_STREAM, value.handle, 0)
        case bytes():
            kept.append(memory := ctypes.create_string_buffer(len(value) + 128))
            address = ctypes.addressof(memory) + -ctypes.addressof(memory) % 128
            ctypes.memmove(address, value, len(value))
            return _Value(_BYTES, address, len(value))
        case int() | float() if -(2**63) <= value < 2**64 and value == int(value):
            return _Value(_INTEGER if value < 2**63 else _LARGE_INTEGER, int(value) % 2**64, value)
        case int() | float():
            return _Value(_REAL, 0, value)
    cure = 'To pass it as C++, write {cxx: "…"} with its name in braces'
    raise ArgumentError(f"`{supplied.text}` is {value}, which is no number or tensor. {cure}", supplied.where)
