"""Makes an example's tensors: drawn, derived by `from`, or given as data. The bits are the same on every device."""

import math
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch

from kerncheck.case.expressions import Expr, Value
from kerncheck.case.model import Buffer, Case, Code, Input, Layout, Regime
from kerncheck.case.requirements import require_met
from kerncheck.dtypes import DType
from kerncheck.errors import CaseError, Location, display_path
from kerncheck.examples.example import Example
from kerncheck.examples.formats import CARRIERS, convert, integer_limits
from kerncheck.examples.generator import Stream, signed
from kerncheck.examples.indices import index_tensor, invalidity
from kerncheck.examples.options import ANY_UPSTREAM, options_of, upstream_name
from kerncheck.examples.packing import as_complex, filled, held_shape
from kerncheck.examples.regimes import recipe_for
from kerncheck.structure import unrepeated

# Elements made at a time, at about 50 bytes each: within a CPU's cache, or enough to hide a GPU's launches.
_CPU_CHUNK = 1 << 15
_GPU_CHUNK = 1 << 22

Device = torch.device | str
Inputs = dict[str, torch.Tensor | None]


def make_inputs(case: Case, example: Example, device: Device, wanted: Collection[str] | None = None) -> Inputs:
    """Every input as it is held, contiguous and in the case's order, with zeros where it is `unused`.

    One whose `when` is false is None. Those that are not `wanted` have their shapes and dtypes, but may hold anything.
    """
    sources = {name for spec in case.inputs.values() for name in spec.sources}
    scope = case.scope(example.params)
    require_met(case, scope)
    strides = case.strides_in(example.params, example.layout)
    drawn: Inputs = {}
    cleared: Inputs = {}
    pending: set[str] = set()

    def made(name: str) -> torch.Tensor | None:
        """Inputs are made as they are needed, since a mask may use a later one. In a circle, they see drawn values."""
        spec = case.inputs[name]
        if name not in drawn:
            is_wanted = wanted is None or name in wanted or name in sources
            used = used_by(spec.derived)
            if name not in drawn:  # which a mask of one of those may have asked for
                drawn[name] = _repeated(_input(case, example, name, scope, used, device, is_wanted), strides.get(name))
        if name not in cleared and name not in pending:
            pending.add(name)
            tensor = drawn[name]
            mask = unused_mask(case, example, name, used_by(spec.unused) | {name: tensor})
            cleared[name] = tensor if mask is None or tensor is None else filled(tensor, mask, 0)
        return cleared.get(name, drawn[name])

    def used_by(code: Code | None) -> Inputs:
        return {name: made(name) for name in case.inputs if code is not None and name in code.names}

    return {name: made(name) for name in case.inputs}


def _repeated(tensor: torch.Tensor | None, strides: Sequence[int] | None) -> torch.Tensor | None:
    """With equal values along each dimension whose stride is 0."""
    if tensor is None or strides is None or 0 not in strides:
        return tensor
    return tensor[unrepeated(strides)].expand_as(tensor).contiguous()


def _input(
    case: Case, example: Example, name: str, scope: Mapping[str, Value], used: Inputs, device: Device, is_wanted: bool
) -> torch.Tensor | None:
    spec = case.inputs[name]
    if spec.when is not None and not spec.when.holds(scope):
        return None
    dtype, stream = spec.dtype.dtype(scope), Stream(example.seed, name)
    shape = None if spec.shape is None else tuple(size.integer(scope) for size in spec.shape)
    if spec.is_index and not (dtype.is_scalar and "int" in dtype):
        raise CaseError(f"offsets and indices need an integer type of 8 bits or more, not {dtype}", spec.dtype.where)
    if name in (given := {**case.kept_data, **example.data}):
        entry = _entry_with(case, name, given[name])
        tensor = _given_tensor(name, given[name], dtype, shape, entry)
        if spec.is_index and (problem := invalidity(spec, tensor, scope)):
            raise CaseError(f"the data for {name!r} {problem}", entry)
        return _whole_bytes(name, tensor, dtype, entry).to(device)
    if spec.derived is not None:
        result = _evaluated(spec.derived, case, scope, used, stream.number("from"))
        return _whole_bytes(name, _derived_tensor(spec.derived, result, dtype, device), dtype, spec.derived.where)
    assert shape is not None
    if not is_wanted:
        return torch.empty(held_shape(shape, dtype), dtype=dtype.held_as.as_torch, device=device)
    regime = example.values.get(name) or options_of(case)[name].regimes[0]
    if spec.is_index:
        return index_tensor(stream, spec, shape, regime, scope).to(CARRIERS[dtype.size]).view(dtype.as_torch).to(device)
    where = spec.range[0].where if spec.range else None
    return make_tensor(stream, shape, dtype, regime, device, _bounds(spec.range, scope), where)


