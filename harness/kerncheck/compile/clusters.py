"""What a kernel declares about its thread block clusters, and why a launch's clusters would be refused."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from kerncheck.compile.kernel import Dim3, Geometry, Kernel
from kerncheck.compile.options import split_arch

PORTABLE = 8  # blocks in a cluster
_LARGEST = 16  # once the kernel has opted in to sizes that are not portable
_OLDEST = 90


@dataclass(frozen=True)
class Declared:
    required: Dim3 | None  # from `__cluster_dims__`
    is_explicit: bool  # it cannot be launched without clusters
    most: int | None  # from `__launch_bounds__`
    grid_counts_clusters: bool  # from `__block_size__`


@lru_cache(maxsize=256)
def declared(kernel: Kernel) -> Declared:
    """Read from the PTX, so a cubin seems to declare nothing."""
    ptx = kernel.ptx if kernel.ptx and "cluster" in kernel.ptx else ""
    heading = rf"\.entry\s+{re.escape(kernel.symbol)}(?![\w$])\s*(?:\([^()]*\))?([^{{}};]*)\{{"
    entry = re.search(heading, re.sub(r"//[^\n]*|/\*.*?\*/", " ", ptx, flags=re.DOTALL))
    text = entry[1] if entry else ""
    sizes = re.search(r"\.reqnctapercluster\s+(\d+)(?:\s*,\s*(\d+))?(?:\s*,\s*(\d+))?", text)
    most = re.search(r"\.maxclusterrank\s+(\d+)", text)
    required = (int(sizes[1]), int(sizes[2] or 1), int(sizes[3] or 1)) if sizes else None
    return Declared(required, ".explicitcluster" in text, int(most[1]) if most else None, ".blocksareclusters" in text)


def has_clusters(arch: str) -> bool:
    return split_arch(arch)[0] >= _OLDEST


def lacks_clusters(arch: str, geometry: Geometry) -> bool:
    """Whether the launch asks for clusters of an architecture that has none."""
    return geometry.cluster not in (None, (1, 1, 1)) and not has_clusters(arch)


def violations(kernel: Kernel, geometry: Geometry) -> list[str]:
    own = declared(kernel)
    cluster = geometry.cluster or own.required
    if cluster is None:
        cause = "the kernel has `__cluster_dims__` with no sizes, and the launch has none; give it a `cluster`"
        return [cause] if own.is_explicit else []
    if min(cluster) < 1:
        return [f"the cluster is {cluster}, and each size must be at least 1"]
    if lacks_clusters(kernel.arch, geometry):
        return [f"clusters need sm_{_OLDEST} or later, not {kernel.arch}; launch without them there"]
    if own.required and cluster != own.required:
        return [f"the cluster is {cluster}, but the kernel's `__cluster_dims__` is {own.required}; give that, or none"]
    found = [
        f"grid.{axis} = {blocks:,} is no multiple of cluster.{axis} = {size}; round the grid up"
        for axis, blocks, size in zip("xyz", geometry.grid, cluster, strict=True)
        if blocks % size and not own.grid_counts_clusters
    ]
    if (count := math.prod(cluster)) > _LARGEST:
        found.append(f"a cluster of {count:,} blocks > {_LARGEST} on {kernel.arch}; use a smaller cluster")
    elif own.most and count > own.most:
        found.append(f"a cluster of {count} blocks > the {own.most} of the kernel's `__launch_bounds__`; raise that")
    return found
