"""Tries every part in turn."""

import json
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from kerncheck.doctor import tools
from kerncheck.doctor.detectors import try_backend
from kerncheck.doctor.diagnosis import Diagnosis, run_module

_CUDA_BUILD = "Install a build of torch for CUDA 12.8 or 13"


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
            yield Diagnosis(
                "cuda back end", "absent", "no usable GPU, so its canaries, guard pages and delays were not tried"
            )
        elif found["torch"].detail.endswith("without CUDA"):
            yield Diagnosis("cuda back end", "absent", "there is a GPU, but torch was built without CUDA", _CUDA_BUILD)
        else:
            yield from try_backend("cuda", folder, options, _own_cache())


def try_tool(part: str, folder: Path, home: list[str], variables: Mapping[str, str]) -> Diagnosis:
    answer = folder / "answer.json"
    answer.unlink(missing_ok=True)
    printed = run_module(tools.__name__, [part, str(answer), *home], folder, variables)
    try:
        state, detail = json.loads(answer.read_text())
    except (OSError, ValueError):
        state, detail = "broken", printed
    return Diagnosis(part, state, detail, "" if state == "works" else tools.TOOLS[part].remedy)


def _own_cache() -> dict[str, str]:
    """The user's settings, as they must read from another working directory."""
    given = {name: os.environ[name] for name in ("KERNCHECK_CACHE", "XDG_CACHE_HOME") if os.environ.get(name)}
    return {name: path if path.startswith("~") else str(Path(path).absolute()) for name, path in given.items()}
