"""Imports the database, and finds its operators."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any
from unittest import expectedFailure
from unittest.mock import patch

import torch

from kerncheck.errors import SetupError

OpInfo = Any


@cache
def operators() -> dict[str, OpInfo]:
    """By name, with the variant after a dot. It starts no GPU, so the fork server may call it."""
    if importlib.util.find_spec("expecttest") is None:
        raise SetupError("torch's OpInfo database needs expecttest. Run `pip install expecttest`")
    with (
        warnings.catch_warnings(action="ignore"),
        patch.object(torch.cuda, "is_available", lambda: False),
        _hidden("numba"),  # the database asks it for a GPU, which starts the driver
        patch.object(torch.backends, "disable_global_flags", lambda: None),
    ):
        try:
            gpus = vars(importlib.import_module("torch.testing._internal.common_cuda"))
            gpus["SM53OrLater"] = gpus["SM60OrLater"] = True  # as every GPU that kerncheck runs on is
            entries = importlib.import_module("torch.testing._internal.common_methods_invocations").op_db
        except ImportError as error:
            raise SetupError(f"torch's OpInfo database does not import: {error}") from None
    return {".".join(filter(None, (each.name, each.variant_test_name))): each for each in entries}


@contextmanager
def _hidden(module: str) -> Iterator[None]:
    """Unless it is imported already."""
    is_ours = sys.modules.setdefault(module, None) is None  # type: ignore[arg-type]
    try:
        yield
    finally:
        if is_ours:
            del sys.modules[module]


def is_excused_from(operator: OpInfo, test: str, device: torch.device, dtype: torch.dtype) -> bool:
    """Whether the database skips this one of torch's common tests for the operator. An expected failure is no skip."""
    marks = [each for each in operator.decorators if getattr(each, "test_name", None) == test]
    skips = [each for each in marks if expectedFailure not in each.decorators]
    return any(each.is_active("TestCommon", test, device.type, dtype, {}) for each in skips)


def dtypes_of(operator: OpInfo, device: torch.device) -> set[torch.dtype]:
    """Those that the database tests the operator in, on this device."""
    elsewhere = "onlyCUDA" if device.type == "cpu" else "onlyCPU"
    is_elsewhere = any(getattr(each, "__name__", None) == elsewhere for each in operator.decorators)
    return set() if is_elsewhere else set(operator.supported_dtypes(device.type))


def is_seeded(operator: OpInfo) -> bool:
    """Whether the database seeds the generator for each call, as it does for dropout."""
    return "wrapper_set_seed" in getattr(getattr(operator.op, "__code__", None), "co_names", ())
