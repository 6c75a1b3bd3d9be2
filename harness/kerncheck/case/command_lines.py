"""Turns the command that a build compiles a file with into options for nvcc. What is wrong raises ValueError."""

import itertools
import os
import re
import shlex
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from kerncheck.errors import display_path

_COMPILER = re.compile(r"(?:.*-)?(nvcc(?:_wrapper)?|nvc\+\+|clang(?:\+\+)?|g?cc|[gc]\+\+|icpx|mpicxx)(?:-[\d.]+)?")
_SEPARATORS = ("&&", "||", ";", "|", ">", "2>")
_DEEPEST = 16  # response files within response files

_OPTION_FILES = ("--options-file", "-optf")
_FOLDERS = {"-I": 0, "--include-path": 0, "-iquote": 0, "-isystem": 1, "--system-include": 1, "-idirafter": 2}  # order
_PRE_INCLUDES = ("-include", "--pre-include")
_HOST_COMPILER = ("-ccbin", "--compiler-bindir")
_FOR_HOST = ("-Xcompiler", "--compiler-options")
# Output, dependency files and architectures. These take a value.
_DROPPED_WITH_VALUE = (
    *("-o", "--output-file", "-odir", "--output-directory", "--keep-dir", "-keep-dir", "-x", "--x", "-time", "--time"),
    *("-MF", "-MT", "-MQ", "-MJ", "--dependency-output", "--dependency-target-name", "-t", "--threads"),
    *("-arch", "--gpu-architecture", "-code", "--gpu-code", "-gencode", "--generate-code"),
    *("-Xfatbin", "--fatbin-options", "-compress-mode", "--compress-mode", "-Xlinker", "--linker-options"),
    *("-cudart", "--cudart", "-cudadevrt", "--cudadevrt", "-Xnvlink", "--nvlink-options"),
)
_DROPPED = re.compile(
    r"-[cESv]|-MM?D?|-M[PG]|--?(compile|keep|save-temps|verbose|objdir-as-tempdir|objtemp|no-compress|resource-usage)"
    r"|--generate-(nonsystem-)?dependenc[\w-]+|-flto(=.*)?|-f(no-)?fat-lto-objects|-W[lp],(-M|[^-]|-[^DU]).*"
    r"|-forward-unknown-(opts|to-host-compiler|to-host-linker)|--forward-unknown-[\w-]+"
)
_KEPT_WITH_VALUE = ("-D", "-U", "--define-macro", "--undefine-macro", "-Xptxas", "--ptxas-options", "-Xcudafe")
_TAKES_VALUE = {*_OPTION_FILES, *_FOLDERS, *_PRE_INCLUDES, *_HOST_COMPILER, *_FOR_HOST}
_TAKES_VALUE |= {*_DROPPED_WITH_VALUE, *_KEPT_WITH_VALUE}
_ATTACHED = re.compile(r"(-I|-isystem|-iquote|-idirafter|-include|-D|-U|-M[FTQ])=?(.+)", re.DOTALL)
_FOR_BOTH = re.compile(r"-std=.*|-O\d")
# What nvcc hands to the host compiler when CMake lets it.
_FORWARDED = re.compile(
    r"-f(?!tz|mad|atbin|time|device).*|-W(?!error=?$|error=(all-|cross-|reorder|default-|missing-|ext-)).*"
    r"|-m(?!64|axrreg).*|-pthread|-pipe|-pedantic.*|-g\w+|-O[a-z]+"
)
_DRAFT_STANDARDS = {"1y": "14", "1z": "17", "2a": "20", "2b": "23"}


def words_of(command: str) -> list[str]:
    try:
        return shlex.split(command)
    except ValueError:
        raise ValueError("a closing quote is missing") from None


