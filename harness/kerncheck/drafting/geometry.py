"""Drafts a launch's grid, block and shared memory."""

import re
from dataclasses import dataclass

from kerncheck.drafting import conventions
from kerncheck.drafting.body import AXES
from kerncheck.drafting.declarations import split
from kerncheck.drafting.indexing import Indexing
from kerncheck.drafting.instance import Instance
from kerncheck.drafting.launchers import Launcher

_USUAL_BLOCK = 256
_WARP = 32


@dataclass
class Sizes:
    values: list[str]
    guess: str = ""


def block_of(instance: Instance, indexing: Indexing, launcher: Launcher | None, width: str | None) -> Sizes:
    """`width` is the last size of the largest tensor."""
    if launcher and launcher.block:
        return Sizes(launcher.block)
    kernel, words = instance.kernel, indexing.body.reached
    bounds = split(kernel.code, kernel.bounds)
    most = instance.reader.value(kernel.code, bounds[0]) if bounds else None
    sizes = (each for each in instance.choices if not each.is_enum)
    named = (each.name for each in sizes if conventions.words(each.name) & {"block", "threads"})
    steps = [indexing.threads(axis) for axis in AXES[:2]]
    if "threadIdx__y" in indexing.body.words:
        rows = max(1, min(int(most), _USUAL_BLOCK) // _WARP) if most and most.isdecimal() else 4
        return Sizes([steps[0] or str(_WARP), steps[1] or str(rows)], "the kernel uses threadIdx.y")
    if steps[0]:
        return Sizes([steps[0]], "from the kernel's steps")
    if "threadIdx__y" in words:
        return Sizes([str(_WARP)], "one warp, since its helpers take blocks of several rows")
    if most:
        return Sizes([most], "the most that __launch_bounds__ allows")
    if said := re.search(r"\b(32|64|128|256|512|1024) threads\b", instance.reader.found.comment(kernel)):
        return Sizes([said[1]], "from the comment above the kernel")
    if any(word.startswith("__shfl") for word in words) and not words & {"blockDim__x", "__syncthreads"}:
        return Sizes([str(_WARP)], "the kernel shuffles, and never syncs a block")
    if width and "blockDim__x" not in words and not indexing.is_bounded("threadIdx__x"):
        return Sizes([width], "threadIdx.x has no bound, so one thread takes each column")
    return Sizes([next(named, str(_USUAL_BLOCK))], "a usual size")


def grid_of(indexing: Indexing, launcher: Launcher | None, spare: list[str]) -> Sizes:
    """`spare` has the sizes to give one block each where the kernel sets no bound. Those used are taken from it."""
    if launcher and launcher.grid:
        return Sizes(launcher.grid)
    words = indexing.body.reached
    used = [axis for axis in AXES if f"blockIdx__{axis}" in words]
    if not used:
        return Sizes(["1"], "the kernel uses no blockIdx")
    axes = AXES[: AXES.index(used[-1]) + 1]
    values = [(indexing.blocks(axis) or spare.pop(0)) if axis in used else "1" for axis in axes]
    return Sizes(values, "from the way that the kernel uses blockIdx")


def shared_of(indexing: Indexing, launcher: Launcher | None, threads: str, width: str | None) -> Sizes | None:
    if launcher and launcher.shared:
        return Sizes([launcher.shared]) if launcher.shared != "0" else None
    if not {"extern", "__shared__"} <= indexing.body.reached:
        return Sizes(["0"], f"the size at {launcher.place} could not be read") if launcher else None
    total = f"8 * ({threads} + {width})" if width else f"8 * {threads}"
    return Sizes([total], "ample room for `extern __shared__`. Give the real size, or an overrun may go unseen")
