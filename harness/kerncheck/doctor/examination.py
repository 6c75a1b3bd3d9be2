"""Tries every tool in turn, and then each back end on kernels with planted bugs, through `kerncheck run`."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from kerncheck.doctor import tools
from kerncheck.doctor.diagnosis import Diagnosis, last_line, run_module
from kerncheck.kinds import Kind
from kerncheck.workers import sanitizer

_SOURCE = Path(__file__).with_name("planted.cu")
_REMEDY = "First repair or uninstall what is broken above. If nothing is, reinstall kerncheck"
_CUDA_BUILD = "Install a build of torch for CUDA 12.8 or 13"


class _Planted(NamedTuple):
    kernel: str | None  # None for memory that torch allocates
    kind: Kind
    on_cpu: str  # the detector that finds it
    on_gpu: str


_PLANTED = (
    _Planted("inexact", Kind.ACCURACY, "the oracle", "the oracle"),
    _Planted("skips_one", Kind.UNWRITTEN, "poisoned outputs", "poisoned outputs"),
    _Planted(None, Kind.UNWRITTEN, "poisoned allocations", "poisoned allocations"),
    _Planted("stale_shared", Kind.UNINITIALIZED, "poisoned shared memory", "poisoned shared memory"),
    _Planted("writes_past", Kind.OUT_OF_BOUNDS, "checked stores", "canaries"),
    _Planted("reads_past", Kind.OUT_OF_BOUNDS, "checked loads", "guard pages"),
    _Planted("no_barrier", Kind.RACE, "access history", "delays"),
    _Planted("too_wide", Kind.LAUNCH, "launch limits", "launch limits"),
)


def try_backend(
    backend: str, folder: Path, options: Sequence[str], variables: Mapping[str, str]
) -> Iterator[Diagnosis]:
    """Runs the planted bugs, and gives the back end's diagnosis, and then, if it works, one for each detector."""
    (folder / "planted.yaml").write_text("\n---\n".join(map(_case, ("sound", *(each.kernel for each in _PLANTED)))))
    (folder / "pyproject.toml").touch()  # or one above this folder would give its defaults
    arguments = ["run", "planted.yaml", "--backend", backend, "--out", backend, "--jobs", "2", *options]
    printed = run_module("kerncheck", arguments, folder, {**variables, sanitizer.VARIABLE: "off"})
    try:
        results = json.loads((folder / backend / "results.json").read_text())
    except (OSError, ValueError):
        yield Diagnosis.of_backend(backend, "broken", f"`kerncheck run` gave no results: {printed}", _REMEDY)
    else:
        yield from judged(results)


def judged(results: Mapping[str, Any]) -> Iterator[Diagnosis]:
    """Reads the diagnoses from the `results.json` of the planted cases."""
    backend = results["backend"]
    cases = {case["name"]: case for case in results["cases"]}
    if cases["sound"]["status"] != "passed":
        yield Diagnosis.of_backend(backend, "broken", f"a sound kernel {_outcome(cases['sound'])}", _REMEDY)
        return
    where = "{device}, as {arch}".format_map(results["environment"])
    yield Diagnosis.of_backend(backend, "works", f"passed a sound kernel on {where}")
    for planted in _PLANTED:
        case, detector = cases[planted.kernel or "torch"], planted.on_cpu if backend == "cpu" else planted.on_gpu
        if any(finding["kind"] == planted.kind for finding in case["findings"]):
            yield Diagnosis(f"  {detector}", "works", f"found a planted bug: {planted.kind}")
        elif case["status"] != "error" and (check := case["checks"][planted.kind]).startswith("not run"):
            yield Diagnosis(f"  {detector}", "absent", check.removeprefix("not run: "))
        else:
            detail = f"a planted bug ({planted.kind}) {_outcome(case)}"
            yield Diagnosis(f"  {detector}", "broken", detail, "Do not rely on this check here")


def _case(kernel: str | None) -> str:
    launch = {"cuda": str(_SOURCE), "compiler": "nvrtc", "kernel": kernel, "grid": 1, "block": 64, "args": ["x", "y"]}
    case = {
        "name": kernel or "torch",
        "inputs": {"x": {"shape": [64]}},
        "outputs": {"y": {"shape": [64]}},
        "target": launch if kernel else {"expr": "torch.empty(4096, device=x.device)[2048:2112]"},
        "reference": {"expr": "x"},
        "examples": [{"seed": 0, "values": "normal", "layout": "contiguous"}],
        "draw": False,
        "archs": ["sm_90"],
    }
    return json.dumps(case, ensure_ascii=False)


def _outcome(case: Mapping[str, Any]) -> str:
    if case["status"] in ("error", "skipped"):
        return f"could not be checked: {last_line(case['reason'])}"
    kinds = ", ".join(finding["kind"] for finding in case["findings"])
    return f"was reported as {kinds}" if kinds else "passed"


def diagnoses(cuda_home: Path | None) -> Iterator[Diagnosis]:
    home = [] if cuda_home is None else [str(cuda_home.absolute())]
    with tempfile.TemporaryDirectory(prefix="kerncheck-", ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch)
        fresh = {"KERNCHECK_CACHE": str(folder / "cache")}  # a cached build would say nothing of its compiler
        found: dict[str, Diagnosis] = {}
        for part in tools.TOOLS:
            found[part] = try_tool(part, folder, home, _own_cache() if part == tools.CACHE else fresh)
            yield found[part]
        options = [word for path in home for word in ("--cuda-home", path)]
        yield from try_backend("cpu", folder, options, _own_cache())
        if found[tools.GPU].state != "works":
            detail = "no usable GPU, so its canaries, guard pages and delays were not tried"
            yield Diagnosis.of_backend("cuda", "absent", detail)
        elif found["torch"].lacks_cuda:
            detail = "there is a GPU, but torch was built without CUDA"
            yield Diagnosis.of_backend("cuda", "absent", detail, _CUDA_BUILD)
        else:
            yield from try_backend("cuda", folder, options, _own_cache())


def try_tool(part: str, folder: Path, home: list[str], variables: Mapping[str, str]) -> Diagnosis:
    answer = folder / "answer.json"
    answer.unlink(missing_ok=True)
    printed = run_module(tools.__name__, [part, str(answer), *home], folder, variables)
    try:
        state, detail, lacks_cuda = json.loads(answer.read_text())
    except (OSError, ValueError):
        state, detail, lacks_cuda = "broken", printed, False
    return Diagnosis(part, state, detail, "" if state == "works" else tools.TOOLS[part].remedy, lacks_cuda=lacks_cuda)


def _own_cache() -> dict[str, str]:
    """Gives the user's cache variables, as they must read from another working directory."""
    given = {name: os.environ[name] for name in ("KERNCHECK_CACHE", "XDG_CACHE_HOME") if os.environ.get(name)}
    return {name: path if path.startswith("~") else str(Path(path).absolute()) for name, path in given.items()}
