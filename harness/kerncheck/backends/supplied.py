"""Arguments that the compiler supplies: structs by name and C++ expressions. It also finds a member that is missing.

The kernels of `compile/questions.py` run in the emulator on every back end, so no host compiler or GPU is needed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from kerncheck.compile import probe, questions
from kerncheck.compile.arguments import (
    Argument,
    ArrayValue,
    CxxValue,
    NamedValue,
    StructValue,
    bytes_given,
    pack_member,
    rounded_floats,
)
from kerncheck.compile.kernel import Dim3, Geometry, Kernel, Parameter, Source
from kerncheck.errors import ArgumentError, CompileError, UnsupportedError
from kerncheck.launch import KernelError, Launch, Region
from kerncheck.phases import Phase, during

_Failure = (CompileError, UnsupportedError, KernelError)
_NO_SOURCE = "needs CUDA source, and a PTX or cubin file has no C++ in it"


@dataclass
class Supplied:
    """A launch's arguments, with bytes in place of those that the compiler supplied."""

    arguments: list[Argument]
    narrowed: dict[float, float] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Layout:
    image: bytes
    members: dict[str, tuple[int, Parameter]]  # by path: the offset, and what it takes
    is_constructed: bool


def supply(kernel: Kernel, arguments: Sequence[Argument]) -> Supplied:
    """Raises ArgumentError if one does not fit. Whatever `pack` can report is left to it."""
    supplied = Supplied(list(arguments))
    for position, value in enumerate(arguments if len(arguments) == len(kernel.parameters) else ()):
        if isinstance(value, NamedValue | CxxValue | StructValue):
            subject = f"{kernel.name}: argument {position + 1}"
            if isinstance(value, StructValue):
                supplied.notes += _check_complete(kernel, position, bytes_given(kernel.parameters[position], value))
            elif kernel.source.form != "cuda":
                raise ArgumentError(f"{subject} {_NO_SOURCE}")
            else:
                supplied.arguments[position] = _filled(kernel, position, value, subject, supplied)
    return supplied


def sizes(source: Source, text: str, archs: Sequence[str]) -> Dim3:
    """The value of a C++ integer, padded with ones, or of a `dim3`, on the first of `archs` that can build it."""
    if source.form != "cuda":
        raise ArgumentError(f"`cxx` {_NO_SOURCE}")
    errors = []
    for arch in dict.fromkeys(archs):
        try:
            (x, y, z), _ = _answer(questions.sizes(source, text, arch), 3, 0)
        except _Failure as error:
            errors.append(error)
        else:
            return x, y, z
    raise ArgumentError(f"`{text}` cannot be evaluated: {_reason(errors[0])}")


def _filled(kernel: Kernel, position: int, value: NamedValue | CxxValue, subject: str, supplied: Supplied) -> bytes:
    parts = list(_parts("", "", value))
    given = tuple((path, part.text) for path, _, part in parts if isinstance(part, CxxValue))
    if isinstance(value, NamedValue) and kernel.parameters[position].kind != "struct":
        raise ArgumentError(
            f"{subject} is given as a struct, but the parameter is a {kernel.parameters[position].kind}"
        )
    try:
        layout = _layout(kernel, position, tuple(path for path, _, _ in parts), given)
    except _Failure as error:
        raise ArgumentError(f"{subject}: {_reason(error)}") from None
    if isinstance(value, NamedValue) and not layout.is_constructed:
        supplied.notes.append(f"{subject} has no constructor that device code can run, so members left out are zero.")
    image = bytearray(layout.image)
    for path, parent, part in parts:
        (offset, member), (start, outer) = layout.members[path], layout.members[parent]
        name = f"{subject}: member {path[1:]}" if path else subject
        if not start <= offset <= start + outer.size - member.size:
            raise ArgumentError(f"{name} lies outside {parent[1:] or 'the struct'}, which has {outer.size:,} bytes")
        if isinstance(part, ArrayValue | NamedValue):
            if member.kind != "struct":
                raise ArgumentError(f"{name} is a {member.kind}, so it takes one value")
        elif not isinstance(part, CxxValue):
            image[offset : offset + member.size] = pack_member(name, member, part)
            supplied.narrowed |= rounded_floats(member, part)
        elif member.kind == "pointer" and any(image[offset : offset + member.size]):
            raise ArgumentError(f"{name}: `{part.text}` is an address, which would not hold in the kernel's launch")
    return bytes(image)


