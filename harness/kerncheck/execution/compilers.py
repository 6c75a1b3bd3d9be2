"""The compilers that a target may call: their time is not the target's, and they must not give up on it."""

import functools
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType
from typing import Any

import torch

from kerncheck import phases
from kerncheck.imports import after_import

_ENTRY_POINTS = {"triton.compiler": "compile", "torch.utils.cpp_extension": "_run_ninja_build"}
_MOST_VARIANTS = 1 << 20


def adapt_compilers() -> None:
    """For the rest of this process."""
    for module, function in _ENTRY_POINTS.items():
        after_import(module, functools.partial(_time_apart, function))
    after_import("torch._dynamo", _adapt_dynamo)


def skip_timing_configs() -> None:
    """For the rest of this process, Triton's autotuner launches each config once and takes the first that can run."""
    after_import("triton.runtime.autotuner", _adapt_autotuner)


def uncompiled() -> AbstractContextManager[object]:
    """In it, a result of `torch.compile` runs its Python code, where each run of a reference would compile anew."""
    return torch.compiler.set_stance("force_eager") if "torch._dynamo" in sys.modules else nullcontext()


def is_dynamos(error: BaseException) -> bool:
    """Whether `torch.compile` gave up on the code."""
    errors = sys.modules.get("torch._dynamo.exc")
    return errors is not None and isinstance(error, errors.TorchDynamoException)


def _adapt_autotuner(module: ModuleType) -> None:
    def launch_once(launch: Callable[[], None], **_: object) -> list[float]:
        launch()
        return [1.0] * 3  # three quantiles of its time

    def bench(tuner: Any, *args: object, **kwargs: object) -> object:
        tuner.do_bench = launch_once
        return original(tuner, *args, **kwargs)

    original: Any = getattr(module.Autotuner, "_bench", None)  # if it is gone, nothing calls ours
    module.Autotuner._bench = bench
    # The user's cache of timings must neither get these, nor keep a config from running.
    module.Autotuner.check_disk_cache = lambda _tuner, _key, _configs, tune: tune()


def _time_apart(name: str, module: ModuleType) -> None:
    if (function := getattr(module, name, None)) is not None:
        setattr(module, name, phases.during(phases.Phase.COMPILE)(function))


def _adapt_dynamo(dynamo: ModuleType) -> None:
    # After eight variants `torch.compile` would run the function eagerly, and the later examples would check nothing.
    dynamo.config.recompile_limit = dynamo.config.accumulated_recompile_limit = _MOST_VARIANTS
    handler = sys.modules["torch._dynamo.callback"].callback_handler
    clear = handler.clear

    def register() -> None:
        clear()
        handler.register_start_callback(_begin)
        handler.register_end_callback(_end)

    register()
    handler.clear = register  # which `torch.compiler.reset` calls


def _begin(*_: Any) -> None:
    phases.enter(phases.Phase.COMPILE)


def _end(*_: Any) -> None:
    phases.leave()
