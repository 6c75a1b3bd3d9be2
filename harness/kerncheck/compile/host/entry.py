"""Writes the C++ that calls a launcher: one exported function for each instantiation."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TypeAlias

from kerncheck.compile import probe
from kerncheck.compile.names import qualified, split_name

FILE = "<call>"  # where the compiler places an error in this text


@dataclass(frozen=True)
class Members:
    """A struct's members by name, or an array's first elements if `names` is None."""

    names: tuple[str, ...] | None
    parts: tuple["Shape", ...]


Shape: TypeAlias = Members | str | None  # a string is a C++ expression, and None a value that each call supplies


@dataclass(frozen=True)
class Call:
    """All of a call that the compiler must know."""

    function: str
    arguments: tuple[Shape, ...]


def entry_name(index: int) -> str:
    return f"kerncheck_call_{index}"


def entry_text(calls: Sequence[Call]) -> str:
    """The text that follows the file which defines the launcher, with the n-th call on line n."""
    entries = [
        f'#line {index + 1} "{FILE}"\n{line}\n'
        for index, call in enumerate(calls)
        for line in _entry(call, index).split("\n")
    ]
    return probe.type_headers(repr(calls)) + _without_macros(header_text("entry.hpp")) + "".join(entries)


def _without_macros(text: str) -> str:
    """Keeps the user's macros, such as a `T`, out of this text."""
    names = sorted(set(re.findall(r"\b[A-Za-z]\w*", re.sub(r'//.*|".*?"', "", text))) - {"defined"})
    before = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in names)
    return before + text + "".join(f'#pragma pop_macro("{name}")\n' for name in names)


def header_text(name: str) -> str:
    """One of this folder's headers, to be compiled in place."""
    return f'#line 1 "kerncheck/{name}"\n{Path(__file__).with_name(name).read_text(encoding="utf-8")}'


def _entry(call: Call, index: int) -> str:
    numbers = count()
    function, parameters = split_name(call.function)
    before = ""
    if parameters is not None:  # in the launcher's namespace, where its types are found
        namespace, signature = qualified(function)[0], f"kerncheck_signature_{index}"
        before = f"namespace {namespace} {{ typedef void {signature}({', '.join(parameters)}); }} "
        function = f"kerncheck_entry::Overload<{namespace}::{signature}>::of(&{function})"
    arguments = ", ".join([_argument(shape, numbers) for shape in call.arguments])
    return (
        f'{before}extern "C" __attribute__((visibility("default"))) '
        f"void {entry_name(index)}(kerncheck_entry::Value* values_, kerncheck_entry::Report* report_) {{ "
        f"kerncheck_entry::run(values_, report_, [&] {{ return\n{function}({arguments})\n; }}); }}"
    )


def _argument(shape: Shape, numbers: Iterator[int]) -> str:
    if shape is None:
        return f"kerncheck_entry::leaf(values_[{next(numbers)}])"
    if isinstance(shape, str):
        return f"({shape})"
    return f"kerncheck_entry::object([&](auto& struct_) {{ {_assignments('struct_', shape, numbers)} }})"


def _assignments(place: str, shape: Shape, numbers: Iterator[int]) -> str:
    if shape is None:
        return f"{place} = kerncheck_entry::as<kerncheck_entry::Member<decltype({place})>>(values_[{next(numbers)}]);"
    if isinstance(shape, str):
        return f"{place} = ({shape});"
    if shape.names is not None:
        places, check = [f"{place}.{name}" for name in shape.names], ""
    else:
        places = [f"{place}[{index}]" for index in range(len(shape.parts))]
        complaint = f"{place.removeprefix('struct_.')} is not an array of {len(places)} or more elements"
        check = f'static_assert(kerncheck_entry::has_room<decltype({place})>({len(places)}), "{complaint}");'
    return check + " ".join([_assignments(each, part, numbers) for each, part in zip(places, shape.parts, strict=True)])
