"""Copies a Triton kernel that no worker can import, such as one from a script or a notebook."""

import ast
import importlib
import inspect
import linecache
import textwrap
from collections.abc import Mapping
from types import FunctionType
from typing import Any

_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline", "launch_metadata")


def is_kernel(value: object) -> bool:
    kind = type(value)
    return kind.__module__.startswith("triton.runtime.") and kind.__name__ in ("JITFunction", "InterpretedFunction")


def reduced(kernel: Any) -> tuple[Any, ...]:
    """Reduces it to its function and source, which the worker decorates again for its own back end."""
    function = kernel.fn
    lines = linecache.getlines(function.__code__.co_filename)
    settings = getattr(kernel, "kwargs", vars(kernel))
    options = {name: settings[name] for name in _OPTIONS if name in settings}
    return _decorated, (function, lines, _in_signature(function), options)


def _in_signature(function: FunctionType) -> dict[str, object]:
    """Finds the globals that its annotations and defaults name, which its code does not."""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    assert isinstance(definition, ast.FunctionDef)
    names = {node.id for node in ast.walk(definition.args) if isinstance(node, ast.Name)}
    return {name: function.__globals__[name] for name in sorted(names) if name in function.__globals__}


def _decorated(
    function: FunctionType, lines: list[str], names: Mapping[str, object], options: Mapping[str, object]
) -> object:
    file = function.__code__.co_filename
    linecache.cache[file] = (sum(map(len, lines)), None, lines, file)  # with no time, it is never read again
    function.__globals__.update(names)
    return importlib.import_module("triton").jit(function, **options)
