"""Gathers what a draft is made from: a file, the folders that hold its headers, and the files that it links with."""

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from functools import cached_property
from pathlib import Path
from typing import cast

from kerncheck.case.compile_commands import NotListedError
from kerncheck.case.expressions import Expr
from kerncheck.case.project import build_options, defaults_in, relative_path
from kerncheck.case.targets import OWN_OPTIONS
from kerncheck.compile import includes, toolkit
from kerncheck.compile.includes import Unit
from kerncheck.compile.kernel import Source
from kerncheck.compile.options import parse_options
from kerncheck.errors import CaseError, Location

_MOST_SCANNED = 1 << 20  # characters of a file's headers
_MOST_LEVELS = 6
_MOST_ENTRIES = 50_000
_ROOT_MARKS = (".git", "pyproject.toml", "setup.py")
_SOURCES = (".cu", ".cpp", ".cc", ".cxx")
_INCLUDE = re.compile(r'^[ \t]*#[ \t]*include[ \t]*["<]([^">\n]+)', re.MULTILINE)
_CONDITIONAL = re.compile(r"[ \t]*#[ \t]*(if|ifdef|ifndef|elif|else|endif)\b(.*?)(?://.*|/\*.*)?")
_DEFINED = re.compile(r"\bdefined\s*\(\s*(\w+)\s*\)|\bdefined\s+(\w+)")
_PREDEFINED = re.compile(r"_(?!_?HIP|WIN|MSC|_MUSA)|CUDA|CU[BT]|CCCL|THRUST|TORCH|C10|AT_|NV_")


class Sources:
    """Files as a case in `folder` would build them, with the include folders that they turn out to need."""

    def __init__(self, file: Path, folder: Path) -> None:
        self.main, self.folder = file.resolve(), folder.resolve()
        self.guessed: list[str] = []  # options
        self.units: dict[Path, Unit] = {}
        self.texts: dict[Path, str] = {}  # of the files and their nearest headers, without what `#if` rules out
        self.providers: dict[str, list[Path]] = {}  # of functions that the first file only declares
        self.unlisted: set[Path] = set()  # files of which the project's `compile_commands` know nothing
        self._defaults = cast(tuple[str, ...], defaults_in(self.folder)["options"])
        self._add(self.main)

    def add_definitions(self, names: Collection[str]) -> bool:
        """Adds the nearest files that define these functions. False if there is no new one."""
        wanted, count = [name for name in names if name not in self.providers], len(self.units)
        self.providers |= {name: [] for name in wanted}
        for level in self._levels:
            if not (wanted := [name for name in wanted if not self.providers[name]]):
                break
            files = sorted((file for file in level if file.suffix in _SOURCES), key=lambda file: file.suffix != ".cu")
            for file in files:
                text = file.read_text(errors="replace") if os.access(file, os.R_OK) else ""
                for name in (name for name in wanted if name in text):
                    is_instance = re.search(rf"\btemplate\s+[\w:* &]+\b{name}\s*[<(]", text)
                    if is_instance or (not self.providers[name] and _defines(text, name)):
                        self.providers[name].append(file.resolve())
                        self._add(file.resolve())
        return len(self.units) > count

    def _add(self, file: Path) -> None:
        if file in self.units:
            return
        try:
            own = build_options(file, self.folder, OWN_OPTIONS)
        except NotListedError:
            own = ()
            self.unlisted.add(file)
        searched: set[str] = set()
        while True:
            unit = Unit(file, parse_options(Source(file, (*own, *self._defaults, *self.guessed), folder=self.folder)))
            texts = _live_texts(unit)
            lacking = {name for text in texts.values() for name in _INCLUDE.findall(text)} & unit.external
            homes = [self._home_of(name) for name in sorted(lacking - searched) if not _is_installed(name, unit)]
            searched |= lacking
            options = dict.fromkeys(f"-I{relative_path(home, self.folder)}" for home in homes if home)
            if (
                any(name.startswith("torch/csrc/stable/") for name in lacking)
                and "-DUSE_CUDA" not in unit.options.flags
            ):
                options["-DUSE_CUDA"] = None  # or else torch's stable headers leave out streams and devices
            if not (new := [option for option in options if option not in self.guessed]):
                break
            self.guessed += new
        self.units[file] = unit
        self.texts |= texts

    def _home_of(self, header: str) -> Path | None:
        """The nearest folder that has the header."""
        parts = Path(header).parts
        for level in self._levels:
            if files := [file for file in level if file.name == parts[-1] and file.parts[-len(parts) :] == parts]:
                return min(files, key=lambda file: len(file.parts)).parents[len(parts) - 1]
        return None

    @cached_property
    def _levels(self) -> list[list[Path]]:
        """The files in the first one's folder, then those in each folder above, up to the root of its project."""
        levels: list[list[Path]] = []
        shared = (Path.home(), Path(tempfile.gettempdir()), Path("/"))
        for below, folder in zip((self.main, *self.main.parents), self.main.parents[:_MOST_LEVELS], strict=False):
            if folder in shared and levels:
                break
            levels.append(list(_files_in(folder, below, deep=folder not in shared)))
            if any((folder / mark).exists() for mark in _ROOT_MARKS):
                break
        return levels


