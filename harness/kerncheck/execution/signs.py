"""Signs that a case's Python code has kernels, or would take another path on a GPU."""

import functools
import math
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

from kerncheck.execution.tracebacks import is_users
from kerncheck.imports import after_import
from kerncheck.module import Module

_ASKS = re.compile(rb"\bis_(?:cuda|cpu)\b|\bdevice\.type\b|\.is_available\b|\.get_device\(|\.device *[=!]=")


@dataclass
class Signs:
    """What this process has learned."""

    defines_triton: bool = False
    earlier_modules: float = math.inf  # how many were made before the case's code ran
    is_claimed: bool = False  # the case's files were told that there is a GPU as they were imported


signs = Signs()


def notice_kernels() -> None:
    """From now on, `defines_kernels` knows whether the user's code has defined a Triton kernel or made a `Module`."""
    signs.earlier_modules = Module.count

    def adapt(triton: ModuleType) -> None:
        define = triton.JITFunction.__init__

        @functools.wraps(define)
        def define_and_notice(kernel: Any, *args: object, **kwargs: object) -> None:
            define(kernel, *args, **kwargs)
            signs.defines_triton |= is_users(kernel.fn.__code__.co_filename)

        triton.JITFunction.__init__ = define_and_notice

    after_import("triton", adapt)


def defines_kernels() -> bool:
    return signs.defines_triton or Module.count > signs.earlier_modules


def ask_about_devices(modules: Iterable[str]) -> bool:
    """Whether the source of any of these modules, if it is the user's, asks where a tensor is or if there is a GPU."""
    files = (getattr(sys.modules.get(name), "__dict__", {}).get("__file__") for name in modules)
    sources = (Path(each) for each in files if isinstance(each, str) and each.endswith(".py") and is_users(each))
    return any(each.is_file() and _ASKS.search(each.read_bytes()) for each in sources)
