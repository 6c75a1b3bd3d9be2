"""The options that commands share. One that is None takes the project's default, and then its own."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


class BackendChoice(StrEnum):
    AUTO = "auto"
    CUDA = "cuda"
    CPU = "cpu"


Paths = Annotated[
    list[Path] | None, Argument(metavar="[PATH]...", help="Case files or folders.", show_default="cases/")
]
Bundled = Annotated[bool, Option("--bundled", help="Take the suite that ships with kerncheck.")]
Keyword = Annotated[str | None, Option("-k", metavar="EXPR", help="Only cases whose name matches: 'norm and not rms'.")]
Backend = Annotated[BackendChoice | None, Option(help="Where to run.", show_default="auto: a GPU if there is one")]
NoGpu = Annotated[BackendChoice | None, Option("--backend", metavar="auto|cpu", help="This command uses no GPU.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The folder for the results.", show_default="reports/latest")]
FaultsOut = Annotated[Path | None, Option("--out", metavar="DIR", help="Also write results and reports here.")]
Examples = Annotated[
    int | None, Option(min=0, metavar="N", help="Examples to draw for a case.", show_default="100 or more")
]
Seed = Annotated[
    int | None, Option(min=0, metavar="N", help="The same seed gives the same examples.", show_default="0")
]
FuzzSeed = Annotated[
    int | None, Option(min=0, metavar="N", help="Where the series of seeds starts.", show_default="random")
]
Jobs = Annotated[int | None, Option(min=1, metavar="N", help="Cases to check at once.", show_default="cores, up to 8")]
Timeout = Annotated[float | None, Option(metavar="SECONDS", help="The limit for one execution.", show_default="60")]
Require = Annotated[str | None, Option(metavar="KINDS", help="Exit 2 unless these checks ran, such as race,launch.")]
AllowSkip = Annotated[bool, Option("--allow-skip", help="Accept a skip that the case did not ask for with `requires`.")]
FailOnSkip = Annotated[bool, Option("--fail-on-skip", help="Exit 2 for any skip, even one that the case asked for.")]
CudaHome = Annotated[Path | None, Option(metavar="DIR", help="The CUDA toolkit whose nvcc is used.")]
Archs = Annotated[list[str] | None, Option("--arch", metavar="SM", help="Audit these instead of the case's `archs`.")]
MaxMemory = Annotated[
    str | None, Option(metavar="SIZE", help="Replace a worker that passes this.", show_default="half the machine's")
]
Devices = Annotated[
    str | None, Option(metavar="0-7", help="Share the work among these GPUs.", show_default="the first")
]
Shard = Annotated[str | None, Option(metavar="I/N", help="Only every Nth case, starting at the Ith.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Ray cluster.")]
Baseline = Annotated[Path | None, Option(metavar="DIR", help="Replay that run's examples, and compare bits.")]
AllowBits = Annotated[list[str] | None, Option(metavar="GLOB", help="Accept changed bits in cases of these names.")]
Replayed = Annotated[Path | None, Option("--corpus", metavar="DIR", help="Replay what `fuzz` kept there first.")]
Corpus = Annotated[
    Path | None, Option(metavar="DIR", help="Resume from here, and keep what is found.", show_default="reports/corpus")
]
Time = Annotated[str | None, Option("--time", metavar="TIME", help="How long to search: 90s, 8h.", show_default="10m")]
