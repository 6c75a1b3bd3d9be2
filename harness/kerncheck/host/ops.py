"""ATen's ops for tensors that say `cuda`. Each runs its CPU kernel, as work on the current stream."""

import ctypes
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from kerncheck.errors import NoGpuError, UnsupportedError
from kerncheck.host import like_a_gpu, tensors
from kerncheck.host.runtime import Runtime, UnplannableError
from kerncheck.launch import Footprint

Kernel = Callable[..., Any]

_aten: Any = torch.ops.aten
_META = torch.device("meta")
# They have one kernel for all devices, which looks at the device itself.
_SHARED = ("aten::copy_", "aten::convolution", "aten::convolution_backward")
_LEAVE_POISON = frozenset({"empty", "empty_strided"})
_CROSS_DEVICES = frozenset({"copy_", "index", "index_put", "index_put_", "_index_put_impl_"})
_WRITE_IN_PART = ("index_", "_index_", "scatter", "put_", "masked_")  # two streams may each write their own part
_READ_BY_HOST = (torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape)
_MIXED = "{} gets tensors on both cuda:0 and cpu"


def register() -> Any:
    """Gives the dispatcher these kernels, in place of any that it has for CUDA. The result's `reset` undoes that."""
    listed = torch._C._dispatch_get_registrations_for_dispatch_key
    composed = set(listed("CompositeImplicitAutograd"))
    names = {*_SHARED, *_OWN, *listed("CUDA"), *(set(listed("CPU")) - composed)}
    library = torch._C._dispatch_library("IMPL", "aten", "")
    with warnings.catch_warnings(action="ignore"):  # torch warns of the kernels that are replaced
        for name in names:
            if name.startswith("aten::"):
                kernel = partial(_decompose if name in composed else _dispatch, name)
                for key in ("CUDA", "AutogradCUDA") if name in composed else ("CUDA",):
                    dispatch_key = getattr(torch._C.DispatchKey, key)
                    library.impl(name, dispatch_key, _OWN.get(name, kernel), False)  # type: ignore[call-arg]
        library.impl("aten::is_pinned", torch._C.DispatchKey.CPU, tensors.is_pinned, False)  # type: ignore[call-arg]
    return library


@cache
def _op(name: str) -> Any:
    packet, _, overload = name.removeprefix("aten::").partition(".")
    return getattr(getattr(_aten, packet), overload or "default")


def _decompose(name: str, /, *args: object, **kwargs: object) -> Any:
    return _op(name)._op_dk(torch._C.DispatchKey.CompositeImplicitAutograd, *args, **kwargs)


def _dispatch(name: str, /, *args: Any, **kwargs: Any) -> Any:
    op, runtime = _op(name), Runtime.active
    with torch._C.DisableTorchFunction(), torch._C._DisableAutocast():
        if op.is_view or op._opname in ("set_", "is_set_to"):
            return op.redispatch(tensors.CPU_KERNEL, *args, **kwargs)
        call = _Call(op, args, kwargs)
        if runtime is None:  # the harness or a reference has met a tensor that the target's file made
            return call.run_on_host()
        with runtime.inside():
            return call.issue(runtime)