def unused_mask(
    case: Case, example: Example, name: str, inputs: Mapping[str, torch.Tensor | None]
) -> torch.Tensor | None:
    """A mask that broadcasts to the input as it is held, if the input is present and has `unused`."""
    code, tensor = case.inputs[name].unused, inputs[name]
    if code is None or tensor is None:
        return None
    scope = case.scope(example.params)
    is_complex = case.inputs[name].dtype.dtype(scope).is_complex
    mask = _evaluated(code, case, scope, inputs, Stream(example.seed, name).number("unused"))
    shape = tensor.shape[:-1] if is_complex else tensor.shape
    if mask.dtype != torch.bool:
        raise CaseError(f"`{code.text}` must give a mask of bools, not {mask.dtype}", code.where)
    if mask.ndim > len(shape) or any(
        own not in (1, size) for own, size in zip(mask.shape[::-1], shape[::-1], strict=False)
    ):
        raise CaseError(f"the mask has shape {list(mask.shape)}, which does not broadcast to {list(shape)}", code.where)
    return (mask[..., None] if is_complex else mask).to(tensor.device)


def as_seen(
    tensor: torch.Tensor | None, spec: Input | Buffer | None, scope: Mapping[str, Value]
) -> torch.Tensor | None:
    """A copy for the case's own code: on the CPU, with floats in float64 and complex numbers in complex128."""
    if tensor is None:
        return None
    copy = tensor.detach().to("cpu", torch.float64 if tensor.is_floating_point() else tensor.dtype, copy=True)
    return as_complex(copy) if spec is not None and spec.dtype.dtype(scope).is_complex else copy


def make_upstream(
    case: Case, example: Example, output_name: str, shape: Sequence[int], dtype: torch.dtype, device: Device
) -> torch.Tensor:
    """The gradient that flows into an output, contiguous."""
    name = upstream_name(output_name)
    parsed = DType.parse(dtype)
    if parsed is None:
        raise CaseError(f"cannot draw an upstream gradient of type {dtype} for {output_name!r}")
    if name in example.data:
        return _given_tensor(name, example.data[name], parsed, tuple(shape), None).to(device)
    regime = example.values.get(name, example.values.get(ANY_UPSTREAM, Regime.NORMAL))
    bounds = _bounds(case.grad_range, case.scope(example.params))
    return make_tensor(Stream(example.seed, name), shape, parsed, regime, device, bounds, case.locate("grad_range"))


def upstream_layout(example: Example, output_name: str) -> Layout:
    return example.layout.get(upstream_name(output_name), example.layout.get(ANY_UPSTREAM, Layout.CONTIGUOUS))


