"""PyYAML's parser, changed so that `[cdiv(n, 32), 8]` and `k<{dtype}, 4>` need no quotes, and held to limits."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml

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
