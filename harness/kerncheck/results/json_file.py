"""`results.json`: writing it, and reading it as data that nobody vouches for."""

import json
import math
from pathlib import Path
from typing import Any

from kerncheck.errors import SetupError, display_path
from kerncheck.results.model import FORMAT, Results
from kerncheck.results.packing import pack, unpack
from kerncheck.results.reading import Reader, cause_of

RESULTS = "results.json"
MAX_BYTES = 256 * 2**20

_ONE_A_LINE = ("runs", "kernels", "ulps", "source", "columns", "rows")
_INLINE = ("statuses", "worst", "largest")
_PACKED = {"runs": ("params", "values", "layout"), "kernels": ()}  # with the mappings that a record must have
_LEAST_RECORD = 64  # bytes that any record takes, beside those that `unpack` counts


def render_json(results: Results) -> str:
    return _format(results.model_dump(), "") + "\n"


def render_packed(results: Results) -> str:
    """The same results in less room: examples and kernels as tables, and no case's key that has its default."""
    cases = [case.model_dump(exclude_defaults=True) for case in results.cases]
    for case in cases:
        case |= {key: pack(case[key]) for key in _PACKED if key in case}
    return _format(results.model_dump(exclude={"cases"}) | {"cases": cases}, "") + "\n"


def _format(value: object, indent: str | None) -> str:
    """Strict JSON with a line for each example, so that a committed baseline is short and its changes are readable."""
    inner = None if indent is None else indent + " "
    if isinstance(value, dict):
        members = [
            f"{json.dumps(key)}: "
            + (_rows(entry, inner) if key in _ONE_A_LINE else _format(entry, None if key in _INLINE else inner))
            for key, entry in value.items()
        ]
        return _enclose("{}", members, indent)
    if isinstance(value, list | tuple):
        if indent is None or all(isinstance(entry, int) for entry in value):
            return f"[{','.join(_format(entry, None) for entry in value)}]"
        return _enclose("[]", [_format(entry, inner) for entry in value], indent)
    is_nonfinite = isinstance(value, float) and not math.isfinite(value)
    return f'"{json.dumps(value)}"' if is_nonfinite else json.dumps(value)


def _rows(value: object, indent: str | None) -> str:
    if not isinstance(value, list | tuple):
        return _format(value, indent)
    return _enclose("[]", [_format(row, None) for row in value], indent)


def _enclose(brackets: str, members: list[str], indent: str | None) -> str:
    if indent is None or not members:
        return brackets[0] + ", ".join(members) + brackets[1]
    return f"{brackets[0]}\n{indent} " + f",\n{indent} ".join(members) + f"\n{indent}{brackets[1]}"


def _validated(stored: dict[str, Any]) -> Results:
    """The limit holds for a baseline's tables as they would be spelled out."""
    room = MAX_BYTES
    for number, case in enumerate(cases if isinstance(cases := stored.get("cases"), list) else ()):
        for key in [key for key in _PACKED if isinstance(case, dict) and isinstance(case.get(key), dict)]:
            table, case[key] = case[key], []
            try:
                for record, spelled in unpack(table):
                    if (room := room - spelled - _LEAST_RECORD) < 0:
                        raise ValueError(f"rows: spelled out, the file is over the limit of {MAX_BYTES // 2**20} MiB")
                    case[key].append({name: {} for name in _PACKED[key]} | record)
            except ValueError as error:
                raise ValueError(f"cases.{number}.{key}.{cause_of(error)}") from None
    return Results.model_validate(stored)


def read_results(folder: Path) -> Results:
    """The results in a folder, or in the file that is named. Raises SetupError with the file and the cause."""
    try:
        file = folder if folder.is_file() else folder / RESULTS
        if not file.is_file():
            raise SetupError(f"{display_path(file)}: no such file. Give a folder that `kerncheck run --out` wrote")
    except OSError as error:
        raise SetupError(f"{display_path(folder)}: cannot read it: {error.strerror}") from None
    return Reader("results", FORMAT, MAX_BYTES, _validated).read(file)
