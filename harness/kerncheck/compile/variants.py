"""Tells whether a kernel is other code on another architecture, so that running it as that one can show anything."""

import functools
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from kerncheck.compile import cache, overlay
from kerncheck.compile.audit import build_all, reason_of
from kerncheck.compile.build import build
from kerncheck.compile.kernel import Kernel, Source
from kerncheck.compile.slicing import comparable

Instantiation = tuple[Source, str]

_HEADER = re.compile(r"^\s*(?://|\.version\b|\.target\b).*", re.MULTILINE)
_ASKS_FOR_ARCH = re.compile(r"(?<![A-Z])ARCH|\bNV_\w*(?:TARGET|_SM_)|%n?smid")
_FOLLOWS_THE_GPU = re.compile(r"mma\.|%n?smid")  # the same instruction gives other bits on another GPU
_STORE = re.compile(r"(?<![\w.%$])(?:st|atom|red|cp|sust|multimem|wmma\.store)\.(?!param|local)")


@dataclass(frozen=True)
class Variant:
    """One instantiation on one architecture. Two with the same `digest` behave alike."""

    digest: str = ""
    obstacle: str = ""  # why it does not build there
    stores: bool = False  # whether it writes anything that outlasts a thread


Variants = Mapping[Instantiation, Mapping[str, Variant]]  # the inner keys are architectures


def mentions_arch(source: Source, name: str, arch: str) -> bool:
    """Whether the kernel's own files or options may ask what they are built for. It must build for `arch`."""
    if source.form != "cuda":
        return False
    return any(map(_ASKS_FOR_ARCH.search, source.options)) or any(map(_asks_for_arch, build(source, name, arch).files))


@functools.cache
def _asks_for_arch(file: Path) -> bool:
    return bool(_ASKS_FOR_ARCH.search(overlay.read_text(file)))


overlay.on_change(_asks_for_arch.cache_clear)


def variants_of(kernels: Iterable[Instantiation], archs: Iterable[str]) -> Variants:
    """Builds each kernel for each architecture. After an audit, the cache has them all."""
    kernels, archs = list(kernels), list(archs)
    built = build_all([(*kernel, arch) for kernel in kernels for arch in archs])
    outcomes = {
        job: _variant(each) if isinstance(each, Kernel) else Variant(obstacle=reason_of(each))
        for job, each in built.items()
    }
    return {kernel: {arch: outcomes[*kernel, arch] for arch in archs} for kernel in kernels}


def _variant(kernel: Kernel) -> Variant:
    code = comparable(_HEADER.sub("", kernel.ptx or ""))
    gpu = kernel.arch if _FOLLOWS_THE_GPU.search(code) else ""
    return Variant(cache.digest(f"{gpu}{code}".encode()), stores=bool(_STORE.search(code)))
