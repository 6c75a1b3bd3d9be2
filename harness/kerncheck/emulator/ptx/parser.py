"""Reads a PTX module. It knows the grammar only: which instructions exist is for `isa` to say."""

from collections.abc import Iterator
from dataclasses import replace

from kerncheck.emulator.ptx.syntax import (
    TYPE_BITS,
    Group,
    Instruction,
    Label,
    Name,
    Operand,
    PtxError,
    PtxFunction,
    PtxModule,
    PtxScope,
    PtxVariable,
    SourcePosition,
)
from kerncheck.emulator.ptx.tokens import MAX_NESTING, Tokens

_MAX_VARIABLE_BYTES = 2**32
_SPACES = frozenset({".reg", ".param", ".local", ".shared", ".const", ".global"})
_LINKAGE = frozenset({".visible", ".weak", ".common", ".extern"})
_HANDLES = frozenset({"texref", "samplerref", "surfref"})


def parse(text: str) -> PtxModule:
    """Raises `PtxError`, with the line, for anything that is not PTX."""
    return _Parser(text).module()


def _flat(value: Operand) -> Iterator[Operand]:
    if isinstance(value, Group):
        for item in value.items:
            yield from _flat(item)
    else:
        yield value


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens = Tokens(text)
        self.result = PtxModule({}, {}, {})
        self.place: SourcePosition | None = None
        self.is_stray = False
        self.places: dict[tuple[int, int, int], tuple[SourcePosition, int]] = {}  # each with the length of its chain

    def module(self) -> PtxModule:
        tokens = self.tokens
        tokens.expect(".version")
        tokens.take()
        while tokens.next:
            linkage = tokens.take() if tokens.next in _LINKAGE else ""
            if tokens.next in (".entry", ".func"):
                function = self.function()
                if function.body or function.name not in self.result.functions:
                    self.result.functions[function.name] = function
            elif tokens.next in _SPACES:
                for variable in self.declaration():
                    self.result.variables[variable.name] = replace(variable, external=linkage == ".extern")
            else:
                self.module_directive()
        return self.result

    def module_directive(self) -> None:
        tokens = self.tokens
        if tokens.accept(".target"):
            self.names()
        elif tokens.accept(".address_size"):
            tokens.expect("64")
        elif tokens.accept(".file"):
            number = tokens.natural()
            self.result.files[number] = tokens.take().strip('"')
            while tokens.accept(","):
                tokens.natural()
        elif tokens.accept(".section"):
            tokens.skip_past("}")
        elif tokens.accept(".pragma"):
            tokens.skip_past(";")
        elif tokens.accept(".alias"):
            alias = tokens.name()
            tokens.expect(",")
            if tokens.next not in self.result.functions:
                raise tokens.error("a function")
            self.result.functions[alias] = self.result.functions[tokens.take()]
            tokens.expect(";")
        else:
            raise tokens.error("a directive")

    def names(self) -> tuple[str, ...]:
        names = [self.tokens.name()]
        while self.tokens.accept(","):
            names.append(self.tokens.name())
        return tuple(names)

    def function(self) -> PtxFunction:
        tokens = self.tokens
        is_kernel = tokens.take() == ".entry"
        self.place = None
        results = self.parameters()
        name = tokens.name()
        parameters = self.parameters()
        directives = {}
        while tokens.next.startswith("."):
            directive, numbers = tokens.take()[1:], []
            if directive == "pragma":
                tokens.skip_past(";")
            while tokens.next[:1].isdigit():
                numbers.append(tokens.natural())
                tokens.accept(",")
            directives[directive] = tuple(numbers)
        body = None if tokens.accept(";") else self.scope()
        return PtxFunction(name, is_kernel, parameters, results, body, directives)

    def parameters(self) -> tuple[PtxVariable, ...]:
        found: list[PtxVariable] = []
        if self.tokens.accept("("):
            while not self.tokens.accept(")"):
                if found:
                    self.tokens.expect(",")
                found.append(self.declarator(self.qualifiers()))
        return tuple(found)

    def declaration(self) -> list[PtxVariable]:
        common = self.qualifiers()
        found = [self.declarator(common)]
        while self.tokens.accept(","):
            found.append(self.declarator(common))
        self.tokens.expect(";")
        return found

    def qualifiers(self) -> PtxVariable:
        """Everything before a variable's name, as a variable of one element."""
        tokens = self.tokens
        if tokens.next not in _SPACES:
            raise tokens.error("a state space")
        space, kind, align, vector, pointer = tokens.take()[1:], "", 0, 1, False
        while tokens.next.startswith("."):
            word = tokens.take()[1:]
            if word == "align":
                stated = tokens.natural()
                align = align if pointer else stated  # after .ptr it describes the memory pointed to
            elif word in ("v2", "v4", "v8"):
                vector = int(word[1])
            elif word in TYPE_BITS or word in _HANDLES:
                kind = "b64" if word in _HANDLES else word
            elif word == "attribute":
                tokens.skip_past(")")
            elif word == "ptr" or (pointer and f".{word}" in _SPACES):
                pointer = True
            else:
                raise PtxError(tokens.line, f"unknown qualifier .{word[:40]}")
        if not kind:
            raise tokens.error("a type")
        size = max(TYPE_BITS[kind] // 8, 1) * vector
        return PtxVariable("", space, kind, size, align or size, vector)

    def declarator(self, common: PtxVariable) -> PtxVariable:
        tokens = self.tokens
        name, size, count = tokens.name(), common.size, None
        if tokens.accept("<"):
            count = tokens.natural()
            tokens.expect(">")
        while tokens.accept("["):
            size *= 0 if tokens.next == "]" else tokens.natural()
            tokens.expect("]")
            if size > _MAX_VARIABLE_BYTES:
                raise PtxError(tokens.line, f"{name[:40]} is larger than {_MAX_VARIABLE_BYTES:,} bytes")
        values = tuple(_flat(tokens.operand())) if tokens.accept("=") else ()
        size = size or len(values) * common.size // common.vector
        return replace(common, name=name, size=size, count=count, values=values)

    def scope(self) -> PtxScope:
        tokens = self.tokens
        statements: list[Instruction | PtxVariable | Label | PtxScope] = []
        tokens.expect("{")
        with tokens.nested():
            while not tokens.accept("}"):
                if tokens.accept(".loc"):
                    self.location()
                elif tokens.next == "{":
                    statements.append(self.scope())
                elif tokens.next in _SPACES:
                    statements.extend(self.declaration())
                elif tokens.accept(".pragma"):
                    tokens.skip_past(";")
                elif not tokens.accept(";"):
                    statements.append(self.instruction())
        return PtxScope(tuple(statements))

    def location(self) -> None:
        tokens = self.tokens
        position, depth = (tokens.natural(), tokens.natural(), tokens.natural()), 0
        caller: SourcePosition | None = None
        while tokens.accept(","):
            if tokens.accept("inlined_at"):
                call = (tokens.natural(), tokens.natural(), tokens.natural())
                caller, depth = self.places.get(call) or (SourcePosition(*call), 1)
                if depth == MAX_NESTING:  # a line that is inlined into itself would chain without end
                    caller, depth = caller.caller, depth - 1
            else:
                tokens.expect("function_name")
                tokens.operand()
        self.places[position] = SourcePosition(*position, caller), depth + 1
        self.is_stray = not position[1]
        if position[1] or caller:  # line 0 marks code that belongs to no line
            self.place = self.places[position][0]

    def instruction(self) -> Instruction | Label:
        tokens = self.tokens
        line, guard = tokens.line, None
        if tokens.accept("@"):
            negated = tokens.accept("!")
            guard = Name(tokens.name(), negated)
        word = tokens.name()
        if guard is None and tokens.accept(":"):
            targets: tuple[str, ...] = ()
            if tokens.accept(".branchtargets") or tokens.accept(".calltargets"):
                targets = self.names()
            elif tokens.accept(".callprototype"):
                tokens.skip_past(";")
            return Label(word, targets)
        while tokens.next.startswith("."):
            word += tokens.take()
        return Instruction(word, tokens.operands(";"), guard, line, self.place, self.is_stray)
