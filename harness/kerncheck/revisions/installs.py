"""Finds the modules that are the project's own, although the environment may have a copy of them."""

import importlib.metadata
import json
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlparse

from kerncheck.trees import PACKAGE_FOLDERS

_ANYONES = ("test", "tests", "benchmarks", "examples")  # which many distributions install by mistake


def project_modules(root: Path, others: Sequence[Path]) -> frozenset[str]:
    """Its top-level packages, and the modules of each distribution that has one or was installed from it."""
    owners = importlib.metadata.packages_distributions()
    folders = [root / folder for folder in PACKAGE_FOLDERS]
    packages = {file.parent.name for folder in folders for file in folder.glob("*/__init__.py")}
    packages -= {*_ANYONES, *sys.stdlib_module_names}
    ours = {each for name in packages for each in owners.get(name, ())}
    in_namespaces = [
        file.relative_to(folder)
        for folder in folders
        for name in owners.keys() - {*packages, *_ANYONES}
        if name.isidentifier()
        for file in (folder / name).glob("*/__init__.py")
    ]
    for distribution in importlib.metadata.distributions():
        if _is_from(distribution, (root, *others)) or any(
            _has(distribution, file, owners[file.parts[0]]) for file in in_namespaces
        ):
            ours.add(distribution.name)
    names = packages | {name for name, each in owners.items() if ours.intersection(each)}
    return frozenset(filter(str.isidentifier, names)) - {"kerncheck"}


def _is_from(distribution: importlib.metadata.Distribution, roots: Sequence[Path]) -> bool:
    with suppress(ValueError, KeyError, TypeError):
        origin = urlparse(json.loads(distribution.read_text("direct_url.json") or "")["url"])
        folder = Path(unquote(origin.path))
        return origin.scheme == "file" and folder.is_dir() and any(map(folder.is_relative_to, roots))
    return False


def _has(distribution: importlib.metadata.Distribution, file: Path, owners: Sequence[str]) -> bool:
    """Whether it has that package, in a namespace package. A folder such as `torch/nn` in a repository is none."""
    if distribution.name not in owners:
        return False
    files = set(map(str, distribution.files or ()))
    return file.as_posix() in files and f"{file.parts[0]}/__init__.py" not in files
