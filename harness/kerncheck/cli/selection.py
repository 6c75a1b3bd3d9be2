"""Which cases a command is about."""

import re
from collections.abc import Sequence
from pathlib import Path

import kerncheck
from kerncheck.case.loader import load_paths
from kerncheck.case.model import BadCase, Case
from kerncheck.errors import SetupError, display_path

_OPERATORS = ("and", "or", "not", "(", ")")


def select(paths: Sequence[Path] | None, bundled: bool, keyword: str | None) -> list[Case | BadCase]:
    paths = [*(paths or ()), *(bundled_cases() if bundled else ())] or [Path("cases")]
    cases = load_paths(paths)
    if not cases:
        raise SetupError(f"there is no case in {', '.join(map(display_path, paths))}")
    chosen = [case for case in cases if not keyword or matches(keyword, case.name)]
    if not chosen:
        raise SetupError(f"-k {keyword!r} matches none of the {len(cases)} cases")
    return chosen


def bundled_cases() -> list[Path]:
    """Inside the package when it came from a wheel, and beside `harness/` in a checkout.

    The folders below them hold cases for other projects' kernels, which are no part of the suite.
    """
    package = Path(kerncheck.__file__).parent
    folder = package / "bundled" / "cases" if (package / "bundled").is_dir() else package.parents[1] / "cases"
    return sorted(folder.glob("*.yaml")) or [folder]


def matches(expression: str, name: str) -> bool:
    """Words are looked for in the name, in any case, and joined with `and`, `or`, `not` and brackets."""
    words = re.findall(r"[()]|[^\s()]+", expression)
    logic = " ".join(word if word in _OPERATORS else str(word.casefold() in name.casefold()) for word in words)
    try:
        if re.search(r"(True|False|\)) \(|\( \)", logic):
            raise SyntaxError
        return bool(eval(logic or "True", {"__builtins__": {}}))  # nothing but booleans and the operators is left
    except (SyntaxError, MemoryError):
        raise SetupError(f"-k {expression!r} is not words joined by `and`, `or` and `not`") from None
