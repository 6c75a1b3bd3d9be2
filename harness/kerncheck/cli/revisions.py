"""The commands that run cases against other revisions' code: `compare` and `bisect`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from kerncheck.cli.options import option, takes_cases
from kerncheck.errors import SetupError

if TYPE_CHECKING:
    from kerncheck.config import Cases, RunConfig
    from kerncheck.revisions.sides import Selection

app = typer.Typer()

Build = Annotated[str | None, typer.Option(metavar="COMMAND", help="Run this in each revision's checkout first.")]
_OF_A_RUN = ("arch", "examples", "seed", "require", "devices", "allow_bits", "corpus", "allow_skip", "fail_on_skip")


@app.command()
@takes_cases(*_OF_A_RUN, out=option(Path, "DIR", "The folder for the reports.", "reports/diff"))
def compare(
    cases: "Cases",
    given: "RunConfig",
    selection: "Selection",
    revision: Annotated[str, typer.Argument(metavar="REV", help="The git revision to compare with, such as main.")],
    build: Build = None,
) -> int:
    """Run the working tree's cases against its code and a revision's, and show what changed. Exits as `diff` does."""
    from kerncheck.cli.preparation import prepared
    from kerncheck.cli.progress import showing_progress
    from kerncheck.cli.terminal import Terminal
    from kerncheck.reporting.diff_report import PAGE, DiffFolder
    from kerncheck.revisions.checkout import Repository
    from kerncheck.revisions.comparing import Comparison
    from kerncheck.revisions.sides import Revisions

    config, terminal = given.over_project(cases), Terminal()
    repository = Repository.holding([case.file for case in cases])
    commit = repository.commit(revision)
    with DiffFolder(given.out or Path("reports/diff")) as folder, Revisions(repository, selection, build) as revisions:
        trees = revisions.at(commit), revisions.working_tree()
        with prepared(config, terminal) as choice, showing_progress(terminal) as listener:
            comparison = Comparison(revisions.cases(trees[1]), config, folder.path, given.allow_bits or ())
            comparison.run(revisions.side(trees[0], choice), revisions.side(trees[1], choice), listener, terminal.say)
            changes = comparison.diff((revision, "the working tree"))
        folder.write(changes)
    terminal.diff(changes, folder.path / PAGE)
    return changes.exit_status


@app.command()
@takes_cases(*_OF_A_RUN, out=option(Path, "DIR", "The folder for the diff of the two ends.", "reports/bisect"))
def bisect(
    cases: "Cases",
    given: "RunConfig",
    selection: "Selection",
    good: Annotated[str, typer.Argument(metavar="GOOD", help="A revision from before the change.")],
    bad: Annotated[str, typer.Argument(metavar="BAD", help="A later one that has it.")],
    build: Build = None,
) -> int:
    """Find the first commit that changed bits or brought a finding. Exits 0 when it has named one."""
    from kerncheck.cli.preparation import prepared
    from kerncheck.cli.progress import showing_progress
    from kerncheck.cli.terminal import Terminal
    from kerncheck.reporting.diff_report import DiffFolder
    from kerncheck.revisions.bisecting import Answer, probe_for, search
    from kerncheck.revisions.checkout import Repository
    from kerncheck.revisions.comparing import Comparison
    from kerncheck.revisions.sides import Revisions

    config, terminal = given.over_project(cases), Terminal()
    repository = Repository.holding([case.file for case in cases])
    ends = repository.commit(good), repository.commit(bad)
    repository.require_ancestor(*ends)
    with (
        DiffFolder(given.out or Path("reports/bisect")) as folder,
        Revisions(repository, selection, build) as revisions,
    ):
        trees = [revisions.at(commit) for commit in ends]
        with prepared(config, terminal) as choice:
            comparison = Comparison(revisions.cases(trees[1]), config, folder.path)
            sides = [revisions.side(each, choice) for each in trees]
            with showing_progress(terminal) as listener:
                comparison.run(sides[0], sides[1], listener, terminal.say)
            folder.write(changes := comparison.diff((good, bad), is_whole=False))
            if (probe := probe_for(changes, comparison, *sides)) is None:
                raise SetupError(changes.obstacle or f"{bad} has neither other bits than {good} nor a new finding")
            terminal.say(
                f"\nLooking for {probe.entry.title}, with {probe.example.describe_params() or 'its one example'}."
            )
            checkout = revisions.checkouts[-1]

            def ask(commit: str) -> tuple[Answer, str]:
                return probe.ask(revisions.side(revisions.at(commit, checkout), choice))

            def tell(commit: str, answer: Answer, why: str) -> None:
                terminal.say(f"{answer:4} {checkout.title(commit)}" + (f"\n     {why.splitlines()[0]}" if why else ""))

            found = [checkout.title(commit, "%H") for commit in search(checkout, *ends, ask, tell)]
    if len(found) > 1:
        raise SetupError(
            "\n  ".join(["the first bad commit is one of these. All but the first cannot be tried:", *found])
        )
    terminal.say(f"\nThe first bad commit: {found[0]}\n{probe.entry.title}: {probe.entry.detail.splitlines()[0]}")
    return 0
