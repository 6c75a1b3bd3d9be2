"""A place in a document, with the ways to read what stands there. Each raises CaseError with the file and line."""

import keyword
import os
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path
from typing import TypeVar

from kerncheck.case.documents import Written
from kerncheck.case.expressions import Expr, is_constant
from kerncheck.errors import CaseError, Location, display_path, suggestion

FLAGS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}

_DIGITS = r"[0-9]+(?:_[0-9]+)*"
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9]*(?:_[0-9]+)*|0[xX][0-9a-fA-F]+(?:_[0-9a-fA-F]+)*|0b[01]+|0o[0-7]+)")
_EXPONENT = r"[eE][-+]?[0-9]+"
_FLOAT = re.compile(rf"[-+]?(?:(?:{_DIGITS}\.(?:{_DIGITS})?|\.{_DIGITS})(?:{_EXPONENT})?|{_DIGITS}{_EXPONENT})")
_NONFINITE = re.compile(r"[-+]?\.?(?:inf|infinity|nan)", re.IGNORECASE)
_LONGEST = 300

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)


def parse_number(text: str) -> int | float | None:
    """The number, if the text is one. `010` is none: it may be octal, or the tail of `1,010`."""
    text = text.strip().replace("−", "-")
    if len(text) > _LONGEST:
        return None
    if _INTEGER.fullmatch(text):
        return int(text, 0)
    if _FLOAT.fullmatch(text):
        return float(text)
    if _NONFINITE.fullmatch(text):
        return float(text.replace(".", ""))
    return None


@dataclass(frozen=True)
class Context:
    """What reading one value must know of the rest: the names declared in each section, and project defaults."""

    sections: Mapping[str, Collection[str]] = field(default_factory=dict)
    defaults: Mapping[str, object] = field(default_factory=dict)

    def declares(self, name: str) -> bool:
        return any(name in names for names in self.sections.values())


