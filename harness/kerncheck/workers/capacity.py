"""Refuses an example that cannot fit in memory, before the time is spent on filling it."""

import math

from kerncheck.case.model import Case, CudaTarget
from kerncheck.errors import MemoryLimitError
from kerncheck.examples.budget import Huge
from kerncheck.examples.example import Example
from kerncheck.examples.sizes import declared, is_huge, shapes
from kerncheck.workers.settings import Settings

_ALWAYS_FITS = 2**24  # elements
_NEVER_FITS = 2**50  # bytes
_FOR_A_PIECE = 1024  # bytes for each element of a slice while it is judged
_FOR_A_SOURCE = 16  # bytes for each element that `from` reads: it in float64, and one temporary
_ON_A_GPU = 1.25  # guarded buffers are rounded up by as much as half, and the harness's own copies are not
_FOR_ANOTHER_JOB = 2 << 30  # bytes that a huge example leaves on a GPU


def require_room(case: Case, example: Example, settings: Settings) -> None:
    """Counts only the tensors that kerncheck fills. On a GPU an allocation that is too large fails at once anyway."""
    if sum(_counts(case, example).values()) <= _ALWAYS_FITS:
        return
    filled = declared(case) if isinstance(case.target, CudaTarget) else case.inputs
    needed = sum(size for name, size in _bytes(case, example).items() if name in filled)
    if needed > _NEVER_FITS:
        cause = f"2**{needed.bit_length() - 1} bytes or more"
    elif (
        settings.backend == "cpu"
        and needed > settings.memory_limit
        and not is_huge(case, example.params, settings.budget)
    ):
        cause = f"{_mib(needed)}, and --max-memory is {_mib(settings.memory_limit)}"
    else:
        return
    raise MemoryLimitError(f"the example does not fit in memory: its tensors take {cause}")


def require_room_for_huge(case: Case, example: Example, settings: Settings, huge: Huge, free: int) -> None:
    """`free` is what the device has now. What the target allocates for itself is not known, and may yet be too much."""
    counts = _counts(case, example)
    sources = [sum(counts.get(name, 0) for name in spec.derived.names) for spec in case.inputs.values() if spec.derived]
    on_host, on_device = _FOR_A_SOURCE * max(sources, default=0), _held(case, example) + _FOR_A_PIECE * huge.piece
    if settings.backend == "cpu":
        on_host = on_device = on_host + on_device
    else:
        on_device = int(_ON_A_GPU * on_device) + min(free // 4, _FOR_ANOTHER_JOB * (settings.jobs - 1))
    if on_host > settings.memory_limit:
        raise MemoryLimitError(f"it needs about {_mib(on_host)}, and --max-memory is {_mib(settings.memory_limit)}")
    if on_device > free:
        raise MemoryLimitError(f"it needs about {_mib(on_device)}, and the device has {_mib(free)} free")


def _held(case: Case, example: Example) -> int:
    """Counts bytes: inputs, upstream gradients and results twice, and outputs again while they are differentiated."""
    sizes = _bytes(case, example)
    inputs = [sizes.get(name, 0) for name in case.inputs]
    outputs = sum(sizes.get(name, 0) for name in (*case.outputs, *case.inplace))
    outputs = outputs if case.outputs or case.inplace else max(inputs, default=0)
    backward = 3 * outputs + 2 * sum(sizes.get(name, 0) for name in case.grad) if case.grad else 0
    return 2 * (sum(inputs) + outputs) + backward + sum(sizes.get(name, 0) for name in case.workspace)


def _counts(case: Case, example: Example) -> dict[str, int]:
    return {name: math.prod(shape) for name, shape in shapes(case, example.params).items() if shape}


def _bytes(case: Case, example: Example) -> dict[str, int]:
    scope, specs = case.scope(example.params), declared(case)
    return {name: count * specs[name].dtype.dtype(scope).size for name, count in _counts(case, example).items()}


def _mib(size: int) -> str:
    return f"{size // 2**20:,} MiB"
