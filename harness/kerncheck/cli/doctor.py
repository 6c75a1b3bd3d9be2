"""The `doctor` command. It prints plainly, and needs no package that it might have to report as broken."""

import platform
from pathlib import Path

import typer

import kerncheck
from kerncheck.cli import options
from kerncheck.doctor.diagnosis import Diagnosis, cause_of
from kerncheck.errors import SetupError

app = typer.Typer()


@app.command()
def doctor(cuda_home: options.CudaHome = None) -> int:
    """Try each compiler, back end and detector, and say how to get those that are missing.

    Exit status: 2 if no back end works, or one that runs misses a planted bug.
    """
    from kerncheck.compile.toolkit import require_toolkit
    from kerncheck.doctor.examination import diagnoses

    require_toolkit(cuda_home)
    print(f"kerncheck {kerncheck.__version__}, Python {platform.python_version()}, {platform.machine()}\n", flush=True)
    seen: list[Diagnosis] = []
    try:
        for diagnosis in diagnoses(cuda_home or _project_toolkit()):
            seen.append(diagnosis)
            _show(diagnosis)
    except OSError as error:
        raise SetupError(f"doctor needs a temporary folder that it can write: {error}. Set TMPDIR") from None
    usable = [each.backend for each in seen if each.backend and each.state == "works"]
    first = next(at for at, each in enumerate(seen) if each.backend)
    broken = [each.part.strip() for each in seen if each.state == "broken"]
    verdict = f"Back ends that work: {', '.join(usable)}." if usable else "No back end works."
    print(f"\n{verdict}{' Broken: ' + ', '.join(broken) + '.' if broken else ''}")
    return 0 if usable and not any(each.state == "broken" for each in seen[first:]) else 2


def _project_toolkit() -> Path | None:
    try:
        from kerncheck.case.project import project_defaults

        home = project_defaults(Path.cwd()).get("cuda_home")
    except Exception as error:
        _show(Diagnosis("project defaults", "broken", cause_of(error)))
        return None
    return home if isinstance(home, Path) else None


def _show(diagnosis: Diagnosis) -> None:
    detail = "".join(each if each.isprintable() else " " for each in diagnosis.detail)
    print(f"{diagnosis.part:<26}{diagnosis.state:<8}{detail}", flush=True)
    if diagnosis.remedy:
        print(f"{'':<34}{diagnosis.remedy}", flush=True)
