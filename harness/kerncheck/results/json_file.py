"""Writes `results.json`, plain or packed as a baseline, and reads stored files as untrusted data."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import Field, ValidationError

from kerncheck.errors import SetupError, display_path
from kerncheck.results.model import FORMAT, REPRODUCER, Record, Results, Stored, StoredFinding

T = TypeVar("T")

RESULTS = "results.json"
MAX_BYTES = 256 * 2**20

_ONE_A_LINE = ("runs", "kernels", "ulps", "source", "columns", "rows", "lines")
_INLINE = ("statuses", "seen_by", "worst", "largest")
_PACKED = {"runs": ("params", "values", "layout"), "kernels": ()}  # with the mappings that a record must have
_ABSENT: Record = {}  # the cell of a record that lacks the column; no value is a mapping
_LEAST_USES = 3  # how often a column's words must recur, on average, to be listed
_LEAST_RECORD = 64  # bytes that any record takes, beside those that `_unpack` counts


@dataclass(frozen=True)
class ResultsSource:
    """Stored results as a command's input. They are untrusted, so no name in them may lead out of their folder."""

    name: str  # as the user gave it
    folder: Path
    results: Results

    @classmethod
    def read(cls, path: Path) -> Self:
        """`path` is a results folder, or a `results.json` under any name."""
        results = read_results(path)
        return cls(display_path(path), path if path.is_dir() else path.parent, results)

    def reproducer(self, finding: StoredFinding) -> Path | None:
        """The finding's reproducer, if it is a plain file in this folder's own `repro/`."""
        if finding.reproducer is None or not REPRODUCER.fullmatch(finding.reproducer):
            return None
        path = self.folder / finding.reproducer
        # os.path answers False where pathlib raises: for a name that is too long.
        is_plain = not os.path.islink(path.parent) and not os.path.islink(path) and os.path.isfile(path)  # noqa: PTH113, PTH114
        return path if is_plain else None


def read_results(folder: Path) -> Results:
    """The results in a folder, or in the file that is named. Raises SetupError with the file and the cause."""
    try:
        file = folder if folder.is_file() else folder / RESULTS
        if not file.is_file():
            raise SetupError(f"{display_path(file)}: no such file. Give a folder that `kerncheck run --out` wrote")
    except OSError as error:
        raise SetupError(f"{display_path(folder)}: cannot read it: {error.strerror}") from None
    return read_stored(file, "results", FORMAT, MAX_BYTES, _validated)


