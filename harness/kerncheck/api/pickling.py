"""Carries functions to a worker, or to a later `kerncheck run`.

What a module defines at its top level goes by name, so the worker imports that module as it would a case's. Lambdas,
closures, and whatever the main script or a notebook defines go by value.
"""

import importlib
import io
import pickle
import sys
from functools import cache, reduce
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from kerncheck.api import triton_copies
from kerncheck.execution.sources import import_source

Home = Path | str  # a module's name, or its file if the name would not find it


def dumps(value: object) -> bytes:
    stream = io.BytesIO()
    pickler = _Pickler(stream)
    pickler.dump(value)
    libraries = sorted(sys.modules["torch"].ops.loaded_libraries) if "torch" in sys.modules else []
    search_path = [str(Path(entry).absolute()) for entry in sys.path]
    return pickle.dumps((search_path, list(pickler.registrars), libraries, stream.getvalue()))


def load(file: Path) -> Any:
    import torch

    search_path, registrars, libraries, pickled = pickle.loads(file.read_bytes())
    sys.path += [entry for entry in search_path if entry not in sys.path]
    for home in registrars:
        _found(home)
    for library in libraries:
        torch.ops.load_library(library)
    return pickle.loads(pickled)


def home_of(module: ModuleType | None) -> Home | None:
    """Says how a worker can import the module. None if it cannot, or if that would run the caller's code again."""
    spec = getattr(module, "__spec__", None)
    if module is None or spec is None or module is sys.modules["__main__"] or getattr(spec, "_initializing", False):
        return None
    if not spec.has_location or _origin(module.__name__, tuple(sys.path)) == spec.origin:
        return module.__name__
    return Path(spec.origin) if spec.origin.endswith(".py") else module.__name__


def _is_defined_in(module: ModuleType | None, name: str, value: object) -> bool:
    return reduce(lambda found, step: getattr(found, step, None), name.split("."), module) is value


@cache
def _origin(name: str, search_path: tuple[str, ...]) -> str | None:
    """Finds the file that a new process would import under this name. `sys.modules` has no say."""
    steps, spec = name.split("."), None
    for depth in range(1, len(steps) + 1):
        within = None if spec is None else list(spec.submodule_search_locations or ())
        try:
            found = (finder.find_spec(".".join(steps[:depth]), within) for finder in sys.meta_path)
            spec = next(filter(None, found), None)
        except (ImportError, KeyError, AttributeError):  # a namespace package asks `sys.modules` for its parent
            return None
        if spec is None:
            return None
    return None if spec is None else spec.origin


def _found(home: Home, name: str = "") -> object:
    module = import_source(home, home.parent) if isinstance(home, Path) else importlib.import_module(home)
    return reduce(getattr, filter(None, name.split(".")), module)


def _torch_module(name: str) -> object:
    return _found("torch", name.removeprefix("torch.")) if name.startswith("torch.ops") else _found(name)


def _compiled_by_name(function: FunctionType) -> tuple[Any, ...]:
    """Finds a result of `torch.compile` in some module, since a copy would lose the options that it was given."""
    for module in list(sys.modules.values()):
        names = [name for name, each in list(getattr(module, "__dict__", {}).items()) if each is function]
        if names and (home := home_of(module)) is not None:
            return _found, (home, names[0])
    raise pickle.PicklingError("a result of torch.compile cannot be copied, unlike `lambda x: torch.compile(f)(x)`")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, stream: io.BytesIO) -> None:
        super().__init__(stream)
        self.registrars: dict[Home, None] = {}  # modules whose import may register an op that is looked up by name
        self._by_value: list[ModuleType] = []

    def dump(self, value: object) -> None:
        try:
            super().dump(value)
        finally:
            for module in self._by_value:
                cloudpickle.unregister_pickle_by_value(module)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            if isinstance(home := home_of(value), Path):
                return _found, (home,)
            if type(value) is not ModuleType and value.__name__.startswith("torch."):  # as `torch.ops` is
                return _torch_module, (value.__name__,)
        elif type(value).__module__ == "torch._ops" and callable(value):
            self._note_registrars(vars(sys.modules["__main__"]))
            self._note_registrars({"": sys.modules.get(str(value).partition(".")[0])})
            return _found, ("torch", f"ops.{value}")
        elif callable(value) and value is not _found and (reduced := self._by_name(value)):
            return reduced
        elif triton_copies.is_kernel(value):
            return triton_copies.reduced(value)
        elif isinstance(value, FunctionType) and getattr(value, "_torchdynamo_wrapper_id", None) == id(value):
            return _compiled_by_name(value)
        if isinstance(value, FunctionType) and "ops" in value.__code__.co_names:
            self._note_registrars(value.__globals__)
        return super().reducer_override(value)

    def _by_name(self, value: Any) -> object:
        """Pickles by name what a module defines, even a decorated function such as a Triton kernel or a custom op."""
        defined = getattr(value, "_init_fn", value)
        name = getattr(defined, "__qualname__", None) or getattr(defined, "__name__", None)
        module = sys.modules.get(getattr(defined, "__module__", None) or "")
        if module is None or not isinstance(name, str) or not _is_defined_in(module, name, value):
            return None
        if (home := home_of(module)) is None:
            if module.__name__ not in cloudpickle.list_registry_pickle_by_value() and hasattr(module, "__file__"):
                cloudpickle.register_pickle_by_value(module)
                self._by_value.append(module)
            return None
        is_plain = isinstance(value, type | FunctionType | type(len))
        return None if is_plain and isinstance(home, str) else (_found, (home, name))

    def _note_registrars(self, names: dict[str, Any]) -> None:
        """Notes the module that has these globals, or else the modules that it imported."""
        own = home_of(sys.modules.get(names.get("__name__", "")))
        homes = [own] if own else [home_of(each) for each in names.values() if isinstance(each, ModuleType)]
        self.registrars |= dict.fromkeys(filter(None, homes))
