"""`kerncheck watch`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer

from kerncheck.cli.options import BackendChoice, CudaHome, option
from kerncheck.errors import SetupError, writable_folder

app = typer.Typer()

_Backend = option(BackendChoice, None, "Where to run.", "auto: a GPU if there is one")
_Arch = option(str, "SM", "The GPU that the CPU back end plays.", "sm_90")
_Out = option(Path, "DIR", "The folder for the results.", "reports/latest")
_Record = option(Path, "DIR", "Also write a case file there for each operator that runs.", "none")
_Timeout = option(float, "SECONDS", "The limit for one launch, and for emulating one test.", "60")
_MaxMemory = option(str, "SIZE", "With no GPU, the limit for each process.", "half the machine's")


@app.command(context_settings={"allow_interspersed_args": False, "ignore_unknown_options": True})
def watch(
    program: Annotated[
        list[str],
        typer.Argument(metavar="SCRIPT [ARG]... | -m MODULE [ARG]...", help="What you would write after `python`."),
    ],
    record: _Record = None,  # type: ignore[valid-type]
    backend: _Backend = None,  # type: ignore[valid-type]
    arch: _Arch = None,  # type: ignore[valid-type]
    out: _Out = None,  # type: ignore[valid-type]
    timeout: _Timeout = None,  # type: ignore[valid-type]
    max_memory: _MaxMemory = None,  # type: ignore[valid-type]
    allow_skip: Annotated[bool, typer.Option("--allow-skip", help="Accept what could not be checked.")] = False,
    fail_on_skip: Annotated[bool, typer.Option("--fail-on-skip", help="Also exit 2 if no kernel was seen.")] = False,
    cuda_home: CudaHome = None,
) -> int:
    """Run an unchanged Python program, or its tests, with the checks that need no reference."""
    from dataclasses import replace

    from kerncheck.cli.terminal import Terminal
    from kerncheck.cluster.sites import choose_backend
    from kerncheck.config import RunConfig
    from kerncheck.engine.run import Demands, results_of
    from kerncheck.reporting.folder import ResultsFolder
    from kerncheck.results.summary import all_shortfalls
    from kerncheck.watching.ledger import Ledger
    from kerncheck.watching.supervising import supervise

    name = _name_of(program)
    cases = None if record is None else writable_folder(Path(record).absolute(), "write cases")
    config = RunConfig(
        backend=backend and BackendChoice(backend).value,
        arch=arch,
        out=out,
        timeout=timeout,
        max_memory=max_memory,
        allow_skip=allow_skip,
        fail_on_skip=fail_on_skip,
        cuda_home=cuda_home,
    ).over_project()
    settings, terminal = config.settings(), Terminal(stream=sys.stderr)  # the standard output is the program's
    with ResultsFolder(config.results_path) as folder:
        choice = choose_backend(config.wanted_backend, settings)
        terminal.backend(choice)
        ledger = Ledger(name, terminal.seen)
        status = supervise(program, choice.settings, ledger, cases)
        about = {"program": shlex.join(program), "exit status": str(status)}
        if ledger.tests:
            about["tests"] = ", ".join(f"{count:,} {outcome}" for outcome, count in sorted(ledger.tests.items()))
        choice = replace(choice, environment=choice.environment | about)
        results = results_of(ledger.cases(), choice, Demands(config.skips))
        try:
            folder.write(results)
        except SetupError:
            terminal.cases(results, None)  # a full disk must not hide what was found
            raise
    terminal.results(results, folder.path)
    if any(case.findings for case in results.cases):
        return 1
    if status:
        terminal.errors([f"{name} exited with status {status}."])
    return status or (2 if all_shortfalls(results) or any(case.status == "error" for case in results.cases) else 0)


def _name_of(program: list[str]) -> str:
    """The script or the module. Python's own options are refused, since some would keep kerncheck out."""
    first, *rest = program
    if first.startswith("-m") and (module := first[2:] or "".join(rest[:1])):
        return module
    if first == "-c" and rest:
        return "the command"
    if first.startswith("-"):
        raise SetupError(f"watch takes its own options, and then a script or `-m MODULE`. It has no option {first}")
    if not Path(first).exists():
        advice = " Leave out `python`." if first.startswith("python") else f" For a module, write `-m {first}`."
        raise SetupError(f"there is no script {first}.{'' if first.endswith('.py') else advice}")
    return first
