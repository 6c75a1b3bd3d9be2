"""Serves one call of host code's, by the symbol that it calls."""

import re
from collections.abc import Iterator
from functools import cache

from kerncheck.compile.names import demangle
from kerncheck.host.api import FUNCTIONS
from kerncheck.host.api.driver import lacking
from kerncheck.host.api.kernels import LaunchRefusedError
from kerncheck.host.runtime import Failure, Runtime
from kerncheck.host.statuses import RefusedError


def serve(runtime: Runtime, symbol: str, words: Iterator[int]) -> int:
    name, runtime.default_is_per_thread = plain_name(symbol)
    runtime.serving = name
    if name not in FUNCTIONS:
        raise lacking(name)
    try:
        return FUNCTIONS[name](runtime, words)
    except RefusedError as error:
        failure = Failure(name, error.status, error.why, isinstance(error, LaunchRefusedError))
        runtime.failures.append(failure)
        if name.lstrip("_").startswith("cuda"):  # the driver's functions leave no error behind
            runtime.last_error = failure
        if failure.is_launch:
            runtime.failed_launch = failure
        return error.status


@cache
def plain_name(symbol: str) -> tuple[str, bool]:
    """The function's name in the manual, and whether this form of it takes stream 0 for the thread's own."""
    name = demangle(symbol)[0] if symbol.startswith("_Z") else symbol
    return re.sub(r"(?:_v\d)?(?:_ptsz|_ptds)?$", "", name), name.endswith(("_ptsz", "_ptds"))
