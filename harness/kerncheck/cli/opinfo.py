"""The command `opinfo`."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerncheck.cli.options import matches, option, takes_options
from kerncheck.errors import SetupError, suggestion

if TYPE_CHECKING:
    from kerncheck.config import RunConfig
    from kerncheck.dtypes import DType

app = typer.Typer()


@app.command()
@takes_options(
    *("seed", "require", "devices", "baseline", "allow_bits", "allow_skip", "fail_on_skip"),
    examples=option(int, "N", "The most samples to run for an operator.", "all", min=1),
)
def opinfo(
    given: "RunConfig",
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Operators, or globs.", show_default="all")
    ] = None,
    keyword: Annotated[str | None, typer.Option("-k", metavar="EXPR", help="Only those whose name matches.")] = None,
    dtype: Annotated[
        list[str] | None, typer.Option(metavar="TYPE", help="May be repeated.", show_default="float32 and the halves")
    ] = None,
    cases: Annotated[Path, typer.Option(metavar="DIR", help="Where the case files go.")] = Path("reports/opinfo"),
) -> int:
    """Check torch's operators on the samples of its OpInfo database."""
    from kerncheck.workers.children import start_fork_server

    with suppress(OSError):  # the first worker will say why
        start_fork_server(with_opinfo=True)

    from kerncheck.case.loader import load_paths
    from kerncheck.cli.preparation import check_cases
    from kerncheck.cluster.sites import choose_backend, choose_devices
    from kerncheck.opinfo.writing import write_case
    from kerncheck.workers.protocol import Assignment, ListOperators
    from kerncheck.workers.worker import Worker

    dtypes = [_parsed(word) for each in dtype or () for word in each.split(",")]
    config, baseline = replace(given, racecheck=False).over_project().adopt_baseline()
    settings, numbers = config.settings(), config.device_numbers
    choice = choose_devices(numbers[:1], settings) if numbers else choose_backend(config.wanted_backend, settings)
    with Worker(Assignment(choice.settings)) as worker:
        found = worker.operators(ListOperators(names or (), dtypes))
    found = [each for each in found if not keyword or matches(keyword, each.name)]
    for reason in sorted({reason for each in found if not each.samples for reason in each.obstacles}):
        left_out = [each.name for each in found if not each.samples and reason in each.obstacles]
        typer.echo(f"Left out, with {reason}: {', '.join(left_out)}")
    if not (paths := [write_case(each, cases, given.examples, settings.seed) for each in found if each.samples]):
        raise SetupError("nothing was checked: no operator is left")
    return check_cases(load_paths(paths), config, baseline)


def _parsed(word: str) -> "DType":
    from kerncheck.dtypes import DType

    if (dtype := DType.parse(word)) is None:
        raise SetupError(f"--dtype: {word!r} is not a dtype.{suggestion(word, map(str, DType))}")
    return dtype
