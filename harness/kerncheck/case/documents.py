"""A file's YAML documents, as trees that remember their lines.

Scalars stay text here. YAML 1.1's own reading would make `on` a boolean and `1e-5` a string.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import yaml

from kerncheck.case.composer import MAX_DEPTH, MAX_VALUES, TOO_DEEP, TOO_MANY, Composer, LimitError
from kerncheck.compile.decoding import decode
from kerncheck.errors import CaseError, Location

_MAX_FILE_BYTES = 2**20
_MAX_DOCUMENTS = 5000

_LINE_END = re.compile("\r*\n|[\r\x85\u2028\u2029]")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\f]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")

TAG = "tag:yaml.org,2002:"


_SEPARATOR = re.compile(r"^(?:---|\.\.\.)(?=\s|$)|^%(?:YAML|TAG) .*", re.MULTILINE)
_INDENT = re.compile(r"^[ \t]*(?:-[ \t]+)*", re.MULTILINE)
_PLAIN_TAGS = {TAG + name for name in ("int", "float", "bool", "null", "seq", "map", "merge")}
_LIMITS = (TOO_DEEP, TOO_MANY)
# What to suggest where PyYAML's message holds these words.
_HINTS = (
    ("character '`'", "Remove the Markdown fence or the backticks."),
    ("mapping values are not allowed", "Check the indentation, or put quotes around a value that holds ': '."),
    (
        "undefined alias",
        "An anchor must come before its alias, in the same document. Quote a value that starts with *.",
    ),
    ("unknown escape", "Write a backslash inside 'single quotes', or use / in a path."),
    ("double-quoted scalar", "Write a backslash inside 'single quotes', or use / in a path."),
    ("quoted scalar", "A closing quote is missing."),
    ("flow", "Check that each bracket is closed, and put quotes around a value that holds , : ? # or a bracket."),
    ("simple key", "A key needs a colon and a space after it."),
    ("", "Check the indentation, and put quotes around the whole of a value that starts with punctuation."),
)


@dataclass(frozen=True)
class Written:
    """A value as it was typed. A mapping's entry has its key's line. The style `text` is the tag `!!str`."""

    value: "str | tuple[Written, ...] | dict[str, Written]"
    line: int = 1
    style: Literal["plain", "quoted", "text", "flow", "block"] = "plain"

    @property
    def is_null(self) -> bool:
        return self.style == "plain" and self.value in ("", "~", "null", "Null", "NULL")


def read_text(path: Path) -> str:
    """The text with plain line ends, and without marks that no editor shows."""
    start = Location(path, 1)
    try:
        with path.open("rb") as stream:
            data = stream.read(_MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CaseError(f"cannot read the file: {error.strerror}", start) from None
    if len(data) > _MAX_FILE_BYTES:
        raise CaseError("the file is over the limit of 1 MiB. Keep tensor data in a file: {file: x.npy}", start)
    try:
        text = _INVISIBLE.sub("", _LINE_END.sub("\n", decode(data))).rstrip("\0\x1a")
    except UnicodeDecodeError as error:
        raise CaseError(f"the file {error.reason}", start) from None
    if control := _CONTROL.search(text):
        place = Location(path, text.count("\n", 0, control.start()) + 1)
        raise CaseError(f"control character U+{ord(control[0]):04X}. Is this a text file? Save it as UTF-8", place)
    return text


def read_documents(text: str, file: Path) -> list[Written | CaseError]:
    """Each document that is not empty. They are parsed apart, so that a mistake in one spares the others."""
    documents: list[Written | CaseError] = []
    allowance = MAX_VALUES
    parts = list(_split(text))
    if len(parts) > _MAX_DOCUMENTS:
        return [CaseError(f"the file holds more than {_MAX_DOCUMENTS:,} documents", Location(file, 1))]
    for first_line, part in parts:
        try:
            document, size = _Reader(file, first_line, allowance).read(part)
        except CaseError as error:
            documents.append(error)
            continue
        if not document.is_null:
            documents.append(document)
            allowance -= size
    return documents


def _split(text: str) -> Iterator[tuple[int, str]]:
    line = 1
    for part in _SEPARATOR.split(text):
        if part.strip():
            yield line, part
        line += part.count("\n")


class _Reader:
    def __init__(self, file: Path, first_line: int, allowance: int) -> None:
        self._file, self._first_line, self._allowance = file, first_line, allowance
        self._seen: dict[yaml.Node, tuple[Written, int, int]] = {}

    def read(self, text: str) -> tuple[Written, int]:
        """The document, and how many values it holds."""
        try:
            return self._parse(text)
        except CaseError as refusal:
            tab = re.search(r"^ *\t", text, re.MULTILINE)
            if tab is None or refusal.cause in _LIMITS:
                raise
        # YAML forbids indenting with tabs. They are safe to read if all the usual widths that parse agree.
        readings, errors = [], []
        for width in (2, 4, 8):
            try:
                readings.append(self._parse(_expand_tabs(text, width)))
            except CaseError as error:
                if error.cause in _LIMITS:
                    raise
                errors.append(error)
        if not readings:
            raise errors[0]
        if any(reading != readings[0] for reading in readings):
            line = text.count("\n", 0, tab.start())
            raise self._error("the meaning depends on how wide a tab is. Indent with spaces", line)
        return readings[0]

    def _parse(self, text: str) -> tuple[Written, int]:
        try:
            root = Composer(text).get_single_node()
        except LimitError as error:
            raise self._error(str(error.problem), error.problem_mark.line if error.problem_mark else 0) from None
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, text) from None
        except (ValueError, OverflowError):
            raise self._error(r"a \U escape in this document names no character", 0) from None
        return (Written(""), 0) if root is None else self._convert(root, 0)[:2]

    def _syntax_error(self, error: yaml.MarkedYAMLError, text: str) -> CaseError:
        problem = ", ".join(part for part in (error.context, error.problem) if part)
        unclosed = any(word in (error.context or "") for word in ("flow", "quoted", "simple key"))
        mark = (error.context_mark if unclosed else None) or error.problem_mark
        line = min(mark.line if mark else 0, text.rstrip().count("\n"))
        if re.search(r"^(<{7}|>{7}) ", text, re.MULTILINE):
            return self._error("the file holds an unresolved merge conflict", line)
        hint = next(hint for sign, hint in _HINTS if sign in problem)
        return self._error(f"not valid YAML: {problem}. {hint}", line)

    def _convert(self, node: yaml.Node, depth: int) -> tuple[Written, int, int]:
        """The tree, with the size and height that it has once aliases are expanded. Aliases share one tree."""
        if depth > MAX_DEPTH:
            raise self._error(TOO_DEEP + ", or an alias refers to itself", node.start_mark.line)
        if node not in self._seen:
            self._seen[node] = self._convert_new(node, depth)
        _, size, height = self._seen[node]
        if size > self._allowance or depth + height > MAX_DEPTH:
            raise self._error(TOO_MANY if size > self._allowance else TOO_DEEP, node.start_mark.line)
        return self._seen[node]

    def _convert_new(self, node: yaml.Node, depth: int) -> tuple[Written, int, int]:
        line = self._first_line + node.start_mark.line
        if node.tag and node.tag not in _PLAIN_TAGS and node.tag != TAG + "str":
            cause = (
                f"unknown tag {node.tag.replace(TAG, '!!')!r}. In a condition write `not`; otherwise quote the value"
            )
            raise self._error(cause, node.start_mark.line)
        if isinstance(node, yaml.ScalarNode):
            return _scalar(node, line), 1 + len(node.value) // 100, 1
        assert isinstance(node, yaml.CollectionNode)
        is_list = isinstance(node, yaml.SequenceNode)
        parts = [self._convert(child if is_list else child[1], depth + 1) for child in node.value]
        children = tuple(child for child, _, _ in parts)
        value = children if is_list else self._entries([key for key, _ in node.value], children)
        size, height = sum(part[1] for part in parts), max((part[2] for part in parts), default=0)
        return Written(value, line, "flow" if node.flow_style else "block"), size + 1, height + 1

    def _entries(self, keys: list[yaml.Node], values: tuple[Written, ...]) -> dict[str, Written]:
        merged: dict[str, Written] = {}
        own: dict[str, Written] = {}
        for key, value in zip(keys, values, strict=True):
            line = key.start_mark.line
            if not isinstance(key, yaml.ScalarNode):
                raise self._error("a key must be a name. Put quotes around a value that starts with { or [", line)
            name = key.value.strip()
            if value.is_null and not key.style and re.fullmatch(r"\w+:.+", name):
                raise self._error(f"put a space after the colon in {name!r}", line)
            if name == "<<":
                for source in value.value if isinstance(value.value, tuple) else (value,):
                    if not isinstance(source.value, dict):
                        raise self._error("`<<` merges a mapping, or a list of mappings", line)
                    merged |= {inner: entry for inner, entry in source.value.items() if inner not in merged}
            elif name in own:
                cause = f"duplicate key {name!r}, first given on line {own[name].line}"
                raise self._error(cause, line)
            else:
                own[name] = replace(value, line=self._first_line + line)
        return merged | own

    def _error(self, cause: str, line: int) -> CaseError:
        return CaseError(cause, Location(self._file, self._first_line + line))


def _expand_tabs(text: str, width: int) -> str:
    return _INDENT.sub(lambda indent: indent[0].expandtabs(width), text)


def _scalar(node: yaml.ScalarNode, line: int) -> Written:
    # JSON writes a character past U+FFFF as two escapes.
    text = node.value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if node.tag == TAG + "str":
        return Written(text, line, "text")
    return Written(text, line, "quoted" if node.style and not node.tag else "plain")
