"""Says how a recorded case's script finds its operator, in the current source wherever that can be."""

import ast
import os
import re
import sys
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch._library.custom_ops import OPDEFS

from kerncheck.api import pickling
from kerncheck.errors import UnsupportedError
from kerncheck.recording.calls import Callee, Sort
from kerncheck.recording.launches import Launch, users_modules
from kerncheck.recording.loading import bound_by


@dataclass(frozen=True)
class Found:
    code: str  # what to call
    setup: tuple[str, ...] = ()  # lines that come first
    files: dict[str, bytes] = field(default_factory=dict)
    is_absent_backward: bool = False  # its registered gradient could not be copied


def find(callee: Callee, folder: Path) -> Found:
    """`folder` will hold the script. Raises UnsupportedError."""
    function = callee.function
    if callee.sort is Sort.CUSTOM_OP:
        return _custom_op(callee, folder)
    if callee.sort is Sort.EXTENSION:
        return _extension(callee, folder)
    if callee.sort is Sort.LAUNCHER:
        found = _in_module(callee.home, function, folder)
        return found or _copy(callee, vars(callee.home)[function.partition(".")[0]], ".apply" * ("." in function))
    assert isinstance(function, Launch)
    if function.kernel is not None:
        source = function.owner.source
        path = f"Path(__file__).parent / {_relative(source.path, folder)!r}"
        made = f"kerncheck.Module({path}, {list(source.options)!r}, {source.compiler!r}, compile_commands=False)"
        return Found(f"{_identifier(source.path.stem)}.launch", (f"{_identifier(source.path.stem)} = {made}",))
    own = function.owner.fn
    found = None if "." in own.__qualname__ else _in_module(sys.modules.get(own.__module__), own.__name__, folder)
    found = found or _copy(callee, function.owner)
    return Found(f"jit_function({found.code})", found.setup, found.files)


def _custom_op(callee: Callee, folder: Path) -> Found:
    op = callee.function
    code, custom = f"torch.ops.{op}", OPDEFS.get(op._schema.name)
    if custom is None:
        libraries = sorted(torch.ops.loaded_libraries)
        setup = [f"torch.ops.load_library({_located(Path(each), folder)})" for each in libraries]
        homes = {id(each): each for each in (sys.modules.get(op.namespace), callee.home)}.values()
        setup += [line for home in homes if (found := _in_module(home, "", folder)) for line in found.setup]
        return Found(code, tuple(setup))
    own = custom._init_fn
    is_global = "." not in own.__qualname__
    if is_global and (found := _in_module(sys.modules.get(own.__module__), own.__name__, folder)):
        return Found(code, found.setup)
    for gradient in ((custom._backward_fn, custom._setup_context_fn), (None, None)):
        try:
            copy = _copy(callee, (op._schema.name, custom._schema, own, *gradient))
        except UnsupportedError:
            if gradient[0] is None:
                raise
        else:
            break
    return Found(code, (*copy.setup, f"register(*{copy.code})"), copy.files, gradient[0] is None)


def _extension(callee: Callee, folder: Path) -> Found:
    """One that is built on import is found through the module that builds it, so that the build is the latest."""
    module, name = callee.home, callee.function.__name__
    if not _is_installed(Path(module.__file__)):
        for holder in users_modules():
            for key in [key for key, each in list(vars(holder).items()) if each is module]:
                if found := _in_module(holder, f"{key}.{name}", folder):
                    return found
    if found := _in_module(module, name, folder):
        return found
    alias = _identifier(module.__name__)
    return Found(f"{alias}.{name}", (f"{alias} = imported(__file__, {_relative(Path(module.__file__), folder)!r})",))


def _in_module(module: ModuleType | None, name: str, folder: Path) -> Found | None:
    """None if no file defines the name at its top. With no name, the module is only imported."""
    names = {} if module is None else vars(module)  # a script has lost its `__file__` by the time that Python exits
    file = Path(names.get("__file__") or getattr(names.get("__loader__"), "path", ""))
    if module is None or not file.is_file():
        return None
    home, alias, first = pickling.home_of(module), _identifier(file.stem), name.partition(".")[0]
    if isinstance(home, str) and _is_installed(file):
        return Found(f"{home}.{name}", (f"import {home}",))
    if file.suffix != ".py" or (home is None and first and first not in _globals_of(file)):
        return None
    arguments = ", ".join(map(repr, [_relative(file, folder), *([first] if first and home is None else [])]))
    return Found(f"{alias}.{name}", (f"{alias} = {'imported' if home else 'definitions'}(__file__, {arguments})",))


def _globals_of(file: Path) -> set[str]:
    return {name for statement in ast.parse(file.read_bytes()).body for name in bound_by(statement)}


def _copy(callee: Callee, value: Any, attribute: str = "") -> Found:
    stem = re.sub(r"\W+", "_", callee.name)
    name = f"{stem}_{callee.sort.name.lower()}"
    try:
        content = pickling.dumps(value)
    except Exception as error:  # an object's own `__reduce__` may raise anything
        raise UnsupportedError(f"no file defines it at its top, and it cannot be copied: {error}") from error
    return Found(
        name + attribute, (f'{name} = copied(__file__, "data/{name}.pickle")',), {f"data/{name}.pickle": content}
    )


def _is_installed(file: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(file.parts)


def _relative(file: Path, folder: Path) -> str:
    return os.path.relpath(file.resolve(), folder.resolve())


def _located(file: Path, folder: Path) -> str:
    return repr(str(file)) if _is_installed(file) else f"str(Path(__file__).parent / {_relative(file, folder)!r})"


def _identifier(stem: str) -> str:
    """It ends so that no argument hides it."""
    return re.sub(r"\W+|^(?=\d)", "_", stem).strip("_").lstrip("0123456789") + "_module"
