"""A file's YAML documents, as trees that remember their lines.

Scalars stay text here. YAML 1.1's own reading would make `on` a boolean and `1e-5` a string.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import yaml

from kerncheck.compile.decoding import decode
from kerncheck.errors import CaseError, Location

MAX_FILE_BYTES = 2**20

_LINE_END = re.compile("\r*\n|[\r\x85\u2028\u2029]")
_INVISIBLE = re.compile("[\ufeff\u200b\u200e\u200f\u2060\f]")
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ufffe\uffff]")

MAX_DEPTH = 32
MAX_VALUES = 100_000
TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep"
TOO_MANY = f"the file holds more than {MAX_VALUES:,} values, with its aliases expanded"

_ODD_SPACE = re.compile("[\xa0\u2000-\u200a\u202f\u205f\u3000]")
_INNER_TABS = re.compile(r"(?<=\S)[ \t]+")
_KEY_BEFORE = re.compile(r"""(\w+)["']? *: *\Z""")
_PLACEHOLDER = re.compile(r"\{\w+\}")
_STRING = re.compile(r""""[^"\n]*"|'[^'\n]*'""")
_LONGEST_BRACKET = 2000


def read_text(path: Path) -> str:
    """The text with plain line ends, and without marks that no editor shows."""
    start = Location(path, 1)
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise CaseError(f"cannot read the file: {error.strerror}", start) from None
    if len(data) > MAX_FILE_BYTES:
        raise CaseError("the file is over the limit of 1 MiB. Keep tensor data in a file: {file: x.npy}", start)
    try:
        text = decode(data)
    except UnicodeDecodeError as error:
        raise CaseError(f"the file is not valid {error.encoding} text. Save it as UTF-8", start) from None
    text = _INVISIBLE.sub("", _LINE_END.sub("\n", text)).rstrip("\0\x1a")
    if control := _CONTROL.search(text):
        place = Location(path, text.count("\n", 0, control.start()) + 1)
        raise CaseError(f"control character U+{ord(control[0]):04X}. Is this a text file?", place)
    return text


class LimitError(yaml.MarkedYAMLError):
    """The text is YAML, but too much of it."""


