"""Gathers a source file with the user's headers.

The compilers see these texts and none of the user's folders. So what is hashed is what is compiled, and an overlay
reaches every header. A header of the user's that has the name of an installed one is offered under that name too, since
the installed headers must find it first, as they do with `-I`.
"""

import copy
import hashlib
import os
import re
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from kerncheck.compile import overlay, toolkit, wheels
from kerncheck.compile.options import CompilerOptions
from kerncheck.trees import Trees

_TORCH_HEADERS = ("torch/", "ATen/", "c10/")
_EXTENSION_HEADERS = (*_TORCH_HEADERS, "pybind11/", "Python.h")
# Without these, an operator on c10::Half is ambiguous. With them, __half has none.
_HALF_MACROS = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
)

_COMMENT_OR_STRING = r"""//(?:\\\n|[^\n])*|/\*.*?\*/|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
_INCLUDE = re.compile(
    r"""(?P<directive>\#(?:[ \t]|\\\n)*include(?P<next>_next)?(?:[ \t]|\\\n)*|__has_include\s*\(\s*)"""
    r"""(?P<name>"[^"\n]+"|<[^>\n]+>)|""" + _COMMENT_OR_STRING,
    re.DOTALL,
)
_COMPUTED_INCLUDE = re.compile(r"#[ \t]*include[ \t]+\w")
# A folder with one of these belongs to an installed library. nvcc reads it directly, and NVRTC not at all.
_LIBRARY_MARKS = ("crt/host_config.h", "../crt/host_config.h", "ATen/ATen.h", "torch/all.h", "Python.h", "features.h")


class Unit:
    """A source file and every header of the user's that it may include, under any setting of its macros."""

    def __init__(self, path: Path, options: CompilerOptions) -> None:
        self.options = options
        self.libraries = [folder for folder in options.folders if _is_library(folder)]
        self.texts: dict[Path, str] = {}
        self.computed: dict[str, Path] = {}  # headers that a macro names, by that name
        self._folders = [folder for folder in options.folders if folder not in self.libraries]
        self._links: dict[Path, dict[str, Path | None]] = {}
        self._next: dict[Path, dict[str, Path | None]] = {}  # the same for `#include_next`
        self.main = self._add(path.absolute())
        self.pre_includes = [self._find(f'"{name}"', path.absolute().parent) or name for name in options.pre_includes]
        # The names of the included headers that are not the user's.
        self.external = {name[1:-1] for links in self._links.values() for name, to in links.items() if to is None}
        self.external |= {name for name in self.pre_includes if isinstance(name, str)}
        installed = (*toolkit.header_folders(), *torch_folders(self.external)) if self._folders else ()
        names = {name for own in self._folders for other in installed for name in _in_both(own, other)}
        # The user's headers that have the name of an installed one, by that name.
        self.overrides = {name: found for name in sorted(names) if (found := self._find(f"<{name}>"))}
        self._scanned = set(self.texts)

    @cached_property
    def digest(self) -> str:
        """A digest of everything that the scan found. It leaves out what `add_computed` adds later."""
        return text_digest(repr((self.texts, self._links, self._next, self.overrides, self.pre_includes)))

    @property
    def code(self) -> str:
        """All the text, without comments and strings."""
        return re.sub(_COMMENT_OR_STRING, " ", "\n".join(self.texts.values()), flags=re.DOTALL)

    @property
    def computed_digests(self) -> dict[str, str]:
        """The digests of what `add_computed` has added, by path."""
        return {str(path): text_digest(text) for path, text in self.texts.items() if path not in self._scanned}

    def copy(self) -> "Unit":
        """One that `add_computed` changes apart from this."""
        other = copy.copy(self)
        other.texts, other.computed, other.digest = dict(self.texts), dict(self.computed), self.digest
        other._links, other._next = dict(self._links), dict(self._next)
        return other

    def as_in(self, trees: Trees) -> "Unit":
        """The same texts under the working tree's paths, if that has them all. Both then share their cached kernels."""

        def moved(path: Path) -> Path:
            return trees.working / path.relative_to(trees.own) if path.is_relative_to(trees.own) else path

        def linked(links: dict[Path, dict[str, Path | None]]) -> dict[Path, dict[str, Path | None]]:
            return {moved(path): {name: to and moved(to) for name, to in each.items()} for path, each in links.items()}

        is_scanned_whole = not any(map(_COMPUTED_INCLUDE.search, self.texts.values()))
        is_scanned_whole &= all(moved(folder) == folder for folder in self.libraries)
        if not is_scanned_whole or not all(trees.is_unchanged(moved(path)) for path in self.texts):
            return self
        other = copy.copy(self)
        other.options = replace(
            self.options,
            folders=tuple(map(moved, self.options.folders)),
            pre_includes=tuple(str(moved(Path(each))) for each in self.options.pre_includes),
        )
        other.texts, other.main = {moved(path): text for path, text in self.texts.items()}, moved(self.main)
        other._links, other._next, other._scanned = linked(self._links), linked(self._next), set(other.texts)
        other.overrides = {name: moved(path) for name, path in self.overrides.items()}
        other.pre_includes = [moved(each) if isinstance(each, Path) else each for each in self.pre_includes]
        return other

    def header(self, includer: Path, name: str) -> Path | None:
        """The user's header that `includer` includes by that name."""
        return self._links[includer].get(f'"{name}"') or self._links[includer].get(f"<{name}>")

    def add_computed(self, name: str) -> bool:
        """Adds the header that a compiler missed because a macro names it. False if that changes nothing."""
        beside = [path.parent for path, text in self.texts.items() if _COMPUTED_INCLUDE.search(text)]
        found = self._find(f'"{name}"', *beside) if name not in self.computed else None
        if found:
            self.computed[name] = found
        return found is not None

    def linked(self, path: Path, place: Callable[[Path], str], installed: Sequence[Path]) -> str:
        """The text of `path`, in which each of the user's headers is included by the name that `place` gives it.

        `installed` is the compiler's own include path, where an `#include_next` may end.
        """

        def relink(match: re.Match[str]) -> str:
            header = (self._next if match["next"] else self._links)[path].get(match["name"])
            if not match["next"]:
                return f'{match["directive"]}"{place(header)}"' if header else match[0]
            files = (f'"{file}"' for folder in installed if (file := folder / match["name"][1:-1]).is_file())
            target = f'"{place(header)}"' if header else next(files, f"<{match['name'][1:-1]}>")
            return match["directive"].replace("_next", "") + target

        # Two newlines, since the last line may end in a backslash.
        return _INCLUDE.sub(relink, self.texts[path]) + "\n\n"

    def preamble(self, place: Callable[[Path], str]) -> str:
        """The `#include` lines for the `-include` options."""
        return "".join(f'#include "{place(each) if isinstance(each, Path) else each}"\n' for each in self.pre_includes)

    def _add(self, spelled: Path) -> Path:
        path = spelled.resolve()
        if path not in self.texts:
            self.texts[path] = overlay.read_text(path)
            found = [(match["name"], match["next"]) for match in _INCLUDE.finditer(self.texts[path]) if match["name"]]
            beside = spelled.parent, path.parent
            self._links[path] = {name: self._find(name, *beside) for name, is_next in found if not is_next}
            self._next[path] = {name: self._find_next(name, path) for name, is_next in found if is_next}
        return path

    def _find_next(self, name: str, includer: Path) -> Path | None:
        """The user's header of that name which comes after `includer` on the include path."""
        files = list(dict.fromkeys(file.resolve() for each in self._folders if (file := each / name[1:-1]).is_file()))
        later = files[files.index(includer) + 1 :] if includer in files else files
        return self._add(later[0]) if later else None

    def _find(self, name: str, *beside: Path) -> Path | None:
        for folder in (*(beside if name.startswith('"') else ()), *self._folders):
            if os.path.isfile(folder / name[1:-1]):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
                return self._add(folder / name[1:-1])
        return None