def make_tensor(
    stream: Stream,
    shape: Sequence[int],
    dtype: DType,
    regime: Regime,
    device: Device,
    bounds: tuple[float, float] | None = None,
    where: Location | None = None,
) -> torch.Tensor:
    """A drawn tensor. An element depends on its flat index and its row's length. `where` is the place of `bounds`."""
    held, count = dtype.held_as, math.prod(held_shape(shape, dtype))
    maker = recipe_for(stream, dtype, regime, bounds, shape[-1] if shape[1:] else None)
    if count and bounds and maker.ends[0] > maker.ends[1]:
        raise CaseError(f"no {dtype} lies in [{bounds[0]}, {bounds[1]}], the range of {stream.name!r}", where)
    device = torch.device(device)
    chunk = _CPU_CHUNK if device.type == "cpu" else _GPU_CHUNK
    if 0 < count <= chunk:
        bits = maker.bits(stream.words(0, count, device))
    else:
        bits = torch.empty(count, dtype=CARRIERS[held.size], device=device)
        for start in range(0, count, chunk):
            stop = min(start + chunk, count)
            bits[start:stop] = maker.bits(stream.words(start, stop, device))
    return bits.view(held.as_torch).view(held_shape(shape, dtype)).detach()


def _bounds(ends: tuple[Expr, Expr] | None, scope: Mapping[str, object]) -> tuple[float, float] | None:
    return ends and (ends[0].number(scope), ends[1].number(scope))


def _entry_with(case: Case, name: str, data: object) -> Location:
    """The entry of `examples` that the data came from. Text is compared, since a NaN equals nothing."""
    entries = [entry for entry in case.examples if name in entry.data]
    if len(entries) > 1:
        text = repr(data)
        entries = [entry for entry in entries if repr(entry.data[name]) == text]
    return entries[0].where if entries else case.locate(f"inputs.{name}")


def _evaluated(
    code: Code, case: Case, scope: Mapping[str, Value], inputs: Mapping[str, torch.Tensor | None], seed: int
) -> torch.Tensor:
    """The expression runs on the CPU, on copies, so that every back end gets the same bits."""
    names: dict[str, object] = {"torch": torch, "F": torch.nn.functional, "math": math}
    names |= {name: value.as_torch if isinstance(value, DType) else value for name, value in scope.items()}
    names |= {name: as_seen(inputs[name], case.inputs[name], scope) for name in inputs.keys() & code.names}
    default = torch.get_default_dtype()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.random.fork_rng(devices=[]), torch.device("cpu"), torch.no_grad():
            torch.default_generator.manual_seed(seed >> 1)
            # A copy, since the expression may give a tensor that something else goes on to change.
            return torch.as_tensor(eval(f"({code.text}\n)", names)).detach().contiguous().clone()
    except Exception as error:  # the user's code may raise anything
        raise CaseError(f"`{code.text}` gives no tensor: {type(error).__name__}: {error}", code.where) from error
    finally:
        torch.set_default_dtype(default)


def _derived_tensor(code: Code, result: torch.Tensor, dtype: DType, device: Device) -> torch.Tensor:
    if result.is_complex() and not dtype.is_complex:
        raise CaseError(f"`{code.text}` is complex, and the input's dtype is {dtype}", code.where)
    if dtype.is_packed and not dtype.is_floating:
        _whole(code.text, result.double().trunc().unique().tolist(), dtype, code.where)
    return convert(result, dtype, device)


def _whole_bytes(name: str, tensor: torch.Tensor, dtype: DType, where: Location) -> torch.Tensor:
    """The tensor, if it can be packed."""
    if dtype.is_packed and (not tensor.ndim or tensor.shape[-1] % 2):
        cause = (
            f"two 4-bit values go in a byte, so the last size of {name} must be even: its shape is {list(tensor.shape)}"
        )
        raise CaseError(cause, where)
    if dtype is DType.FLOAT4_E2M1 and bool(tensor.float().isnan().any()):
        raise CaseError(f"{name} has NaN, which {dtype} cannot hold", where)
    return tensor


