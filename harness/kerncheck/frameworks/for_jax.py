"""JAX's arrays, and its `vjp`."""

import importlib
import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager

import torch
from torch.utils.dlpack import from_dlpack

from kerncheck.backends.cpu.backend import poison_reaches_torch
from kerncheck.frameworks.base import Adapter, Array, Arrays, Recorded

_ALIGNMENT = 64  # bytes: XLA's kernels count on it
_WIDE = {torch.float64, torch.int64, torch.uint64, torch.complex128}


class Jax(Adapter):
    title = "JAX"
    is_mutable = False

    def __init__(self, device: torch.device) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # torch and other workers share the GPU
        jax = self._jax = importlib.import_module("jax")
        if device.type == "cpu":
            jax.config.update("jax_platforms", "cpu")
        self.names = {"jax": jax, "jnp": jax.numpy}
        self.device = device if jax.default_backend() == "gpu" else torch.device("cpu")
        self.can_be_poisoned = self.device.type == "cpu" and poison_reaches_torch()  # both use `malloc` there

    def dtype(self, name: str) -> object | None:
        found = getattr(self._jax.numpy, name, None)
        return None if found is None else self._jax.numpy.dtype(found)

    def is_array(self, value: object) -> bool:
        return isinstance(value, self._jax.Array)

    def array(self, tensor: torch.Tensor) -> Array:
        if not tensor.numel():
            return self._jax.numpy.zeros(tuple(tensor.shape), self.dtype(str(tensor.dtype).removeprefix("torch.")))
        if not tensor.is_contiguous() or tensor.data_ptr() % _ALIGNMENT:
            tensor = tensor.clone(memory_format=torch.contiguous_format)
        return self._jax.dlpack.from_dlpack(tensor)

    def tensor(self, array: Array) -> torch.Tensor:
        return from_dlpack(array.block_until_ready())

    @contextmanager
    def running(self, poison: int, dtypes: Collection[torch.dtype]) -> Iterator[None]:
        """64-bit mode also changes JAX's default types, so it is on only where it is needed."""
        config = self._jax.config
        earlier = config.jax_enable_x64
        config.update("jax_enable_x64", earlier or not _WIDE.isdisjoint(dtypes))
        try:
            yield
            self._jax.effects_barrier()
        finally:
            config.update("jax_enable_x64", earlier)

    def record(
        self, forward: Callable[[Arrays], Sequence[object]], leaves: Arrays, updated: Collection[str]
    ) -> Recorded:
        jnp = self._jax.numpy
        plain: dict[int, object] = {}

        def traced(tracers: Arrays) -> tuple[dict[int, Array], dict[int, Array]]:
            results: dict[int, Array] = dict(enumerate(forward(tracers)))
            arrays = {place: each for place, each in results.items() if self.is_array(each)}
            plain.update({place: each for place, each in results.items() if place not in arrays})
            ends = {place: each for place, each in arrays.items() if jnp.issubdtype(each.dtype, jnp.inexact)}
            return ends, {place: each for place, each in arrays.items() if place not in ends}

        ends, pull, others = self._jax.vjp(traced, dict(leaves), has_aux=True)

        def conjugated(array: Array) -> Array:  # JAX's gradient of a complex number is the conjugate of torch's
            return array.conj() if jnp.iscomplexobj(array) else array

        def backward(upstream: Mapping[int, Array]) -> Arrays:
            seeds = {at: conjugated(upstream[at]) if at in upstream else jnp.zeros_like(ends[at]) for at in ends}
            return {name: conjugated(gradient) for name, gradient in pull(seeds)[0].items()}

        results = plain | ends | others
        return Recorded([results[place] for place in sorted(results)], set(ends), backward)
