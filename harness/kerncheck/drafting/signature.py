"""Reads C++ types, down to the tensors and scalars that a case must give."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal

from kerncheck.cxx.tokens import TokenList, tokenize
from kerncheck.drafting.declarations import Declarations, add_names, split, statements
from kerncheck.dtypes import SCALARS, DType

_QUALIFIERS = {"const", "volatile", "struct", "enum", "typename", "class", "mutable", "register", "public"}
_QUALIFIERS |= {"__restrict__", "__restrict", "restrict", "__grid_constant__"}
_NAMED = {dtype.cuda: dtype for dtype in SCALARS} | {f"{dtype}_t": dtype for dtype in SCALARS if "int" in dtype}
_NAMED |= dict.fromkeys(("half", "Half", "__nv_half", "half_t"), DType.FLOAT16)
_NAMED |= dict.fromkeys(("nv_bfloat16", "BFloat16", "bfloat16_t"), DType.BFLOAT16)
_NAMED |= {"size_t": DType.UINT64, "ptrdiff_t": DType.INT64, "uint": DType.UINT32, "uchar": DType.UINT8}
_NAMED |= {"ushort": DType.UINT16, "char": DType.INT8, "long": DType.INT64, "longlong": DType.INT64}
_INTEGER_WORDS = {"unsigned", "signed", "char", "short", "int", "long"}
_DEEPEST = 12

Kind = Literal["other", "void", "char", "enum", "text", "tensor", "stream"]
_KINDS: dict[str, Kind] = {"void": "void", "Tensor": "tensor", "TensorBase": "tensor", "cudaStream_t": "stream"}
_KINDS |= {"CUstream": "stream", "string": "text", "string_view": "text"}


@dataclass(frozen=True)
class CppType:
    """A C++ type. `dtype` is a dtype's name or a param's. An unknown type has only its `spelling`."""

    spelling: str
    kind: Kind = "other"
    dtype: str | None = None
    lanes: int = 1  # of a float4
    members: tuple["Variable", ...] | None = None
    pointers: int = 0
    is_const: bool = False  # what it points to
    is_optional: bool = False


@dataclass(frozen=True)
class Variable:
    name: str
    type: CppType


@dataclass(frozen=True)
class TypeReader:
    """Reads types and constants where template parameters stand for `types`."""

    found: Declarations
    types: Mapping[str, CppType]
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
            if lengths:
                own = CppType(f"{own.spelling}[]") if any(lengths) else replace(own, pointers=own.pointers + 1)
            yield Variable(last if is_named else "arg", own)

    def type(self, code: TokenList, span: range) -> CppType:
        return self._type(code, list(code.outermost(span)))

    def named(self, text: str) -> CppType:
        code, _ = tokenize(text)
        return self.type(code, range(len(code.tokens)))

    def constant(self, code: TokenList, span: range) -> str:
        """The literal or the enumerator that `span` is or names. It is empty for anything that must be worked out."""
        *scope, last = code.texts(span) or [""]
        if any(text != "::" and not text.isidentifier() for text in scope):
            return ""
        if last in self.found.constants and self.depth < _DEEPEST:
            return replace(self, depth=self.depth + 1).constant(*self.found.constants[last])
        return re.sub(r"^(\d+)[uUlL]+$", r"\1", last)

    def _type(self, code: TokenList, head: list[int]) -> CppType:
        texts = [code[at].text for at in head]
        pointers = texts.count("*")
        is_const = "const" in texts[: texts.index("*") if "*" in texts else None]
        named = [at for at in head if code[at].kind == "word" and code[at].text not in _QUALIFIERS]
        if not named or self.depth >= _DEEPEST:
            return CppType(" ".join(texts), pointers=pointers)
        base = replace(self, depth=self.depth + 1)._base(code, named, is_pointed_to=pointers > 0)
        is_const = base.is_const or (is_const and not base.pointers)
        return replace(base, pointers=base.pointers + pointers, is_const=is_const)

    def _base(self, code: TokenList, named: list[int], *, is_pointed_to: bool) -> CppType:
        words, name = {code[at].text for at in named}, code[named[-1]].text
        if words == {"char"}:
            return CppType(name, "char", "int8")
        if words <= _INTEGER_WORDS:
            bits = 8 if "char" in words else 16 if "short" in words else 64 if "long" in words else 32
            return CppType(name, dtype=f"{'u' if 'unsigned' in words else ''}int{bits}")
        if name in self.types:
            return self.types[name]
        if name in _NAMED:
            return CppType("::".join(code[at].text for at in named), dtype=str(_NAMED[name]))
        if (vector := re.fullmatch(r"(\w+?)([234])", name)) and vector[1] in _NAMED:
            return CppType(name, dtype=str(_NAMED[vector[1]]), lanes=int(vector[2]))
        if name == "optional" and code[named[-1] + 1].text == "<":
            return replace(self.type(code, code.inside(named[-1] + 1)), is_optional=True)
        if name in _KINDS and (len(named) > 1 or name not in self.found.records):
            return CppType(name, _KINDS[name])
        if name in self.found.records:
            return CppType(name) if is_pointed_to else self._record(name, code, named[-1] + 1)
        if name in self.found.aliases:
            return self.type(*self.found.aliases[name])
        return CppType(name, "enum" if name in self.found.enumerators else "other")

    def _record(self, name: str, code: TokenList, after: int) -> CppType:
        record = self.found.records[name]
        if {"private", "protected"} & set(record.code.texts(record.body)):
            return CppType(record.name)
        types = dict(self.types)
        arguments = split(code, code.inside(after)) if code[after].text == "<" else []
        for parameter, argument in zip(template_parameters(record.code, record.template), arguments, strict=False):
            if parameter.is_type:
                types[parameter.name] = self.type(code, argument)
        found = replace(self.found, aliases=dict(self.found.aliases), constants=dict(self.found.constants))
        reader = replace(self, found=found, types=types)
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
    is_pack: bool

    @property
    def is_type(self) -> bool:
        return self.kind in ("typename", "class")


def template_parameters(code: TokenList, span: range) -> list[TemplateParameter]:
    found = []
    for part in split(code, span):
        equals = next((at for at in code.outermost(part) if code[at].text == "="), part.stop)
        name = code[equals - 1].text if equals - part.start > 1 and code[equals - 1].kind == "word" else ""
        first = part.start + (code[part.start].text == "const")
        while code[first + 1].text == "::":
            first += 2
        kind = code[first].text
        if pointer := next((at for at in code.outermost(part) if code.texts(range(at, at + 2)) == ["(", "*"]), None):
            name, kind = code[pointer + 2].text, "function"
        found.append(TemplateParameter(name, kind, range(equals + 1, part.stop), "..." in code.texts(part)))
    return found
