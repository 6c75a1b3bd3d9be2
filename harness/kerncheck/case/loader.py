"""Finds the case files that paths name, and loads their cases."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from kerncheck.case.consistency import SECTIONS, check_consistency
from kerncheck.case.documents import read_documents, read_text
from kerncheck.case.model import FORMAT, BadCase, Case
from kerncheck.case.nodes import Context, Node
from kerncheck.case.project import defaults_in
from kerncheck.case.requirements import requirements
from kerncheck.errors import CaseError, Location, SetupError, display_path, suggestion

SUFFIXES = (".yaml", ".yml")
CORPUS_MARK = ".kerncheck-corpus"  # the file that makes a folder a corpus

# Backups that keep the suffix: editors' lock and autosave files, and those of `git mergetool`.
_BACKUP = re.compile(r"^[#~]|(~|\.bak|\.orig|[._](BACKUP|BASE|LOCAL|REMOTE)[._]\d+)$")


def load_file(path: Path) -> list[Case | BadCase]:
    """A case for each document of the file that is not empty, in order. Nothing that a case names is run."""
    path = Path(path)
    try:
        text = read_text(path)
    except CaseError as error:
        return [BadCase(path.stem, path.absolute(), error)]
    return load_text(text, path)


def load_text(text: str, path: Path) -> list[Case | BadCase]:
    """The cases of a file that has, or would have, this text."""
    file = path.resolve()
    documents = read_documents(text, file)
    loaded: list[Case | BadCase] = []
    lines: dict[str, int] = {}
    for number, document in enumerate(documents, 1):
        name = path.stem if len(documents) == 1 else f"{path.stem}-{number}"
        if isinstance(document, CaseError):
            loaded.append(BadCase(name, file, document))
            continue
        root = Node(document, Location(file, document.line), Context())
        try:
            if (own := _entry(root, "name")) is not None:
                if own.text() in lines:
                    raise own.error(f"the case on line {lines[own.text()]} is named {own.text()!r} too")
                name = own.text()
            if lines.setdefault(name, document.line) != document.line:
                raise root.error(f"the case on line {lines[name]} is named {name!r} too")
            loaded.append(_load(root, name))
        except CaseError as error:
            loaded.append(BadCase(name, file, error))
    return loaded


def _entry(root: Node, key: str) -> Node | None:
    entry = root.entries().get(key)
    return None if entry is None or entry.is_null else entry


def _load(root: Node, name: str) -> Case:
    _check_format(root)
    entries = root.entries()
    if "reference" in entries and entries["reference"].written.value == "":
        raise entries["reference"].error("is empty. Give `expr:` or `python:`, or remove the key to skip accuracy")
    root = root.only([key for key in entries if not key.startswith("x-")])  # those only hold anchors
    document = replace(root.written, style="block")
    opted = _entry(root, "project_defaults")
    defaults = defaults_in(root.where.file.parent) if opted is None or opted.flag() else {}
    root = replace(root, written=document, context=Context(_declared_names(root), defaults))
    archs = {"archs": defaults["archs"]} if "archs" in defaults else {}
    case = Case.read(root, name=name, file=root.where.file, document=document, **archs)
    if case.layout is not None:
        inputs = {
            name: spec.model_copy(update={"layout": spec.layout or case.layout}) for name, spec in case.inputs.items()
        }
        case = case.model_copy(update={"inputs": inputs})
    check_consistency(case)
    return case.model_copy(update={"where": (*case.where, *requirements(case))})


def _check_format(root: Node) -> None:
    """Comes first, since a later format's keys would otherwise be reported as unknown."""
    if (entry := _entry(root, "format")) is None or (number := entry.integer()) == FORMAT:
        return
    if number > FORMAT:
        raise entry.error(f"needs a kerncheck that reads format {number}. This one reads format {FORMAT}: upgrade it")
    raise entry.expected(str(FORMAT))


def _declared_names(root: Node) -> dict[str, Collection[str]]:
    names: dict[str, Collection[str]] = {key: entry.entries() for key in SECTIONS if (entry := _entry(root, key))}
    if given := _entry(root, "given"):
        names["given"] = [word.text() for word in given.words()]
    return names


def load_paths(paths: Iterable[Path]) -> list[Case | BadCase]:
    """The cases of these files, and of the case files at any depth in these folders. Each file loads once."""
    return [case for file in _find_files(paths) for case in load_file(file)]


def _find_files(paths: Iterable[Path]) -> list[Path]:
    """Files in the order of `paths`, each folder's sorted. A file that is named is taken whatever it is called."""
    files: dict[str, Path] = {}
    for path in map(Path, paths):
        try:
            if not path.exists():
                near = suggestion(path.name, (other.name for other in path.parent.glob("*")))
                raise SetupError(f"no such file or folder: {display_path(path)}.{near}")
            for file in _walk(path, set()) if path.is_dir() else [path]:
                files.setdefault(os.path.realpath(file), file)
        except OSError as error:
            raise SetupError(f"cannot read {display_path(Path(error.filename or path))}: {error.strerror}") from None
    return list(files.values())


def is_case_file(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".") and not _BACKUP.search(path.stem)


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    is_root = not visited
    if folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    # Of a results folder or a corpus only the reproducers are passed over, so that `--out` can never hide a case.
    holds_results = not is_root and any((folder / mark).is_file() for mark in ("results.json", CORPUS_MARK))
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            if is_case_file(path) and (path.is_file() or not path.exists()):  # a broken link is reported
                yield path
        elif not (path.name.startswith(".") or (holds_results and path.name == "repro") or _is_environment(path)):
            yield from _walk(path, visited)


def _is_environment(folder: Path) -> bool:
    return (folder / "pyvenv.cfg").exists() or folder.name in ("node_modules", "__pycache__")
