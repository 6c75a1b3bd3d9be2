"""Compiler options, architectures and other defaults, from a case or from `[tool.kerncheck]`."""

import functools
import os
import re
import shlex
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from types import MappingProxyType
from typing import cast, get_args

from kerncheck.case.compile_commands import options_for
from kerncheck.case.documents import Written, read_text
from kerncheck.case.nodes import Context, Node
from kerncheck.case.syntax import TEXT, Syntax, one_or_list, word
from kerncheck.compile.kernel import Compiler
from kerncheck.errors import CaseError, Location
from kerncheck.kinds import Kind

DEFAULT_ARCHS = ("sm_80", "sm_90", "sm_100", "sm_120")

_PATH_FLAG = re.compile(
    r"(?:--include-path|--pre-include|--system-include|--options-file|--library-path|-include|-isystem|-optf)"
    r"(?:=|\s+|$)|-[IL](?:=|\s*)"
)


def _read_options(node: Node) -> tuple[str, ...]:
    if not node.is_list:
        try:
            return tuple(shlex.split(node.verbatim()))
        except ValueError:
            raise node.error("a closing quote is missing") from None
    options: list[str] = []
    for item in node.items():
        option = item.text()
        if options and "=" in options[-1] and not option.startswith(("-", "{")) and "=" in option:
            raise item.error(f'YAML splits an option at its comma. Quote it: "{options[-1]},{option}"')
        options.append(option)
    return tuple(options)


def parse_arch(text: str) -> str | None:
    """Reads `sm_90`, `sm90`, `90` or `9.0`."""
    spelled = re.fullmatch(r"(?:(sm|compute)[-_]?)?([1-9][0-9]?)\.?([0-9][af]?)", text.lower())
    return spelled and f"{spelled[1] or 'sm'}_{spelled[2]}{spelled[3]}"


def read_arch(node: Node) -> str:
    if (arch := parse_arch(node.text())) is None:
        raise node.expected("an architecture such as sm_90")
    return arch


def _read_archs(node: Node) -> tuple[str, ...]:
    return tuple(dict.fromkeys(map(read_arch, node.words())))


COMPILER = word(get_args(Compiler))
OPTIONS = Syntax(_read_options, one_or_list(TEXT.schema))
ARCHS = Syntax(_read_archs, one_or_list(TEXT.schema) | {"default": list(DEFAULT_ARCHS)})


def relative_path(path: Path, folder: Path) -> str:
    """The way from `folder` to `path`. The system resolves `..` after links, so the folder's are resolved first."""
    return Path(os.path.relpath(path, folder.resolve())).as_posix()


def rebase_options(options: Iterable[str], old: Path, new: Path) -> tuple[str, ...]:
    """Options whose relative paths start at `old`, rewritten to mean the same from `new`."""
    return map_option_paths(options, lambda path: relative_path((old / path).resolve(), new))


def map_option_paths(options: Iterable[str], change: Callable[[str], str]) -> tuple[str, ...]:
    """The options, with `change` applied to each relative path in them."""
    rebased = []
    path_follows = False
    for option in options:
        flag = _PATH_FLAG.match(option)
        start = 0 if path_follows else flag.end() if flag else len(option)
        path_follows = not path_follows and flag is not None and start == len(option)
        path = option[start:]
        if path and not Path(path).is_absolute():
            path = change(path)
        rebased.append(option[:start] + path)
    return tuple(rebased)


def _path(node: Node) -> Path:
    text = node.text()
    return Path.home() / text[2:] if text.startswith("~/") else node.where.file.parent / text


def _count(node: Node) -> int:
    if (count := node.integer()) < 1:
        raise node.expected("1 or more")
    return count


def _seconds(node: Node) -> float:
    if not 0 < (seconds := node.number()) < 1e9:
        raise node.expected("a number of seconds above 0")
    return float(seconds)


def _joined(node: Node) -> str:
    return ",".join(word.text() for word in node.words())