class Composer(yaml.BaseLoader):
    """Composes one document's nodes."""

    def __init__(self, text: str) -> None:
        # Three views of one length, so that a position means the same in each.
        self._verbatim = text + "\0"
        self._with_tabs = _ODD_SPACE.sub(" ", text) + "\0"
        spaced = _INNER_TABS.sub(lambda gap: " " * len(gap[0]), self._with_tabs[:-1])
        self._literal: set[int] = set()
        self._depth = self._values = 0
        super().__init__(spaced)

    def peek(self, index: int = 0) -> str:
        position = self.pointer + index
        return "_" if position in self._literal else str(self.buffer[position])

    def scan_plain(self) -> Any:
        """Inside its own brackets, a value's commas, colons and brackets are letters like any other."""
        key, flow = self._key(), bool(self.flow_level)
        if key in ("description", "reason") and not flow:  # a sentence may hold a colon
            self._literal = _colons(self.buffer, self.pointer)
        else:
            angles = key == "kernel" or self.prefix(2) == "-D"
            self._literal = _bracketed(self.buffer, self.pointer, flow=flow, angles=angles)
        token = super().scan_plain()
        self._literal = set()
        return token

    def fetch_flow_mapping_start(self) -> None:
        if self._key() == "kernel" and _PLACEHOLDER.match(self.buffer, self.pointer):
            self.fetch_plain()
        else:
            super().fetch_flow_mapping_start()

    def scan_flow_scalar(self, style: str) -> Any:
        with self._reading(self._verbatim):
            return super().scan_flow_scalar(style)

    def scan_block_scalar(self, style: str) -> Any:
        with self._reading(self._with_tabs):
            return super().scan_block_scalar(style)

    def compose_node(self, parent: Any, index: Any) -> Any:
        self._depth += 1
        self._values += 1
        if self._depth > MAX_DEPTH or self._values > MAX_VALUES:
            problem = TOO_DEEP if self._depth > MAX_DEPTH else TOO_MANY
            raise LimitError(problem=problem, problem_mark=self.peek_event().start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return ""  # so that a node has a tag only if one was written

    def _key(self) -> str | None:
        """The key just before the value that starts here, if it is on the same line."""
        found = _KEY_BEFORE.search(self.buffer, max(self.pointer - 40, 0), self.pointer)
        return found[1] if found else None

    @contextmanager
    def _reading(self, view: str) -> Iterator[None]:
        spaced: str = self.buffer
        self.buffer = view
        yield
        self.buffer = spaced


def _colons(text: str, start: int) -> set[int]:
    end = text.find("\n", start)
    return {position for position in range(start, len(text) if end < 0 else end) if text[position] == ":"}


def _bracketed(text: str, start: int, *, flow: bool, angles: bool) -> set[int]:
    """Positions of the punctuation that lies within balanced brackets of the unquoted value at `start`."""
    pairs = {"(": ")", "[": "]", "{": "}"} | ({"<": ">"} if angles else {})
    found: set[int] = set()
    position = start
    while (char := text[position]) not in "\0\n" and not text.startswith(" #", position):
        if char in pairs:
            end = _closing(text, position, pairs, flow=flow)
            if end is None:
                break
            found.update(inner for inner in range(position, end + 1) if text[inner] in ",:?[]{}")
            position = end
        elif (flow and char in ",]}") or (char == ":" and text[position + 1] in (" \n[{" if flow else " \n")):
            break
        position += 1
    return found


def _closing(text: str, start: int, pairs: dict[str, str], *, flow: bool) -> int | None:
    awaited: list[str] = []
    position, limit = start, min(start + _LONGEST_BRACKET, len(text))
    while position < limit and len(awaited) <= MAX_DEPTH and not text.startswith(" #", position):
        char = text[position]
        if string := _STRING.match(text, position, limit):
            position = string.end() - 1
        elif char in pairs and (char != "<" or ")" not in awaited):  # within (...), < is a comparison
            awaited.append(pairs[char])
        elif char == awaited[-1]:
            awaited.pop()
            if not awaited:
                return position
        elif char in ")]}" or (char == "\n" and not flow):
            break
        position += 1
    return None


MAX_DOCUMENTS = 5000
TAG = "tag:yaml.org,2002:"

Style = Literal["plain", "quoted", "text", "flow", "block"]

# Besides YAML's own markers, the Markdown fence that a case was pasted with.
_SEPARATOR = re.compile(r"^(?:---|\.\.\.)(?=\s|$)|^%(?:YAML|TAG) .*|^```\w* *$", re.MULTILINE)
_INDENT = re.compile(r"^[ \t]*(?:-[ \t]+)*", re.MULTILINE)
_PLAIN_TAGS = {TAG + name for name in ("int", "float", "bool", "null", "seq", "map", "merge")}
_LIMITS = (TOO_DEEP, TOO_MANY)
_HINTS = (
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
    style: Style = "plain"

    @property
    def is_null(self) -> bool:
        return self.style == "plain" and self.value in ("", "~", "null", "Null", "NULL")


def read_documents(text: str, file: Path) -> list[Written | CaseError]:
    """Each document that is not empty. They are parsed apart, so that a mistake in one spares the others."""
    documents: list[Written | CaseError] = []
    allowance = MAX_VALUES
    parts = list(_split(text))
    if len(parts) > MAX_DOCUMENTS:
        return [CaseError(f"the file holds more than {MAX_DOCUMENTS:,} documents", Location(file, 1))]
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
            name = key.value.strip().strip("“”‘’")
            if value.is_null and not key.style and (tight := re.fullmatch(r"(\w+):(.+)", name)):  # {min:1}
                name, value = tight[1], Written(tight[2])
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
    if not node.style and re.fullmatch("[“‘„][^“”]*[”’“]", text):  # a word processor's quotes
        return Written(text[1:-1], line, "quoted")
    return Written(text, line, "quoted" if node.style and not node.tag else "plain")