@dataclass(frozen=True)
class Node:
    written: Written
    where: Location
    context: Context

    @property
    def is_null(self) -> bool:
        return self.written.is_null

    @property
    def is_mapping(self) -> bool:
        return isinstance(self.written.value, dict)

    @property
    def is_list(self) -> bool:
        return isinstance(self.written.value, tuple)

    def error(self, cause: str) -> CaseError:
        return CaseError(cause, self.where)

    def expected(self, wanted: str, hint: str = "") -> CaseError:
        value = self.written.value
        found = "a mapping" if self.is_mapping else "a list" if self.is_list else repr(value) if value else "nothing"
        return self.error(f"expected {wanted}, found {found[:80]}{'.' + hint if hint else ''}")

    def entries(self) -> dict[str, "Node"]:
        value = self.written.value
        if self.is_null or value == ():
            return {}
        if not isinstance(value, dict):
            tight = isinstance(value, str) and re.match(r"\w+:\S", value)
            raise self.expected("a mapping (`key: value`)", " Is a space missing after the colon?" if tight else "")
        prefix = self.where.key and self.where.key + "."
        return {key: self._child(entry, prefix + key) for key, entry in value.items()}

    def record(self, keys: Collection[str]) -> dict[str, "Node"]:
        """The entries, each of which must be one of `keys`."""
        entries = self.entries()
        for key, entry in entries.items():
            if key not in keys:
                hint = suggestion(key.lower(), keys) or f" The keys here are {', '.join(keys)}."
                if entry.is_null and self.written.style == "flow":
                    hint += " If it belongs to the value before the comma, put quotes around that value."
                raise CaseError(f"unknown key {key!r}.{hint}", replace(self.where, line=entry.where.line))
        return entries

    def items(self) -> list["Node"]:
        """The members of a list. Anything else is a list of one."""
        value = self.written.value
        if not isinstance(value, tuple):
            return [self]
        return [self._child(item, f"{self.where.key}[{index}]") for index, item in enumerate(value)]

    def words(self) -> list["Node"]:
        """The members of a list of words, which may also be written `a, b`."""
        value = self.written.value
        if isinstance(value, str):
            return [self.holding(word.strip()) for word in value.split(",")]
        return self.items()

    def named(self, read: Callable[["Node"], T]) -> dict[str, T]:
        """A section whose keys are names for expressions to use."""
        entries = self.entries()
        for name, entry in entries.items():
            if keyword.iskeyword(name):
                raise entry.error(f"{name!r} is a Python keyword, so no expression could use it. Try '{name}_'")
            if not name.isidentifier() or unicodedata.normalize("NFKC", name) != name:
                raise entry.error(f"{name!r} is not a name: use letters, digits and underscores")
        return {name: read(entry) for name, entry in entries.items()}

    def holding(self, text: str) -> "Node":
        return replace(self, written=replace(self.written, value=text))

    def only(self, keys: Collection[str]) -> "Node":
        """This mapping without its other keys."""
        kept = {key: entry.written for key, entry in self.entries().items() if key in keys}
        return replace(self, written=replace(self.written, value=kept))

    def prose(self) -> str:
        """Text for people to read, which may be empty."""
        return self.verbatim().strip()

    def verbatim(self) -> str:
        value = self.written.value
        if not isinstance(value, str):
            raise self.expected("text", " Put quotes around text that starts with [ or {, or that holds ': '")
        return "" if self.is_null else value

    def text(self) -> str:
        """Text that has a meaning, such as a name or an expression."""
        if not (text := self.prose()):
            raise self.expected("a value")
        self.refuse_curly_quotes()
        return text

    def refuse_curly_quotes(self) -> None:
        """YAML takes a word processor's quotes for part of the text."""
        if self.written.style == "plain" and re.fullmatch("[“‘„].*[”’“]", self.verbatim()):
            raise self.error(f"{self.verbatim()} is in curly quotes. Use \" or ' instead")

    def flag(self) -> bool:
        if self.is_list or self.is_mapping or (word := self.text().lower()) not in (*FLAGS, "0", "1"):
            raise self.expected("true or false")
        return FLAGS.get(word, word == "1")

    def word(self, choices: Collection[str]) -> str:
        """One of `choices`, in any case and with any of space, - and _ between its parts."""
        text = re.sub("[-_ ]", "", self.text().lower())
        for choice in choices:
            if re.sub("[-_]", "", choice) == text:
                return choice
        raise self.expected(f"one of {', '.join(choices)}", suggestion(self.text().lower(), choices))

    def member(self, enum: type[E]) -> E:
        return enum(self.word([member.value for member in enum]))

    def members(self, enum: type[E]) -> tuple[E, ...]:
        """One or more of the enum's members, each once."""
        if not self.words():
            raise self.error(f"the list is empty. Choose from {', '.join(enum)}")
        return tuple(dict.fromkeys(word.member(enum) for word in self.words()))

    def expression(self) -> Expr:
        text = "None" if self.is_null and self.written.value else " ".join(self.text().split("\n"))
        if not self.context.declares(text):
            if (number := parse_number(text)) is not None:
                text = repr(number)
            elif text.lower() in FLAGS:
                text = repr(FLAGS[text.lower()])
            elif re.fullmatch(r"0[0-9]+|[0-9]+([, '][0-9]{3})+", text):
                raise self.error(f"{text!r} is not a number. Write no leading zero, and group digits as in 1_024")
        taken = frozenset(
            word for word in re.findall(r"\w+", text) if self.context.declares(word) and is_constant(word)
        )
        expression = Expr(text, self.where, taken)
        if not expression.names:
            expression.evaluate({})
        return expression

    def expressions(self) -> tuple[Expr, ...]:
        return tuple(item.expression() for item in self.items())

    def number(self) -> int | float:
        """A number, or arithmetic on numbers such as `2**20`."""
        if self.is_list or self.is_mapping:
            raise self.expected("a number")
        expression = self.expression()
        if expression.names:
            related = all(map(self.context.declares, expression.names))
            raise self.expected("a number", " To relate params, use `where` or `let`" if related else "")
        return expression.number({})

    def integer(self) -> int:
        self.number()
        return self.expression().integer({})

    def file(self) -> Path:
        """A file that exists, named from the case file's folder."""
        text = self.text()
        if "\0" in text:
            raise self.expected("a file's name")
        path = self.where.file.parent / text
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
            return path.resolve()
        try:
            neighbours = {other.name for other in path.parent.iterdir() if other.suffix == path.suffix}
            hint = suggestion(path.name, neighbours - {path.name})
        except OSError:
            hint = ""
        if "\\" in text or text.startswith("~"):
            hint = " Write the path from this file's folder, with / between its parts and no ~."
        raise self.error(f"no such file: {display_path(path)}.{hint}")

    def _child(self, written: Written, key: str) -> "Node":
        return Node(written, Location(self.where.file, written.line, key), self.context)
