"""Makes a worker import the project from its revision's checkout, however the project is installed."""

import importlib.util
import os
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType

from kerncheck.errors import CheckoutError
from kerncheck.git import GitError, git
from kerncheck.trees import PACKAGE_FOLDERS, Trees

_VERSION_FILES = ("_version.py", "version.py")  # which packaging tools write, and git ignores
_PATH_HOOK = ".__path_hook__"  # ends an entry of `sys.path` that is no folder, but an editable install's namespaces
_BUILD = "Give a --build command that makes it inside the checkout"


class OwnImports:
    """A finder. The case's code may swallow what it raises, so `require_own_code` raises that again."""

    def __init__(self, trees: Trees) -> None:
        self._trees = trees
        self._trouble: CheckoutError | None = None
        self._twins: dict[str, list[str]] = {}  # by package: its folders in the working tree or the environment
        for name in sorted(trees.installed & sys.modules.keys()):
            self._trouble = CheckoutError(f"kerncheck itself imports {name}, so each revision cannot have its own")
        sys.dont_write_bytecode = True
        folder = trees.in_own(Path.cwd())
        folder.mkdir(parents=True, exist_ok=True)
        # The working tree's entries stay behind ours, to show what the checkout lacks.
        entries = [Path(entry or ".").resolve() for entry in sys.path if not entry.endswith(_PATH_HOOK)]
        hooks = [entry for entry in sys.path if entry.endswith(_PATH_HOOK)]
        sys.path[:] = dict.fromkeys(
            [*(str(each) for entry in entries for each in (trees.in_own(entry), entry)), *hooks]
        )
        os.chdir(folder)
        sys.meta_path.insert(0, self)
        sys.addaudithook(self._notice_library)

    def require_own_code(self, compiled: Iterable[Path]) -> None:
        for file in compiled:
            if self._is_foreign(file) and not self._trees.is_unchanged(file):
                cure = "Name it by a relative path"
                raise CheckoutError(f"another revision compiles the working tree's {self._name(file)}. {cure}")
        if self._trouble is not None:
            raise self._trouble

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        top, parent = name.partition(".")[0], name.rpartition(".")[0]
        if top == "kerncheck":
            return None
        others = (finder for finder in sys.meta_path if finder is not self and not _is_adapter(finder))
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec is None:
            spec = PathFinder.find_spec(name, self._twins.get(parent, []) if parent else self._path_in_working_tree())
        if spec is None or not spec.has_location or spec.origin is None:
            return None
        file = Path(spec.origin).resolve()
        if self._is_foreign(file) or self._trees.in_working(file) != file:
            return self._from_checkout(name, spec, file)
        if top in self._trees.installed and not self._is_own(file):
            return self._in_place_of_installed(name, spec)
        if spec.submodule_search_locations and self._is_own(file):
            self._twins[name] = [str(self._trees.working / file.parent.relative_to(self._trees.own))]
        return None

    def _path_in_working_tree(self) -> list[str]:
        """The twins of the checkout's entries of `sys.path`, which the case's code may have added."""
        own, working = self._trees.own, self._trees.working
        return [str(working / entry.relative_to(own)) for entry in map(Path, sys.path) if entry.is_relative_to(own)]

    def _from_checkout(self, name: str, spec: ModuleSpec, file: Path) -> ModuleSpec:
        twin = self._trees.in_working(file)
        own = self._trees.in_own(twin)
        if own.is_file():
            self._twins[name] = [str(file.parent)]
            folders = None if spec.submodule_search_locations is None else [str(own.parent)]
            return importlib.util.spec_from_file_location(name, own, submodule_search_locations=folders) or spec
        with suppress(GitError):
            git(file.parent, "check-ignore", "--quiet", file.name)
            if file.name in _VERSION_FILES:
                return spec
            shown = self._name(file) if twin == file else file
            raise self._refuse(f"{name} is {shown}, which git ignores, so no other revision has it. {_BUILD}")
        raise ModuleNotFoundError(f"No module named {name!r} in this revision", name=name)

    def _in_place_of_installed(self, name: str, spec: ModuleSpec) -> ModuleSpec:
        folders = [str(self._trees.own.joinpath(each, *name.split(".")[:-1])) for each in PACKAGE_FOLDERS]
        if (own := PathFinder.find_spec(name, folders)) and (own.has_location or "." not in name):
            self._twins[name] = list(spec.submodule_search_locations or ())
            return own
        if Path(spec.origin or "").name in _VERSION_FILES:
            return spec
        raise self._refuse(
            f"{name} is only installed, as {spec.origin}, so every revision would run that copy. {_BUILD}"
        )

    def _notice_library(self, event: str, arguments: tuple[object, ...]) -> None:
        if (
            event == "ctypes.dlopen"
            and os.sep in (name := str(arguments[0]))
            and self._is_foreign(Path(name).resolve())
        ):
            raise self._refuse(
                f"another revision loads the working tree's {self._name(Path(name).resolve())}. {_BUILD}"
            )

    def _is_foreign(self, file: Path) -> bool:
        return self._trees.own != self._trees.working and self._trees.is_code(file)

    def _is_own(self, file: Path) -> bool:
        trees = self._trees
        return trees.is_code(file) if trees.own == trees.working else file.is_relative_to(trees.own)

    def _name(self, file: Path) -> Path:
        return file.relative_to(self._trees.working)

    def _refuse(self, cause: str) -> CheckoutError:
        self._trouble = CheckoutError(cause)
        return self._trouble


def _is_adapter(finder: object) -> bool:
    """One of kerncheck's own, which asks all the others again."""
    return type(finder).__module__.startswith("kerncheck.") or not hasattr(finder, "find_spec")
