"""Counts a kernel's floating-point instructions by source line, so that a diff can say which line moved the bits."""

import hashlib
import re
import struct
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePath

from kerncheck.compile.kernel import Kernel
from kerncheck.compile.output import reached_code

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"([^"]*)"', re.MULTILINE)
_ROUNDING = "add|sub|mul|fma|mad|div|rcp|sqrt|rsqrt|ex2|lg2|sin|cos|tanh|cvt|min|max|atom|red|mma|wmma\\.mma|wgmma"
_STEP = re.compile(
    r"\.loc\s+(?P<place>\d+\s+\d+\s+\d+)(?:[^\n]*?inlined_at\s+(?P<caller>\d+\s+\d+\s+\d+))?"
    rf"|(?<![\w.%$])(?P<opcode>(?:{_ROUNDING})(?:\.[\w:]+)*?\.(?:b?f16|t?f32|f64|u?e\dm\d)[\w.:]*)\s"
)
_LABEL = re.compile(r"\.loc\b[^\n]*|\$L__\w+:?|%\w+|\b_Z\w+")

Place = tuple[Path, int]  # 0 for a file's code whose line is not known


@dataclass(frozen=True)
class Arithmetic:
    kernel: str
    lines: Mapping[Place, Mapping[str, int]]  # how often each instruction stands there
    ptx: str  # a digest of all its instructions, without their lines and names
    machine_code: str  # a digest, or empty where the build is no plain cubin


def arithmetic_of(kernel: Kernel) -> Arithmetic:
    """Code from a library's header counts at the innermost line of the user's that calls it."""
    code, names = reached_code(kernel), Counter(file.name for file in kernel.files)
    own = {file.name: file for file in kernel.files if names[file.name] == 1}
    files = {number: own.get(PurePath(path).name) for number, path in _FILE.findall(kernel.ptx or "")}
    owners: dict[tuple[str, ...], Place] = {}
    lines: defaultdict[Place, Counter[str]] = defaultdict(Counter)
    place = (kernel.source.path, 0)
    for step in _STEP.finditer(code):
        if step["opcode"]:
            lines[place][step["opcode"]] += 1
            continue
        number, line, _ = words = tuple(step["place"].split())
        if (file := files.get(number)) and int(line):
            place = file, int(line)
        elif step["caller"]:
            place = owners.get(tuple(step["caller"].split()), place)
        owners[words] = place
    instructions = " ".join(_LABEL.sub("", code).split()).encode()
    return Arithmetic(kernel.name, dict(lines), _digest(instructions), _machine_code(kernel))


def _machine_code(kernel: Kernel) -> str:
    """Of the kernel's own section of the cubin. The others hold paths and lines."""
    try:
        image = kernel.binary.read_bytes()
        (table,), (size, count, strings) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<3H", image, 58)
        sections = [struct.unpack_from("<I20xQQ", image, table + index * size) for index in range(count)]
        wanted = f".text.{kernel.symbol}\0".encode()
        own = (each for each in sections if image.startswith(wanted, sections[strings][1] + each[0]))
        return next((_digest(image[start : start + length]) for _, start, length in own), "")
    except (OSError, struct.error, IndexError, OverflowError):
        return ""


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:8]