_READERS: dict[str, Callable[[Node], object]] = {
    "archs": _read_archs,
    "compiler": COMPILER.read,
    "options": _read_options,
    "compile_commands": lambda node: path / "compile_commands.json" if (path := _path(node)).is_dir() else path,
    "backend": lambda node: node.word(("auto", "cuda", "cpu")),
    "out": _path,
    "cuda_home": _path,
    "corpus": _path,
    "baseline": _path,
    "jobs": _count,
    "examples": Node.integer,
    "seed": Node.integer,
    "timeout": _seconds,
    "require": lambda node: tuple(word.member(Kind) for word in node.words()),
    "allow_skip": Node.flag,
    "fail_on_skip": Node.flag,
    "allow_bits": lambda node: tuple(item.text() for item in node.items()),
    # The command line parses these, as it does the options of the same names.
    "devices": _joined,
    "shard": Node.text,
    "max_memory": Node.text,
    "time": Node.text,
    "ray": Node.text,
}


def find_project(start: Path) -> Path | None:
    """The nearest `pyproject.toml` at or above `start`."""
    start = start.resolve()
    return next((path for folder in (start, *start.parents) if (path := folder / "pyproject.toml").is_file()), None)


def project_defaults(start: Path) -> Mapping[str, object]:
    """The keys that the project sets, with underscores for hyphens.

    Paths are absolute, except those inside `options`, which start at the folder of `find_project(start)`.
    """
    file = find_project(start)
    return {} if file is None else _read(file, read_text(file))


def defaults_in(folder: Path) -> Mapping[str, object]:
    """The project's defaults for a case in `folder`, where the paths inside `options` then start."""
    project, defaults = find_project(folder), project_defaults(folder)
    options = cast(tuple[str, ...], defaults.get("options", ()))
    return {**defaults, "options": rebase_options(options, project.parent, folder) if project else ()}


def sets_compile_commands(folder: Path) -> bool:
    """It reads no other key, so a project that has no use for this one cannot be stopped by it."""
    project = find_project(folder)
    with suppress(OSError):
        is_mentioned = project is not None and re.search(rb"compile[-_]commands", project.read_bytes())
        return bool(is_mentioned) and "compile_commands" in project_defaults(folder)
    return False


def build_options(file: Path, folder: Path, cure: str) -> tuple[str, ...]:
    """What the `compile_commands` of the project around `folder` give `file`. `cure` says how to do without them.

    Paths inside the project start at `folder`, so that two checkouts get the same options.
    """
    project, database = find_project(folder), project_defaults(folder).get("compile_commands")
    if project is None or not isinstance(database, Path):
        return ()

    def moved(option: str) -> str:
        flag = _PATH_FLAG.match(option)
        path = Path(option[flag.end() :]) if flag else Path()
        return flag[0] + relative_path(path, folder) if flag and path.is_relative_to(project.parent) else option

    return tuple(map(moved, options_for(file, database, cure)))


@functools.lru_cache(maxsize=64)
def _read(file: Path, text: str) -> Mapping[str, object]:
    try:
        tools = tomllib.loads(text).get("tool", {})
    except (ValueError, RecursionError) as error:
        line = re.search(r"at line (\d+)", str(error))
        raise CaseError(f"not valid TOML: {error}", Location(file, int(line[1]) if line else 1)) from None
    table = tools.get("kerncheck", {}) if isinstance(tools, dict) else {}
    header = max(text.find("tool.kerncheck"), 0)
    where = Location(file, text.count("\n", 0, header) + 1, "tool.kerncheck")
    if not isinstance(table, dict):
        raise CaseError("expected a table", where)
    entries: dict[str, Written] = {}
    for key, value in table.items():
        found = re.compile(rf"""\b{re.escape(key)}["']?\s*=""").search(text, header)
        line_number = text.count("\n", 0, found.start()) + 1 if found else where.line
        if (name := key.replace("-", "_")) in entries:
            raise CaseError(f"duplicate key {key!r}", Location(file, line_number, where.key))
        entries[name] = _written(value, line_number)
    record = Node(Written(entries, where.line, "block"), where, Context()).record(_READERS)
    return MappingProxyType({key: _READERS[key](entry) for key, entry in record.items()})


def _written(value: object, line: int) -> Written:
    if isinstance(value, list):
        return Written(tuple(_written(item, line) for item in value), line, "block")
    return Written({}, line, "block") if isinstance(value, dict) else Written(str(value), line, "quoted")
