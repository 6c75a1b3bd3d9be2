"""`kerncheck init`."""

import os
import shlex
import textwrap
from pathlib import Path

from kerncheck.case.loader import SUFFIXES
from kerncheck.case.project import project_defaults, relative_path
from kerncheck.compile.toolkit import use_cuda_home
from kerncheck.drafting.draft import Draft, render
from kerncheck.drafting.from_cuda import MOST_BYTES, draft_kernels, problems_of
from kerncheck.drafting.from_python import draft_function
from kerncheck.errors import SetupError, display_path
from kerncheck.results.summary import counted, printable

SCHEMA_FILE = "kerncheck.schema.json"

_NEXT = """
Nothing has been checked yet.
  1. Compare each GUESS with the code that calls the target. Until then, a finding may be a wrong guess, not a bug.
  2. Write the `reference`. Without one, a pass says nothing about the values.
  3. Run: {command}"""


def init(file: Path, kernel: str | None, out: Path | None, cuda_home: Path | None) -> int:
    _check_source(file)
    path = _destination(file, kernel, out)
    home = cuda_home or project_defaults(Path.cwd()).get("cuda_home")
    use_cuda_home(None if home is None else Path(str(home)))
    folder = path.absolute().parent
    try:
        is_python = file.suffix.lower() == ".py"
        drafts = [draft_function(file, kernel, folder)] if is_python else draft_kernels(file, kernel, folder)
    except RecursionError:
        raise SetupError(f"{display_path(file)} is nested too deeply to draft a case from") from None
    _save(path, render(drafts, _schema_near(folder)))
    problems = problems_of(path)
    print(printable(_summary(path, drafts, problems)))
    return 2 if any(problems) else 0


def _check_source(file: Path) -> None:
    shown = display_path(file)
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        raise SetupError(f"{shown} is a folder: name a file in it" if os.path.isdir(file) else f"no such file: {shown}")  # noqa: PTH112
    if file.suffix.lower() in (*SUFFIXES, ".ptx", ".cubin"):
        raise SetupError(f"{shown} is not source code. Give a CUDA or Python file")
    if file.stat().st_size > MOST_BYTES:
        raise SetupError(f"{shown} is over the limit of {MOST_BYTES >> 20} MiB")


def _destination(file: Path, kernel: str | None, out: Path | None) -> Path:
    name = "".join(each for each in (kernel or "").rpartition("::")[2] if each.isalnum() or each in "_.") or file.stem
    path = out if out is not None and out.suffix.lower() in SUFFIXES else (out or Path()) / f"{name}.yaml"
    if os.path.lexists(path):
        raise _exists(path)
    return path


def _exists(path: Path) -> SetupError:
    return SetupError(f"{display_path(path)} exists, and init never overwrites. Name a new file with --out")


def _save(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        stream = path.open("x", encoding="utf-8", errors="backslashreplace")
    except OSError as error:
        raise SetupError(f"cannot create {display_path(path)}: {error.strerror}") from None
    try:
        with stream:
            stream.write(text)
    except OSError as error:
        path.unlink(missing_ok=True)
        raise SetupError(f"cannot write {display_path(path)}: {error.strerror}") from None


def _schema_near(folder: Path) -> str | None:
    found = (each / SCHEMA_FILE for each in (folder.resolve(), *folder.resolve().parents))
    return next((relative_path(each, folder) for each in found if os.access(each, os.R_OK)), None)


def _summary(path: Path, drafts: list[Draft], problems: list[str | None]) -> str:
    shown = display_path(path)
    lines = [f"Wrote {shown}:"]
    for draft, problem in zip(drafts, problems, strict=False):
        lines.append(f"  {draft.name}: {counted(draft.guesses, 'line')} marked GUESS")
        if problem:
            lines.append(textwrap.indent(f"It will not run as it is: {problem}", "    "))
        elif draft.unknown:
            lines.append(f"    The source does not show the shape of {', '.join(draft.unknown)}. Check those first.")
    command = shlex.join(["kerncheck", "run", f"./{shown}" if shown.startswith("-") else shown])
    return "\n".join(lines) + "\n" + _NEXT.format(command=command)