def text_digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()


def _in_both(own: Path, other: Path) -> Iterator[str]:
    """The relative paths of the files that both folders hold."""
    if not os.access(own, os.R_OK) or not own.is_dir() or not other.is_dir() or own.samefile(other):
        return
    for name in {entry.name for entry in own.iterdir()} & {entry.name for entry in other.iterdir()}:
        if (own / name).is_file():
            yield name
        else:
            yield from (f"{name}/{rest}" for rest in _in_both(own / name, other / name))


def _is_library(folder: Path) -> bool:
    return any((folder / mark).exists() for mark in _LIBRARY_MARKS)


def line_directive(path: Path) -> str:
    """Makes the next line count as the first of `path`."""
    escaped = str(path).replace("\\", "\\\\").replace('"', '\\"')
    return f'#line 1 "{escaped}"\n'


def torch_folders(headers: Iterable[str]) -> tuple[Path, ...]:
    """Torch's include folders, if one of `headers` needs them."""
    torch = wheels.torch_folder() if any(name.startswith(_EXTENSION_HEADERS) for name in headers) else None
    if torch is None:
        return ()
    return torch / "include", torch / "include/torch/csrc/api/include", Path(sysconfig.get_path("include"))


def torch_flags(headers: Iterable[str]) -> list[str]:
    """The options that a file gets if one of its `headers` is torch's."""
    if not (path := torch_folders(headers)):
        return []
    found = [*(f"-I{folder}" for folder in path), "-DTORCH_EXTENSION_NAME=extension"]
    if not (path[0] / "c10/cuda/impl/cuda_cmake_macros.h").is_file():  # a CPU build of torch
        found.append("-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE")
    return found


def half_flags(headers: Iterable[str], own: Iterable[str]) -> list[str]:
    """The macros that turn off the 16-bit types' operators, but for those that the `own` options set or unset."""
    if not any(name.startswith(_TORCH_HEADERS) for name in headers):
        return []
    settled = {flag[2:].partition("=")[0] for flag in own if flag.startswith(("-D", "-U"))}
    return [f"-D{macro}" for macro in _HALF_MACROS if macro not in settled]
