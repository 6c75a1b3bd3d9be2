"""Would a conventional test have caught each bundled fault? Prints a Markdown table.

    python -m benchmarks.conventional.compare [cuda|cpu]

Each other module here holds `TESTS`, by `case[fault]`: one run on Gaussian data at a round shape, under `assert_close`.
"""

import importlib
import multiprocessing
import os
import pkgutil
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import torch

from benchmarks import ROOT
from kerncheck.case.loader import load_paths
from kerncheck.case.model import Case
from kerncheck.compile import overlay
from kerncheck.engine.faults import edited_texts
from kerncheck.execution.sources import install_edits

HERE = Path(__file__).resolve().parent


def passes(name: str, device: str, edits: Mapping[Path, str]) -> bool:
    """Runs in a process of its own, because edits apply only to files that are not loaded yet."""
    overlay.install(edits)
    install_edits(edits)
    tests: dict[str, Callable[[str], None]] = {}
    for module in pkgutil.iter_modules([str(HERE)]):
        if module.name != Path(__file__).stem:
            tests |= importlib.import_module(f"benchmarks.conventional.{module.name}").TESTS
    torch.manual_seed(0)
    try:
        tests[name](device)
    except AssertionError:
        return False
    return True


def main(device: str) -> None:
    cases = [case for case in load_paths([ROOT / "cases"]) if isinstance(case, Case)]
    faults = {f"{case.name}[{name}]": edited_texts(fault) for case in cases for name, fault in case.faults.items()}
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["torch"])
    with ProcessPoolExecutor(min(8, len(os.sched_getaffinity(0))), context, max_tasks_per_child=1) as pool:
        runs = {
            name: [pool.submit(passes, name, device, each) for each in ({}, edits)] for name, edits in faults.items()
        }
        print(f"| fault | a conventional test on {device} |\n| --- | --- |")
        for name, (unedited, faulty) in runs.items():
            verdict = "misses it" if faulty.result() else "catches it"
            print(f"| `{name}` | {verdict if unedited.result() else 'fails without the fault too'} |")


if __name__ == "__main__":
    main(sys.argv[1] if sys.argv[1:] else "cuda" if torch.cuda.is_available() else "cpu")