def options_in(words: Sequence[str], directory: Path, file: Path) -> tuple[str, ...]:
    """Every option but those about output, dependency files and architectures, each one word with absolute paths."""
    compiler, arguments, directory = _compile_step(words, directory)
    is_nvcc = compiler.startswith("nvcc")
    if file.suffix == ".cu" and not is_nvcc:
        raise ValueError(f"its options are for {compiler}, and kerncheck compiles CUDA with NVIDIA's compilers")
    folders: list[tuple[int, str]] = []
    options: list[str] = []
    for key, value in _pairs(arguments, directory, file, 0):
        word = key if value is None else f"{key}={value}"
        if key in _DROPPED_WITH_VALUE or _DROPPED.fullmatch(word):
            continue
        if value is not None and key in _FOLDERS:
            names = value.split(",") if is_nvcc else [value]
            folders += [(_FOLDERS[key], f"-I{(directory / name).resolve()}") for name in names if name]
        elif value is not None and key in _PRE_INCLUDES:
            options.append(f"-include={(directory / value).resolve() if (directory / value).is_file() else value}")
        elif value is not None and key in _HOST_COMPILER:
            options.append(f"-ccbin={os.path.normpath(directory / value) if '/' in value else value}")
        elif value is not None and key in _FOR_HOST:
            pieces = (piece for part in re.split(r"(?<!\\),", value) for piece in part.split())
            kept = (each for each in pieces if not _DROPPED.fullmatch(each.strip("'\"")))
            options += [each if re.match(r"-[DU]\w", each) else f"-Xcompiler={each}" for each in kept]
        elif value is not None and key in ("-D", "-U"):
            options.append(key + (value if is_nvcc else _escaped(value)))
        elif key in ("-std", "--std"):
            options.append(re.sub(r"(?<=\+\+)\d[a-z]$", lambda draft: _DRAFT_STANDARDS.get(draft[0], "23"), word))
        elif _FORWARDED.fullmatch(word) if is_nvcc else not _FOR_BOTH.fullmatch(word):
            options.append(f"-Xcompiler={_escaped(word)}")
        else:
            options.append(word)
    return (*dict.fromkeys(folder for _, folder in sorted(folders, key=lambda each: each[0])), *options)


def _escaped(text: str) -> str:
    """nvcc splits a value at its commas."""
    return text.replace(",", "\\,")


def _compile_step(words: Sequence[str], directory: Path) -> tuple[str, list[str], Path]:
    """The compiler, its arguments and its folder, without launchers such as ccache or other steps of the line."""
    for is_separator, group in itertools.groupby(words, _SEPARATORS.__contains__):
        step = list(group)
        if step[0] == "cd" and len(step) == 2:
            directory /= step[1]
        elif not is_separator:
            for at, word in enumerate(step):
                if not re.match(r"-|\w+=", word) and (known := _COMPILER.fullmatch(word.rpartition("/")[2])):
                    return known[1], step[at + 1 :], directory
    raise ValueError("it runs no nvcc, gcc or clang")


def _pairs(arguments: Iterable[str], directory: Path, file: Path, depth: int) -> Iterator[tuple[str, str | None]]:
    """Each option with its value, and the options of response files in their place."""
    words = list(filter(None, arguments))[::-1]
    while words:
        word = words.pop()
        key, equals, rest = word.partition("=")
        value = rest if equals else None
        if word in _TAKES_VALUE:
            if not words:
                raise ValueError(f"the option {word} needs a value")
            value = words.pop()
        elif key not in _TAKES_VALUE and (attached := _ATTACHED.fullmatch(word)):
            key, value = attached[1], attached[2]
        elif word.startswith("@"):
            key, value = "@", word[1:]
        elif not word.startswith("-"):
            continue  # the file itself
        elif not equals and words and _is_value(words[-1], directory, file):
            value = words.pop()
        if value is not None and key in ("@", *_OPTION_FILES):
            for name in [value] if key == "@" else value.split(","):
                yield from _pairs(_response(directory / name, depth), directory, file, depth + 1)
        else:
            yield key, value


def _is_value(word: str, directory: Path, file: Path) -> bool:
    """Whether the word after an option that is not known here belongs to it."""
    is_source = word.endswith((".cu", ".cpp", ".cc", ".cxx")) or os.path.realpath(directory / word) == str(file)
    return not word.startswith(("-", "@")) and not is_source


def _response(path: Path, depth: int) -> list[str]:
    if depth == _DEEPEST:
        raise ValueError(f"the response file {display_path(path)} includes itself")
    try:
        return words_of(os.fsdecode(path.read_bytes()))
    except OSError as error:
        raise ValueError(f"cannot read the response file {display_path(path)}: {error.strerror}") from None
