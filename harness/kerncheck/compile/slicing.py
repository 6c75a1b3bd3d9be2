"""Cuts one kernel out of a compiler's PTX, so that it reads the same whatever else was compiled with it."""

import re
from collections import defaultdict
from typing import NamedTuple

_ITEM = re.compile(
    r"^(?:\.\w+ +)*?(?:\.(?:entry|func)\s+(?:\.attribute\S+\s+)?(?:\([^()]*\)\s*)?(?P<function>[\w$]+)[^;{]*[;{]"
    r"|\.(?:global|const|shared) [^=;\n]*?(?P<variable>[\w$]+)(?:\[\d*\])* *(?:=[^;]*)?;)\n?"
    r"|^\s*\.file\s+(?P<file>\d+).*\n"
    r"|^\s*\.section\s+\.debug_str\s*\{(?P<strings>[^}]*)\}\n?"
    r"|^\s*// (?:\.globl|\.weak|\S+ has been demoted).*\n",
    re.MULTILINE,
)
_BRACE = re.compile(r"//[^\n]*|[{}]\n?")
_WORD = re.compile(r"(?<![.%\w$])[A-Za-z_$][\w$]*")
_SHARED = re.compile(r"^\s*(?:\.\w+ )?(\.shared [^;]*;)", re.MULTILINE)
_STRING = re.compile(r"(\$L__info_string\d+):[^$]*")
_FILE_NUMBER = re.compile(r"(\.loc\s+|inlined_at\s+|\.file\s+)(\d+)")
# What the compiler numbers through the whole file.
_NUMBERED = re.compile(
    r"(\$L__BB|\$L__(?:tmp|func_begin|func_end|info_string)|__local_depot|__unnamed_|callseq |prototype_|\$L_brx_)(\d+)"
    r"|(\$str)(?:\$(\d+))?(?![\w$])"
)


class _Item(NamedTuple):
    name: str  # empty for text that every kernel keeps
    text: str


class PtxFile:
    """A whole file's PTX, split into its functions and variables."""

    def __init__(self, ptx: str) -> None:
        self._whole = ptx
        self._items: list[_Item] = []
        self._files: dict[str, str] = {}
        self._strings: dict[str, str] = {}
        self._positions: defaultdict[str, list[int]] = defaultdict(list)
        at = 0
        while match := _ITEM.search(ptx, at):
            self._add("", ptx[at : match.start()])
            at = _end_of_body(ptx, match.end()) if match["function"] and "{" in match[0] else match.end()
            if name := match["function"] or match["variable"]:
                self._add(name, ptx[match.start() : at])
            elif match["file"]:
                self._files[match["file"]] = match[0].lstrip("\n")
            elif match["strings"]:
                self._strings |= {each[1]: each[0].rstrip() + "\n" for each in _STRING.finditer(match["strings"])}
        self._add("", ptx[at:])

    def _add(self, name: str, text: str) -> None:
        if text.strip():
            self._positions[name].append(len(self._items))
            self._items.append(_Item(name, text.lstrip("\n")))

    def kernel(self, symbol: str) -> str:
        """The kernel with the functions, variables and line tables that it reaches."""
        if re.search(r"^\.target .*\bdebug\b", self._whole[:2000], re.MULTILINE):  # its tables describe every function
            return self._whole
        kept: set[int] = set()
        waiting, words = ["", symbol], {"", symbol}
        while waiting:
            for position in self._positions.get(waiting.pop(), ()):
                kept.add(position)
                new = set(_WORD.findall(self._items[position].text)) - words
                words |= new
                waiting += new
        text = "\n".join(self._items[position].text for position in sorted(kept))
        files = list(dict.fromkeys(number for _, number in _FILE_NUMBER.findall(text)))
        text += "".join(self._files.get(number, "") for number in files)
        numbers = {old: str(new) for new, old in enumerate(files, 1)}
        text = _FILE_NUMBER.sub(lambda match: match[1] + numbers[match[2]], text)
        if labels := dict.fromkeys(re.findall(r"\$L__info_string\d+", text)):
            text += "\t.section\t.debug_str\n\t{\n" + "".join(self._strings[label] for label in labels) + "\t}\n"
        return _renumbered(text)


def comparable(ptx: str) -> str:
    """The same text for the same code. A shared variable is declared inside a kernel only if no other one uses it."""
    return " ".join([*sorted(_SHARED.findall(ptx)), *re.sub("//.*", "", _SHARED.sub("", ptx)).split()])


def _end_of_body(ptx: str, start: int) -> int:
    depth = 1
    for brace in _BRACE.finditer(ptx, start):
        depth += {"{": 1, "}": -1}.get(brace[0][0], 0)
        if not depth:
            return brace.end()
    return len(ptx)


def _renumbered(text: str) -> str:
    seen: defaultdict[str, dict[str, int]] = defaultdict(dict)

    def renumber(match: re.Match[str]) -> str:
        family = match[1] or "$str$"
        return f"{family}{seen[family].setdefault(match[2] or match[4] or '', len(seen[family]))}"

    return _NUMBERED.sub(renumber, text)
