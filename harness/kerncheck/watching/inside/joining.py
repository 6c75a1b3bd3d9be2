"""Makes a process part of the watch. It is changed only once it imports torch, pytest or both."""

import importlib
import os
from types import ModuleType

from kerncheck.errors import KerncheckError, own_failure
from kerncheck.imports import after_import
from kerncheck.watching.inside.reporter import reporter
from kerncheck.watching.protocol import Place, Plan

_PLUGIN = "kerncheck.watching.inside.under_pytest"
_USING_TORCH = ("backends", "checks", "examples", "execution", "host", "oracle")


def join() -> None:
    plan = Plan.inherited()
    reporter.connect(plan.address)
    after_import("pytest", _add_plugin)
    after_import("torch", lambda _: _start(plan))
    for package in _USING_TORCH:  # `_start` needs their modules whole, so none of them may be the one to import torch
        after_import(f"kerncheck.{package}", _import_torch)


def _import_torch(_package: ModuleType) -> None:
    importlib.import_module("torch")


def _add_plugin(_pytest: ModuleType) -> None:
    plugins = [*os.environ.get("PYTEST_PLUGINS", "").split(","), _PLUGIN]
    os.environ["PYTEST_PLUGINS"] = ",".join(dict.fromkeys(filter(None, plugins)))


def _start(plan: Plan) -> None:
    """A program that would go on unwatched is ended: an exception from its `import torch` might be swallowed."""
    module = "kerncheck.watching.inside." + ("on_gpu" if plan.backend == "cuda" else "on_cpu")
    try:
        importlib.import_module(module).start(plan)
    except Exception as error:
        reporter.give_up(str(error if isinstance(error, KerncheckError) else own_failure()), Place())
