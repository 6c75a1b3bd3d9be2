"""Times the bundled LayerNorm forward on the CPU back end, beside single-threaded torch, and measures its memory."""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import layer_norm as norms
import torch

from kerncheck.backends.conditions import Conditions
from kerncheck.backends.cpu.backend import CpuBackend

ROWS, COLS = 256, 4096
TARGET = 40


def fastest(calls: dict[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """The calls take turns, each after one untimed call, so that a busy machine slows all alike."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds):
        for name, call in calls.items():
            call()
            start = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - start)
    return best


def inputs(rows: int, dtype: torch.dtype) -> list[torch.Tensor]:
    torch.manual_seed(0)
    return [torch.randn(shape, dtype=dtype) for shape in ((rows, COLS), (COLS,), (COLS,))]


def emulated(tensors: list[torch.Tensor], thorough: bool) -> torch.Tensor:
    x, weight, bias = tensors
    with CpuBackend().watch(Conditions(thorough=thorough)) as trial:
        out = norms.layer_norm_fwd(x, weight, bias)[0]
    if trial.observations:
        raise SystemExit(trial.observations[0].message)
    return out


def speed(dtype: torch.dtype, rounds: int) -> str:
    x, weight, bias = inputs(ROWS, dtype)
    calls: dict[str, Callable[[], object]] = {
        "torch": lambda: torch.nn.functional.layer_norm(x, (COLS,), weight, bias),
        "checked": lambda: emulated([x, weight, bias], True),
        "quick": lambda: emulated([x, weight, bias], False),
    }
    torch.testing.assert_close(calls["checked"](), calls["torch"]())
    took = fastest(calls, rounds)
    cells = [f"{seconds * 1e3:.2f} ms" for seconds in took.values()]
    return f"| {str(dtype).removeprefix('torch.')} | {' | '.join(cells)} | {took['checked'] / took['torch']:.1f} |"


def growth(rows: int) -> tuple[float, float]:
    """In a fresh process: how far one checked call raises the peak memory, in MiB, and its time."""
    emulated(inputs(1, torch.float32), True)
    tensors = inputs(rows, torch.float32)
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    start = time.perf_counter()
    emulated(tensors, True)
    seconds = time.perf_counter() - start
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return (peak - before) / 2**20, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print(f"LayerNorm forward, {ROWS} × {COLS}, fastest of {rounds}. The target is a ratio of at most {TARGET}.\n")
    print("| dtype | torch | all checks | no race check | all checks ÷ torch |\n| --- | --- | --- | --- | --- |")
    for dtype in (torch.float32, torch.bfloat16):
        print(speed(dtype, rounds))
    print("\n| float32 rows | size of x | added peak memory, with the output | time |\n| --- | --- | --- | --- |")
    for rows in (ROWS, 10 * ROWS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            added, seconds = pool.submit(growth, rows).result()
        print(f"| {rows} | {rows * COLS * 4 / 2**20:.0f} MiB | {added:.1f} MiB | {seconds * 1e3:.0f} ms |")


if __name__ == "__main__":
    main()
