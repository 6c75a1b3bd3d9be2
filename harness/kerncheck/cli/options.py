"""The options that commands share, and how they become a command's cases and its `RunConfig`."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import kerncheck
from kerncheck.errors import SetupError, display_path

if TYPE_CHECKING:
    from kerncheck.config import Cases

Command = Callable[..., int]

_OPERATORS = ("and", "or", "not", "(", ")")


class BackendChoice(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


def option(kind: Any, metavar: str | None, help: str, default: str | bool = True, **limits: Any) -> Any:
    """Declares an option that is None if it is left out. `default` tells the reader of `--help` what then applies."""
    return Annotated[kind | None, Option(metavar=metavar, help=help, show_default=default, **limits)]


AllowSkip = Annotated[bool, Option("--allow-skip", help="Accept a skip that the case did not ask for with `requires`.")]
FailOnSkip = Annotated[bool, Option("--fail-on-skip", help="Exit 2 for any skip, even one that the case asked for.")]
CudaHome = Annotated[Path | None, Option(metavar="DIR", help="The CUDA toolkit whose nvcc is used.")]
NO_GPU = option(BackendChoice, "auto|cpu", "This command uses no GPU.")

_SELECTING = {
    "paths": Annotated[
        list[Path] | None, Argument(metavar="[PATH]...", help="Case files or folders.", show_default="cases/")
    ],
    "bundled": Annotated[bool, Option("--bundled", help="Take the suite that ships with kerncheck.")],
    "keyword": Annotated[
        str | None, Option("-k", metavar="EXPR", help="Only cases whose name matches: 'norm and not rms'.")
    ],
}
# One for each field of RunConfig that the user sets, in the order of `--help`.
_CONFIGURING = {
    "time": Annotated[
        str | None, Option("--time", metavar="TIME", help="How long to search: 90s, 8h.", show_default="10m")
    ],
    "backend": option(BackendChoice, None, "Where to run.", "auto: a GPU if there is one"),
    "arch": option(str, "SM", "The one GPU that the CPU back end plays.", "sm_90, then the case's `archs`"),
    "out": option(Path, "DIR", "The folder for the results.", "reports/latest"),
    "examples": option(int, "N", "Examples to draw for a case.", "100 or more", min=0),
    "seed": option(int, "N", "The same seed gives the same examples.", "0", min=0),
    "baseline": option(Path, "DIR", "Replay that run's examples, and compare bits."),
    "allow_bits": option(list[str], "GLOB", "Accept changed or lost bits, and weaker checks, in cases of these names."),
    "corpus": option(Path, "DIR", "Replay what `fuzz` kept there first."),
    "require": option(str, "KINDS", "Exit 2 unless these checks ran, such as race,launch."),
    "allow_skip": AllowSkip,
    "fail_on_skip": FailOnSkip,
    "jobs": option(int, "N", "Cases to check at once.", "cores, up to 8", min=1),
    "devices": option(str, "0-7", "Share the work among these GPUs.", "the first"),
    "shard": option(str, "I/N", "Only every Nth case, starting at the Ith."),
    "ray": option(str, "ADDRESS", "Run on this Ray cluster."),
    "timeout": option(float, "SECONDS", "The limit for one execution.", "60"),
    "max_memory": option(str, "SIZE", "Replace a worker that passes this.", "half the machine's"),
    "cuda_home": CudaHome,
}
_FOR_ALL = ("backend", "out", "jobs", "shard", "timeout", "max_memory", "cuda_home")


def takes_cases(*names: str, early_fork_server: bool = False, **reworded: Any) -> Callable[[Command], Command]:
    """Makes a command of `function(cases, given, …)`, whose further parameters are its own options.

    It also gets the arguments that select `cases`, and the options that make up `given`: those for all commands, those
    in `names`, and the `reworded` ones, which come with a declaration of their own. A parameter `selection` gets the
    way in which the cases were chosen.
    """
    shared = _shared(names, reworded)

    def decorate(function: Command) -> Command:
        def command(paths: list[Path] | None, bundled: bool, keyword: str | None, **options: Any) -> int:
            from kerncheck.case.code import Operator
            from kerncheck.workers.children import start_fork_server

            cases = _select(paths, bundled, keyword)
            if early_fork_server and options.get("ray") is None:
                with suppress(OSError):  # the first worker will say why
                    with_opinfo = any(isinstance(getattr(case, "target", None), Operator) for case in cases)
                    start_fork_server(len(cases) == 1, with_opinfo)  # it imports torch while we import the rest

            from kerncheck.config import RunConfig

            given = RunConfig(**{name: options.pop(name) for name in shared})
            if "selection" in declared:
                from kerncheck.revisions.sides import Selection

                options["selection"] = Selection(_paths(paths, bundled), partial(matches, keyword or ""), cases)
            return function(cases, given, **options)

        declared = inspect.signature(function).parameters
        own = [each for each in list(declared.values())[2:] if each.name != "selection"]
        first = [each for each in own if each.default is each.empty]  # the arguments that come before the paths
        parameters = [*first, *_parameters(_SELECTING), *own[len(first) :], *_parameters(shared)]
        return _declared(command, function, parameters)

    return decorate


def takes_options(*names: str, **reworded: Any) -> Callable[[Command], Command]:
    """As `takes_cases`, for a `function(given, …)` that makes its own cases."""
    shared = _shared(names, reworded)

    def decorate(function: Command) -> Command:
        def command(**options: Any) -> int:
            from kerncheck.config import RunConfig

            return function(RunConfig(**{name: options.pop(name) for name in shared}), **options)

        own = list(inspect.signature(function).parameters.values())[1:]
        return _declared(command, function, [*own, *_parameters(shared)])

    return decorate


def _shared(names: tuple[str, ...], reworded: dict[str, Any]) -> dict[str, Any]:
    wanted = {*_FOR_ALL, *names, *reworded}
    return {name: each for name, each in (_CONFIGURING | reworded).items() if name in wanted}


def _declared(command: Command, function: Command, parameters: list[inspect.Parameter]) -> Command:
    command.__name__, command.__doc__ = function.__name__, function.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}  # Typer reads both
    return command


def _parameters(options: dict[str, Any]) -> list[inspect.Parameter]:
    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    return [
        inspect.Parameter(name, kind, default=False if each.__origin__ is bool else None, annotation=each)
        for name, each in options.items()
    ]


def _paths(paths: list[Path] | None, bundled: bool) -> list[Path]:
    return [*(paths or ()), *(bundled_cases() if bundled else ())] or [Path("cases")]


def _select(paths: list[Path] | None, bundled: bool, keyword: str | None) -> "Cases":
    from kerncheck.case.loader import load_paths

    paths = _paths(paths, bundled)
    cases = load_paths(paths)
    if not cases:
        raise SetupError(f"there is no case in {', '.join(map(display_path, paths))}")
    chosen = [case for case in cases if not keyword or matches(keyword, case.name)]
    if not chosen:
        raise SetupError(f"-k {keyword!r} matches none of the {len(cases)} cases")
    return chosen


def bundled_cases() -> list[Path]:
    """Finds the suite: inside the package if it came from a wheel, and beside `harness/` in a checkout.

    The folders below them hold cases for other projects' kernels, which are no part of the suite.
    """
    package = Path(kerncheck.__file__).parent
    folder = package / "bundled" / "cases" if (package / "bundled").is_dir() else package.parents[1] / "cases"
    return sorted(folder.glob("*.yaml")) or [folder]


def matches(expression: str, name: str) -> bool:
    """Evaluates `-k`: words to look for in the name, in any case, joined with `and`, `or`, `not` and brackets."""
    words = re.findall(r"[()]|[^\s()]+", expression)
    logic = " ".join(word if word in _OPERATORS else str(word.casefold() in name.casefold()) for word in words)
    try:
        if re.search(r"(True|False|\)) \(|\( \)", logic):
            raise SyntaxError
        return bool(eval(logic or "True", {"__builtins__": {}}))  # nothing but booleans and the operators is left
    except (SyntaxError, MemoryError):
        raise SetupError(f"-k {expression!r} is not words joined by `and`, `or` and `not`") from None
