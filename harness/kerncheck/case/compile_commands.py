"""Finds a file's own compiler options in a `compile_commands.json`."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path

from kerncheck.case.command_lines import options_in, words_of
from kerncheck.compile.decoding import decode
from kerncheck.compile.toolkit import file_stamp
from kerncheck.errors import CaseError, Location, display_path

_INCLUDE = re.compile(rb'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n\0]+)[">]', re.MULTILINE)
_IN_NO_PATH = re.compile(r"[\0\ud800-\udc7f\udd00-\udfff]")  # other surrogates stand for bytes
_SOURCES = (".cu", ".cpp", ".cc", ".cxx", ".c")
# A library that is built both static and shared differs in these alone.
_OF_A_SHARED_LIBRARY = re.compile(r"-D\w+_EXPORTS|-Xcompiler=-f(PIC|PIE|pic|pie)")


class NotListedError(CaseError):
    """The database says nothing about a file."""


@dataclass(frozen=True)
class _Entry:
    file: Path
    directory: Path
    command: str | tuple[str, ...]
    where: Location

    def options(self) -> tuple[str, ...]:
        try:
            words = words_of(self.command) if isinstance(self.command, str) else self.command
            return options_in(words, self.directory, self.file)
        except ValueError as error:
            raise CaseError(f"the command for {display_path(self.file)}: {error}", self.where) from None


def options_for(file: Path, database: Path, cure: str) -> tuple[str, ...]:
    """The options that the build gives `file`, with absolute paths. `cure` says how to do without them.

    A file that is not listed takes those of a listed one that it includes or, failing that, that includes it or one of
    its headers.
    """
    listed, file = _read(database, file_stamp(database)), file.resolve()
    origin = file if file in listed else _related(file, listed)
    if origin is None:
        cause = f"{display_path(database)} lists neither {display_path(file)} nor a file that shares a header with it"
        raise NotListedError(f"{cause}. Make the database again, or {cure}")
    (first, options), *others = ((entry, entry.options()) for entry in listed[origin])
    for other, different in others:
        if apart := sorted(each for each in {*options} ^ {*different} if not _OF_A_SHARED_LIBRARY.fullmatch(each)):
            cause = f"{display_path(origin)} is listed on line {first.where.line} too, and they differ in"
            raise CaseError(f"{cause} {' '.join(apart)}. Keep one entry, or {cure}", other.where)
    return options


def listed_files(database: Path) -> list[Path]:
    return list(_read(database, file_stamp(database)))


def _related(file: Path, listed: dict[Path, list[_Entry]]) -> Path | None:
    def remoteness(other: Path) -> tuple[object, ...]:
        return other.suffix != ".cu", other.stem != file.stem, -len(os.path.commonpath([file, other])), other

    @cache
    def names_in(path: Path) -> list[str]:
        try:
            return [os.fsdecode(name) for name in _INCLUDE.findall(path.read_bytes())]
        except OSError:
            return []

    @cache
    def links(path: Path, folders: tuple[str, ...]) -> list[Path]:
        places = ([Path(folder, name) for folder in (str(path.parent), *folders)] for name in names_in(path))
        return [found.resolve() for each in places if (found := next(filter(os.path.isfile, each), None))]

    def included(start: Path, folders: tuple[str, ...]) -> set[Path]:
        seen, waiting = {start}, [start]
        while waiting:
            new = set(links(waiting.pop(), folders)) - seen
            seen |= new
            waiting += new
        return seen

    def candidates() -> Iterator[tuple[Path, set[Path], tuple[str, ...]]]:
        for other in sorted(listed, key=remoteness):
            try:
                options = listed[other][0].options()
            except CaseError:  # another language's, say
                continue
            folders = tuple(each[2:] for each in options if each.startswith("-I"))
            yield other, included(file, folders), folders

    wraps = any(name.endswith(_SOURCES) for path in included(file, ()) for name in names_in(path))
    if wraps and (wrapped := next((other for other, own, _ in candidates() if other in own), None)):
        return wrapped
    sharing = None
    for other, own, folders in candidates():
        theirs = included(other, folders)
        if file in theirs:
            return other
        if sharing is None and own & theirs:
            sharing = other
            if file.suffix in _SOURCES:  # which nothing is likely to include
                break
    return sharing


@lru_cache(maxsize=4)
def _read(database: Path, _stamp: str) -> dict[Path, list[_Entry]]:
    try:
        text = decode(database.read_bytes()).lstrip("\ufeff")
        written = json.loads(text)
    except OSError as error:
        cure = "CMake writes it with -DCMAKE_EXPORT_COMPILE_COMMANDS=ON, and ninja with `-t compdb`"
        raise CaseError(f"compile_commands: cannot read {display_path(database)}: {error.strerror}. {cure}") from None
    except UnicodeDecodeError as error:
        raise CaseError(f"it {error.reason}", Location(database, 1)) from None
    except (ValueError, RecursionError) as error:
        where = Location(database, getattr(error, "lineno", 1))
        cause = re.sub(r"( starting)? at$", "", getattr(error, "msg", str(error)))
        raise CaseError(f"not valid JSON: {cause}", where) from None
    if not isinstance(written, list):
        raise CaseError("expected a list of commands", Location(database, 1))
    listed: dict[Path, list[_Entry]] = {}
    for item, line in zip(written, _lines_of_items(text, len(written)), strict=True):
        entry = _entry(item, Location(database, line))
        if entry.command:  # ninja lists its phony targets too
            listed.setdefault(entry.file, []).append(entry)
    return listed


def _lines_of_items(text: str, count: int) -> Iterator[int]:
    """The line on which each item of a valid JSON list starts."""
    decoder, gap, counted, end, line = json.JSONDecoder(), re.compile(r"[\s,]*"), 0, text.index("[") + 1, 1
    for _ in range(count):
        start = next(gap.finditer(text, end)).end()
        line, counted, end = line + text.count("\n", counted, start), start, decoder.raw_decode(text, start)[1]
        yield line


def _entry(item: object, where: Location) -> _Entry:
    if not isinstance(item, dict):
        raise CaseError("expected an object with `directory`, `file`, and `command` or `arguments`", where)
    for key in ("directory", "file"):
        if not isinstance(item.get(key), str) or _IN_NO_PATH.search(item[key]):
            raise CaseError(f"this entry needs a path as its `{key}`", where)
    command = item.get("arguments", item.get("command"))
    if isinstance(command, list) and all(isinstance(word, str) for word in command):
        command = tuple(command)
    elif not isinstance(command, str):
        raise CaseError("this entry needs text as its `command`, or a list of texts as its `arguments`", where)
    directory = where.file.parent / item["directory"]
    return _Entry((directory / item["file"]).resolve(), directory, command, where)
