"""Makes a process part of the watch. It is changed only once it imports torch, pytest or both."""

import importlib
import os
import sys
from pathlib import Path
from types import ModuleType

from kerncheck.errors import KerncheckError, own_failure
from kerncheck.imports import after_import
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.protocol import Place, Plan

_PLUGIN = "kerncheck.watching.inside.under_pytest"
_NEEDED_WHOLE = ("torch", "triton")  # by `_start`, and one may import the other


def join() -> None:
    plan, unfinished = Plan.inherited(), set(_NEEDED_WHOLE)
    reporter.connect(plan.address)
    is_started = False

    def start_if_ready(module: ModuleType) -> None:
        nonlocal is_started
        unfinished.discard(module.__name__)
        if not is_started and "torch" in sys.modules and unfinished.isdisjoint(sys.modules):
            is_started = True
            _start(plan)

    after_import("pytest", _add_plugin)
    for name in _NEEDED_WHOLE:
        after_import(name, start_if_ready)


def _add_plugin(_pytest: ModuleType) -> None:
    plugins = [*os.environ.get("PYTEST_PLUGINS", "").split(","), _PLUGIN]
    os.environ["PYTEST_PLUGINS"] = ",".join(dict.fromkeys(filter(None, plugins)))


def _start(plan: Plan) -> None:
    """A program that would go on unwatched is ended: an exception from its `import torch` might be swallowed."""
    module = "kerncheck.watching.inside." + ("on_gpu" if plan.backend == "cuda" else "on_cpu")
    try:
        importlib.import_module(module).start(plan)
        if plan.record is not None:
            importlib.import_module("kerncheck.recording.record").record_until_exit(Path(plan.record))
    except Exception as error:
        reporter.give_up(str(error if isinstance(error, KerncheckError) else own_failure()), Place())
