"""Kernels' names, as users write them and as mangled symbols hold them."""

import ctypes
import re
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path

from kerncheck.compile.kernel import Parameter
from kerncheck.dtypes import SCALARS
from kerncheck.errors import CompileError, display_path, suggestion

_ALIASES = {
    "int8_t": "signed char",
    "int16_t": "short",
    "int32_t": "int",
    "int64_t": "long",
    "long long": "long",  # NVRTC's int64_t
    "uint8_t": "unsigned char",
    "uint16_t": "unsigned short",
    "uint32_t": "unsigned int",
    "uint64_t": "unsigned long",
    "size_t": "unsigned long",
    "half": "__half",
    "nv_bfloat16": "__nv_bfloat16",
    "true": "1",
    "false": "0",
}


def split_name(name: str) -> tuple[str, tuple[str, ...] | None]:
    """`k<float>(float*, int)` as the name alone and the parameters, which pick one of several overloads."""
    *head, listed = _split(name.strip(), "(")
    if not head or not listed.endswith(")"):
        return name, None
    return "(".join(head).strip(), tuple(each.strip() for each in _split(listed[:-1], ",") if each.strip())


def qualified(name: str) -> tuple[str, str]:
    """The namespace and the identifier of `ops::k<float>(int)`."""
    namespace, _, stem = re.split(r"[<(]", name, maxsplit=1)[0].rpartition("::")
    return namespace.strip().removeprefix("::"), stem.strip()


def demangle(symbol: str) -> tuple[str, tuple[str, ...] | None]:
    """The kernel's name and its parameters' types. An `extern "C"` symbol has no types."""
    text = _demangled(symbol)
    text = text and re.sub(r"\)(?: const)?(?: &)?$", ")", text)  # a method's
    if text is None or not text.endswith(")"):
        return symbol, None
    return split_name(text.replace("(anonymous namespace)::", "").removeprefix("void "))


def variable_name(symbol: str) -> str:
    """The variable's name as the source has it, without the namespaces that the compiler makes up."""
    return re.sub(r"(?:\(anonymous namespace\)|_INTERNAL_\w+)::", "", _demangled(symbol) or symbol)


def type_name(mangled: str) -> str:
    """The type whose `typeid` has that name."""
    return (_demangled(f"_ZTS{mangled.lstrip('*')}") or mangled).removeprefix("typeinfo name for ")


def find_symbol(name: str, symbols: Collection[str], path: Path) -> str:
    """The one of `symbols` that `name` means, as a symbol or as a C++ name."""
    if name in symbols:
        return name
    wanted, parameters = split_name(name)
    overloads = [symbol for symbol in symbols if _plain(demangle(symbol)[0]) == _plain(wanted)]
    if not overloads:
        raise no_such_kernel(wanted, path, (demangle(symbol)[0] for symbol in symbols))
    matches = [symbol for symbol in overloads if _takes(demangle(symbol)[1], parameters)]
    if len(matches) != 1:
        choices = "".join(f"\n{_demangled(symbol) or symbol}, as {symbol}" for symbol in overloads)
        cause = (
            f"{name} does not pick one kernel in {display_path(path)}. Add its parameters' types, or give its symbol"
        )
        raise CompileError(f"{cause}:{choices}")
    return matches[0]


def _takes(types: tuple[str, ...] | None, parameters: tuple[str, ...] | None) -> bool:
    """Whether the written `parameters` have these types. Qualifiers and the parameters' names are ignored."""
    if types is None or parameters is None:
        return True

    def bare(text: str) -> str:
        return _plain(re.sub(r"\b(const|volatile|restrict|__restrict__)\b", " ", text))

    return len(types) == len(parameters) and all(
        bare(own) in (bare(written), bare(re.sub(r"\w+$", "", written)))
        for own, written in zip(types, parameters, strict=True)
    )


def no_such_kernel(name: str, path: Path, kernels: Iterable[str]) -> CompileError:
    names = list(dict.fromkeys(kernels))
    listing = f" It has {', '.join(names[:20])}{', ...' if names[20:] else '.'}" if names else ""
    return CompileError(f"{display_path(path)} has no kernel {name!r}.{suggestion(name, names) or listing}")


def typed(symbol: str, declared: tuple[Parameter, ...]) -> tuple[Parameter, ...]:
    """The `declared` parameters, with the kinds that the symbol spells out."""
    types = demangle(symbol)[1]
    if types is None or len(types) != len(declared):
        return declared
    scalars = {_plain(dtype.cuda): dtype for dtype in SCALARS}
    found = []
    for spelling, parameter in zip(types, declared, strict=True):
        if re.search(r"[*&]( const| restrict)*$|\(\*\)", spelling):
            found.append(Parameter("pointer", parameter.size))
        elif dtype := scalars.get(_plain(spelling)):
            found.append(Parameter("scalar", parameter.size, dtype))
        else:  # a struct, an enum or a dependent type
            found.append(parameter)
    return tuple(found)


def _plain(name: str) -> str:
    """A canonical spelling of a C++ name, for comparison."""
    name = re.sub(r"\bstd::|^::|\([\w: ]+\)(?=-?\d)", "", " ".join(name.split()))
    name = re.sub(r"long long|\w+", lambda word: _ALIASES.get(word[0], word[0]), name)
    return re.sub(r"\b(\d+)[uUlL]+\b", r"\1", name).replace(" ", "")


def _split(text: str, separator: str) -> list[str]:
    """Splits at each `separator` that is outside all brackets."""
    pieces, depth = [""], 0
    for character in text:
        if character == separator and depth == 0:
            pieces.append("")
        else:
            pieces[-1] += character
        depth += (character in "<([") - (character in ">)]")
    return pieces


@cache
def _demangled(symbol: str) -> str | None:
    if not symbol.startswith("_Z"):
        return None
    library = ctypes.CDLL("libstdc++.so.6")
    function = library["__cxa_demangle"]
    function.restype = ctypes.c_void_p
    address = function(symbol.encode(), None, None, None)
    if not address:
        return None
    text = ctypes.string_at(address).decode(errors="replace")
    ctypes.CDLL(None).free(ctypes.c_void_p(address))
    return text
