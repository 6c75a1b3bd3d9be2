"""Reads C++ types, down to the pointers and scalars that a launch must give."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from kerncheck.case.expressions import parse
from kerncheck.drafting.declarations import Declarations, add_names, split, statements
from kerncheck.drafting.formulas import as_text, substituted, translate
from kerncheck.dtypes import SCALARS, DType
from kerncheck.mutation.tokens import TokenList

_QUALIFIERS = {"const", "volatile", "struct", "enum", "typename", "class", "mutable", "register", "public"}
_QUALIFIERS |= {"__restrict__", "__restrict", "restrict", "__grid_constant__"}
_NAMED = {dtype.cuda: dtype for dtype in SCALARS} | {f"{dtype}_t": dtype for dtype in SCALARS if "int" in dtype}
_NAMED |= dict.fromkeys(("half", "Half", "__nv_half"), DType.FLOAT16)
_NAMED |= dict.fromkeys(("nv_bfloat16", "BFloat16"), DType.BFLOAT16)
_NAMED |= {"size_t": DType.UINT64, "ptrdiff_t": DType.INT64, "uint": DType.UINT32, "uchar": DType.UINT8}
_NAMED |= {"ushort": DType.UINT16, "char": DType.INT8, "long": DType.INT64, "longlong": DType.INT64}
_INTEGER_WORDS = {"unsigned", "signed", "char", "short", "int", "long"}
_DEEPEST = 12
_LONGEST_ARRAY = 64


@dataclass(frozen=True)
class CppType:
    """A C++ type. `dtype` is a dtype's name or a param's. With neither it nor `members`, the type is unknown."""

    spelling: str
    dtype: str | None = None
    lanes: int = 1  # of a float4
    members: tuple["Variable", ...] | None = None
    pointers: int = 0
    is_const: bool = False  # what it points to
    is_enum: bool = False


@dataclass(frozen=True)
class Variable:
    name: str
    type: CppType


@dataclass(frozen=True)
class TypeReader:
    """Reads types and constants where template parameters stand for `types` and `values`."""

    found: Declarations
    types: Mapping[str, CppType]
    values: Mapping[str, str]
    depth: int = 0

    def variables(self, code: TokenList, span: range) -> Iterator[Variable]:
        """The variables of one declaration, such as `const float *a, *b`. A parameter may lack a name."""
        shared: list[int] = []
        for part in split(code, span):
            head = list(code.outermost(part))
            head = head[: next((i for i, at in enumerate(head) if code[at].text in ("=", "{")), len(head))]
            head = [at for at in head if code[at].text != "[" or code[at + 1].text != "["]
            lengths = [code.inside(at) for at in head if code[at].text == "["]
            head = shared + [at for at in head if code[at].text != "["]
            words = [code[at].text for at in head if code[at].kind == "word" and code[at].text not in _QUALIFIERS]
            last = code[head[-1]].text if head else ""
            is_named = len(words) > 1 and last == words[-1] and last not in _INTEGER_WORDS
            is_named = is_named and code[head[-1] - 1].text != "::"
            head = head[:-1] if is_named else head
            shared = head[: next((i for i, at in enumerate(head) if code[at].text == "*"), len(head))]
            own = self._type(code, head)
            for length in reversed(lengths):
                own = _array(own, self.value(code, length)) if length else replace(own, pointers=own.pointers + 1)
            yield Variable(last if is_named else "arg", own)

    def type(self, code: TokenList, span: range) -> CppType:
        return self._type(code, list(code.outermost(span)))

    def value(self, code: TokenList, span: range) -> str | None:
        """A constant expression, which may use template parameters."""
        tree = translate(code, span, self.size_of) if self.depth < _DEEPEST else None
        if tree is None:
            return None
        missing = []

        def meaning(name: str) -> ast.expr | None:
            text = self.constant(name)
            if text is None:
                missing.append(name)
            return parse(text) if text else None

        tree = substituted(tree, meaning)
        return None if missing else as_text(tree)

    def constant(self, name: str) -> str | None:
        if name in self.values or name not in self.found.constants:
            return self.values.get(name)
        return replace(self, depth=self.depth + 1).value(*self.found.constants[name])

    def size_of(self, code: TokenList, span: range) -> str | None:
        own = self.type(code, span)
        if own.pointers or own.dtype is None:
            return "8" if own.pointers else None
        dtype = DType.parse(own.dtype)
        return str(dtype.size * own.lanes) if dtype else f"sizeof({own.dtype})"

    def _type(self, code: TokenList, head: list[int]) -> CppType:
        texts = [code[at].text for at in head]
        pointers = texts.count("*") + texts.count("&")
        is_const = "const" in texts[: texts.index("*") if "*" in texts else None]
        named = [at for at in head if code[at].kind == "word" and code[at].text not in _QUALIFIERS]
        if not named or self.depth >= _DEEPEST:
            return CppType(" ".join(texts), pointers=pointers)
        base = replace(self, depth=self.depth + 1)._base(code, named)
        is_const = base.is_const or (is_const and not base.pointers)
        return replace(base, pointers=base.pointers + pointers, is_const=is_const)

    def _base(self, code: TokenList, named: list[int]) -> CppType:
        words, name = {code[at].text for at in named}, code[named[-1]].text
        if words <= _INTEGER_WORDS:
            bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
            return CppType(name, f"{'u' if 'unsigned' in words else ''}int{bits}")
        if name in self.types:
            return self.types[name]
        if name in _NAMED:
            return CppType(name, str(_NAMED[name]))
        if (vector := re.fullmatch(r"(\w+?)([234])", name)) and vector[1] in _NAMED:
            return CppType(name, str(_NAMED[vector[1]]), int(vector[2]))
        if name in self.found.records:
            return self._record(name, code, named[-1] + 1)
        if name in self.found.aliases:
            return self.type(*self.found.aliases[name])
        if name in self.found.enums:
            return CppType(name, self.type(*self.found.enums[name]).dtype or "int32", is_enum=True)
        return CppType(name)

    def _record(self, name: str, code: TokenList, after: int) -> CppType:
        record = self.found.records[name]
        types, values = dict(self.types), dict(self.values)
        arguments = split(code, code.inside(after)) if code[after].text == "<" else []
        for parameter, argument in zip(template_parameters(record.code, record.template), arguments, strict=False):
            if parameter.is_type:
                types[parameter.name] = self.type(code, argument)
            elif value := self.value(code, argument):
                values[parameter.name] = value
        found = replace(self.found, aliases=dict(self.found.aliases), constants=dict(self.found.constants))
        reader = replace(self, found=found, types=types, values=values)
        bases = (reader.type(record.code, base) for base in split(record.code, record.bases))
        members = [member for base in bases for member in base.members or ()]
        for head in statements(record.code, record.body):
            texts = [record.code[at].text for at in head]
            if texts[0] in ("using", "typedef", "static", "constexpr", "friend", "template", "enum"):
                add_names(found, record.code, head)
            elif "operator" not in texts and "(" not in texts[: texts.index("=") if "=" in texts else None]:
                members += reader.variables(record.code, range(head[0], record.code.past(head[-1])))
        return CppType(record.name, members=tuple(members))


@dataclass(frozen=True)
class TemplateParameter:
    name: str
    kind: str  # typename, function, or the type of a value
    default: range

    @property
    def is_type(self) -> bool:
        return self.kind in ("typename", "class")


def template_parameters(code: TokenList, span: range) -> list[TemplateParameter]:
    found = []
    for part in split(code, span):
        equals = next((at for at in code.outermost(part) if code[at].text == "="), part.stop)
        name = code[equals - 1].text if equals - part.start > 1 else ""
        first = part.start + (code[part.start].text == "const")
        while code[first + 1].text == "::":
            first += 2
        kind = code[first].text
        if pointer := next((at for at in code.outermost(part) if code.texts(range(at, at + 2)) == ["(", "*"]), None):
            name, kind = code[pointer + 2].text, "function"
        found.append(TemplateParameter(name, kind, range(equals + 1, part.stop)))
    return found


def _array(element: CppType, length: str | None) -> CppType:
    """An array is laid out as a struct is."""
    if length is None or not length.isdecimal() or int(length) > _LONGEST_ARRAY:
        return CppType(f"{element.spelling}[]")
    return CppType(f"{element.spelling}[]", members=tuple(Variable(str(i), element) for i in range(int(length))))
