"""Sees what torch does not dispatch: Triton kernels, `Module` launches, and the functions of extensions."""

import ast
import functools
import inspect
import re
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib.machinery import ExtensionFileLoader
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FrameType, ModuleType
from typing import Any

import torch

from kerncheck.execution.tracebacks import is_users
from kerncheck.imports import after_import
from kerncheck.module import Module, interceptors
from kerncheck.recording.calls import Callee, Sort

Arguments = tuple[Sequence[object], Mapping[str, object]]
# Gets the callee, its arguments and a function that makes the call.
Listener = Callable[[Callee, Arguments, Callable[[], object]], object]

_listeners: list[Listener] = []
_NOT_EXTENSIONS = ("torch", "triton", "numpy", "cupy", *sys.stdlib_module_names)


@dataclass(frozen=True)
class Launch:
    """A callee's function: a Triton kernel, or a `Module` with a kernel's name."""

    owner: Any
    kernel: str | None = None


@contextmanager
def listening(listener: Listener) -> Iterator[None]:
    _hook_triton_once()
    earlier = interceptors[-1:]

    def on_launch(
        module: Module, kernel: str, args: tuple[object, ...], options: dict[str, object], run: Callable[[], None]
    ) -> None:
        callee = Callee(kernel.partition("<")[0], Sort.LAUNCH, Launch(module, kernel), ("grid", "block"))
        onward = functools.partial(earlier[0], module, kernel, args, options, run) if earlier else run
        listener(callee, (args, {key: each for key, each in options.items() if each}), onward)

    with ExitStack() as undo:
        for hooks, hook in ((_listeners, listener), (interceptors, on_launch)):
            hooks.append(hook)  # type: ignore[arg-type]
            undo.callback(hooks.remove, hook)  # type: ignore[arg-type]
        _wrap_extensions(undo)
        yield


@functools.cache
def _hook_triton_once() -> None:
    """It stays, since a back end may wrap the same method later."""
    after_import("triton", _hook_triton)


def _hook_triton(triton: ModuleType) -> None:
    run = triton.JITFunction.run

    @functools.wraps(run)
    def run_and_tell(kernel: Any, *args: object, grid: Any, warmup: bool, **kwargs: object) -> object:
        if warmup or not _listeners:
            return run(kernel, *args, grid=grid, warmup=warmup, **kwargs)
        defaults = {each.name: each.default for each in kernel.params if each.has_default}
        sizes = grid(defaults | dict(zip(kernel.arg_names, args, strict=False)) | kwargs) if callable(grid) else grid
        callee = Callee(kernel.fn.__name__, Sort.LAUNCH, Launch(kernel), ("grid", *kernel.arg_names))
        launch = functools.partial(run, kernel, *args, grid=sizes, warmup=False, **kwargs)
        return _listeners[-1](callee, ((tuple(sizes), *args), kwargs), launch)

    triton.JITFunction.run = run_and_tell


def users_modules() -> list[ModuleType]:
    modules = list(sys.modules.items())
    return [each for name, each in modules if isinstance(each, ModuleType) and _is_outside_libraries(name)]


def _is_outside_libraries(name: str) -> bool:
    return name == "__main__" or name.partition(".")[0] not in _NOT_EXTENSIONS


def _wrap_extensions(undo: ExitStack) -> None:
    """Those that are loaded, under every global name, and those that will be."""
    wrappers: dict[int, object] = {}

    def replace(names: dict[str, Any], name: str, new: object) -> None:
        old, names[name] = names[name], new
        undo.callback(lambda: names.update({name: old} if names.get(name) is new else {}))

    def wrap(module: ModuleType) -> None:
        if isinstance(vars(module).get("__loader__"), ExtensionFileLoader) and _is_outside_libraries(module.__name__):
            for name, each in list(vars(module).items()):
                # pybind11 writes the signature there.
                if type(each) is BuiltinFunctionType and "torch.Tensor" in (each.__doc__ or ""):
                    wrappers[id(each)] = _wrapper(module, each)
                    replace(vars(module), name, wrappers[id(each)])

    modules = users_modules()
    held = [each for module in modules for each in list(vars(module).values()) if type(each) is ModuleType]
    for module in {id(each): each for each in (*modules, *held)}.values():
        wrap(module)
    for module in modules if wrappers else ():
        for name, each in list(vars(module).items()):
            if id(each) in wrappers:
                replace(vars(module), name, wrappers[id(each)])
    load = ExtensionFileLoader.exec_module

    def load_and_wrap(loader: ExtensionFileLoader, module: ModuleType) -> None:
        load(loader, module)
        wrap(module)

    undo.callback(setattr, ExtensionFileLoader, "exec_module", load)
    setattr(ExtensionFileLoader, "exec_module", load_and_wrap)  # noqa: B010


def _wrapper(module: ModuleType, function: BuiltinFunctionType) -> Callable[..., object]:
    names = tuple(re.findall(r"[(,] ?(\w+): ", (function.__doc__ or "").partition("\n")[0]))
    callee = Callee(f"{module.__name__}.{function.__name__}", Sort.EXTENSION, function, names, module)

    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        run = functools.partial(function, *args, **kwargs)
        return _listeners[-1](callee, (args, kwargs), run) if _listeners else run()

    return call


def calling_frame() -> FrameType | None:
    """The innermost one that is neither kerncheck's nor a framework's."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and not is_users(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def launcher_of(kernel: str) -> tuple[Callee, Arguments] | None:
    """The call of the function that is launching a kernel, if it can be made again with the same arguments."""
    frame = calling_frame()
    module = frame and sys.modules.get(frame.f_globals.get("__name__", ""))
    if frame is None or module is None or not _keeps_its_arguments(code := frame.f_code):
        return None
    owner, _, name = code.co_qualname.partition(".")
    function, names = frame.f_globals.get(owner), code.co_varnames[: code.co_argcount]
    if name == "forward" and isinstance(function, type) and issubclass(function, torch.autograd.Function):
        names = names[function.setup_context is torch.autograd.Function.setup_context :]
    elif name or not callable(function) or getattr(inspect.unwrap(function), "__code__", None) is not code:
        return None
    values = frame.f_locals
    keywords = code.co_varnames[code.co_argcount : code.co_argcount + code.co_kwonlyargcount]
    if not values.keys() >= {*names, *keywords}:
        return None
    callee = Callee(kernel, Sort.LAUNCHER, f"{owner}.apply" if name else owner, names, module)
    return callee, ([values[each] for each in names], {each: values[each] for each in keywords})


@functools.cache
def _keeps_its_arguments(code: CodeType) -> bool:
    """Whether its parameters still hold what it was given, or a contiguous copy of that."""
    if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS) or not Path(code.co_filename).is_file():
        return False
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(code)))
    except (OSError, SyntaxError):
        return False
    harmless: set[ast.AST] = set()
    for node in (each for each in ast.walk(tree) if isinstance(each, ast.Assign)):
        pairs = zip(
            getattr(node.targets[0], "elts", node.targets), getattr(node.value, "elts", [node.value]), strict=False
        )
        harmless |= {name for name, value in pairs if ast.unparse(value) == f"{ast.unparse(name)}.contiguous()"}
    names = (each for each in ast.walk(tree) if isinstance(each, ast.Name) and each not in harmless)
    stored = {each.id for each in names if isinstance(each.ctx, ast.Store)}
    return stored.isdisjoint(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount])
