"""Times a LayerNorm forward and two GEMMs on the CPU back end, beside single-threaded torch, with their memory."""

import argparse
import ctypes
import multiprocessing
import resource
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import product
from pathlib import Path

import layer_norm as norms
import torch

from kerncheck import Module
from kerncheck.backends.conditions import Conditions
from kerncheck.backends.cpu.backend import CpuBackend

ROWS, COLS = 256, 4096
NORM_AIM, GEMM_AIM = 40, 300
GEMM = Module(Path(__file__).with_name("gemm.cu"))
GEMMS = {"GEMM, wmma": "by_warps", "GEMM, wgmma": "by_warpgroups"}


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


def watched(call: Callable[[], torch.Tensor], thorough: bool = True) -> torch.Tensor:
    with CpuBackend().watch(Conditions(thorough=thorough)) as trial:
        out = call()
    if trial.observations:
        raise SystemExit(trial.observations[0].message)
    return out


def normalizing(rows: int, dtype: torch.dtype = torch.float32) -> Callable[[], torch.Tensor]:
    x, weight, bias = inputs(rows, dtype)
    return lambda: norms.layer_norm_fwd(x, weight, bias)[0]


def factors(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    return torch.randn(rows, ROWS).half(), torch.randn(ROWS, ROWS).half()


def multiplying(kernel: str, rows: int) -> Callable[[], torch.Tensor]:
    a, b = factors(rows)

    def multiply() -> torch.Tensor:
        c = torch.empty(rows, ROWS)
        GEMM.launch(kernel, (ROWS // 64, rows // 64), 128, a, b, c, ROWS, ROWS)
        return c

    return multiply


def speed(name: str, ours: Callable[[], torch.Tensor], theirs: Callable[[], torch.Tensor], rounds: int) -> str:
    torch.testing.assert_close(watched(ours), theirs(), rtol=1.6e-2 if theirs().itemsize < 4 else 1e-5, atol=1e-4)
    took = fastest({"torch": theirs, "checked": partial(watched, ours), "quick": partial(watched, ours, False)}, rounds)
    cells = [f"{seconds * 1e3:.2f} ms" for seconds in took.values()]
    return f"| {name} | {' | '.join(cells)} | {took['checked'] / took['torch']:.1f} |"


def growth(make: Callable[[int], Callable[[], torch.Tensor]], rows: int) -> tuple[float, float]:
    """In a fresh process: how far one checked call raises the peak memory, in MiB, and its time."""
    watched(make(64))
    call = make(rows)
    ctypes.CDLL(None).malloc_trim(0)  # else the call could reuse what compiling has freed
    before = int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    start = time.perf_counter()
    watched(call)
    seconds = time.perf_counter() - start
    peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
    return (peak - before) / 2**20, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=30)
    rounds = parser.parse_args().rounds
    torch.set_num_threads(1)
    print(
        f"The fastest of {rounds}. The aims are ratios of at most {NORM_AIM} for LayerNorm and {GEMM_AIM} for a GEMM.\n"
    )
    print("| kernel | torch | all checks | no race check | all checks ÷ torch |\n| --- | --- | --- | --- | --- |")
    for dtype in (torch.float32, torch.bfloat16):
        x, weight, bias = inputs(ROWS, dtype)
        theirs = partial(torch.nn.functional.layer_norm, x, (COLS,), weight, bias)
        print(speed(f"LayerNorm, {str(dtype).removeprefix('torch.')}", normalizing(ROWS, dtype), theirs, rounds))
    a, b = factors(ROWS)
    for name, kernel in GEMMS.items():
        print(speed(name, multiplying(kernel, ROWS), partial(torch.mm, a.float(), b.float().T), rounds))
    print("\n| kernel | rows | added peak memory, with the output | time |\n| --- | --- | --- | --- |")
    makers = {name: partial(multiplying, kernel) for name, kernel in GEMMS.items()}
    for (name, make), rows in product(
        ({"LayerNorm, float32": partial(normalizing)} | makers).items(), (ROWS, 10 * ROWS)
    ):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            added, seconds = pool.submit(growth, make, rows).result()
        print(f"| {name} | {rows} | {added:.1f} MiB | {seconds * 1e3:.0f} ms |")


if __name__ == "__main__":
    main()
