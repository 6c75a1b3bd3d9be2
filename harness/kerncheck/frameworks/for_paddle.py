"""Paddle's tensors, and its autograd."""

import importlib
import re
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch.utils.dlpack import from_dlpack

from kerncheck.backends.cpu.backend import poisoned
from kerncheck.errors import UnsupportedError
from kerncheck.frameworks.base import Adapter, Array, Arrays, Recorded

_FILL = "FLAGS_alloc_fill_value"  # on a GPU, the byte with which Paddle fills what it allocates
# Paddle's words. The error has no type of its own.
_NO_KERNEL = re.compile(r"The kernel (?:with key \(CPU, .*?\) of kernel )?`\w+` is not registered")


class Paddle(Adapter):
    title = "Paddle"

    def __init__(self, device: torch.device) -> None:
        with warnings.catch_warnings(action="ignore"):  # about tools that it needs only to build extensions
            paddle = self._paddle = importlib.import_module("paddle")
        paddle.disable_signal_handler()  # so that a crash is reported with Python's stack
        self.names = {"paddle": paddle, "F": paddle.nn.functional}
        self.device = device if paddle.is_compiled_with_cuda() else torch.device("cpu")
        paddle.set_device("cpu" if self.device.type == "cpu" else f"gpu:{self.device.index or 0}")
        self._has_fill = self.device.type == "cuda" and _FILL in paddle.base.core.globals().keys()  # noqa: SIM118
        self.can_be_poisoned = all(map(self._gets_poison, (0x5A, 0x3C)))

    def _gets_poison(self, byte: int) -> bool:
        with poisoned(byte), self.running(byte, ()):
            probes = [self._paddle.empty([size], "uint8") for size in (4, 1000, 1 << 20)]
        return all(bool((probe.numpy() == byte).all()) for probe in probes)

    def dtype(self, name: str) -> object | None:
        return getattr(self._paddle, name, None)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self._paddle.Tensor)

    def array(self, tensor: torch.Tensor) -> Array:
        array = self._paddle.from_dlpack(tensor)
        array.stop_gradient = True
        return array

    def tensor(self, array: Array) -> torch.Tensor:
        self._wait()
        array = array.detach() if array.is_dense() else array.to_dense().detach()
        if 0 in array.shape:  # it may have no memory to export
            return torch.empty(tuple(array.shape), dtype=getattr(torch, str(array.dtype).removeprefix("paddle.")))
        return from_dlpack(array)

    @contextmanager
    def running(self, poison: int, dtypes: Collection[torch.dtype]) -> Iterator[None]:
        if self._has_fill:
            self._paddle.set_flags({_FILL: poison})
        try:
            yield
        except RuntimeError as error:
            if self.device.type == "cpu" and (missing := _NO_KERNEL.search(str(error))):
                raise UnsupportedError(f"Paddle cannot run it on the CPU: {missing[0]}") from None
            raise
        finally:
            self._wait()

    def _wait(self) -> None:
        if self.device.type == "cuda":
            self._paddle.device.synchronize()

    def record(
        self, forward: Callable[[Arrays], Sequence[object]], leaves: Arrays, updated: Collection[str]
    ) -> Recorded:
        for leaf in leaves.values():
            leaf.stop_gradient = False
        results = forward({name: leaf.clone() if name in updated else leaf for name, leaf in leaves.items()})
        ends: dict[int, Array] = {}
        for place, each in enumerate(results):
            end: Array = each
            if self.is_array(end) and not end.stop_gradient and (end.is_floating_point() or end.is_complex()):
                ends[place] = end.clone() if any(end is other for other in ends.values()) else end

        def backward(upstream: Mapping[int, Array]) -> Arrays:
            self._paddle.autograd.backward([ends[place] for place in upstream], list(upstream.values()))
            return {name: leaf.grad for name, leaf in leaves.items()}

        return Recorded(results, set(ends), backward)

    def seed(self, seed: int) -> None:
        self._paddle.seed(seed % 2**31)