class _Call:
    def __init__(self, op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._op, self._name, self._args, self._kwargs = op, f"at::{op._opname}", args, kwargs
        self._given = list(_tensors_in((*args, *kwargs.values())))
        self._written = list(_tensors_in([args[at] if at < len(args) else kwargs.get(key) for at, key in _writes(op)]))
        self._aliases: dict[int, Tensor] = {}  # on the host, by the `id` of each tensor on the device
        self._storages: dict[int, torch.UntypedStorage] = {}  # on the device, by the one that stands in for each

    def run_on_host(self) -> Any:
        results = self._run(self._on_host)
        given = {id(self._aliases[id(each)]): each for each in self._given if each.is_cuda}
        return _mapped(lambda result: given.get(id(result), result), results)

    def issue(self, runtime: Runtime) -> Any:
        op, name, stream = self._op, self._name, runtime.stream(runtime.current_stream)
        if op._opname in _LEAVE_POISON:
            like = self._run(self._on_meta, _META)
            return tensors.over(tensors.allocated(runtime, name, tensors.extent(like)), like)
        on_cpu = [each for each in self._given if each.is_cpu]
        if op._opname not in _CROSS_DEVICES and any(each.ndim for each in on_cpu):
            runtime.mix_devices(
                RuntimeError(f"Expected all tensors to be on the same device, but {_MIXED.format(name)}")
            )
        runtime.take_from_host(on_cpu)
        is_transfer = op._opname == "copy_" and bool(on_cpu)
        is_async = is_transfer and bool(self._args[2:] and self._args[2])
        if is_async and self._args[0].is_cpu and not stream.capture:  # the driver waits to fill pageable memory
            is_async = tensors.is_pinned(self._args[0])
        blocks = is_transfer and not is_async
        waits = blocks or (any(tag in op.tags for tag in _READ_BY_HOST) and not self._has_fixed_shape())
        if runtime.is_planning and (any(each.is_cpu for each in self._written) or (waits and not blocks)):
            raise UnplannableError("it copies values from the device")
        if waits and stream.capture:
            runtime.timeline.finish_stream(stream)  # which refuses
        is_deferred = runtime.is_planning or stream.capture is not None
        results = self._predict(runtime) if is_deferred else self._run(self._on_host)
        made: list[Tensor] = []
        answer = _mapped(partial(self._result, runtime, made), results)
        written = [each for each in self._written if each.is_cuda]
        for each in written:
            self._follow_resizing(runtime, each)
        read, changed = tensors.spans_of(each for each in self._given if each.is_cuda), tensors.spans_of(made + written)
        touched = Footprint(read, changed)
        if written and op._opname.startswith(_WRITE_IN_PART):
            touched = Footprint(tensors.spans_of(each for each in self._given[1:] if each.is_cuda), updated=changed)
        redo = self._for_replay(answer) if stream.capture and not runtime.is_planning else lambda: None
        runtime.timeline.submit(stream, name, lambda: redo() or touched)
        if waits:
            runtime.timeline.finish_stream(stream)
        elif is_async and not is_deferred and self._copies_pinned_bytes(on_cpu[0]):
            runtime.begin_transfer(on_cpu[0], stream, is_to_host=self._args[0].is_cpu)
        return answer

    def _copies_pinned_bytes(self, on_cpu: Tensor) -> bool:
        """Any other copy goes through a temporary tensor."""
        one, other = self._args[:2]
        is_alike = one.dtype == other.dtype and one.shape == other.shape and one.numel() > 0
        return is_alike and one.is_contiguous() and other.is_contiguous() and tensors.is_pinned(on_cpu)

    def _has_fixed_shape(self) -> bool:
        """An op that is tagged as needing values may not need them for these arguments."""
        if self._op._opname == "index":
            return all(each.dtype not in (torch.bool, torch.uint8) for each in self._given[1:])
        return self._kwargs.get("output_size") is not None

    def _run(self, alias: Callable[[Tensor], Tensor], device: torch.device = tensors.CPU) -> Any:
        args, kwargs = _mapped(alias, self._args), {key: _mapped(alias, each) for key, each in self._kwargs.items()}
        if kwargs.get("device") is not None:
            kwargs["device"] = device
        try:
            return like_a_gpu.OPS.get(self._op._opname, _call)(self._op, *args, **kwargs)
        except NotImplementedError:
            if device is _META:
                raise
            raise NoGpuError(f"it needs a GPU: torch cannot run {self._name} on the CPU with these types") from None

    def _predict(self, runtime: Runtime) -> Any:
        """The results' forms, with no values."""
        try:
            return self._run(self._on_meta, _META)
        except (RuntimeError, IndexError, ValueError) as error:
            if runtime.is_planning:
                raise UnplannableError(f"{self._name} needs values") from None
            if isinstance(error, NotImplementedError):
                raise UnsupportedError(f"the CPU back end cannot capture {self._name}") from None
            raise

    def _for_replay(self, answer: Any) -> Callable[[], None]:
        """A graph keeps the addresses that tensors have now, and the values of the host's scalars."""

        def kept(tensor: Tensor) -> Tensor:
            is_scalar = tensor.is_cpu and not tensor.ndim and self._op._opname != "copy_"
            return tensor.clone() if is_scalar else tensors.on_host(tensor)

        kwargs = {key: _mapped(kept, each) for key, each in self._kwargs.items()}
        call, places = _Call(self._op, _mapped(kept, self._args), kwargs), _mapped(tensors.on_host, [answer])

        def redo() -> None:
            with torch._C.DisableTorchFunction(), torch._C._DisableAutocast(), torch.inference_mode():
                for place, result in zip(_tensors_in(places), _tensors_in([call.run_on_host()]), strict=False):
                    if place.data_ptr() != result.data_ptr() and place.numel() == result.numel():
                        place.copy_(result.view(place.shape))

        return redo

    def _on_host(self, tensor: Tensor) -> Tensor:
        if not tensor.is_cuda:
            return tensor
        if id(tensor) not in self._aliases:
            storage = tensor.untyped_storage()
            if not storage.nbytes():  # as an `out` that the op will resize
                alias = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensors.CPU)
            else:
                # Tensors that share a storage must still do so, or torch would not notice that they overlap.
                shared = (each.untyped_storage() for each in self._aliases.values())
                known = next((each for each in shared if self._storages.get(each._cdata) is storage), None)
                host = tensors.host_storage(storage) if known is None else known
                self._storages[host._cdata], alias = storage, tensors.over(host, tensor)
            self._aliases[id(tensor)] = alias
        return self._aliases[id(tensor)]

    def _on_meta(self, tensor: Tensor) -> Tensor:
        alias = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=_META)
        return self._aliases.setdefault(id(tensor), alias)

    def _result(self, runtime: Runtime, made: list[Tensor], result: Tensor) -> Tensor:
        for each in self._given:
            if self._aliases.get(id(each), each) is result:
                return each
        if result.layout != torch.strided or result.is_quantized:
            raise NoGpuError(f"it needs a GPU: {self._name} gives a sparse or quantized tensor there")
        if result._is_zerotensor():
            result = torch.zeros(result.shape, dtype=result.dtype, device=result.device)
        if (storage := self._storages.get(result.untyped_storage()._cdata)) is not None:
            return tensors.over(storage, result)
        made.append(tensors.over(self._holding(runtime, result), result, 0))
        return made[-1]

    def _follow_resizing(self, runtime: Runtime, tensor: Tensor) -> None:
        alias = self._aliases[id(tensor)]
        if alias.shape != tensor.shape or (alias.stride() != tensor.stride() and not alias.is_meta):
            if (storage := self._storages.get(alias.untyped_storage()._cdata)) is not None:
                tensors.point(tensor, storage, alias)
            else:
                tensors.point(tensor, self._holding(runtime, alias), alias, 0)

    def _holding(self, runtime: Runtime, values: Tensor) -> torch.UntypedStorage:
        storage = tensors.allocated(runtime, self._name, tensors.extent(values))
        if storage.nbytes() and not values.is_meta:
            ctypes.memmove(storage.data_ptr(), values.data_ptr(), storage.nbytes())
        return storage


