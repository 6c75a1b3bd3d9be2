"""The C functions that torch and the driver call where Python must not run.

`free` never calls Python, since tensors die while an exception unwinds, and a callback would lose that exception. Nor
does `hold`: the thread that has the interpreter may be waiting for the held stream.
"""

import ctypes
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import llvmlite.binding as llvm

_SLOTS = 1 << 18
_MEMPOOL_HANDLE = 17  # CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
_Malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)

_ALLOCATOR = """
define i64 @allocate(i64 %size, i32 %device, ptr %stream) {{
  %found = alloca i64
  %empty = icmp eq i64 %size, 0
  br i1 %empty, label %nothing, label %some
nothing:
  ret i64 0
some:
  %watched = load volatile i1, ptr {watched}
  br i1 %watched, label %python, label %pool
pool:
  %status = call i32 {cuMemAllocAsync}(ptr %found, i64 %size, ptr %stream)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %python, label %done
done:
  %address = load i64, ptr %found
  ret i64 %address
python:
  %other = call i64 {callback}(i64 %size, i32 %device, ptr %stream)
  ret i64 %other
}}

define void @release(i64 %address) {{
  %owner = alloca i64
  store i64 0, ptr %owner
  %null = icmp eq i64 %address, 0
  br i1 %null, label %done, label %some
some:
  %watched = load volatile i1, ptr {watched}
  br i1 %watched, label %note, label %ask
ask:
  call i32 {cuPointerGetAttribute}(ptr %owner, i32 {attribute}, i64 %address)
  %handle = load i64, ptr %owner
  %pooled = icmp ne i64 %handle, 0
  br i1 %pooled, label %pool, label %note
pool:
  %status = call i32 {cuMemFreeAsync}(i64 %address, ptr null)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %note, label %done
note:
  %ticket = atomicrmw add ptr {counter}, i64 1 seq_cst
  %index = and i64 %ticket, {mask}
  %slot = getelementptr i64, ptr {ring}, i64 %index
  store atomic i64 %address, ptr %slot release, align 8
  br label %done
done:
  ret void
}}
"""

_HOLD = """
define void @hold(ptr %deadline) {{
  %time = alloca [2 x i64]
  %fraction = getelementptr i64, ptr %time, i64 1
  br label %look
look:
  call i32 {clock_gettime}(i32 1, ptr %time)
  %seconds = load i64, ptr %time
  %nanoseconds = load i64, ptr %fraction
  %whole = mul i64 %seconds, 1000000000
  %now = add i64 %whole, %nanoseconds
  %until = load volatile i64, ptr %deadline
  %early = icmp slt i64 %now, %until
  br i1 %early, label %sleep, label %done
sleep:
  call i32 {usleep}(i32 50)
  br label %look
done:
  ret void
}}
"""


class EntryPoints:
    """`malloc` and `free` are the addresses of C functions, which are valid until the process ends.

    `allocate` is called while `watched` is set, and where the pool fails. `driver` is the loaded CUDA library.
    """

    def __init__(self, allocate: Callable[[int, int, int | None], int], driver: Any) -> None:
        self.watched = ctypes.c_bool()
        self._callback = _Malloc(allocate)
        self._ring = (ctypes.c_uint64 * _SLOTS)()
        self._written = ctypes.c_uint64()
        self._read = 0
        places = {
            name: getattr(driver, name) for name in ("cuMemAllocAsync", "cuMemFreeAsync", "cuPointerGetAttribute")
        }
        places |= {"callback": self._callback, "ring": self._ring}
        places |= {"watched": ctypes.pointer(self.watched), "counter": ctypes.pointer(self._written)}
        functions = _compiled(_ALLOCATOR, places, mask=_SLOTS - 1, attribute=_MEMPOOL_HANDLE)
        self.malloc, self.free = functions("allocate"), functions("release")
        _keep(self)

    def drain(self) -> Iterator[int]:
        """The addresses that `free` left to Python. If more came than the ring holds, the oldest leak."""
        self._read = max(self._read, self._written.value - _SLOTS)
        while address := self._ring[self._read % _SLOTS]:
            self._ring[self._read % _SLOTS] = 0
            self._read += 1
            yield address


@cache
def hold() -> int:
    """The address of a function that sleeps until `time.monotonic_ns` has passed the integer that it is pointed to.

    That deadline may be moved meanwhile.
    """
    libc = ctypes.CDLL(None)
    return _compiled(_HOLD, {"clock_gettime": libc.clock_gettime, "usleep": libc.usleep})("hold")


def _compiled(ir: str, places: Mapping[str, Any], **numbers: int) -> Callable[[str], int]:
    """Gives the address of each function by its name. `places` are the ctypes objects that the code refers to."""
    pointers = {
        name: f"inttoptr (i64 {ctypes.cast(place, ctypes.c_void_p).value} to ptr)" for name, place in places.items()
    }
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    module = llvm.parse_assembly(ir.format(**pointers, **numbers))
    engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine())
    engine.finalize_object()
    _keep(engine)
    address: Callable[[str], int] = engine.get_function_address
    return address


def _keep(value: object) -> None:
    """For good: tensors still die while Python shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))
