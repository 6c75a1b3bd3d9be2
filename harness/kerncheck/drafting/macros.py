"""Expands the macros of a file, as far as a draft needs them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from kerncheck.mutation.tokens import Code, Macro, Token

ROUNDS_UP = re.compile(r"c(eil(ing)?)?_?div(ide)?|div(ide)?_?(round_?)?(up|ceil)", re.IGNORECASE)
ASSERTIONS = {"assert", "TORCH_CHECK", "TORCH_INTERNAL_ASSERT", "CHECK"}

_MOST_EXPANDED = 200  # tokens that one use of a macro may add
_DEEPEST = 16  # macros within macros


class _TooLongError(Exception):
    pass


class Macros:
    """As one file sees them: `own` are its macros, and `every` those of all the files."""

    def __init__(self, own: Sequence[Macro], every: Sequence[Macro]) -> None:
        self._last = {each.name: each for each in every}
        self._own: dict[str, list[Macro]] = {}
        for each in own:
            self._own.setdefault(each.name, []).append(each)

    def expanded(self, code: Code) -> Code:
        """What a macro gives has the place of its use."""
        return Code(list(self._tokens(code, ())))

    def _tokens(self, code: Code, within: tuple[str, ...]) -> Iterator[Token]:
        at = 0
        while at < len(code.tokens):
            token, use = code[at], None if len(within) > _DEEPEST else self._use(code, at, within)
            tokens, end = [token], at + 1
            if use is not None:
                body, after = use
                try:
                    tokens, end = self._limited(body, (*within, token.text), after - at + _MOST_EXPANDED), after
                except _TooLongError:
                    if within:
                        raise
            yield from tokens
            at = end

    def _limited(self, body: Code, within: tuple[str, ...], most: int) -> list[Token]:
        tokens = []
        for token in self._tokens(body, within):
            tokens.append(token)
            if len(tokens) > most:
                raise _TooLongError
        return tokens

    def _use(self, code: Code, at: int, within: tuple[str, ...]) -> tuple[Code, int] | None:
        """The body of the macro at this position with its arguments in place, and the position after them."""
        token = code[at]
        if token.text not in self._last or token.text in within or token.text.startswith("__"):
            return None
        earlier = [each for each in self._own.get(token.text, ()) if each.body[0].line <= token.line]
        macro = earlier[-1] if earlier else self._last[token.text]
        arguments = {} if macro.parameters is None else _arguments(macro, code, at + 1)
        if arguments is None:
            return None
        body = [piece for each in macro.body.tokens for piece in arguments.get(each.text, [each])]
        end = at + 1 if macro.parameters is None else code.past(at + 1)
        return Code([each._replace(line=token.line, section=token.section) for each in body]), end


def _arguments(macro: Macro, code: Code, opening: int) -> Mapping[str, list[Token]] | None:
    """None for a macro that is understood by its name, takes any number of arguments, or quotes or pastes them."""
    parameters = macro.parameters or ()
    if code[opening].text != "(" or opening not in code.partners or "..." in parameters:
        return None
    if (
        ROUNDS_UP.fullmatch(macro.name)
        or macro.name in ASSERTIONS
        or any("#" in each.text for each in macro.body.tokens)
    ):
        return None
    arguments: list[list[Token]] = [[]]
    at = opening + 1
    while at < code.partners[opening]:
        end = max(at, code.partners.get(at, at)) + 1
        if code[at].text == ",":
            arguments.append([])
        else:
            arguments[-1] += code.tokens[at:end]
        at = end
    return dict(zip(parameters, arguments, strict=False)) if len(arguments) == max(len(parameters), 1) else None
