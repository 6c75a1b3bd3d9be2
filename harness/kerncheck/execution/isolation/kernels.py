"""Kernels that a target registers in place of torch's own."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from kerncheck.errors import CaseError

_TORCHS = ("aten", "_")  # namespaces; the second is that of fallbacks


class _Library:
    """Stands in for the dispatcher's handle behind a `torch.library.Library`, and can take its kernels out again."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make, self._lasting = make, make()
        self._handle: Any = None
        self._calls: list[tuple[str, tuple[object, ...]]] = []

    def __getattr__(self, name: str) -> Any:
        is_kernel = name.startswith(("impl", "fallback"))
        return partial(self._register, name) if is_kernel else getattr(self._lasting, name)

    def reset(self) -> None:
        self.take_out()
        self._calls.clear()
        self._lasting.reset()

    def take_out(self) -> None:
        if self._handle is not None:
            self._handle.reset()
            self._handle = None

    def put_back(self) -> None:
        calls, self._calls = self._calls, []
        for name, arguments in calls:
            self._register(name, *arguments)

    def _register(self, name: str, *arguments: object) -> None:
        self._handle = self._handle or self._make()
        getattr(self._handle, name)(*arguments)
        self._calls.append((name, arguments))


class Overrides:
    """While it is entered, the kernels that were registered in it are in force."""

    def __init__(self) -> None:
        self._libraries: weakref.WeakKeyDictionary[_Library, None] = weakref.WeakKeyDictionary()  # in order
        self._make, self._load = torch._C._dispatch_library, torch.ops.load_library
        self._native: set[str] = set()  # ops for which a C++ library brought a kernel, which cannot be taken out

    def __enter__(self) -> None:
        vars(torch._C)["_dispatch_library"] = self._library
        vars(torch.ops)["load_library"] = self._load_library
        for library in list(self._libraries):
            library.put_back()

    def __exit__(self, *_: object) -> None:
        torch._C._dispatch_library = self._make
        vars(torch.ops).pop("load_library", None)
        for library in list(self._libraries):
            library.take_out()

    def require_undone(self) -> None:
        """Raises CaseError if some kernel stays in force outside."""
        if self._native:
            advice = "Register the kernel from Python, or as an op of your own"
            raise CaseError(f"a C++ library replaces {min(self._native)} for the reference too. {advice}")

    def _library(self, kind: str, namespace: str, *rest: Any) -> Any:
        make = partial(self._make, kind, namespace, *rest)
        if namespace not in _TORCHS:
            return make()
        library = _Library(make)
        self._libraries[library] = None
        return library

    def _load_library(self, path: str) -> None:
        if path in torch.ops.loaded_libraries:
            return
        before = _native_kernels()
        self._load(path)
        self._native |= {op for op, _ in _native_kernels() - before}


def _native_kernels() -> set[tuple[str, str]]:
    """Each of torch's ops, with the dispatcher's line for each kernel that a reference could reach."""
    return {
        (op, line)
        for op in torch._C._dispatch_get_all_op_names()
        if op.startswith("aten::")
        for line in torch._C._dispatch_dump(op).splitlines()
        if line.removeprefix("Autograd").startswith(("CPU", "CUDA", "Composite", "[alias]"))
    }
