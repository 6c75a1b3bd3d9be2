"""Which source a kernel is made from: by the lines in its PTX, and by the names that lead from it."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import PurePath

from kerncheck.compile.slicing import comparable
from kerncheck.mutation.mutant import Declaration, Line

PASTES = "##"  # among a declaration's words: it makes up names, so it may lead anywhere

_FILE = re.compile(r'^\s*\.file\s+(\d+)\s+"((?:\\.|[^"\\])*)"', re.MULTILINE)
_PLACE = re.compile(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)")
_NESTING = re.compile(r'//[^\n]*|/\*.*?\*/|"[^"\n]*"|\.entry\s+([\w$%]+)|[{};]', re.DOTALL)
_NO_CODE = re.compile(r"^\s*\.(?:loc|file)\b.*|//.*|\.section\s+\.debug\w+\s*\{[^}]*\}|\$L__(?:tmp|func_\w+)\d+:", re.M)


def without_other_kernels(ptx: str, symbol: str) -> str:
    """Empties the other kernels. A file's PTX has all that are not templates, whichever one was asked for."""
    pieces, done, depth, is_other = [], 0, 0, False
    for mark in _NESTING.finditer(ptx):
        if mark[1]:
            is_other = mark[1] != symbol
        elif mark[0] == "{":
            if is_other and not depth:
                pieces.append(ptx[done : mark.end()])
            depth += 1
        elif mark[0] == "}":
            depth -= 1
            if is_other and not depth:
                done, is_other = mark.start(), False
        elif mark[0] == ";" and not depth:  # it was only declared
            is_other = False
    return "".join([*pieces, ptx[done:]])


def compiled_lines(ptx: str) -> frozenset[Line]:
    """The lines that have code in `ptx`, and those of the calls through which it was inlined."""
    names = {number: PurePath(_unescaped(path)).name for number, path in _FILE.findall(ptx)}
    return frozenset((names[number], int(line)) for number, line in _PLACE.findall(ptx) if number in names)


def code_digest(ptx: str) -> str:
    """A digest of the PTX that ignores comments and source lines."""
    return hashlib.sha256(comparable(_NO_CODE.sub("", ptx)).encode(errors="replace")).hexdigest()


def reachable(kernel: str, words: Iterable[str], declarations: Collection[Declaration]) -> set[Declaration]:
    """The declarations that the function `kernel` may use, given `words` from its template arguments and options."""
    named: defaultdict[str, list[Declaration]] = defaultdict(list)
    for declaration in declarations:
        for name in declaration.names or ("",):
            named[name].append(declaration)
    found: set[Declaration] = set()
    seen = {"", kernel, *words}
    waiting = list(seen)
    while waiting:
        for declaration in named.get(waiting.pop(), ()):
            found.add(declaration)
            waiting += declaration.words - seen
            seen |= declaration.words
    return set(declarations) if PASTES in seen or kernel not in named else found


def _unescaped(path: str) -> str:
    return path.encode().decode("unicode_escape").encode("latin-1", errors="replace").decode(errors="replace")