def _parts(path: str, parent: str, value: Argument | ArrayValue) -> Iterator[tuple[str, str, Argument | ArrayValue]]:
    """The value and all that it holds, each after its path in C++ and that of its parent."""
    yield path, parent, value
    if isinstance(value, NamedValue):
        for name, member in value.members:
            yield from _parts(f"{path}.{name}", path, member)
    elif isinstance(value, ArrayValue):
        for index, item in enumerate(value.items):
            yield from _parts(f"{path}[{index}]", path, item)


@lru_cache(maxsize=1024)
def _layout(kernel: Kernel, position: int, paths: tuple[str, ...], given: tuple[tuple[str, str], ...]) -> _Layout:
    def ask(construct: bool) -> _Layout:
        question, each = questions.layout(kernel, position, paths, dict(given), construct), questions.FACTS_A_MEMBER
        facts, image = _answer(question, each * len(paths), kernel.parameters[position].size)
        described = zip(paths, facts[::each], facts[1::each], facts[2::each], strict=True)
        members = {
            path: (offset, probe.of_kind(code, Parameter("opaque", size))) for path, offset, size, code in described
        }
        return _Layout(image, members, construct)

    try:
        return ask(construct="" not in dict(given))
    except _Failure:
        return ask(construct=False)


@lru_cache(maxsize=1024)
def _check_complete(kernel: Kernel, position: int, given: bytes) -> tuple[str, ...]:
    """Raises if a member lies where a struct that is written as a list has padding. Gives a note if it cannot tell."""
    if all(given):
        return ()
    subject = f"{kernel.name}: argument {position + 1}"
    is_known, image = False, b""
    if kernel.source.form == "cuda":
        try:
            (fact,), image = _answer(questions.members(kernel, position), 1, len(given))
            is_known = bool(fact)
        except _Failure:
            pass
    if not is_known:
        return (f"{subject} has padding, and whether a member is missing there was not checked.",)
    for offset, (byte, is_given) in enumerate(zip(image, given, strict=True)):
        if byte == questions.MARK and not is_given:
            cure = "Add it, or give the members by name, as in {struct: {rows: rows}}"
            raise ArgumentError(f"{subject} lacks a member: the struct has one at byte {offset}. {cure}")
    return ()


@lru_cache(maxsize=1024)
def _answer(question: Kernel, count: int, size: int) -> tuple[tuple[int, ...], bytes]:
    """Runs the kernel, and gives its `count` facts and its image of `size` bytes."""
    from kerncheck.emulator.emulator import EmulatorSettings, emulate  # which is slow to import

    facts, memory = np.zeros(1 + count, np.int64), np.zeros(size + 4096, np.uint8)
    image = memory[-memory.ctypes.data % 4096 :][:size]
    regions = [
        Region(name, each.ctypes.data, each.nbytes) for name, each in (("facts", facts), ("the argument", image))
    ]
    addresses = tuple(region.address.to_bytes(8, "little") for region in regions)
    with during(Phase.COMPILE):
        launch = Launch(question, Geometry((1, 1, 1), (1, 1, 1)), addresses)
        emulate(launch, regions, EmulatorSettings(shared_poison=0, find_races=False))
    if not facts[0]:  # nvcc only warns of some calls to host functions, and drops the code around them
        raise UnsupportedError("it calls a function that device code cannot")
    return tuple(facts[1:].tolist()), image.tobytes()


def _reason(error: Exception) -> str:
    """The compiler's first error, without the generated line that it is in."""
    first = re.search(r"^(.*?)(?:\(\d+\)|:\d+:\d+): (?:catastrophic )?error: (.*(?:\n {10}[^ ].*)*)", str(error), re.M)
    if not first or first[1] != questions.FILE:
        return str(error)
    return re.sub(r'"kerncheck_[^"]*" \(aka ("[^"]*")\)', r"\1", " ".join(first[2].split()))
