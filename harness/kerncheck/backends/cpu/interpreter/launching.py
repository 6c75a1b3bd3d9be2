"""One launch of a Triton kernel: its arguments and grid as a GPU gets them, then one program after another."""

import functools
import inspect
import itertools
import math
import random
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch.utils._pytree import tree_leaves
from triton.runtime import interpreter
from triton.runtime.jit import _normalize_ty

from kerncheck.backends.base import Backend, Trial
from kerncheck.backends.cpu.interpreter import arithmetic
from kerncheck.backends.cpu.interpreter.memory import LIBRARIES, CheckedMemory
from kerncheck.compile.kernel import Dim3
from kerncheck.compile.limits import DEFAULT_ARCH, grid_violations
from kerncheck.errors import KerncheckError, TooLargeError, UnsupportedError
from kerncheck.kinds import Kind
from kerncheck.launch import KernelError, Observation
from kerncheck.phases import Phase, during

_MOST_PROGRAMS = 1100  # each takes milliseconds
_NOTE = (
    "Triton's interpreter ran the kernels: it shows races between programs, and none between the threads of one. "
    "They were not compiled."
)

_builder, _native = interpreter.interpreter_builder, interpreter._interpreter
_patch_language, _convert = interpreter._patch_lang, interpreter._implicit_cvt
_waiting: set[object] = set()  # kernels whose programs may wait for earlier ones, and so keep their order


class StaticAssertionError(AssertionError):
    """A `tl.static_assert` failed."""


def call(function: Any, *args: object, **kwargs: object) -> object:
    """A call from a kernel. Triton's own patches the whole language again each time, which takes most of a launch."""
    return function.rewrite()(*args, **kwargs)


def launch(kernel: Any, *args: object, grid: Any, warmup: bool, **kwargs: object) -> None:
    if warmup:
        return
    signature = inspect.signature(kernel.fn)
    named = {name: value for name, value in kwargs.items() if name in signature.parameters}  # not `num_warps`
    bound = signature.bind(*args, **named)
    bound.apply_defaults()
    for hook in kernel.pre_run_hooks:
        hook(*args, **named)
    tensors = dict(tensors_in(bound.arguments))
    if any(tensor.is_meta for tensor in tensors.values()):  # the launch audit is only planning
        return
    x, y, z = (*map(int, grid(dict(bound.arguments)) if callable(grid) else grid), 1, 1)[:3]
    backend = Backend.watching
    trial = backend.trial if backend else None
    try:
        if math.prod((x, y, z)) > 0:
            _check_grid(kernel.fn.__name__, (x, y, z), backend)
            _prepare_language()
            arguments = {
                name: _argument(value, signature.parameters[name].annotation, trial)
                for name, value in bound.arguments.items()
            }
            _run(kernel, arguments, (x, y, z), CheckedMemory(_native, kernel.fn.__name__, tensors, trial), trial)
    except (KernelError, KerncheckError) as error:
        if trial is not None:
            trial.record(error)
        raise


def tensors_in(arguments: Mapping[str, object]) -> Iterator[tuple[str, torch.Tensor]]:
    for name, value in arguments.items():
        for leaf in tree_leaves(value):
            tensor = leaf if isinstance(leaf, torch.Tensor) else getattr(leaf, "base", None)  # as in a descriptor
            if isinstance(tensor, torch.Tensor):
                if tensor.is_cuda:
                    raise UnsupportedError("it launches a Triton kernel on a GPU's tensors, and this run is on the CPU")
                yield name, tensor
                name += "'"


def _check_grid(name: str, grid: Dim3, backend: Backend | None) -> None:
    if problems := grid_violations(grid, backend.arch if backend else DEFAULT_ARCH):
        raise KernelError(Kind.LAUNCH, f"{name} cannot launch: {'; '.join(problems)}")
    if math.prod(grid) > _MOST_PROGRAMS and backend is not None and not backend.example_is_listed:
        raise TooLargeError(f"{name} has over {_MOST_PROGRAMS:,} programs, and Triton's interpreter is slow")


@functools.cache
def _prepare_language() -> None:
    """For good: nothing is compiled in this process."""

    def static_assert(condition: object, msg: str = "") -> None:
        if not condition:
            raise StaticAssertionError(msg)

    _patch_language(eval("lambda: None", {"tl": tl, "core": tl.core}))  # it patches what a function's globals name
    tl.static_assert = tl.core.static_assert = static_assert
    tl.tensor.__index__ = lambda self: int(self.handle.data.item())  # Triton 3.6's own fails under a recent NumPy
    arithmetic.install()


def _argument(value: object, annotation: object, trial: Trial | None) -> object:
    """A number becomes a scalar of the annotated type, or of the one that the compiler gives it."""
    declared = "" if annotation is inspect.Parameter.empty else _normalize_ty(annotation)
    if "constexpr" in declared:
        return value
    if not isinstance(value, int | float):
        return _convert(value)
    if declared.lstrip("iufpb").isdigit():
        dtype = tl.str_to_ty(declared, None)
    else:
        dtype = tl.str_to_ty("fp32" if isinstance(value, float) else triton.runtime.jit.mangle_type(value), None)
    handle = arithmetic.holding(np.array([value]), dtype)
    if trial is not None and isinstance(value, float) and math.isfinite(value):
        trial.narrowed.setdefault(float(value), float(arithmetic.values_of(handle)[0]))
    return tl.tensor(handle, dtype)