def _mapped(change: Callable[[Tensor], Tensor], value: Any) -> Any:
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, tuple | list):
        changed = [_mapped(change, each) for each in value]
        return tuple(changed) if isinstance(value, tuple) else changed
    return value


def _tensors_in(values: Any) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, tuple | list):
            yield from _tensors_in(value)


@cache
def _writes(op: Any) -> list[tuple[int, str]]:
    arguments = enumerate(op._schema.arguments)
    return [(at, each.name) for at, each in arguments if each.alias_info is not None and each.alias_info.is_write]


@cache
def _needs_tensors_at(op: Any) -> list[int]:
    """Python gets a number that C++ had wrapped in a tensor as a number, and only some ops wrap it again."""
    wraps = torch._C._should_allow_numbers_as_tensors(op._opname)
    return [at for at, each in enumerate(op._schema.arguments) if isinstance(each.type, torch.TensorType) and not wraps]


def _call(op: Any, /, *args: Any, **kwargs: Any) -> Any:
    given = list(args)
    for at in _needs_tensors_at(op):
        if at < len(given) and isinstance(given[at], int | float | complex):
            other = next(_tensors_in(args))
            given[at] = torch.scalar_tensor(given[at], dtype=torch.result_type(other, given[at]), device=other.device)
    return op(*given, **kwargs)


def _resize(tensor: Tensor, size: list[int], *, memory_format: torch.memory_format | None = None) -> Tensor:
    if tuple(size) == tensor.shape and memory_format is None:
        return tensor
    like, storage = (
        torch.empty(size, dtype=tensor.dtype, device=_META, memory_format=memory_format),
        tensor.untyped_storage(),
    )
    if like.numel() and (needed := like.nbytes + tensor.storage_offset() * like.itemsize) > storage.nbytes():
        old, storage = storage, _aten.empty((needed,), dtype=torch.uint8, device=tensors.CUDA).untyped_storage()
        ctypes.memmove(storage.data_ptr(), old.data_ptr(), old.nbytes())
    tensors.point(tensor, storage, like, int(tensor.storage_offset()))
    return tensor


def _empty_out(tensor: Tensor) -> Tensor:
    tensors.point(tensor, tensors.storage_at(0, 0, tensors.CUDA, None), torch.empty(0, device=_META))
    return tensor


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *more: Any, **named: Any) -> Any:
    """Torch would ask the GPU which of its fused kernels suits."""
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.zeros_like(mask, dtype=query.dtype).masked_fill(~mask, -torch.inf)
    return _aten._scaled_dot_product_attention_math(query, key, value, mask, *more, **named)[0]


_OWN: dict[str, Kernel] = {
    "aten::resize_": _resize,
    "aten::set_": _empty_out,
    "aten::record_stream": lambda tensor, stream: None,
    "aten::scaled_dot_product_attention": _attention,
}