def _given_tensor(
    name: str, data: object, dtype: DType, shape: tuple[int, ...] | None, where: Location | None
) -> torch.Tensor:
    """The data as a CPU tensor. A lone number fills the shape; a shape of None accepts any.

    Complex numbers may be given as a last dimension of two.
    """
    if isinstance(data, torch.Tensor):
        tensor = data.clone()
    elif isinstance(data, Path | str):
        tensor = read_file(name, Path(data), where)
        if tensor.is_complex() and not dtype.is_complex:
            raise CaseError(f"{display_path(Path(data))} holds complex numbers, and {name!r} is {dtype}", where)
        if not (dtype.is_floating or dtype.is_complex) and tensor.dtype != dtype.as_torch:
            distinct = np.unique((tensor.double() if tensor.is_floating_point() else tensor).numpy())
            _whole(name, distinct.tolist(), dtype, where)
    else:
        tensor = _written(name, data, dtype, where)
    if dtype.is_complex and not tensor.is_complex() and shape is not None and tensor.shape == (*shape, 2):
        tensor = as_complex(tensor.double())
    given, tensor = tensor.shape, convert(tensor, dtype)
    if shape is None or given == shape:
        return tensor
    if not given or (tensor.numel() == 0 and 0 in shape):
        bits, held = tensor.view(CARRIERS[tensor.itemsize]), held_shape(shape, dtype)
        return (bits.reshape(held) if given else bits.expand(held).contiguous()).view(tensor.dtype)
    cause = f"the data for {name!r} has shape {list(given)}, but the example's params make it {list(shape)}"
    raise CaseError(cause, where)


def read_file(name: str, path: Path, where: Location | None) -> torch.Tensor:
    """The file's only tensor, or else the one called `name`."""
    try:
        content = _load(path)
    except Exception as error:  # each format's reader has errors of its own
        reason = (str(error).strip() or type(error).__name__).splitlines()[0]
        raise CaseError(f"cannot read {display_path(path)}, the data for {name!r}: {reason}", where) from error
    if isinstance(content, Mapping):
        if name not in content and len(content) != 1:
            held = ", ".join(map(repr, content)) or "nothing"
            raise CaseError(f"{display_path(path)} has no tensor named {name!r}; it holds {held}", where)
        content = content[name] if name in content else next(iter(content.values()))
    if not isinstance(content, torch.Tensor) or content.layout != torch.strided:
        raise CaseError(f"{display_path(path)} holds no dense tensor for {name!r}", where)
    return content.detach().resolve_conj().contiguous()


def _load(path: Path) -> object:
    match path.suffix.lower():
        case ".npy":
            array = np.load(path, allow_pickle=False)
            return torch.from_numpy(array.astype(array.dtype.newbyteorder("="), order="C"))
        case ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        case ".pt" | ".pth":
            return torch.load(path, map_location="cpu", weights_only=True)
    raise ValueError("a data file must be .npy, .safetensors or .pt")


def _written(name: str, data: object, dtype: DType, where: Location | None) -> torch.Tensor:
    array = np.array(data, dtype=object)  # rows of unequal length stay lists
    shape, numbers = array.shape, array.ravel().tolist()
    for entry in numbers:
        if isinstance(entry, list | tuple):
            raise CaseError(f"the data for {name!r} is ragged: its rows differ in length", where)
        if not isinstance(entry, int | float):
            raise CaseError(f"the data for {name!r} has {entry!r} where a number belongs", where)
    if dtype.is_floating or dtype.is_complex:
        return torch.tensor(numbers, dtype=torch.float64, device="cpu").reshape(shape)
    bits = [signed(number, 8 * dtype.size) for number in _whole(name, numbers, dtype, where)]
    return torch.tensor(bits, dtype=CARRIERS[dtype.size], device="cpu").reshape(shape).view(dtype.held_as.as_torch)


def _whole(name: str, numbers: list[int | float], dtype: DType, where: Location | None) -> list[int]:
    low, high = integer_limits(dtype)
    for number in numbers:
        if not low <= number <= high or number != int(number):
            raise CaseError(f"the data for {name!r} has {number!r}, which {dtype} cannot hold", where)
    return [int(number) for number in numbers]