def _run(kernel: Any, arguments: Mapping[str, object], grid: Dim3, memory: CheckedMemory, trial: Trial | None) -> None:
    programs = list(itertools.product(*map(range, reversed(grid))))
    if trial is not None and trial.conditions.schedule and kernel.fn not in _waiting:
        random.Random(trial.conditions.schedule).shuffle(programs)  # so that a sum with atomics shows
    function = kernel.rewrite()
    _builder.set_grid_dim(*grid)
    interpreter._interpreter = memory
    try:
        with np.errstate(all="ignore"):
            for z, y, x in programs:
                _builder.set_grid_idx(x, y, z)
                memory.begin(str(x) if grid[1:] == (1, 1) else str((x, y, z) if grid[2] > 1 else (x, y)))
                with during(Phase.TARGET):  # the time limit is for each program, or a long launch would be a hang
                    function(**arguments)
    except Exception as error:
        if shortcoming := _shortcoming(error):
            raise UnsupportedError(f"Triton's interpreter cannot run {kernel.fn.__name__}: {shortcoming}") from None
        raise
    finally:
        interpreter._interpreter = _native
    if memory.may_wait:
        _waiting.add(kernel.fn)
    if trial is not None:
        memory.report(trial)
        trial.notes.append(_NOTE)


def _shortcoming(error: Exception) -> str | None:
    """What the interpreter lacks, if that is the cause. An error of Triton's front end would stop a GPU too."""
    if isinstance(error, KernelError | KerncheckError | AssertionError | MemoryError | arithmetic.OperandError):
        return None
    frames = traceback.extract_tb(error.__traceback__)
    is_internal = frames[-1].filename.startswith((interpreter.__file__, str(Path(__file__).parent), np.__path__[0]))
    # A loop's index is a Python number here, and a builder lacks what came after it was written.
    is_missing = isinstance(error, AttributeError) and (error.obj is _builder or isinstance(error.obj, int | float))
    if not (is_internal or is_missing or isinstance(error, NotImplementedError) or "_semantic" in str(error)):
        return None
    own = [frame for frame in frames if not frame.filename.startswith(LIBRARIES)]
    return f"{error} ({Path(own[-1].filename).name}:{own[-1].lineno})" if own else str(error)


def with_one_config(run: Callable[..., object]) -> Callable[..., object]:
    """Any config may win on some GPU, so each example takes one by its seed, and keeps it in all its executions."""

    def run_one(tuner: Any, *args: object, **kwargs: object) -> object:
        configs = tuner.configs
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        arguments = tuner.nargs | kwargs
        left = list(tuner.prune_configs(kwargs) if len(configs) > 1 else configs)
        random.Random(torch.initial_seed()).shuffle(left)
        launch = partial(run, tuner, *args, **kwargs)
        trial = Backend.watching.trial if Backend.watching else None
        if trial is not None and trial.conditions.thorough and len(configs) > 1:
            launch = partial(_launch_twice, launch, tuner, arguments, trial)
        try:
            while True:
                tuner.configs = [left.pop()]
                try:
                    return launch()
                except StaticAssertionError:  # the autotuner passes over these too
                    if not left:
                        raise
        finally:
            tuner.configs = configs

    return run_one


def _launch_twice(launch: Callable[[], object], tuner: Any, arguments: Mapping[str, object], trial: Trial) -> object:
    """Tuning repeats a launch on the caller's tensors. This tries that, and leaves them as one launch does."""
    tensors = dict(tensors_in(arguments))
    if tuner.user_defined_pre_hook or tuner.user_defined_post_hook or any(each.is_meta for each in tensors.values()):
        return launch()
    memory = {name: _bytes_of(tensor) for name, tensor in tensors.items()}
    before = {name: memory[name].clone() for name in (*tuner.restore_value, *tuner.reset_to_zero) if name in memory}
    result = launch()
    once = {name: each.clone() for name, each in memory.items()}
    try:
        _put_back(memory, before)
        launch()
        changed = [name for name, each in memory.items() if not torch.equal(each, once[name])]
    finally:
        _put_back(memory, once)
    if floating := [name for name in changed if tensors[name].is_floating_point()]:
        trial.observations.append(Observation(Kind.NONDETERMINISTIC, _describe(tuner, floating)))
    elif changed:  # integers may be a counter or a lock, on which no result depends
        trial.notes.append(_describe(tuner, changed).replace("\n", ". "))
    return result


def _bytes_of(tensor: torch.Tensor) -> torch.Tensor:
    return torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage())


def _put_back(memory: Mapping[str, torch.Tensor], saved: Mapping[str, torch.Tensor]) -> None:
    for name, content in saved.items():
        if not torch.equal(memory[name], content):  # what no kernel writes may be read-only
            memory[name].copy_(content)


def _describe(tuner: Any, names: list[str]) -> str:
    return (
        f"{tuner.base_fn.__name__} is autotuned, and a second launch changes {', '.join(names)} again\n"
        "On a GPU, the call that tunes it launches it many times on the same tensors. "
        "List what it updates in the autotuner's `restore_value` or `reset_to_zero`."
    )