def _files_in(root: Path, known: Path, *, deep: bool) -> Iterator[Path]:
    count = 0
    for parent, folders, names in os.walk(root):
        inner = (Path(parent, name) for name in sorted(folders) if deep and not name.startswith("."))
        folders[:] = [each.name for each in inner if each != known and not os.path.lexists(each / "pyvenv.cfg")]
        yield from (file for name in sorted(names) if (file := Path(parent, name)) != known)
        if (count := count + len(names) + len(folders)) > _MOST_ENTRIES:
            return


def _defines(text: str, name: str) -> bool:
    parameters = r"\((?:[^;{}()]|\([^;{}()]*\))*\)"
    return bool(re.search(rf'(?m)^[\w:<>,*&" \t]*\b{name}\s*(?:<[^;{{}}()]*>\s*)?{parameters}[\w\s]*\{{', text))


def _is_installed(header: str, unit: Unit) -> bool:
    folders = (*unit.libraries, *toolkit.header_folders(), *includes.torch_folders([header]), Path("/usr/include"))
    return not Path(header).suffix or any(os.path.lexists(folder / header) for folder in folders)


def _live_texts(unit: Unit) -> dict[Path, str]:
    defined = {name for text in unit.texts.values() for name in re.findall(r"#[ \t]*define[ \t]+(\w+)", text)}
    given = {re.split(r"\W", flag[2:])[0] for flag in unit.options.flags if flag.startswith("-D")}
    texts: dict[Path, str] = {}
    waiting, size = [unit.main, *(each for each in unit.pre_includes if isinstance(each, Path))], 0
    for path in waiting:
        if path not in texts and (not texts or size + len(unit.texts[path]) <= _MOST_SCANNED):
            texts[path] = _without_dead_branches(unit.texts[path], given, defined)
            size += len(texts[path]) if path != unit.main else 0
            waiting += filter(None, (unit.header(path, name) for name in _INCLUDE.findall(texts[path])))
    return texts


def _without_dead_branches(text: str, given: set[str], defined: set[str]) -> str:
    """Blanks the branches that are ruled out by macros which the options give, or which nothing defines."""

    def is_set(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        return "true" if name in given else "?" if name in defined or _PREDEFINED.match(name) else "false"

    def value(word: str, rest: str) -> bool | None:
        rest = {"ifdef": f"defined {rest}", "ifndef": f"!defined {rest}", "else": "1"}.get(word, rest)
        rest = _DEFINED.sub(is_set, rest)
        rest = rest.replace("&&", " and ").replace("||", " or ").replace("!", " not ").strip()
        try:
            outcomes = {Expr(rest.replace("?", each), Location(Path(), 0)).holds({}) for each in ("true", "false")}
        except CaseError:
            return None
        return outcomes.pop() if len(outcomes) == 1 and rest.count("?") < 2 else None

    lines: list[str] = []
    open_ifs: list[tuple[bool, bool]] = []  # whether the branch is dead, and whether one was certainly taken
    for line in text.split("\n"):
        if (directive := _CONDITIONAL.fullmatch(line)) and (open_ifs or directive[1].startswith("if")):
            was_taken = not directive[1].startswith("if") and open_ifs.pop()[1]
            if directive[1] != "endif":
                holds = value(directive[1], directive[2])
                open_ifs.append((was_taken or holds is False, was_taken or holds is True))
        lines.append(line if directive or not any(is_dead for is_dead, _ in open_ifs) else "")
    return "\n".join(lines)
