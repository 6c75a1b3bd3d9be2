"""Times a warm `kerncheck run` of one small case beside `import torch`."""

import compileall
import json
import os
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch

import kerncheck
from benchmarks.table import print_table
from kerncheck.compile.toolkit import find_sanitizer

_KERNEL = """
__global__ void twice(const float* x, float* y, int n) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i];
}
"""
_CASE = {
    "params": {"n": {"min": 1, "max": 1024}},
    "inputs": {"x": {"shape": ["n"]}},
    "outputs": {"y": {"shape": ["n"]}},
    "reference": {"expr": "2 * x"},
}
_TARGETS = {
    "a torch expression": {"expr": "x + x"},
    "a CUDA kernel": {"cuda": "twice.cu", "kernel": "twice", "grid": "cdiv(n, 128)", "block": 128, "args": [*"xyn"]},
}
_EXAMPLES = (10, 100)


def _seconds(command: str, folder: str, sanitizer: str = "off") -> float:
    settings = {"PYTHONDONTWRITEBYTECODE": "", "KERNCHECK_SANITIZER": sanitizer}
    start = time.perf_counter()
    arguments = [sys.executable, *shlex.split(command)]
    subprocess.run(arguments, cwd=folder, env=os.environ | settings, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def main(rounds: int = 3) -> None:
    """The commands take turns, after one round that fills the caches."""
    compileall.compile_dir(Path(kerncheck.__file__).parent, quiet=2)  # as installing does: workers write no bytecode
    with tempfile.TemporaryDirectory() as folder:
        commands = {"`import torch`": partial(_seconds, "-c 'import torch'", folder)}
        Path(folder, "twice.cu").write_text(_KERNEL)
        for number, (name, target) in enumerate(_TARGETS.items()):
            Path(folder, f"{number}.yaml").write_text(json.dumps({**_CASE, "target": target}))
            for count in _EXAMPLES:
                run = f"-m kerncheck run {number}.yaml --examples {count}"
                commands[f"{name}, {count} examples"] = partial(_seconds, run, folder)
        if torch.cuda.is_available() and (tool := find_sanitizer(None)):  # which only the expression needs
            name = "a torch expression, 100 examples, then compute-sanitizer"
            run = "-m kerncheck run 0.yaml --examples 100 --require race"
            commands[name] = partial(_seconds, run, folder, str(tool))
        times = [[command() for command in commands.values()] for _ in range(rounds + 1)]
    medians = [statistics.median(column) for column in zip(*times[1:], strict=True)]
    rows = ([name, f"{each:.2f}", f"{each / medians[0]:.2f}×"] for name, each in zip(commands, medians, strict=True))
    print_table(["command"], ["seconds", "of `import torch`"], rows)


if __name__ == "__main__":
    main()
