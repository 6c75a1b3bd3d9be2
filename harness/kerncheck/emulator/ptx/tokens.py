"""Splits PTX into tokens, and reads operands and constant expressions from them."""

import operator
import re
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kerncheck.emulator.ptx.syntax import Bracket, ByteOf, FloatLiteral, Group, Name, Operand, PtxError

MAX_NESTING = 64
_TOKEN = re.compile(
    r"""[A-Za-z_$%][\w$.]*(?:::[\w.]+)* | \.[A-Za-z_]\w*(?:::\w+)* | \n | //[^\n]* | /\*.*?(?:\*/|\Z) | "[^"\n]*"?
    | 0[xXfFdDbB]\w+ | \d+\.?\d*(?:[eE][-+]?\d+)?U? | << | >> | \S""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_NAME_START = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_$%")
_BINARY: dict[str, tuple[int, Callable[[int, int], int]]] = {
    "|": (1, operator.or_),
    "^": (2, operator.xor),
    "&": (3, operator.and_),
    "<<": (4, lambda a, b: a << (b & 63)),
    ">>": (4, lambda a, b: a >> (b & 63)),
    "+": (5, operator.add),
    "-": (5, operator.sub),
    "*": (6, operator.mul),
    "/": (6, lambda a, b: abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)),
}
_BRACKETS: dict[str, tuple[Bracket, str]] = {"[": ("address", "]"), "{": ("vector", "}"), "(": ("list", ")")}


def is_name(token: str) -> bool:
    return token[:1] in _NAME_START


def _wrap(value: int) -> int:
    return (value + 2**63) % 2**64 - 2**63


class Tokens:
    """A cursor over the text. `next` is the token that has not been taken yet, and is empty at the end."""

    def __init__(self, text: str) -> None:
        self._tokens: list[str] = []
        self._lines: list[int] = []
        line = 1
        for token in _TOKEN.findall(text.removeprefix("\ufeff")):
            if token == "\n":
                line += 1
            elif token[0] == "/" and len(token) > 1:
                line += token.count("\n")
            else:
                self._tokens.append(token)
                self._lines.append(line)
        self._tokens.append("")
        self._lines.append(line)
        self._at = self._depth = 0
        self.next = self._tokens[0]

    @property
    def line(self) -> int:
        return self._lines[self._at]

    def error(self, expected: str) -> PtxError:
        found = repr(self.next[:40]) if self.next else "the end of the text"
        return PtxError(self.line, f"expected {expected}, found {found}")

    def take(self) -> str:
        token = self.next
        if not token:
            raise self.error("more")
        self._at += 1
        self.next = self._tokens[self._at]
        return token

    def accept(self, token: str) -> bool:
        return self.next == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise self.error(repr(token))

    def skip_past(self, token: str) -> None:
        while self.take() != token:
            pass

    def name(self) -> str:
        if not is_name(self.next):
            raise self.error("a name")
        return self.take()

    @contextmanager
    def nested(self) -> Iterator[None]:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise PtxError(self.line, f"brackets nest more than {MAX_NESTING} deep")
        yield
        self._depth -= 1

    def natural(self) -> int:
        """A literal that is not negative."""
        value = self._number()
        if not isinstance(value, int) or value < 0:
            raise PtxError(self.line, "expected a whole number")
        return value

    def operand(self) -> Operand:
        token = self.next
        if is_name(token) and token != "WARP_SZ":
            return self._named()
        if token == "!":
            self.take()
            return Name(self.name(), negated=True)
        if token in _BRACKETS and (token != "(" or self._opens_list()):
            kind, closer = _BRACKETS[self.take()]
            with self.nested():
                return Group(kind, self.operands(closer))
        value = self._expression()
        if isinstance(value, int) and self.accept("("):
            with self.nested():
                inner = self.operands(")")
            if len(inner) != 1 or not isinstance(inner[0], Name) or value == 0:
                raise PtxError(self.line, "a byte mask takes one address")
            return ByteOf(inner[0], (value & -value).bit_length() - 1)
        return value

    def operands(self, closer: str) -> tuple[Operand, ...]:
        """Operands between commas, up to and with `closer`."""
        items = []
        if self.next != closer:
            items.append(self.operand())
            while self.accept(","):
                items.append(self.operand())
        self.expect(closer)
        return tuple(items)

    def _opens_list(self) -> bool:
        after = self._tokens[self._at + 1]
        return after == ")" or is_name(after)

    def _named(self) -> Operand:
        text = self.take()
        generic = text == "generic" and self.accept("(")
        if generic:
            text = self.name()
            self.expect(")")
        if self.accept("|"):
            return Group("pair", (Name(text), Name(self.name())))
        offset = self._integer(self._expression()) if self.next in ("+", "-") else 0
        return Name(text, offset=offset, generic=generic)

    def _integer(self, value: int | FloatLiteral) -> int:
        if isinstance(value, FloatLiteral):
            raise PtxError(self.line, "expected an integer, found a floating-point number")
        return value

    def _expression(self, tightest: int = 1) -> int | FloatLiteral:
        value = self._unary()
        while self.next in _BINARY and _BINARY[self.next][0] >= tightest:
            strength, apply = _BINARY[self.take()]
            try:
                value = _wrap(apply(self._integer(value), self._integer(self._expression(strength + 1))))
            except ZeroDivisionError:
                raise PtxError(self.line, "division by zero") from None
        return value

    def _unary(self) -> int | FloatLiteral:
        if self.next not in ("-", "+", "~", "("):
            return self._number()
        sign = self.take()
        with self.nested():
            value = self._expression() if sign == "(" else self._unary()
        if sign == "(":
            self.expect(")")
        elif sign == "~":
            return ~self._integer(value)
        elif sign == "-":
            return (
                FloatLiteral(value.bits ^ 1 << value.width - 1, value.width)
                if isinstance(value, FloatLiteral)
                else _wrap(-value)
            )
        return value

    def _number(self) -> int | FloatLiteral:
        if self.accept("WARP_SZ"):
            return 32
        text = self.next.lower().removesuffix("u")
        if not "0" <= text[:1] <= "9" or len(text) > 80:
            raise self.error("a number")
        value: int | FloatLiteral
        try:
            if (text[:2], len(text)) in (("0f", 10), ("0d", 18)):
                value = FloatLiteral(int(text[2:], 16), 4 * len(text) - 8)
            elif text.isdigit() or text[:2] in ("0x", "0b"):
                value = _wrap(int(text, 8 if text.isdigit() and text[0] == "0" else 0))
            else:
                value = FloatLiteral(int.from_bytes(struct.pack("<d", float(text)), "little"), 64)
        except ValueError:
            raise self.error("a number") from None
        self.take()
        return value
