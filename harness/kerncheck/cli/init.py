"""The commands that help to write a case: `init` and `schema`."""

import os
import shlex
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerncheck.cli import options
from kerncheck.errors import SetupError, display_path

if TYPE_CHECKING:
    from kerncheck.drafting.draft import Draft

app = typer.Typer()

_SCHEMA_FILE = "kerncheck.schema.json"
_NEXT = """
Nothing has been checked yet.
  1. Compare each GUESS with the code that calls the target. Until then, a finding may be a wrong guess, not a bug.
  2. Write the `reference`. Without one, a pass says nothing about the values.
  3. Run: {command}"""


@app.command()
def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="CUDA source, or a Python file.")],
    kernel: Annotated[
        str | None, typer.Option(metavar="NAME", help="The launcher, kernel or function.", show_default="all")
    ] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="PATH", help="The new case file, or its folder.", show_default="after the kernel or file"),
    ] = None,
    cuda_home: options.CudaHome = None,
) -> int:
    """Draft a case from a launcher, a kernel or a Python function, marking what had to be guessed."""
    from kerncheck.case.loader import SUFFIXES, load_file
    from kerncheck.case.model import BadCase
    from kerncheck.case.project import project_defaults, relative_path
    from kerncheck.compile.toolkit import use_cuda_home
    from kerncheck.drafting.draft import render
    from kerncheck.drafting.from_cuda import MOST_BYTES, draft_cuda
    from kerncheck.drafting.from_python import draft_function

    _check_source(file, (*SUFFIXES, ".ptx", ".cubin"), MOST_BYTES)
    names_a_file = out is not None and out.suffix.lower() in SUFFIXES
    path = out if out and names_a_file else (out or Path()) / f"{_stem(file, kernel)}.yaml"
    if os.path.lexists(path):
        raise SetupError(f"{display_path(path)} exists, and init never overwrites. Name a new file with --out")
    home = cuda_home or project_defaults(Path.cwd()).get("cuda_home")
    use_cuda_home(None if home is None else Path(str(home)))
    folder = path.absolute().parent
    try:
        is_python = file.suffix.lower() == ".py"
        drafts = [draft_function(file, kernel, folder)] if is_python else draft_cuda(file, kernel, path)
    except RecursionError:
        raise SetupError(f"{display_path(file)} is nested too deeply to draft a case from") from None
    nearby = (each / _SCHEMA_FILE for each in (folder.resolve(), *folder.resolve().parents))
    schema_file = next((relative_path(each, folder) for each in nearby if os.access(each, os.R_OK)), None)
    _save(path, render(drafts, schema_file))
    for draft, case in zip(drafts, load_file(path), strict=False):
        draft.problem = case.error.cause if isinstance(case, BadCase) else draft.problem
    _print_summary(path, drafts)
    return 2 if any(draft.problem for draft in drafts) else 0


@app.command()
def schema() -> int:
    """Print the JSON Schema of case files, for editors."""
    from kerncheck.case.json_schema import schema_text

    print(schema_text(), end="")
    return 0


def _check_source(file: Path, not_source: tuple[str, ...], most_bytes: int) -> None:
    shown = display_path(file)
    if not os.path.isfile(file):  # noqa: PTH113 (Path.is_file raises for a name that is too long)
        raise SetupError(f"{shown} is a folder: name a file in it" if os.path.isdir(file) else f"no such file: {shown}")  # noqa: PTH112
    if file.suffix.lower() in not_source:
        raise SetupError(f"{shown} is not source code. Give a CUDA or Python file")
    if file.stat().st_size > most_bytes:
        raise SetupError(f"{shown} is over the limit of {most_bytes >> 20} MiB")


def _stem(file: Path, kernel: str | None) -> str:
    return "".join(each for each in (kernel or "").rpartition("::")[2] if each.isalnum() or each in "_.") or file.stem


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


def _print_summary(path: Path, drafts: list["Draft"]) -> None:
    from kerncheck.results.summary import counted, printable

    shown = display_path(path)
    lines = [f"Wrote {shown}:"]
    for draft in drafts:
        lines.append(f"  {draft.name}: {counted(draft.guesses, 'line')} marked GUESS")
        if draft.problem:
            lines.append(textwrap.indent(f"It will not run as it is: {draft.problem}", "    "))
        elif draft.unknown:
            lines.append(f"    The source does not show the shape of {', '.join(draft.unknown)}. Check those first.")
        if draft.lacking:
            lines.append(f"    It has no value for {', '.join(draft.lacking)}. Use `cxx`, or call it from a wrapper.")
        if not draft.is_compiled:
            lines.append("    It was not compiled, which would have taken long.")
    command = shlex.join(["kerncheck", "run", f"./{shown}" if shown.startswith("-") else shown])
    print(printable("\n".join([*lines, _NEXT.format(command=command)])))
