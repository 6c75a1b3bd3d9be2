"""What one kernel's PTX uses, with the functions that it calls, in a module that may hold other kernels."""

import re
from functools import lru_cache

from kerncheck.compile.kernel import Kernel
from kerncheck.compile.names import variable_name

_FUNCTION = re.compile(r"^(?:\.\w+ +)*\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^;{]*\{", re.M)
_UNSET_CONSTANT = re.compile(r"^(?:\.\w+ +)*\.const +\.align \d+ \.\w+ ([\w$]+)(?:\[\d*\])*;", re.M)
# A variable whose initial value, if it has one, holds no address.
_PLAIN_VARIABLE = re.compile(
    r"^(?:\.visible |\.weak )?\.global \.align \d+ \.\w+ (\w+)(?:\[\d+\])?(?: = [\d{][^;(_]*)?;", re.M
)
_INITIALIZER = re.compile(r"^(?:\.\w+ +)*\.(?:global|const) [^=;\n]*? ([\w$]+)(?:\[\d*\])* *=([^;]*);", re.M)
_WORD = re.compile(r"[\w$%]+")


@lru_cache(maxsize=256)
def unset_constants(kernel: Kernel) -> tuple[str, ...]:
    """The `__constant__` variables that it uses and that have no initializer, or one of zeros."""
    declared = _UNSET_CONSTANT.findall(kernel.ptx or "")
    used = _words_reached(kernel) if declared else set()
    return tuple(variable_name(symbol) for symbol in declared if symbol in used)


def variables_used(kernel: Kernel) -> list[str]:
    """The `__device__` variables that it uses and that can be copied to another module."""
    declared = _PLAIN_VARIABLE.findall(kernel.ptx or "")
    used = _words_reached(kernel) if declared else set()
    return [name for name in declared if name in used]


def uses_grid_workspace(kernel: Kernel) -> bool:
    """Whether it reads the pointer that a grid synchronizes through, which only a cooperative launch sets."""
    return "%envreg1" in _words_reached(kernel)


def _words_reached(kernel: Kernel) -> set[str]:
    """Through calls, and through initializers, which may hold the address of a variable or a function."""
    ptx = re.sub(r"//.*", "", kernel.ptx or "")
    _, *parts = _FUNCTION.split(ptx)
    bodies = dict(_INITIALIZER.findall(ptx))
    bodies |= {name: _body(rest) for name, rest in zip(parts[::2], parts[1::2], strict=True)}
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
