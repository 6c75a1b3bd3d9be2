"""The scope in which a case's Python files are imported and its targets run.

What the code changes in it is undone on the way out, and done again on the way in. So a library that patches torch
works as it does in a real program, while the reference and the checks get torch as it was.
"""

import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from types import FunctionType
from typing import Any

import torch

from kerncheck.errors import CaseError
from kerncheck.execution.isolation.places import ABSENT, Attributes, Entries, Namespaces, Place, State, library_places
from kerncheck.execution.isolation.reach import ReachableState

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


class Scope:
    def __init__(self) -> None:
        self._namespaces, self._places = Namespaces(), list(library_places())
        self._tensors: dict[Place, State] = {}  # with their values as the reference last left them
        self._overrides = Overrides()
        self._changes: dict[Place, State] = {}

    def protect(self, reference: object, leaving_out: Iterable[object] = ()) -> None:
        """From now on, what the target changes of the state that this function or module reads is undone too."""
        if isinstance(reference, FunctionType):
            self._unpatch(reference.__globals__)
        reach = ReachableState(reference, leaving_out)
        self._places += reach.places
        self._tensors |= {place: place.read() for place in reach.tensors}

    @contextmanager
    def entered(self) -> Iterator[None]:
        with self._overrides:
            self._namespaces.refresh()
            before = [(place, place.read()) for place in self._places]
            while self._changes:
                place, changes = self._changes.popitem()
                place.write(changes)
            try:
                yield
            finally:
                for place, old in (*self._namespaces.refresh(), *before):
                    if changes := place.changes_since(old):
                        self._changes[place] = changes
                        place.write({key: old.get(key, ABSENT) for key in changes})

    @contextmanager
    def for_reference(self) -> Iterator[None]:
        """Gives the tensors that the reference reads its own values. Elsewhere, a result may be a view of one."""
        self._overrides.require_undone()
        with _unobserved():
            theirs = {place: changes for place, own in self._tensors.items() if (changes := place.changes_since(own))}
            for place in theirs:
                place.write(self._tensors[place])
        try:
            yield
        finally:
            with _unobserved():
                self._tensors = {place: place.read() for place in self._tensors}
                for place, changes in theirs.items():
                    place.write(changes)

    def _unpatch(self, names: dict[str, object]) -> None:
        """After a patch, `from torch import softmax` binds the patch. Outside the scope it becomes the original."""
        patched = {
            name: vars(place.owner).get(name, value)
            for place, changes in self._changes.items()
            if isinstance(place, Attributes)
            for name, value in changes.items()
            if names.get(name) is value
        }
        place = Entries(names, patched.keys())
        self._places.append(place)
        self._changes[place] = place.read()
        place.write(patched)


@contextmanager
def _unobserved() -> Iterator[None]:
    """Hides tensor ops from the oracle's modes."""
    with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
        yield
