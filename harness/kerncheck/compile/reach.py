"""What one kernel's PTX uses, with the functions that it calls, in a module that may hold other kernels."""

import re
from functools import lru_cache

from kerncheck.compile.kernel import Kernel
from kerncheck.compile.names import variable_name

_FUNCTION = re.compile(r"^(?:\.\w+ +)*\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^;{]*\{", re.M)
_UNSET_CONSTANT = re.compile(r"^(?:\.\w+ +)*\.const +\.align \d+ \.\w+ ([\w$]+)(?:\[\d*\])*;", re.M)
_WORD = re.compile(r"[\w$%]+")


@lru_cache(maxsize=256)
def unset_constants(kernel: Kernel) -> tuple[str, ...]:
    """The `__constant__` variables that it uses and that have no initializer, or one of zeros."""
    declared = _UNSET_CONSTANT.findall(kernel.ptx or "")
    used = _words_reached(kernel) if declared else set()
    return tuple(variable_name(symbol) for symbol in declared if symbol in used)


def uses_grid_workspace(kernel: Kernel) -> bool:
    """Whether it reads the pointer that a grid synchronizes through, which only a cooperative launch sets."""
    return "%envreg1" in _words_reached(kernel)


def _words_reached(kernel: Kernel) -> set[str]:
    _, *parts = _FUNCTION.split(re.sub(r"//.*", "", kernel.ptx or ""))
    bodies = {name: _body(rest) for name, rest in zip(parts[::2], parts[1::2], strict=True)}
    words = {kernel.symbol}
    while called := words & bodies.keys():
        words.update(word for name in called for word in _WORD.findall(bodies.pop(name)))
    return words


def _body(text: str) -> str:
    """Up to the brace that closes the one before `text`."""
    depth = 1
    for brace in re.finditer(r"[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if not depth:
            return text[: brace.start()]
    return text
