"""Compiles LLVM text for this machine, keeps the object code in the compile cache, and links it into the process."""

import ctypes
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from kerncheck.compile import cache as compile_cache

_lock = threading.Lock()
_addresses: dict[str, int] = {}
_library = cache(ctypes.CDLL)


@cache
def _host() -> tuple[str, str, str]:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()


def _new_target() -> Any:
    triple, cpu, features = _host()
    return llvm.Target.from_triple(triple).create_target_machine(cpu=cpu, features=features, opt=2, jit=True)


_target = cache(_new_target)  # the engine takes ownership of its target, so it gets another


@cache
def _engine() -> Any:
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), _new_target())


def _compile(text: str, optimize: bool) -> bytes:
    target = _target()
    module = llvm.parse_assembly(text)
    module.triple, module.data_layout = target.triple, str(target.target_data)
    module.verify()
    if optimize:
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = True
        passes = llvm.create_pass_builder(target, options)
        passes.getModulePassManager().run(module, passes)
    return bytes(target.emit_object(module))


def _object_code(text: str, optimize: bool) -> bytes:
    key = (text, optimize, _host(), llvm.llvm_version_info)
    return compile_cache.fetch(key, lambda: ({}, _compile(text, optimize)))[1].read_bytes()


def load(modules: Mapping[str, str], optimize: bool = False) -> None:
    """Links each module that is not yet here. Its key is the name of one function in it."""
    with _lock:
        missing = {name: _object_code(text, optimize) for name, text in modules.items() if name not in _addresses}
        for code in missing.values():
            _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        _addresses.update({name: _engine().get_function_address(name) for name in missing})


def address(name: str) -> int:
    with _lock:
        if name not in _addresses:
            _addresses[name] = _engine().get_function_address(name)
        return _addresses[name]


@contextmanager
def default_float_environment() -> Iterator[None]:
    """Undoes `torch.set_flush_denormal` and the like for a while, in this thread."""
    library, saved = _library("libm.so.6"), ctypes.create_string_buffer(128)
    library.fegetenv(saved)
    library.fesetenv(ctypes.c_void_p(-1))  # FE_DFL_ENV
    try:
        yield
    finally:
        library.fesetenv(saved)
