"""The mutants of a PTX file."""

import re
from collections.abc import Iterator
from pathlib import Path

from kerncheck.compile.output import closing_brace
from kerncheck.mutation.mutant import Declaration, Mutant, Operator, Replacement

_NO_CODE = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"|^[ \t]*\.(?:loc|file)\b[^\n]*', re.DOTALL | re.MULTILINE)
_FUNCTION = re.compile(r"\.(?:entry|func)\s+(?:\([^()]*\)\s*)?([\w$]+)[^{};]*\{")
_INSTRUCTION = re.compile(
    r"(?<=[;{}:])(?<!::)\s*(?P<whole>(?P<guard>@!?[%\w$]+\s+)?(?P<name>[a-z]\w*(?:(?:\.|::)\w+)*)(?P<operands>\s[^;]*)?;)"
)
_BARRIER = re.compile(r"(bar|barrier)(?!.*\.red\b)\..*|(membar|fence)\..*|cp\.async\..*wait_\w+.*")
_STORE = re.compile(r"(st|red)\.(?!param\b).*")
_BOUNDS = {"lt": "le", "gt": "ge", "ltu": "leu", "gtu": "geu", "lo": "ls", "hi": "hs"}
_BOUNDS |= {other: one for one, other in _BOUNDS.items()}
_COMPARISONS = {"eq": "ne", "ne": "eq", "equ": "neu", "neu": "equ"}
_SWAPS = {"add": "sub", "sub": "add", "min": "max", "max": "min", "and": "or", "or": "and", "xor": "or"}
_NARROWER = {"f32": ("b16", "f16"), "f64": ("f32", "f32")}


def ptx_mutants(file: Path, text: str) -> tuple[list[Mutant], list[Declaration]]:
    code = _NO_CODE.sub(lambda match: re.sub(r"[^\n]", " ", match[0]), text)
    mutants, declarations, outside, end = [], [], [], 0
    for function in _FUNCTION.finditer(code):
        outside += re.findall(r"=[^;]*", code[end : function.start()])
        end = closing_brace(code, function.end())
        words = frozenset(re.findall(r"[\w$]+", code[function.end() : end]))
        declarations.append(owner := Declaration(file, frozenset([function[1]]), words))
        for instruction in _INSTRUCTION.finditer(code, function.end(), end):
            mutants += [Mutant(text, change, owner) for change in _changes(instruction)]
    tables = frozenset(re.findall(r"[\w$]+", " ".join(outside)))  # a variable may start as a function's address
    return mutants, [*declarations, Declaration(file, frozenset(), tables)]


def _changes(instruction: re.Match[str]) -> Iterator[Replacement]:
    name, whole, guard = instruction["name"], instruction.span("whole"), instruction["guard"] or ""
    first, *rest = name.split(".")
    operands = [each.strip() for each in (instruction["operands"] or "").split(",")]

    def renamed(operator: Operator, *parts: str) -> Replacement:
        return Replacement(operator, *instruction.span("name"), ".".join(parts))

    if _BARRIER.fullmatch(name):
        yield Replacement(Operator.DROP_BARRIER, *whole, "")
    elif _STORE.fullmatch(name):
        yield Replacement(Operator.DROP_STORE, *whole, "")
    elif guard and first in ("bra", "ret", "exit"):
        yield Replacement(Operator.DROP_GUARD, *whole, "")
    elif first == "setp" and rest and rest[0] in _BOUNDS | _COMPARISONS:
        operator = Operator.MOVE_BOUND if rest[0] in _BOUNDS else Operator.SWAP_OPERATOR
        yield renamed(operator, first, (_BOUNDS | _COMPARISONS)[rest[0]], *rest[1:])
    elif first in _SWAPS:
        yield renamed(Operator.SWAP_OPERATOR, _SWAPS[first], *rest)
    elif first == "mul" and rest and rest[-1] in _NARROWER:
        yield renamed(Operator.SWAP_OPERATOR, "add", *rest)
    if first in ("add", "fma") and rest and rest[-1] in _NARROWER and operands[0] in operands[1:]:
        (register, narrow), wide, total = _NARROWER[rest[-1]], rest[-1], operands[0]
        there, back = f"cvt.rn.{narrow}.{wide} narrowed, {total}", f"cvt.{wide}.{narrow} {total}, narrowed"
        rounding = f"{{ .reg .{register} narrowed; {guard}{there}; {guard}{back}; }}"
        yield Replacement(Operator.NARROW_ACCUMULATOR, *whole, f"{instruction['whole']} {rounding}")