def read_stored(file: Path, noun: str, format: int, limit: int, validate: Callable[[Record], T], cure: str = "") -> T:
    """Reads a JSON file of at most `limit` bytes, or raises SetupError with the file and the cause.

    `noun` is what such files are called, `validate` raises ValueError, and `cure` is a sentence for a damaged file.
    """
    name, cure = display_path(file), cure and f". {cure}"
    try:
        with file.open("rb") as stream:
            content = stream.read(min(file.stat().st_size, limit) + 1)
        if len(content) > limit:
            raise SetupError(f"{name}: the file is over the limit of {limit // 2**20} MiB")
        stored = json.loads(content)
    except OSError as error:
        raise SetupError(f"{name}: cannot read the file: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise SetupError(f"{name}:{error.lineno}: the file is cut short or is not JSON: {error.msg}{cure}") from None
    except (ValueError, RecursionError):
        raise SetupError(f"{name}: the file is not JSON text, or is nested too deeply{cure}") from None
    number = stored.get("format") if isinstance(stored, dict) else None
    if isinstance(number, int) and number > format:
        raise SetupError(f"{name}: needs a kerncheck that reads {noun} of format {number}. This one reads {format}")
    if number != format:
        raise SetupError(f'{name}: these are not kerncheck\'s {noun}, which have "format": {format}{cure}')
    try:
        return validate(stored)
    except ValueError as error:
        raise SetupError(f"{name}: {_cause(error)}{cure}") from None


def _cause(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    return f"{'.'.join(map(str, first['loc']))}: {first['msg']}"


def _validated(stored: Record) -> Results:
    """Unpacks a baseline's tables and validates the whole. The size limit holds for the unpacked tables too."""
    room = MAX_BYTES
    for number, case in enumerate(cases if isinstance(cases := stored.get("cases"), list) else ()):
        for key in [key for key in _PACKED if isinstance(case, dict) and isinstance(case.get(key), dict)]:
            table, case[key] = case[key], []
            try:
                for record, spelled in _unpack(table):
                    if (room := room - spelled - _LEAST_RECORD) < 0:
                        raise ValueError(f"rows: spelled out, the file is over the limit of {MAX_BYTES // 2**20} MiB")
                    case[key].append({name: {} for name in _PACKED[key]} | record)
            except ValueError as error:
                raise ValueError(f"cases.{number}.{key}.{_cause(error)}") from None
    return Results.model_validate(stored)


class _Column(Stored):
    key: tuple[str, ...] = Field(min_length=1, max_length=2)  # a field, and for a mapping a name in it
    words: tuple[str, ...] = ()  # if there are any, the cells are places in this list


class _Table(Stored):
    columns: tuple[_Column, ...]
    rows: tuple[list[Any], ...]


def _pack(records: Sequence[Record]) -> Record:
    """Turns records into a table. A field holds a scalar, a list or a mapping of those; an empty mapping is lost."""
    flat = [dict(_cells(record)) for record in records]
    columns, rows = [], [list[Any]() for _ in flat]
    for key in dict.fromkeys(key for cells in flat for key in cells):
        present = [cells[key] for cells in flat if key in cells]
        words = sorted(set(present)) if all(isinstance(cell, str) for cell in present) else []
        places = {word: place for place, word in enumerate(words)} if len(words) * _LEAST_USES <= len(present) else {}
        columns.append({"key": key} | ({"words": words} if places else {}))
        for row, cells in zip(rows, flat, strict=True):
            row.append(_ABSENT if key not in cells else places[cells[key]] if places else cells[key])
    return {"columns": columns, "rows": rows}


def _unpack(stored: Record) -> Iterator[tuple[Record, int]]:
    """Yields each record of a table, with how many characters its keys and words take. Raises ValueError."""
    table = _Table.model_validate(stored)
    for number, row in enumerate(table.rows):
        if len(row) != len(table.columns):
            raise ValueError(f"rows.{number}: it has {len(row)} cells for {len(table.columns)} columns")
        record: Record = {}
        spelled = 0
        for column, cell in zip(table.columns, row, strict=True):
            if cell == _ABSENT:
                continue
            if column.words and not (type(cell) is int and 0 <= cell < len(column.words)):
                raise ValueError(f"rows.{number}: {'.'.join(column.key)} is not a place in its column's `words`")
            value = column.words[cell] if column.words else cell
            holder = record.setdefault(column.key[0], {}) if column.key[1:] else record
            if not isinstance(holder, dict):
                raise ValueError(f"columns: {column.key[0]} is both a value and a mapping")
            holder[column.key[-1]] = value
            spelled += len(column.key[-1]) + (len(value) if column.words else 0) + len('"": , ')
        yield record, spelled


def _cells(record: Record) -> Iterator[tuple[tuple[str, ...], Any]]:
    for field, value in record.items():
        if isinstance(value, Mapping):
            yield from (((field, name), each) for name, each in value.items())
        else:
            yield (field,), value


def render_json(results: Results) -> str:
    return _format(results.model_dump(), "") + "\n"


def render_packed(results: Results) -> str:
    """The same results in less room: examples and kernels as tables, and no case's key that has its default."""
    cases = [case.model_dump(exclude_defaults=True) for case in results.cases]
    for case in cases:
        case |= {key: _pack(case[key]) for key in _PACKED if key in case}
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
