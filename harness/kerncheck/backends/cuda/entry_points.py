"""The `malloc` and `free` that torch calls, in native code.

Between trials they go straight to the driver's pool: the checks make hundreds of temporaries for each example. `free`
never calls Python, since tensors die while an exception unwinds, and a callback would lose that exception.
"""

import ctypes
from collections.abc import Callable, Iterator
from typing import Any

import llvmlite.binding as llvm

_SLOTS = 1 << 18
_MEMPOOL_HANDLE = 17  # CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE
_Malloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p)

_IR = """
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
        pointers = {
            name: f"inttoptr (i64 {ctypes.cast(place, ctypes.c_void_p).value} to ptr)" for name, place in places.items()
        }
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        module = llvm.parse_assembly(_IR.format(**pointers, mask=_SLOTS - 1, attribute=_MEMPOOL_HANDLE))
        self._engine = llvm.create_mcjit_compiler(module, llvm.Target.from_default_triple().create_target_machine())
        self._engine.finalize_object()
        self.malloc: int = self._engine.get_function_address("allocate")
        self.free: int = self._engine.get_function_address("release")
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # for good: tensors still die while Python shuts down

    def drain(self) -> Iterator[int]:
        """The addresses that `free` left to Python. If more came than the ring holds, the oldest leak."""
        self._read = max(self._read, self._written.value - _SLOTS)
        while address := self._ring[self._read % _SLOTS]:
            self._ring[self._read % _SLOTS] = 0
            self._read += 1
            yield address
