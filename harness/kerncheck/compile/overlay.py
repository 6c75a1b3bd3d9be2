"""Reads source files, or the text that stands in for them while a fault is applied."""

import re
from collections.abc import Callable, Mapping
from pathlib import Path

from kerncheck.compile.decoding import decode
from kerncheck.errors import CompileError, display_path

_UNSEEN = str.maketrans("\xa0\u2007\u202f", "   ", "\ufeff\u200b\u2060")

_edits: dict[Path, bytes] = {}
_read: set[Path] = set()
_listeners: list[Callable[[], None]] = []


def install(edits: Mapping[Path, str]) -> None:
    """Makes this process's builds read `edits` in place of those files. It replaces any earlier overlay."""
    _edits.clear()
    _edits.update({path.resolve(): text.encode(errors="surrogateescape") for path, text in edits.items()})
    for listener in _listeners:
        listener()


def on_change(listener: Callable[[], None]) -> None:
    """Has `listener` called by each `install`, to forget what it derived from the files."""
    _listeners.append(listener)


def is_installed() -> bool:
    return bool(_edits)


def files_read() -> frozenset[Path]:
    """Every user file that a build in this process has read, failed builds included."""
    return frozenset(_read)


def read_bytes(path: Path) -> bytes:
    """The content of a resolved path."""
    try:
        content = _edits[path] if path in _edits else path.read_bytes()
    except OSError as error:
        raise CompileError(f"cannot read {display_path(path)}: {error.strerror}") from None
    _read.add(path)
    return content


def read_text(path: Path) -> str:
    """The text of a resolved path, however it was saved: with plain newlines and spaces, and no invisible marks."""
    try:
        text = plain_source(decode(read_bytes(path))).rstrip("\0\x1a")
    except UnicodeDecodeError as error:
        raise CompileError(f"{display_path(path)} {error.reason}") from None
    if "\0" in text:
        raise CompileError(f"{display_path(path)} holds a zero byte, so it does not read as text. Save it as UTF-8")
    return text


def plain_source(text: str) -> str:
    """Removes the invisible characters that editors and web pages add, and that compilers refuse."""
    return re.sub("\r+\n|\r", "\n", text).translate(_UNSEEN)
